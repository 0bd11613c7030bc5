"""The types that declare a metric, and the metrics of the DSTO paper (2.2) that make up the rating."""

from typing import Literal, NamedTuple

# Table 1 of the DSTO paper.
CATEGORY_WEIGHTS = {"establishment": 10.0, "maintenance": 7.2, "error": 3.8, "false_tracks": 6.8}


class RatingMetric(NamedTuple):
    """A metric of the rating, with its default criteria. Lower is better for each."""

    name: str
    category: str
    weight: float  # within the category, from Table 1
    unit: str
    goal: float
    baseline: float
    subject: Literal["truth", "track", "study"]  # what a sample's id refers to; a study has one value
    description: str
    scale: str | None = None  # the sensor parameter that the default criteria are multiples of
    fault_only: bool = False  # with no samples the fault never happened, and it rates 1


class MetricDefinition(NamedTuple):
    """Everything that the summary, the intervals, the screen and the report know about one metric.

    Attributes:
        name: The key in the summary, and the name in `verdict.by` and in requirements. Lower case.
        label: The name on the screen and in the report.
        unit: "fraction" (at most 1, shown as a percentage), "count" (an integer), "distance" (the unit of the
            cutoff), "distance^p" (that to the power `standard.order`), or any other unit as it is printed.
        better: The better direction. None for a metric that describes the scene.
        family: The name of its family.
        description: One or two sentences, for `tat metrics` and tooltips.
        null_reason: Why the value is null, when it is.
        headline: Whether it represents its family. Only such a metric has an interval, and can decide a
            verdict or be bounded by a requirement.
        minimum: The lower bound of the value and of its interval.
        per_truth: Whether its counts are also partitioned by truth, so that a subset of truths has a value.
        per_recording: Whether only whole recordings can be resampled for its interval.
        whole_sequence: Whether it depends on whole trajectories, and so has no value at a single step.
        is_total: Whether it grows with the amount of data. The unit "count" implies this.
        inflation: A factor on the width of an interval, where parts of recordings are resampled.
            Crossing truths share errors and swaps, which resampling single truths cannot show. The built-in
            factors come from benchmarks/calibration.py.
        parameters: The keys of `[standard]`, other than the cutoff, that the value depends on.
        needs_finite_order: Whether it is null where `standard.order` is infinite.
        needs_switch_penalty: Whether it is omitted unless `standard.switch_penalty` is set.
        box_unit: Replaces `unit` for boxes.
        box_better: Replaces `better` for boxes.

    Examples:
        >>> lag = trackassess.MetricDefinition("lag", "Lag", "s", "lower", "timing", "The mean delay.", headline=True)
        >>> lag.sign
        -1
    """

    name: str
    label: str
    unit: str
    better: Literal["higher", "lower"] | None
    family: str
    description: str
    null_reason: str = "its denominator is 0"
    headline: bool = False
    minimum: float = 0.0
    per_truth: bool = False
    per_recording: bool = False
    whole_sequence: bool = False
    is_total: bool = False
    inflation: float = 1.0
    parameters: tuple[Literal["order", "switch_penalty"], ...] = ()
    needs_finite_order: bool = False
    needs_switch_penalty: bool = False
    box_unit: str | None = None
    box_better: Literal["higher", "lower"] | None = None

    @property
    def sign(self) -> int:
        """The factor that makes a higher value the better one."""
        return -1 if self.better == "lower" else 1


# fmt: off
RATING_METRICS = {metric.name: metric for metric in (
    RatingMetric("establishment_delay", "establishment", 10, "steps", 3, 6, "truth",
           "How long a truth goes before a track first associates with it."),
    RatingMetric("omitted_tracks", "establishment", 7.4, "%", 2, 10, "study",
           "The share of truths that no track ever associates with."),
    RatingMetric("overshoot", "maintenance", 7.8, "steps", 3, 8, "track",
           "How long a track runs on, unassociated, after its truth has ended.", fault_only=True),
    RatingMetric("missed_history", "maintenance", 9.4, "%", 2, 10, "truth",
           "The share of a truth's rows, from its first association on, that have no track."),
    RatingMetric("divergent_outbreaks", "maintenance", 6.4, "count", 0, 1, "track",
           "How often a track drifts from its truth to beyond the divergence threshold."),
    RatingMetric("divergence_length", "maintenance", 6.4, "steps", 3, 8, "track",
           "How long each divergent outbreak lasts.", fault_only=True),
    RatingMetric("track_swaps", "maintenance", 7, "count", 0, 1, "track",
           "How often a track moves from one truth to another."),
    RatingMetric("association_changes", "maintenance", 6.4, "count", 0, 1, "truth",
           "How often the track that reports a truth changes."),
    RatingMetric("number_associated", "maintenance", 5.2, "count", 1, 2, "truth",
           "How many different tracks ever associate with a truth."),
    RatingMetric("range_error", "error", 7.6, "m", 0.75, 1.5, "track",
           "A track's error in range (eq. 2 of the DSTO paper), for a polar sensor.", scale="range"),
    RatingMetric("azimuth_error", "error", 7, "deg", 0.75, 1.5, "track",
           "A track's error in azimuth (eq. 2 of the DSTO paper), for a polar sensor.", scale="azimuth"),
    RatingMetric("position_error", "error", 14.6, "m", 0.75, 1.5, "track",
           "A track's distance from its truth (eq. 2 of the DSTO paper), in place of range and azimuth for a Cartesian "
           "sensor. For boxes, the distance of the centres over the truth's diagonal.", scale="position"),
    RatingMetric("speed_error", "error", 6.6, "m/s", 0.1, 0.3, "track",
           "A track's error in speed (eq. 2 of the DSTO paper).", scale="speed"),
    RatingMetric("heading_error", "error", 6.4, "deg", 5, 15, "track",
           "A track's error in heading (eq. 2 of the DSTO paper), while its truth moves. The sum of n squares is "
           "divided by n - 1, so a short track can exceed 180."),
    RatingMetric("false_track_rate", "false_tracks", 9.2, "per hour", 2, 10, "study",
           "Stretches of track that never associate, per hour; data sets weigh by clutter (eq. 22 of the DSTO paper)."),
    RatingMetric("false_track_length", "false_tracks", 7, "steps", 5, 15, "track",
           "How long each false track lasts.", fault_only=True),
    RatingMetric("misclassified_segments", "false_tracks", 8.6, "count", 0, 1, "track",
           "How often a track takes the wrong Doppler ambiguity."),
    RatingMetric("misclassified_length", "false_tracks", 6.8, "steps", 3, 10, "track",
           "How long in all a track holds the wrong Doppler ambiguity.", fault_only=True),
)}
# fmt: on
