"""The counts of all `MetricFamily` instances: their stored tables, and their layout as one vector.

Counts add over any part of the data. So each part is a vector, and `CountLayout.finalize` turns any sum of
vectors into values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.core.errors import SettingsError
from trackassess.core.results import MergedResults
from trackassess.geometry.registry import get_space_type
from trackassess.metrics.batch import Counts
from trackassess.metrics.family import MetricFamily, MonotoneFamily, RequirementBound, is_counting_family
from trackassess.metrics.registry import BUILTIN_FAMILIES, get_family
from trackassess.numerics.jit import Floats

BLOCK_TABLE, TRUTH_TABLE, STEP_TABLE = "standard_blocks", "standard_truths", "standard_steps"
COMMON_COUNTS = ("steps", "truths", "tracks")
KEY_COLUMNS = ("dataset", "tracker", "block", "time")  # of BLOCK_TABLE


def get_column_prefix(family: MetricFamily) -> str:
    """Return the prefix of the stored counts of `family`. It keeps an external family's apart from all others."""
    return "" if family.name in BUILTIN_FAMILIES else f"{family.name}."


def select_definitions(family: MetricFamily, settings: StandardSettings) -> list[MetricDefinition]:
    """Return the definitions of `family` that are reported under `settings`."""
    has_penalty = settings.switch_penalty is not None
    return [definition for definition in family.definitions if has_penalty or not definition.needs_switch_penalty]


def is_defined(definition: MetricDefinition, settings: StandardSettings) -> bool:
    """Return whether the metric of `definition` can have a value under the order in `settings`."""
    return settings.order < np.inf or not definition.needs_finite_order


def finalize_counts(
    counts: Counts, families: Iterable[MetricFamily], settings: StandardSettings, bound: RequirementBound | None = None
) -> dict[str, Floats]:
    """Compute the metrics of `families`.

    Args:
        counts: Sums of counts by stored column name, of any leading shape.
        families: The families that were counted.
        settings: The settings that they were counted under.
        bound: If given, a metric that has a monotone form takes it.

    Returns:
        By metric name, an array of the leading shape that is NaN where the metric is undefined.

    Raises:
        SettingsError: A family's `finalize` reads an absent count, omits a metric, or returns another shape.
    """
    shape, values = np.shape(counts["steps"]), {}
    for family in families:
        prefix, definitions = get_column_prefix(family), select_definitions(family, settings)
        own = {name.removeprefix(prefix): array for name, array in counts.items() if name.startswith(prefix)}
        own |= {name: counts[name] for name in COMMON_COUNTS}
        names = [definition.name for definition in definitions if is_defined(definition, settings)]
        with np.errstate(divide="ignore", invalid="ignore"):
            try:
                computed = family.finalize(own, settings) if names else {}
            except KeyError as error:
                raise SettingsError(
                    f"{family.name}: finalize reads the count {error}, which is not stored for every job. "
                    "If the family has changed, assess again."
                ) from error
            if bound and isinstance(family, MonotoneFamily):
                computed = {**computed, **family.finalize_monotone(own, settings, bound)}
        for definition in definitions:
            value = computed.get(definition.name) if definition.name in names else np.full(shape, np.nan)
            if value is None or np.shape(value) != shape:
                raise SettingsError(f"{family.name}: finalize must return '{definition.name}' with shape {shape}.")
            values[definition.name] = np.where(np.isfinite(value), value, np.nan)
    return values


@dataclass(frozen=True)
class CountLayout:
    """The position of each count in a vector, and the families that compute values from such vectors.

    Attributes:
        families: The families to compute.
        settings: The settings that they were counted under.
        columns: By stored column name, its index or its slice in a vector.
        width: The length of a vector.
        distance_unit: The unit of the cutoff.
        bound: The requirement whose monotone values to compute, if any.
        has_extents: Whether the objects are boxes.
    """

    families: tuple[MetricFamily, ...]
    settings: StandardSettings
    columns: dict[str, int | slice]
    width: int
    distance_unit: str = ""
    has_extents: bool = False
    bound: RequirementBound | None = None

    @cached_property
    def definitions(self) -> dict[str, MetricDefinition]:
        """The metrics by name, with the units and directions of this study."""
        definitions = (item for family in self.families for item in select_definitions(family, self.settings))
        return {definition.name: self._resolve_unit(definition) for definition in definitions}

    def _resolve_unit(self, definition: MetricDefinition) -> MetricDefinition:
        unit, better, distance, order = definition.unit, definition.better, self.distance_unit, self.settings.order
        base = distance
        if self.has_extents:
            unit, better, base = definition.box_unit or unit, definition.box_better or better, f"({distance})"
        units = {"distance": distance, "distance^p": distance if order == 1 else f"{base}^{order:g}"}
        return definition._replace(unit=units.get(unit, unit), better=better)

    def pack(self, table: pl.DataFrame) -> Floats:
        """Return the rows of a `table` of counts, with shape (rows, width). A count that it lacks is 0."""
        vectors = np.zeros((table.height, self.width))
        for name, index in self.columns.items():
            if name in table.columns:
                vectors[:, index] = table[name].to_numpy()
        return vectors

    def unpack(self, vectors: Floats) -> dict[str, Floats]:
        """Return views, by column name, of `vectors` with shape (..., width)."""
        return {name: vectors[..., index] for name, index in self.columns.items()}

    def finalize(self, vectors: Floats) -> dict[str, Floats]:
        """Compute every metric from summed `vectors` with shape (..., width). Each has the shape (...)."""
        return finalize_counts(self.unpack(vectors), self.families, self.settings, self.bound)

    def compute_metric(self, vectors: Floats, name: str) -> Floats:
        """Compute the metric `name` from summed `vectors` with shape (..., width)."""
        families = (family for family in self.families if family.name == self.definitions[name].family)
        return finalize_counts(self.unpack(vectors), families, self.settings, self.bound)[name]

    def mask_uncounted(self, vectors: Floats, name: str, values: Floats) -> Floats:
        """Return `values` of the metric `name`, with NaN where `vectors` are by truth and so lack its counts."""
        # Sums over truths are the only vectors with rows but no steps.
        is_by_truth = (vectors[..., self.columns["steps"]] == 0) & (vectors[..., self.columns["truths"]] > 0)
        return values if self.definitions[name].per_truth else np.where(is_by_truth, np.nan, values)

    def sum_by_job(self, merged: MergedResults) -> Floats:
        """Return the counts of each job of `merged`, with shape (jobs, width)."""
        blocks = merged.get_table(BLOCK_TABLE)
        return np.add.reduceat(self.pack(blocks), np.flatnonzero(blocks["block"].to_numpy() == 0))


def build_count_layout(merged: MergedResults, family_names: Sequence[str], settings: StandardSettings) -> CountLayout:
    """Derive the layout from the columns that `merged` stores.

    Args:
        merged: The jobs' results.
        family_names: Names of families that ran. Those that are not a `MetricFamily` are skipped, and with none
            left the layout has no definitions and width 0.
        settings: The settings that the families ran under.
    """
    families = tuple(family for family in map(get_family, family_names) if is_counting_family(family))
    if not families:
        return CountLayout((), settings, {}, 0)
    columns: dict[str, int | slice] = {}
    width = 0
    for column in merged.get_table(BLOCK_TABLE):
        if column.name not in KEY_COLUMNS and not column.has_nulls():  # with nulls, only some jobs have the count
            size = column.dtype.size if isinstance(column.dtype, pl.Array) else None
            columns[column.name] = width if size is None else slice(width, width + size)
            width += size or 1
    job = merged.jobs[0]
    return CountLayout(
        families, settings, columns, width, job["standard"]["distance"], get_space_type(job["space"]).has_extents
    )
