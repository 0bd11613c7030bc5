"""The metric families by name: built in, registered at run time, or found by entry point.

Importing this module loads no family, so that `tat --help` can list them.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
lazy import hashlib
lazy import inspect
lazy from importlib.metadata import EntryPoint, entry_points
lazy from pathlib import Path

lazy import cloudpickle

from trackassess.core.definitions import RATING_METRICS, MetricDefinition
from trackassess.core.errors import ArgumentTypeError, SettingsError
from trackassess.core.text import suggest_nearest
lazy from trackassess.config import Config
lazy from trackassess.core.surveillance import SURVEILLANCE_METRICS
lazy from trackassess.metrics.amota import AmotaFamily
lazy from trackassess.metrics.bias import BiasFamily
lazy from trackassess.metrics.clear import ClearFamily
lazy from trackassess.metrics.consistency import ConsistencyFamily
lazy from trackassess.metrics.context import ContextFamily
lazy from trackassess.metrics.family import Family, is_counting_family
lazy from trackassess.metrics.gospa import GospaFamily, OspaFamily
lazy from trackassess.metrics.hota import HotaFamily
lazy from trackassess.metrics.identity import IdentityFamily
lazy from trackassess.metrics.ospa2 import Ospa2Family
lazy from trackassess.metrics.purity import PurityFamily
lazy from trackassess.metrics.rating.family import RatingFamily
lazy from trackassess.metrics.siap import SiapFamily
lazy from trackassess.metrics.surveillance.family import SurveillanceFamily
lazy from trackassess.metrics.trajectory_gospa import TrajectoryGospaFamily

# In the order in which they run and are shown. The lambdas defer the imports.
BUILTIN_FAMILIES: dict[str, Callable[[], Family]] = {
    "rating": lambda: RatingFamily(),
    "context": lambda: ContextFamily(),
    "clear": lambda: ClearFamily(),
    "identity": lambda: IdentityFamily(),
    "hota": lambda: HotaFamily(),
    "gospa": lambda: GospaFamily(),
    "ospa": lambda: OspaFamily(),
    "ospa2": lambda: Ospa2Family(),
    "tgospa": lambda: TrajectoryGospaFamily(),
    "siap": lambda: SiapFamily(),
    "purity": lambda: PurityFamily(),
    "surveillance": lambda: SurveillanceFamily(),
    "amota": lambda: AmotaFamily(),
    "bias": lambda: BiasFamily(),
    "consistency": lambda: ConsistencyFamily(),
}
DEFAULT_FAMILIES = ("rating", "context", "hota")
REQUIRED_FAMILIES = {"amota": "clear"}  # selecting a key also selects its value
ENTRY_POINT_GROUP = "trackassess.metrics"
RATING_SCORES = ("rating", "agreement")  # the scores with an interval that the rating family provides
# Columns of the table of steps, keys of the summary, and the name that selects every family.
RESERVED_NAMES = ("dataset", "tracker", "time", "truths", "tracks", "score", "standard", "all", *RATING_SCORES)

_external_families: dict[str, Family] = {}


def register_metric(family: Family) -> None:
    """Make `family` available to `metrics=`, `verdict.by` and requirements in this process.

    Args:
        family: An instance of `MetricFamily` or `TableFamily`. It replaces an earlier registration of its name.

    Raises:
        ArgumentTypeError: `family` is a class, or lacks a member of the interface.
        SettingsError: Its name, or that of one of its metrics, is invalid or in use.

    Examples:
        >>> class Surplus:
        ...     name, label = "surplus", "Surplus"
        ...     definitions = [trackassess.MetricDefinition("extra", "Extra rows", "count", "lower", name, "Surplus.")]
        ...
        ...     def compute_counts(self, batch):
        ...         return {"matches": batch.sum_by_step(batch.matches.step)}
        ...
        ...     def finalize(self, counts, settings):
        ...         return {"extra": counts["tracks"] - counts["matches"]}
        >>> trackassess.register_metric(Surplus())
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> result = trackassess.assess(truth.head(1), {"mine": truth}, {"standard": {"cutoff": 5}}, "surplus")
        >>> result.summary()["trackers"]["mine"]["standard"]
        {'extra': 1}
    """
    _check_interface(family)
    others = [get_family(name) for name in (*BUILTIN_FAMILIES, *_external_families) if name != family.name]
    used_names = {*RESERVED_NAMES, *(definition.name for other in others for definition in other.definitions)}
    _check_name("family", family.name, {*BUILTIN_FAMILIES, *RESERVED_NAMES})
    for definition in family.definitions:
        _check_name("metric", definition.name, used_names)
        used_names.add(definition.name)
        if definition.family != family.name:
            raise SettingsError(f"The family of '{definition.name}' is '{definition.family}', not '{family.name}'.")
        if is_counting_family(family) and definition.better not in ("higher", "lower"):
            raise SettingsError(f"'{definition.name}': better must be 'higher' or 'lower', not {definition.better!r}.")
    _external_families[family.name] = family


def _check_interface(family: Family) -> None:
    if isinstance(family, type):
        raise ArgumentTypeError(f"register_metric takes an instance, such as {family.__name__}(), not the class.")
    is_table_family = hasattr(family, "measure")
    methods = ("measure", "summarize", "needs_association") if is_table_family else ("compute_counts", "finalize")
    if missing := [name for name in ("name", "label", "definitions", *methods) if getattr(family, name, None) is None]:
        raise ArgumentTypeError(f"{type(family).__name__} is not a metric family: it lacks {', '.join(missing)}.")
    if not family.definitions or not all(isinstance(item, MetricDefinition) for item in family.definitions):
        raise ArgumentTypeError(f"{type(family).__name__}.definitions must be a list of one or more MetricDefinition.")


def _check_name(kind: str, name: str, used_names: set[str]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise SettingsError(f"The {kind} name '{name}' must be lower-case letters, digits and _, with a letter first.")
    if name in used_names:
        raise SettingsError(f"The {kind} name '{name}' is already in use.")


@cache
def _find_entry_points() -> dict[str, EntryPoint]:
    return {entry_point.name: entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}


def _iter_family_names() -> Iterator[str]:
    """Yield every name. The installed packages are scanned only if the iteration reaches them."""
    known_names = [*BUILTIN_FAMILIES, *_external_families]
    yield from known_names
    yield from (name for name in _find_entry_points() if name not in known_names)


def get_family(name: str) -> Family:
    """Return the family `name`, importing it if necessary.

    Raises:
        SettingsError: There is no such family, or its entry point cannot be loaded.
    """
    if name in BUILTIN_FAMILIES:
        return BUILTIN_FAMILIES[name]()
    if name not in _external_families and (entry_point := _find_entry_points().get(name)):
        try:
            register_metric(entry_point.load()())
        except Exception as error:
            raise SettingsError(f"The metric family '{name}' ({entry_point.value}) failed to load: {error}") from error
    if name not in _external_families:
        raise SettingsError(
            f"metrics: there is no family '{name}'. {suggest_nearest(name, _iter_family_names())} "
            "A family from outside trackassess must be installed or registered first."
        )
    return _external_families[name]


def fingerprint_families(names: Iterable[str]) -> list[str]:
    """Return `names`, with a hash of each external family's state and source file, for the keys of cached jobs."""

    def hash_family(family: Family) -> str:
        source_path = getattr(inspect.getmodule(family), "__file__", "")
        source = Path(source_path).read_bytes() if source_path and Path(source_path).is_file() else b""
        return hashlib.sha256(cloudpickle.dumps(family) + source).hexdigest()

    return [name if name in BUILTIN_FAMILIES else f"{name}:{hash_family(get_family(name))}" for name in names]


def sort_family_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct `names`: the built-in families in their order, then the others alphabetically."""
    distinct = set(names)
    return (*(name for name in BUILTIN_FAMILIES if name in distinct), *sorted(distinct - set(BUILTIN_FAMILIES)))


def parse_family_names(metrics: Iterable[str] | str | None) -> tuple[str, ...]:
    """Return the sorted names that `metrics` selects: a list, a comma-separated string, "all", or None.

    The name of a metric, such as "mota", selects its family.

    Raises:
        SettingsError: `metrics` is empty or names an unknown family.
    """
    if metrics is None:
        return DEFAULT_FAMILIES
    items = metrics.split(",") if isinstance(metrics, str) else metrics
    names = {str(item).strip().lower() for item in items} - {""} or {""}
    families = [_resolve_family_name(name) for name in sorted(names - {"all"})]
    families += [REQUIRED_FAMILIES[name] for name in families if name in REQUIRED_FAMILIES]
    return sort_family_names(_iter_family_names() if "all" in names else families)


def _resolve_family_name(name: str) -> str:
    """Return `name` if it is a family's, or else the name of the first family that has such a metric."""
    if name not in _iter_family_names():
        for family in map(get_family, _iter_family_names()):
            if any(definition.name == name for definition in family.definitions):
                return family.name
    get_family(name)  # raises for an unknown name
    return name


def iter_standard_definitions() -> Iterator[MetricDefinition]:
    """Yield the definitions of every `MetricFamily`, which the summary lists under `standard`."""
    for family in map(get_family, _iter_family_names()):
        if is_counting_family(family):
            yield from family.definitions


def find_standard_definition(name: str) -> MetricDefinition | None:
    """Return the definition of the metric `name` of a `MetricFamily`, or None."""
    if name in RATING_SCORES or name in RATING_METRICS:
        return None
    return next((definition for definition in iter_standard_definitions() if definition.name == name), None)


def check_metric_names(config: Config) -> None:
    """Check that `verdict.by` and the requirements of `config` name metrics that have an interval.

    Raises:
        SettingsError: One does not.
    """
    references = {f"requirements.{name}.metric": item.metric for name, item in config.requirements.items()}
    references = {key: name for key, name in references.items() if name not in {*RATING_METRICS, *SURVEILLANCE_METRICS}}
    for name, item in config.requirements.items():
        if item.zone is not None and item.zone not in config.zones:
            suggestion = suggest_nearest(item.zone, config.zones) if config.zones else "Define it under [zones]."
            raise SettingsError(f"requirements.{name}.zone: there is no zone '{item.zone}'. {suggestion}")
    for key, name in (references | {"verdict.by": config.verdict.by or "rating"}).items():
        definition = find_standard_definition(name)
        if name in RATING_SCORES or (definition and definition.headline):
            continue
        choices = [*RATING_SCORES, *(item.name for item in iter_standard_definitions() if item.headline)]
        if key == "verdict.by":
            raise SettingsError(f"{key}: '{name}' is not a score with an interval. {suggest_nearest(name, choices)}")
        suggestion = suggest_nearest(name, [*RATING_METRICS, *choices, *SURVEILLANCE_METRICS])
        raise SettingsError(f"{key}: a requirement cannot name '{name}'. {suggestion}")
