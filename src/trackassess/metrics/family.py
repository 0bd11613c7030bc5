"""The interfaces of a metric family.

A `MetricFamily` supplies additive counts and a function from their sums to values. Merging, intervals, the
verdict, requirements and presentation follow from those. A `TableFamily` is the wider interface, for a family
that stores its own tables and writes its own section of the summary.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Protocol, TypeIs, cast, runtime_checkable

import numpy as np

from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import Association, associate_tracks
from trackassess.config import Config
from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.core.results import JobResult, MergedResults, StackResult
from trackassess.core.stacks import StackedTable
from trackassess.core.summary_schema import SummaryPart
from trackassess.core.table import Table
from trackassess.metrics.batch import Batch, Counts, PartitionedCounts
from trackassess.numerics.jit import Floats

# Values of `MetricDefinition.null_reason` that several families use.
NO_TRUTH, NO_TRACKS = "there are no truth rows that count", "there are no track rows that count"
NO_ROWS, NO_STEPS = "there are no rows that count", "there are no steps"
NO_MATCH = "no track came within the cutoff of a truth"
# In a requirement, a missing row counts as an error of this multiple of the limit. So an exact tracker may
# miss a quarter of a truth's rows, and deleting a row helps only if its error is over twice the limit.
MISSING_ROW_FACTOR = 2.0


class FamilyDescription(Protocol):
    """The attributes of every family."""

    @property
    def name(self) -> str:
        """The name in `--metrics`. Lower case."""

    @property
    def label(self) -> str:
        """The title in the report."""

    @property
    def definitions(self) -> Sequence[MetricDefinition]:
        """The metrics, in the order in which they are shown."""


class MetricFamily(FamilyDescription, Protocol):
    """Metrics that are functions of additive counts.

    A family that reads `Batch.candidates` beyond the cutoff also sets `needs_wide_search = True`. One whose
    metrics improve when rows are omitted also implements `MonotoneFamily`.

    Examples:
        >>> class Load:
        ...     name, label = "load", "Load"
        ...     definitions = [trackassess.MetricDefinition("rows", "Rows", "per step", "lower", name, "Track rows.")]
        ...
        ...     def compute_counts(self, batch):
        ...         return {}
        ...
        ...     def finalize(self, counts, settings):
        ...         return {"rows": counts["tracks"] / counts["steps"]}
        >>> trackassess.register_metric(Load())
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> trackassess.assess(truth, truth, {"standard": {"cutoff": 5}}, "load").metrics["value"].to_list()
        [1.0]
    """

    def compute_counts(self, batch: Batch) -> Counts | PartitionedCounts:
        """Count the events in `batch`, which holds one or more data sets.

        Returns:
            Finite arrays by name, with shape (batch.step_count,) or (batch.step_count, k); or
            `PartitionedCounts`, to partition them by truth too. The names and k must not depend on the data.
        """

    def finalize(self, counts: Counts, settings: StandardSettings) -> Mapping[str, Floats]:
        """Compute the metrics from sums of counts, element by element.

        Args:
            counts: This family's counts and the common ones (`steps`, and the rows of `truths` and `tracks`),
                summed over any part of the data. All have the same leading shape, which may be any.
            settings: The `[standard]` settings.

        Returns:
            An array of that leading shape for each definition's name. A value that is not finite becomes null.
        """


@dataclass(frozen=True)
class RequirementBound:
    """What the monotone form of a metric may depend on, besides its counts.

    Attributes:
        limit: The worst value that the requirement allows.
        cutoff: The largest distance of a match.
        is_iou: Whether distances are 1 - IoU.
        totals: The counts of all the data, by stored column name. The leading shape is (trackers,).
    """

    limit: float
    cutoff: float
    is_iou: bool
    totals: Counts


@runtime_checkable
class MonotoneFamily(Protocol):
    """A `MetricFamily` with metrics that missing or duplicate rows can improve."""

    def finalize_monotone(self, counts: Counts, settings: StandardSettings, bound: RequirementBound) -> Counts:
        """Compute, like `finalize`, the forms of those metrics that a requirement with `bound` judges."""


@runtime_checkable
class RowTableFamily(Protocol):
    """A `MetricFamily` that offers tables with a row for each input row, where those are kept."""

    def defer_row_tables(self, batch: Batch) -> Mapping[str, Callable[[], StackedTable]]:
        """Return, by name, functions that build the tables of `batch`."""


@dataclass(frozen=True)
class Job:
    """One tracker on one data set, as a `TableFamily` measures it; for a `StackingFamily`, on a stack of them.

    Attributes:
        scene: The truth and the tracks, aligned to steps.
        families: All the families that run.
        detections: The sensor's detections, if they were given.
        max_gap_steps: A longer gap in a track ends a stretch.
        details: Whether to offer the tables that are as large as the input.
        diagnoses: Whether to search for the cause where few truths are found.
    """

    scene: Scene
    families: tuple[Family, ...]
    detections: Table | None
    max_gap_steps: int
    details: bool = False
    diagnoses: bool = True
    _cache: dict[object, object] = field(default_factory=dict)
    _locks: dict[object, Lock] = field(default_factory=dict)  # families run in threads on a large job

    @property
    def association(self) -> Association | None:
        """The DSTO paper's association. None unless some family `needs_association`."""
        is_needed = any(not is_counting_family(family) and family.needs_association for family in self.families)
        return self.compute_once(_associate_job) if is_needed else None

    def with_scene(self, scene: Scene) -> Job:
        """Return the same job on `scene`."""
        return replace(self, scene=scene, _cache={}, _locks={})

    def has_family(self, name: str) -> bool:
        """Return whether the family `name` runs."""
        return any(family.name == name for family in self.families)

    def compute_once[T](self, function: Callable[[Job], T]) -> T:
        """Return `function(self)`, cached so that families can share the work."""
        with self._locks.setdefault(function, Lock()):
            if function not in self._cache:
                self._cache[function] = function(self)
        return cast("T", self._cache[function])


def _associate_job(job: Job) -> Association:
    return associate_tracks(job.scene)


class SummarizingFamily(FamilyDescription, Protocol):
    """Metrics with their own metadata, tables and section of the summary."""

    @property
    def needs_association(self) -> bool:
        """Whether `Job.association` must be computed."""

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return the keys to merge into the summary, from all jobs in `merged`, under `config`."""


class TableFamily(SummarizingFamily, Protocol):
    """A `SummarizingFamily` that measures one data set at a time."""

    def measure(self, job: Job) -> JobResult:
        """Return the metadata and the tables to store for `job`."""


class StackingFamily(SummarizingFamily, Protocol):
    """A `SummarizingFamily` that measures a stack of data sets at once."""

    def measure_stack(self, job: Job) -> StackResult:
        """Return the metadata and the tables to store for each data set of `job`."""


type Family = MetricFamily | TableFamily | StackingFamily


def can_measure_stacks(family: Family) -> bool:
    """Return whether `family` takes several data sets at once."""
    return not hasattr(family, "measure")


def measure_family(family: TableFamily | StackingFamily, job: Job) -> StackResult:
    """Return what `family` measures in `job`, which is a single data set unless the family `can_measure_stacks`."""
    if can_measure_stacks(family):
        return cast("StackingFamily", family).measure_stack(job)
    return StackResult.from_job(cast("TableFamily", family).measure(job))


def is_counting_family(family: Family) -> TypeIs[MetricFamily]:
    """Return whether `family` is a `MetricFamily`."""
    return hasattr(family, "compute_counts")


def needs_sigma(family: Family) -> bool:
    """Return whether `family` needs a sigma for points even where `standard.cutoff` is set."""
    return getattr(family, "needs_sigma", not is_counting_family(family))


def divide(numerator: Floats, denominator: Floats) -> Floats:
    """Return `numerator / denominator`, with NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_root(power: Floats, order: float) -> Floats:
    """Return the root of degree `order`. A sum less one of its terms can give a `power` just below 0."""
    return np.power(np.maximum(power, 0), 1 / order)
