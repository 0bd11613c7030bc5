"""The input of `MetricFamily.compute_counts`: one tracker on one or more data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trackassess.alignment.rows import BRIDGED, IGNORED, UNCOVERED
from trackassess.alignment.scene import Scene
from trackassess.association.candidates import find_near_pairs
from trackassess.association.state_machine import resolve_thresholds
from trackassess.config.evaluation import StandardSettings
from trackassess.core.errors import SettingsError
from trackassess.geometry.spaces import MeasurementSpace
from trackassess.metrics.candidates import Pairs, Rows
from trackassess.numerics.grouping import compute_offsets, repeat_by_segment, sum_by_group
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only

EPSILON = float(np.finfo(float).eps)
CUTOFF_TOLERANCE = 1 + 2 * EPSILON  # the allowance for rounding that TrackEval's CLEAR makes
MAX_BLOCKS, STEPS_PER_BLOCK = 20, 10

type Counts = Mapping[str, Floats]


@dataclass(frozen=True)
class PartitionedCounts:
    """Additive counts, partitioned by time and optionally by truth.

    Attributes:
        by_step: Arrays whose first axis is the batch's steps.
        by_truth: Some of the same counts, with the batch's truth objects as the first axis.
        by_block: Counts that are too large to keep by step, with the batch's time blocks as the first axis.

    Examples:
        >>> import numpy as np
        >>> counts = trackassess.PartitionedCounts(by_step={"hits": np.array([1, 2])}, by_truth={"hits": np.array([3])})
        >>> print(counts.by_step["hits"].sum() == counts.by_truth["hits"].sum())
        True
    """

    by_step: Counts = field(default_factory=dict)
    by_truth: Counts = field(default_factory=dict)
    by_block: Counts = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    """The rows that count in one or more data sets, and the pairs of them that are near each other.

    Steps, rows and objects are numbered consecutively across the data sets.

    Attributes:
        scene: The data sets, before the rows that do not count are removed.
        cutoff: The greatest distance of a match, in `distance_unit`.
        candidates: The pairs within the cutoff or, if a family `needs_wide_search`, of positive similarity.

    Examples:
        >>> class Inspector:
        ...     name, label = "inspector", "Inspector"
        ...     definitions = [trackassess.MetricDefinition("length", "Length", "count", "lower", name, "Steps.")]
        ...
        ...     def compute_counts(self, batch: trackassess.Batch):
        ...         print(batch.step_count, batch.matches.distance)
        ...         return {}
        ...
        ...     def finalize(self, counts, settings):
        ...         return {"length": counts["steps"]}
        >>> trackassess.register_metric(Inspector())
        >>> truth = pl.DataFrame({"time": [0, 1], "id": "a", "x": [0, 10], "y": 0})
        >>> _ = trackassess.assess(truth, truth.with_columns(y=3), {"standard": {"cutoff": 5}}, "inspector")
        2 [3. 3.]
    """

    scene: Scene
    cutoff: float
    candidates: Pairs

    @property
    def truths(self) -> Rows:
        """The truth rows that count."""
        return self.candidates.truths

    @property
    def tracks(self) -> Rows:
        """The track rows that count."""
        return self.candidates.tracks

    @cached_property
    def pairs(self) -> Pairs:
        """The pairs within the cutoff. A row may be in several."""
        return self.candidates.filter(self.candidates.distance <= self.cutoff * CUTOFF_TOLERANCE)

    @cached_property
    def pairs_below_cutoff(self) -> Pairs:
        """The pairs whose distance is strictly less than the cutoff."""
        return self.pairs.filter(self.pairs.distance < self.cutoff)

    @cached_property
    def matches(self) -> Pairs:
        """The pairs of CLEAR's one-to-one matching."""
        return self.pairs.take(self.pairs.match_indices)

    @property
    def settings(self) -> StandardSettings:
        """The `[standard]` settings."""
        return self.scene.config.standard

    @property
    def switch_penalty(self) -> float:
        """`standard.switch_penalty`, which defaults to the cutoff."""
        return self.cutoff if self.settings.switch_penalty is None else self.settings.switch_penalty

    @property
    def space(self) -> MeasurementSpace:
        """The measurement space."""
        return self.scene.space

    @property
    def distance_unit(self) -> str:
        """The unit of distances: "m" if `standard.cutoff` is set, else "sigma"; for boxes, "1 - IoU"."""
        return self.space.get_distance_label(self.settings.cutoff is not None)

    @property
    def step_offsets(self) -> Ints:
        """Data set k has the steps `step_offsets[k]:step_offsets[k + 1]`."""
        return self.scene.timeline.step_offsets

    @property
    def step_count(self) -> int:
        """The number of steps in all data sets."""
        return int(self.step_offsets[-1])

    @property
    def times(self) -> Floats:
        """The time of each step, in seconds."""
        return self.scene.timeline.times

    @property
    def dataset_of_step(self) -> Ints:
        """The index of each step's data set."""
        return self.scene.timeline.dataset_of_step

    @cached_property
    def block_offsets(self) -> Ints:
        """Data set k has the time blocks `block_offsets[k]:block_offsets[k + 1]`."""
        return compute_offsets((self.scene.timeline.span_lengths // STEPS_PER_BLOCK).clip(1, MAX_BLOCKS))

    @cached_property
    def block_of_step(self) -> Ints:
        """The time block of each step. Blocks divide a data set's own span, so all trackers have the same."""
        timeline = self.scene.timeline
        first_block, block_count, span_length = (
            repeat_by_segment(values, self.step_offsets)
            for values in (self.block_offsets[:-1], np.diff(self.block_offsets), timeline.span_lengths.clip(min=1))
        )
        block = (timeline.step_numbers.astype(np.int64) - 1) * block_count // span_length
        return make_read_only((first_block + block.clip(0, block_count - 1)).astype(np.int32))

    def sum_by_step(self, steps: Ints, weights: Floats | Bools | None = None) -> Floats:
        """Return the sum of `weights` (by default 1) at each step, where `steps` holds each weight's step."""
        return sum_by_group(steps, weights, self.step_count)

    def sum_counts(self, truth_rows: Ints, **weights: Floats | Bools | None) -> PartitionedCounts:
        """Sum each of `weights` by step and by truth.

        Args:
            truth_rows: The truth row of each event, such as `matches.truth_row`.
            **weights: By the name of the count, a value for each event; or None to count the events.
        """
        steps, objects = self.truths.step.take(truth_rows), self.truths.object_index.take(truth_rows)
        return PartitionedCounts(
            {name: self.sum_by_step(steps, values) for name, values in weights.items()},
            {name: sum_by_group(objects, values, self.truths.object_count) for name, values in weights.items()},
        )

    def get_source_rows(self, pairs: Pairs) -> tuple[Ints, Ints]:
        """Return the truth rows and the track rows of `pairs` as indices of the rows of `scene`."""
        return self.truths.get_source_rows(pairs.truth_row), self.tracks.get_source_rows(pairs.track_row)


def build_batch(scene: Scene, is_wide: bool = False) -> Batch:
    """Find the candidate pairs of `scene`, and remove the rows that do not count.

    Args:
        scene: One data set or a stack.
        is_wide: Whether to find all pairs of positive similarity, and not only those within the cutoff.

    Raises:
        SettingsError: The cutoff for boxes is above 1.
    """
    cutoff = _resolve_cutoff(scene)
    max_distance = scene.space.get_similarity_range(cutoff)
    pairs = map(make_read_only, _find_pairs(scene, max_distance if is_wide else cutoff * CUTOFF_TOLERANCE))
    truth_row, track_row, distance = pairs
    candidates = Pairs(Rows(scene.truth), Rows(scene.tracks), truth_row, track_row, distance, max_distance)
    return Batch(scene, cutoff, _remove_uncounted_rows(Batch(scene, cutoff, candidates)))


def _resolve_cutoff(scene: Scene) -> float:
    space, cutoff = scene.space, scene.config.standard.cutoff
    if cutoff and cutoff > space.max_separation:
        raise SettingsError(
            f"standard.cutoff: for {space.object_label} the distance is {space.get_distance_label(True)}, "
            f"so it is at most {space.max_separation:g}."
        )
    return cutoff or space.get_default_cutoff(resolve_thresholds(scene.config.association, space).associate)


def _find_pairs(scene: Scene, radius: float) -> tuple[Ints, Ints, Floats]:
    """Return the truth row, the track row and the distance of each pair within `radius`."""
    space = scene.space.to_euclidean() if scene.config.standard.cutoff else scene.space
    truth_row, track_row, separation = find_near_pairs(scene, space.to_separation(radius), space)
    return truth_row, track_row, space.to_distance(separation)


def _remove_uncounted_rows(batch: Batch) -> Pairs:
    """Return the candidates without ignored, bridged and uncovered truth rows, and the track rows on them.

    On shared scans, a track row in a hole of the truth remains, as a false positive, as in TrackEval.
    """
    truth_flags, track_flags = batch.scene.truth.flags, batch.scene.tracks.flags
    if not (truth_flags.any() or track_flags.any()):
        return batch.candidates
    is_recorded = (truth_flags & BRIDGED) == 0
    is_ignored = ((truth_flags & (IGNORED | UNCOVERED)) != 0) | ~(is_recorded | batch.scene.timeline.shared_scans)
    is_excused = (track_flags & UNCOVERED) != 0
    if is_ignored.any() or is_excused.any():
        # A track row is on the truth that CLEAR matches it with, so it stays there while two truths cross.
        # An unmatched one is on the nearest truth.
        pairs = batch.pairs.filter((is_recorded | is_ignored)[batch.pairs.truth_row])
        min_distance = np.full(len(batch.tracks), np.inf)
        np.minimum.at(min_distance, pairs.track_row, pairs.distance)
        for indices in (np.flatnonzero(pairs.distance == min_distance[pairs.track_row]), pairs.match_indices):
            is_excused[pairs.track_row[indices]] = is_ignored[pairs.truth_row[indices]]
    return batch.candidates.filter_rows(is_recorded & ~is_ignored, ~is_excused)
