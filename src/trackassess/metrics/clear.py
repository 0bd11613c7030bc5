"""The CLEAR MOT metrics (Bernardin and Stiefelhagen 2008), by TrackEval's conventions."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.core.stacks import StackedTable
from trackassess.metrics.batch import Batch, Counts, PartitionedCounts
from trackassess.metrics.family import MISSING_ROW_FACTOR, NO_MATCH, NO_TRACKS, NO_TRUTH, RequirementBound, divide
from trackassess.metrics.frame_matching import IGNORED_DISTANCE, IGNORED_MATCHES, IS_SWITCH
from trackassess.metrics.matches import tabulate_matches
from trackassess.numerics.jit import Floats, Ints, buffer_kernel

MOSTLY_TRACKED_SHARE, MOSTLY_LOST_SHARE = 0.8, 0.2
MATCH_COUNTS = ("matches", "motp", "id_switches", "fragmentations")  # "motp" is a sum over matches
MATCHES, MOTP, ID_SWITCHES, FRAGMENTATIONS = range(len(MATCH_COUNTS))


class ClearFamily:
    """MOTA, MOTP and the counts behind them."""

    name, label = "clear", "CLEAR"
    # fmt: off
    definitions = (
        MetricDefinition("mota", "MOTA", "fraction", "higher", name,
            "1 - (misses + false positives + id switches) / truth rows.", NO_TRUTH,
            headline=True, per_truth=True, minimum=-math.inf),
        MetricDefinition("motp", "MOTP", "distance", "lower", name,
            "The mean distance of matched points; for boxes their mean IoU, of which higher is better.", NO_MATCH,
            headline=True, per_truth=True, inflation=1.45, box_unit="fraction", box_better="higher"),
        MetricDefinition("recall", "Recall", "fraction", "higher", name, "The share of truth rows matched.", NO_TRUTH),
        MetricDefinition("precision", "Precision", "fraction", "higher", name,
            "The share of track rows matched.", NO_TRACKS),
        MetricDefinition("matches", "Matches", "count", "higher", name, "Truth rows matched with a track row."),
        MetricDefinition("misses", "Misses", "count", "lower", name, "Truth rows with no match."),
        MetricDefinition("false_positives", "False positives", "count", "lower", name, "Track rows with no match."),
        MetricDefinition("id_switches", "Id switches", "count", "lower", name,
            "Matches of a truth with another track than at its last match.",
            headline=True, per_truth=True, inflation=1.8),
        MetricDefinition("fragmentations", "Fragmentations", "count", "lower", name,
            "How often a truth is matched again after a break."),
        MetricDefinition("mostly_tracked", "Mostly tracked", "count", "higher", name,
            "Truths matched in more than 80% of their rows.", whole_sequence=True),
        MetricDefinition("partly_tracked", "Partly tracked", "count", "lower", name,
            "Truths matched in 20% to 80% of their rows.", whole_sequence=True),
        MetricDefinition("mostly_lost", "Mostly lost", "count", "lower", name,
            "Truths matched in under 20% of their rows.", whole_sequence=True),
    )
    # fmt: on

    def compute_counts(self, batch: Batch) -> PartitionedCounts:
        """Count the matches of `batch` by step and by truth. A truth's category is counted at its first step."""
        pairs, truths = batch.pairs, batch.truths
        values = pairs.step, pairs.similarity if batch.space.has_extents else pairs.distance, pairs.links.link_of_pair
        by_step, by_truth = _count_matches(
            pairs.match_indices, values, pairs.active_step, pairs.links.truth, (batch.step_count, truths.object_count)
        )
        share = by_truth[MATCHES, truths.present_objects] / truths.rows_per_object[truths.present_objects]
        is_tracked, is_lost = share > MOSTLY_TRACKED_SHARE, share < MOSTLY_LOST_SHARE
        categories = {"mostly_tracked": is_tracked, "partly_tracked": ~is_tracked & ~is_lost, "mostly_lost": is_lost}
        category_counts = {name: batch.sum_by_step(truths.first_steps, mask) for name, mask in categories.items()}
        overrides = _count_protocol_events(batch) if truths.has_column(IS_SWITCH) else PartitionedCounts()
        return PartitionedCounts(
            {**dict(zip(MATCH_COUNTS, by_step, strict=True)), **category_counts, **overrides.by_step},
            {**dict(zip(MATCH_COUNTS, by_truth, strict=True)), **overrides.by_truth},
        )

    def defer_row_tables(self, batch: Batch) -> dict[str, Callable[[], StackedTable]]:
        """Return a function that builds the table `matches` of `batch`."""
        return {"matches": partial(tabulate_matches, batch)}

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Compute the metrics from summed `counts`, several of which are metrics themselves."""
        matches, truths, tracks = counts["matches"], counts["truths"], counts["tracks"]
        return {
            **counts,
            "mota": divide(2 * matches - tracks - counts["id_switches"], truths),
            "motp": divide(counts["motp"] + counts.get("ignored_motp", 0), matches + counts.get("ignored_matches", 0)),
            "recall": divide(matches, truths),
            "precision": divide(matches, tracks),
            "misses": truths - matches,
            "false_positives": tracks - matches,
        }

    def finalize_monotone(self, counts: Counts, settings: StandardSettings, bound: RequirementBound) -> Counts:
        """Compute MOTP as a mean over truth rows, and id switches that `counts` of misses cannot lower."""
        matches, truths = counts["matches"], counts["truths"]
        misses = truths - matches
        displaced = np.minimum(misses, counts["tracks"] - matches)  # these may be rows pushed past the cutoff
        miss_distance = MISSING_ROW_FACTOR * (1 - bound.limit if bound.is_iou else bound.limit)
        distance = matches - counts["motp"] if bound.is_iou else counts["motp"]
        distance = distance + misses * miss_distance + displaced * max(bound.cutoff - miss_distance, 0)
        mean_distance = divide(distance, np.where(matches > 0, truths, 0))
        # Lost truths are counted in the time block of their first row, so they are not resampled.
        lost_truths = bound.totals["partly_tracked"] + bound.totals["mostly_lost"]
        return {
            "motp": 1 - mean_distance if bound.is_iou else mean_distance,
            "id_switches": divide(counts["id_switches"] * truths, matches) + lost_truths,
        }


def _count_protocol_events(batch: Batch) -> PartitionedCounts:
    """Count the switches of AB3DMOT's protocol, and the matches of ignored rows, which it includes in MOTP."""
    switches, matches, distance = (
        batch.truths.get_column(name).fill_null(0).to_numpy().astype(float)
        for name in (IS_SWITCH, IGNORED_MATCHES, IGNORED_DISTANCE)
    )
    motp = matches - distance if batch.space.has_extents else distance
    return batch.sum_counts(np.arange(len(switches)), id_switches=switches, ignored_matches=matches, ignored_motp=motp)


def _count_matches(
    matches: Ints, pairs: tuple[Ints, Floats, Ints], active_step: Ints, truth_of_link: Ints, sizes: tuple[int, int]
) -> tuple[Floats, Floats]:
    """Return MATCH_COUNTS with shapes (4, steps) and (4, truths). `pairs` holds step, MOTP term and link."""
    step_count, truth_count = sizes
    counts = np.zeros((4, step_count)), np.zeros((4, truth_count))
    history = tuple(np.zeros((2, truth_count), dtype=np.int32))
    _accumulate_matches(matches, pairs, active_step, truth_of_link, history, counts)
    return counts


@buffer_kernel
def _accumulate_matches(
    matches: Ints,
    pairs: tuple[Ints, Floats, Ints],
    active_step: Ints,
    truth_of_link: Ints,
    history: tuple[Ints, ...],
    counts: tuple[Floats, Floats],
) -> None:
    """Add to `counts` what `_count_matches` returns. `history` is a workspace."""
    step_of_pair, motp_term, link = pairs
    (last_link, last_active_step), (by_step, by_truth) = history, counts
    for pair in matches:
        truth, step = truth_of_link[link[pair]], step_of_pair[pair]
        if by_truth[MATCHES, truth] and last_link[truth] != link[pair]:
            by_step[ID_SWITCHES, step] += 1.0
            by_truth[ID_SWITCHES, truth] += 1.0
        if by_truth[MATCHES, truth] and last_active_step[truth] + 1 != active_step[pair]:
            by_step[FRAGMENTATIONS, step] += 1.0
            by_truth[FRAGMENTATIONS, truth] += 1.0
        by_step[MATCHES, step] += 1.0
        by_truth[MATCHES, truth] += 1.0
        by_step[MOTP, step] += motp_term[pair]
        by_truth[MOTP, truth] += motp_term[pair]
        last_link[truth], last_active_step[truth] = link[pair], active_step[pair]
