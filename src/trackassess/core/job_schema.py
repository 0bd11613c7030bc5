"""The metadata of one job, as it is stored in `jobs.json`. A job is one tracker on one data set.

These are typed dictionaries, so that a study of thousands of jobs pays for no validation in memory.
Keys that are `NotRequired` belong to one metric family, or are absent from older results.
"""

from typing import Literal, NotRequired, TypedDict

from trackassess.core.diagnosis_schema import Diagnosis

type CountsByReason = dict[str, int]
type SumAndCount = list[float]
type TrackerOutput = Literal["real-time", "revised-history"]


class RowCounts(TypedDict):
    """Counts of rows and objects under the DSTO paper's association."""

    rows: int  # truth rows that count
    covered: int  # truth rows with a reporting track
    held: int  # truth rows reported by that truth's most frequent track
    redundant: int  # associated track rows beyond the reporting one
    stray: int  # unassociated and divergent track rows
    truths: int
    omitted: int
    tracks: int
    true_tracks: int
    false_tracks: int


class ThresholdCounts(RowCounts):
    """The counts under one confidence threshold."""

    threshold: float


class ThresholdSweepMetadata(TypedDict):
    """The counts at each threshold of `verdict.thresholds`."""

    confidence: bool  # whether the tracks have a confidence column
    counts: list[ThresholdCounts]


class ContextMetadata(TypedDict):
    """The sums behind the context metrics."""

    sums: dict[str, SumAndCount]
    gate: float
    start: float
    end: float
    two_target_rows: NotRequired[int]
    crowded_rows: NotRequired[int]


class StandardMetadata(TypedDict):
    """The terms on which the standard metrics matched rows."""

    cutoff: float
    distance: str  # the unit of the cutoff
    excused: int  # track rows that count towards nothing
    truth_ids: NotRequired[int]  # objects with a row that counts
    track_ids: NotRequired[int]
    diagnosis: NotRequired[list[str]]
    classes: NotRequired[list[str]]  # those with rows that count, if boxes matched within a class
    id_counts_by_class: NotRequired[dict[str, list[int]]]  # truth_ids and track_ids
    class_errors: NotRequired[int]
    classified_matches: NotRequired[int]


class SurveillanceMetadata(TypedDict):
    """What the per-report metrics were measured on."""

    zones: dict[str, str]  # the hash of each zone's region
    truth_columns: list[str]  # those of the identity and altitude columns that have a value
    track_columns: list[str]


class FamilyMetadata(TypedDict, total=False):
    """What the metric families add to a job's metadata."""

    counts: RowCounts
    uncounted: dict[str, CountsByReason]  # by role
    diagnosis: list[str]
    losses: Diagnosis
    swept: ThresholdSweepMetadata
    context: ContextMetadata
    association_by: Literal["detection", "identity"] | None
    purity: dict[str, SumAndCount]
    standard: StandardMetadata
    surveillance: SurveillanceMetadata


class JobMetadata(FamilyMetadata):
    """What was read, assumed and counted in one job. Times are in seconds."""

    dataset: str
    tracker: str
    inputs: str  # the name of the group of files that the data set came from
    recording: str | None
    benchmark: NotRequired[bool]
    selected_classes: NotRequired[list[str]]  # by the settings or the format; empty for all
    row_step_share: NotRequired[float]  # the fraction of the steps in the row tables, with details="sample"
    frame_count: NotRequired[int | None]  # the length that a benchmark declares for the sequence
    truth_sums: NotRequired[list[float]]  # identifies the truth, however its file was saved
    rows_with_velocity: NotRequired[list[int]]  # only in results of release 0.1.0
    output: TrackerOutput
    space: str  # the name of the measurement space
    sigma: list[float]
    thresholds: dict[str, float]  # associate and diverge
    step_seconds: float
    step_source: str
    truth_period: NotRequired[float | None]
    track_period: NotRequired[float | None]
    shared_scans: bool
    steps: int
    duration: float
    bounds: list[float | None]  # the declared start and end
    truthless_span: list[float] | None
    silence: list[float] | None  # the ends of a long interval with no rows
    dated: bool
    geodetic_origin: NotRequired[list[float]]  # the latitude and longitude of x = y = 0
    clutter: float  # kappa of eq. 22
    velocities: bool
    range_rates: bool
    ambiguous: bool
    truth_sources: list[str]
    notes: dict[str, list[str]]  # by role
    dropped: dict[str, CountsByReason]  # by role
    depends_on_sensor_path: NotRequired[bool]  # whether it affects the gates, the errors or the coverage
    sensor_path: NotRequired[list[list[float]]]  # of a moving sensor, for plots: the times, then x, then y
    unused_settings: NotRequired[dict[str, list[str]]]  # by role: reading settings that do not apply to its file
