"""The summary: what `Result.summary()` returns, `--json` prints, and `summary.json` stores.

Ratings and shares are fractions. A value that cannot be computed is null, never NaN.
The manual shows each key's comment as its description.
"""

from typing import Literal, NotRequired, TypedDict

from trackassess.core.diagnosis_schema import Diagnosis
from trackassess.core.explanation_schema import Shortfall
from trackassess.core.job_schema import CountsByReason, RowCounts, TrackerOutput

NOT_ASSESSABLE = "not assessable"  # the status of a profile's requirement on a column that an input lacks
ACCEPTED_STATUSES = ("pass", NOT_ASSESSABLE)  # those with which the gate passes

type Direction = Literal["higher", "lower"]
type MetricValues = dict[str, float | None]


class Bounds(TypedDict):
    """A 95% interval."""

    low: float | None
    high: float | None


class RunMean(Bounds):
    """A mean over the data sets, and its 95% interval."""

    value: float | None


class Difference(Bounds):
    """A paired difference, with its 95% interval."""

    difference: float | None


class Rating(TypedDict):
    """Ratings against the goal and the baseline, and their geometric mean, each with its spread."""

    goal: float
    goal_sd: float
    baseline: float
    baseline_sd: float
    mean: float
    mean_sd: float


class MetricRating(Rating):
    """One metric's rating. A sampled metric has `n`, and a single-value metric has `value`."""

    weight: float  # its share of the overall rating
    n: NotRequired[int]  # the number of samples
    value: NotRequired[float]  # in the metric's unit


class RowShares(TypedDict):
    """Counts per truth row, and the agreement that combines them."""

    covered: float | None  # truth rows with a reporting track
    held: float | None  # truth rows reported by that truth's most frequent track
    stray: float | None  # unassociated and divergent track rows
    redundant: float | None  # associated track rows beyond the reporting one
    agreement: float | None  # 2 held / (1 + covered + stray + redundant)


class PuritySummary(TypedDict):
    """The context paper's performance metrics, by name."""

    rms_position_error: float | None
    rms_velocity_error: float | None
    class_error: float | None
    correct_association: float | None
    track_purity: float | None
    track_fragmentation: float | None
    track_life: float | None
    false_track_probability: float | None
    target_detection_probability: float | None
    association_by: str  # how `correct_association` was judged: by "detection" or by "identity"
    unit: str  # of length
    reasons: dict[str, str]  # by metric: why it is null


class SurveillanceFigures(TypedDict):
    """The per-report metrics in one zone, or in the whole coverage."""

    update_probability: float | None
    long_gap_rate: float | None
    position_rms: float | None
    position_p95: float | None
    report_error: MetricValues  # p50, p90, p95, p99 and max
    false_report_rate: float | None
    identity_correct: MetricValues  # by column
    identity_false: MetricValues
    altitude_correct: float | None
    altitude_false: float | None
    intervals: dict[str, Bounds]  # by metric; for identity, by a key like "identity_correct.squawk"
    truths: int
    tied_reports: int
    untied_reports: int
    expected_updates: int
    update_seconds: float | None  # null if it is the step, and that differs between data sets
    long_gap_seconds: float | None  # null if it is 3 update intervals
    false_distance: float | None  # null if only untied reports are false
    unit: str
    reasons: dict[str, str]  # by column: why it cannot be compared


class BiasBasis(TypedDict):
    """The number of residuals behind a bias fit, and the units that its intervals resample."""

    rows: int
    units: int
    resampled: str


class ConsistencyBasis(TypedDict):
    """The test of ANEES against 1, and the rows and resampling units behind it."""

    rows: int
    invalid_rows: int  # matched, but with a covariance that is empty or not positive definite
    units: int
    resampled: str
    bounds: Bounds  # the acceptance region, in which a consistent tracker's ANEES lies in 95% of studies
    outcome: Literal["consistent", "overconfident", "underconfident"] | None  # null with fewer than two units


class ExcludedRows(TypedDict, total=False):
    """Rows that were dropped in reading or aligning, and rows that the rating does not count."""

    dropped: CountsByReason  # the number of dropped rows, by reason
    uncounted: CountsByReason  # the number of rows that the rating does not count, by reason


class TrackerSummary(ExcludedRows, total=False):
    """One tracker's results. Each family that ran adds its keys."""

    output: TrackerOutput  # whether the tracks were revised after they were first reported
    rating: Rating | None  # null if no truth lies inside the coverage
    rating_reason: str  # why `rating` is null
    p_best: float  # the probability of the highest mean rating, if the ratings were independent
    rows: RowShares  # the row shares
    counts: RowCounts  # the counts behind the row shares
    metrics: dict[str, MetricRating]  # the rating of each of the rating's metrics
    standard: MetricValues  # the standard metrics over all data sets
    standard_reasons: dict[str, str]  # by metric: why it is null
    standard_by_dataset: dict[str, MetricValues]  # as `standard`, for each data set
    standard_by_class: dict[str, MetricValues]  # as `standard`, for each class of boxes
    standard_class_average: MetricValues  # over the classes that have truth
    standard_per_run: dict[str, RunMean]  # the totals and counts, where there are several data sets
    standard_excused: int
    purity: PuritySummary
    surveillance: SurveillanceFigures  # in the whole coverage
    surveillance_by_zone: dict[str, SurveillanceFigures]

    bias: MetricValues  # by term; `intervals` has each as "bias_" and the term
    bias_reasons: dict[str, str]  # by term: why it is null
    bias_basis: BiasBasis
    consistency: MetricValues  # `anees` and `inside_ellipse`
    consistency_by_dataset: dict[str, MetricValues]
    consistency_basis: ConsistencyBasis
    diagnosis: Diagnosis  # only where much is lost
    intervals: dict[str, Bounds]  # by metric: the rating, the agreement and the headline metrics
    intervals_by_class: dict[str, dict[str, Bounds]]  # by class, then by metric


class ScoredObjects(TypedDict):
    """The kind of geometry and the classes that were scored."""

    geometry: str
    classes: list[str] | None  # empty if classes were not distinguished; null if the result does not record them


class DatasetSummary(TypedDict):
    """One data set's steps and context."""

    steps: int  # the number of steps
    step_seconds: float
    step_source: str  # how the step length was determined
    duration: float  # in seconds
    clutter: float  # its weight in the false track rate
    context: NotRequired[MetricValues]


class CriterionSummary(TypedDict):
    """The goal and the baseline in force for one metric."""

    goal: float
    baseline: float
    unit: str
    source: Literal["user", "default"]


class MetricDescription(TypedDict):
    """How to display one metric."""

    label: str
    better: Direction | None
    family: str
    headline: bool
    unit: str


class IntervalBasis(TypedDict):
    """What was resampled to give the intervals."""

    resampled: str
    units: int
    basis: str


class StandardSummary(TypedDict):
    """The settings and the definitions of the standard metrics that ran."""

    cutoff: float  # the largest distance at which a pair can match
    order: float | Literal["inf"]  # the exponent p of GOSPA and OSPA
    switch_penalty: float  # of trajectory GOSPA
    distance: str
    metrics: dict[str, MetricDescription]
    intervals: NotRequired[IntervalBasis]


class ContextSummary(TypedDict):
    """How hard the scene was, over all data sets."""

    mobility: float | None  # the entropy, in nats, of a target's position one step later
    relative_mobility: float | None  # `mobility` minus the entropy of the measurement noise
    predictable: float | None  # the share of rows whose mobility is minus infinity
    density: float | None  # targets and false alarms in a cell of one sigma along each axis
    predicted_density: float | None  # the same in a cell that the prediction error widens
    neighbours: float | None  # other targets and false alarms inside a target's gate
    clutter_density: float | None  # the part of `density` that is false alarms
    detection_probability: float | None  # the share of truth rows that have a detection
    gate: float  # the threshold on the squared distance, for `neighbours`
    rows: int
    reasons: dict[str, str]  # by metric: why it is null
    unit: str  # of length


class RegimeRange(Bounds):
    """The decision in one range of density or mobility. `low` and `high` are the ends of the range."""

    range: str
    truths: int
    winner: str | None
    status: str
    text: str


class RegimeBin(RegimeRange):
    """One bin, with each tracker's scores in it."""

    at: float | None
    trackers: dict[str, MetricValues]


class RegimeCrossing(TypedDict):
    """The value at which one tracker overtakes another."""

    at: float
    low: float  # the positions of the two bins that were won
    high: float
    below: str
    above: str


class AxisRegimes(TypedDict):
    """Which tracker to use along one axis of the context."""

    by: NotRequired[str | None]  # null if there are no bins
    table: list[RegimeRange]
    crossings: list[RegimeCrossing]
    bins: list[RegimeBin]


class RatingComparison(Difference):
    """The mean rating of `a` minus that of `b`."""

    a: str
    b: str
    separated: bool  # whether the difference is significant, allowing for the number of trackers
    agreement: NotRequired[Difference | None]  # the same difference in the agreement


class MetricComparison(Difference):
    """The value of `metric` for `a` minus that for `b`."""

    a: str
    b: str
    metric: str


class DecidingScore(TypedDict):
    """Each tracker's value of the deciding score."""

    label: str
    unit: str
    better: Direction
    values: MetricValues


class Conflict(TypedDict):
    """The score on which `rival` beats the leading `tracker`."""

    kind: str
    tracker: str
    rival: str
    text: str


class Verdict(TypedDict, total=False):
    """Which tracker to choose, and on what evidence."""

    by: str  # the name of the deciding score
    outcome: str  # "winner", "inseparable", "conflict", "single" or "undecided"
    headline: str  # the decision alone, with which `sentence` starts
    sentence: str  # the verdict in words
    leader: str | None  # the first of `ranking`, which need not be a winner
    runner_up: str | None
    ranking: list[str]  # the trackers, best first
    score: DecidingScore | None
    tied: list[str]  # the trackers that `leader` is not significantly ahead of
    worse: dict[str, str]  # for each tracker that `leader` beats, the score that shows it
    conflict: Conflict | None
    more_data: float | None  # the multiple of the data that would show a lead of this size, with 80% power
    advice: str | None
    resampled: str  # the kind of unit that the intervals resample
    units: int  # the number of those units
    basis: str | None  # what the intervals generalise to


class RankChange(TypedDict):
    """A change of one weight or criterion that puts the tracker `in_favour_of` first."""

    kind: str
    name: str
    factor: float
    in_favour_of: str
    text: str


class Robustness(TypedDict):
    """The share of other weights, criteria and subsets of the data under which `tracker` stays first."""

    tracker: str
    by: NotRequired[str]  # the score that separates it from the runner-up
    weights: float | None  # the share of random weights under which it stays first
    criteria: float | None  # the same for random goals and baselines
    smallest_change: RankChange | None
    datasets: float | None  # the same for omitting each data set
    overturned_without: list[str]  # the data sets without which another tracker leads
    sentence: str


class SweptScores(TypedDict):
    """The deciding score, the rating and the agreement in a sweep of the confidence threshold."""

    score: NotRequired[float | None]
    rating: float
    agreement: float


class ThresholdPoint(SweptScores):
    """One tracker's scores under one confidence threshold."""

    threshold: float
    covered: float | None
    stray: float | None
    eligible: bool


class HeldOutScores(SweptScores):
    """The scores of the best threshold on data that had no part in choosing it."""

    folds: int
    chosen: list[float]


class ThresholdSweep(TypedDict):
    """One tracker's sweep of the confidence threshold."""

    by: NotRequired[str]
    label: NotRequired[str]
    unit: NotRequired[str]
    curve: list[ThresholdPoint]
    best: float  # the threshold with the best deciding score
    best_score: NotRequired[float | None]
    best_rating: float
    held_out: HeldOutScores | None  # null with fewer than two recordings


class WorstObject(TypedDict):
    """A truth, or a track with untied reports, that counts against a per-report requirement."""

    dataset: str
    role: Literal["truth", "track"]
    id: str
    metric: str  # the requirement's, or update_probability if the tracker barely tracks
    value: float  # the number of faults; for position_rms, its RMS error
    n: int  # its expected updates or its reports
    time: float  # of its longest gap for a requirement on updates, else of its largest error
    end: float  # of its last stay in the zone


class RequirementResult(Bounds):
    """One tracker's result on one requirement."""

    name: str
    tracker: str
    metric: str
    text: str
    status: str
    value: float | None
    limit: float
    unit: str
    n: float | None
    more_data: float | None
    detail: str
    zone: NotRequired[str | None]  # these three are for a per-report metric
    profile: NotRequired[str | None]
    worst: NotRequired[list[WorstObject]]


class MetricRegression(TypedDict):
    """The part of the mean rating that one metric lost."""

    metric: str
    lost: float


class TimeSpan(TypedDict):
    """An interval of time in one data set."""

    dataset: str
    start: float
    end: float


class TruthRegression(TimeSpan):
    """A truth's rows that are `held` by its most frequent track, and the `metrics` that now miss a criterion."""

    truth: str
    rows: int
    held: int
    held_before: int
    metrics: list[str]


class SpanRegression(TimeSpan):
    """The increase in each kind of faulty row during one span."""

    unheld: int
    stray: int
    redundant: int


class RequirementCheck(TypedDict):
    """One tracker's status on one requirement."""

    kind: Literal["requirement"]
    name: str
    tracker: str
    status: str
    message: str


class BaselineCheck(TypedDict, extra_items=Difference):  # type: ignore[call-arg]  # mypy lacks PEP 728
    """One tracker's comparison with its baseline. Any other score with an interval adds a key like `hota`."""

    kind: Literal["baseline"]
    name: str
    tracker: str
    status: str
    message: str
    by: str  # the deciding score
    rating: Difference | None
    agreement: Difference | None
    hota: Difference | None
    dated: bool  # whether times count from 1970
    explanation: Shortfall | None  # what got worse; null if the check passes
    metrics: list[MetricRegression]
    truths: list[TruthRegression]  # the row counts of the truths of `explanation`
    times: list[SpanRegression]  # and of its times


type GateCheck = RequirementCheck | BaselineCheck


class GateResult(TypedDict):
    """Whether every check passed, and the trackers that the baseline lacks."""

    passed: bool
    checks: list[GateCheck]
    not_in_baseline: list[str]


class SummaryPart(TypedDict, total=False):
    """The keys that a metric family or the comparison may add to the summary."""

    trackers: dict[str, TrackerSummary]  # by tracker name
    datasets: dict[str, DatasetSummary]  # by data set name
    notices: list[str]  # assumptions and warnings, in words
    winner: str | None  # the tracker that is significantly ahead of all others, if there is one
    comparisons: list[RatingComparison]  # the paired differences in the mean rating
    criteria: dict[str, CriterionSummary]  # by metric of the rating
    criteria_source: Literal["user", "default", "mixed"]
    weights_source: Literal["user", "default"]
    changed_after_assessment: bool  # whether criteria or weights changed after the jobs ran
    left_out: dict[str, str]  # by metric of the rating: why it is not rated
    standard: StandardSummary  # the settings of the standard metrics; their values are under `trackers`
    context: ContextSummary  # how hard the scenes were
    regimes: dict[str, AxisRegimes]  # by "density" and "mobility"
    standard_comparisons: list[MetricComparison]  # the paired differences in the headline metrics
    verdict: Verdict  # which tracker to choose
    robustness: Robustness  # whether other weights, criteria or data sets change the leader
    thresholds: dict[str, ThresholdSweep]  # by tracker, with `verdict.thresholds`
    requirements: list[RequirementResult]  # one for each requirement and tracker


class Summary(SummaryPart):
    """The result of a study."""

    format: int  # the version of the stored format
    families: list[str]  # the metric families that ran
    scored: NotRequired[ScoredObjects]  # absent from the summary.json of release 0.1.0
    truth: ExcludedRows  # the truth's excluded rows
    detections: ExcludedRows  # the detections' excluded rows
    gate: NotRequired[GateResult]  # added by the command line, with requirements or a baseline
