"""HOTA (Luiten et al. 2021), by TrackEval's conventions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from trackassess.config.evaluation import StandardSettings
from trackassess.core.definitions import MetricDefinition
from trackassess.core.stacks import StackedTable
from trackassess.metrics import candidate_tables
from trackassess.metrics.batch import EPSILON, Batch, Counts, PartitionedCounts
from trackassess.metrics.family import NO_MATCH, NO_ROWS, NO_TRACKS, NO_TRUTH, RequirementBound, divide
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.grouping import group_rows
from trackassess.numerics.jit import Floats, Ints, buffer_kernel, make_read_only, vectorized_kernel
from trackassess.numerics.vectorized import add_at, iter_indices

ALPHAS = np.arange(0.05, 0.99, 0.05)  # the thresholds of similarity, bit for bit as in TrackEval
COUNT_NAMES = ("hota_matches", "assa", "assre", "asspr", "loca")  # sums over matches, for each of ALPHAS
MATCHES, ASSA, ASSRE, ASSPR, LOCA = range(len(COUNT_NAMES))

_define = partial(MetricDefinition, whole_sequence=True, per_truth=True)


class HotaFamily:
    """HOTA, and its detection, association and localisation parts."""

    name, label = "hota", "HOTA"
    needs_wide_search = True
    # fmt: off
    definitions = (
        _define("hota", "HOTA", "fraction", "higher", name,
            "The geometric mean of DetA and AssA, averaged over 19 thresholds of similarity.", NO_ROWS, headline=True),
        _define("deta", "DetA", "fraction", "higher", name,
            "Matches over matches, misses and false positives.", NO_ROWS, headline=True),
        _define("assa", "AssA", "fraction", "higher", name,
            "How well the truth and the track of a match agree over their whole lives.", NO_MATCH,
            headline=True, inflation=1.6),
        _define("detre", "DetRe", "fraction", "higher", name, "The share of truth rows matched.", NO_TRUTH),
        _define("detpr", "DetPr", "fraction", "higher", name, "The share of track rows matched.", NO_TRACKS),
        _define("assre", "AssRe", "fraction", "higher", name,
            "The share of a match's truth that its track follows; broken tracks lower it.", NO_MATCH),
        _define("asspr", "AssPr", "fraction", "higher", name,
            "The share of a match's track that is on its truth; swaps lower it.", NO_MATCH),
        _define("loca", "LocA", "fraction", "higher", name,
            "The mean similarity of matches, averaged over the thresholds.", NO_MATCH),
    )
    # fmt: on

    def compute_counts(self, batch: Batch) -> PartitionedCounts:
        """Count the matches of `batch` by time block and by truth, with a last axis over ALPHAS."""
        pairs, truths, tracks = batch.candidates, batch.truths, batch.tracks
        links = pairs.links
        lengths = (
            make_read_only(truths.rows_per_object[links.truth]),
            make_read_only(tracks.rows_per_object[links.track]),
        )
        alignments = _alignment_kernel(
            pairs.truth_row, pairs.track_row, pairs.similarity, links.link_of_pair, lengths, (len(truths), len(tracks))
        )
        costs = (-alignments).take(links.link_of_pair) * pairs.similarity
        matches = solve_assignment(pairs.truth_row, pairs.track_row, costs)
        order, offsets = map(make_read_only, group_rows(make_read_only(links.link_of_pair.take(matches)), len(links)))
        matches = matches.take(order)
        similarity, truth_row = make_read_only(pairs.similarity.take(matches)), pairs.truth_row.take(matches)

        def count_by_group(group: Ints, group_count: int) -> Counts:
            sums = _sum_matches(offsets, (make_read_only(group), similarity), lengths, ALPHAS - EPSILON, group_count)
            return dict(zip(COUNT_NAMES, sums, strict=True))

        return PartitionedCounts(
            by_block=count_by_group(
                batch.block_of_step.take(truths.step.take(truth_row)), int(batch.block_offsets[-1])
            ),
            by_truth=count_by_group(truths.object_index.take(truth_row), truths.object_count),
        )

    def defer_row_tables(self, batch: Batch) -> dict[str, Callable[[], StackedTable]]:
        """Return functions that build the tables of `batch` which `explain` reads."""
        return {
            candidate_tables.TRUTH_ROW_TABLE: partial(candidate_tables.tabulate_rows, batch, batch.truths),
            candidate_tables.TRACK_ROW_TABLE: partial(candidate_tables.tabulate_rows, batch, batch.tracks),
            candidate_tables.PAIR_TABLE: partial(candidate_tables.tabulate_pairs, batch),
        }

    def finalize(self, counts: Counts, settings: StandardSettings) -> Counts:
        """Compute the metrics from summed `counts`, and average them over ALPHAS."""
        means = {name: values.mean(axis=-1) for name, values in compute_by_alpha(counts).items()}
        has_match = counts["hota_matches"][..., 0] > 0
        return means | {name: np.where(has_match, means[name], np.nan) for name in COUNT_NAMES[1:]}

    def finalize_monotone(self, counts: Counts, settings: StandardSettings, bound: RequirementBound) -> Counts:
        """Compute from `counts` AssA times the recall at the similarity 0.5, which is the cutoff."""
        recall = divide(counts["hota_matches"][..., len(ALPHAS) // 2], counts["truths"])
        return {"assa": self.finalize(counts, settings)["assa"] * recall}


def compute_by_alpha(counts: Counts) -> dict[str, Floats]:
    """Compute each metric from summed `counts`, with a last axis over ALPHAS."""
    matches, truths, tracks = counts["hota_matches"], counts["truths"][..., None], counts["tracks"][..., None]
    # As in TrackEval, a threshold with no match scores 0, but 1 in LocA.
    means = {name: np.where(matches > 0, divide(counts[name], matches), name == "loca") for name in COUNT_NAMES[1:]}
    detection_accuracy = divide(matches, truths + tracks - matches)
    return means | {
        "hota": np.sqrt(detection_accuracy * means["assa"]),
        "deta": detection_accuracy,
        "detre": divide(matches, truths),
        "detpr": divide(matches, tracks),
    }


def compute_alignments(
    truth: Ints, track: Ints, similarity: Floats, link: Ints, lengths: tuple[Ints, Ints], row_counts: tuple[int, int]
) -> Floats:
    """Return the global alignment score of each link.

    `truth` and `track` are the pairs' rows. `lengths` holds the number of rows of each link's truth and track.
    """
    truth_sums, track_sums = np.zeros(row_counts[0]), np.zeros(row_counts[1])
    for pair in iter_indices(len(link), True):
        add_at(truth_sums, truth[pair], similarity[pair], True)
        add_at(track_sums, track[pair], similarity[pair], True)
    alignment = np.zeros(len(lengths[0]))
    for pair in iter_indices(len(link), True):
        union = track_sums[track[pair]] + truth_sums[truth[pair]] - similarity[pair]
        add_at(alignment, link[pair], similarity[pair] / union, union > EPSILON)
    for index in iter_indices(len(alignment), True):
        alignment[index] /= lengths[0][index] + lengths[1][index] - alignment[index]
    return alignment


_alignment_kernel = vectorized_kernel(compute_alignments)


def _sum_matches(
    offsets: Ints, matches: tuple[Ints, Floats], lengths: tuple[Ints, Ints], alphas: Floats, group_count: int
) -> Floats:
    """Return COUNT_NAMES with shape (5, groups, alphas).

    `matches` holds their groups and their similarities, sorted by link, with `offsets`.
    Each enters a histogram over the number of thresholds that it passes, which is summed from the top down.
    """
    counts, match_count = np.zeros((len(COUNT_NAMES), group_count, len(alphas))), len(matches[0])
    histograms, levels = tuple(np.zeros((3, len(alphas) + 1))), np.empty(match_count, dtype=np.uint8)
    accumulate = _accumulate_matches.select_implementation(len(alphas) * len(offsets) + match_count)
    accumulate(offsets, matches, lengths, alphas, histograms, levels, counts)
    return counts


@buffer_kernel
def _accumulate_matches(
    offsets: Ints,
    matches: tuple[Ints, Floats],
    lengths: tuple[Ints, Ints],
    alphas: Floats,
    histograms: tuple[Floats, ...],
    levels: Ints,
    counts: Floats,
) -> None:
    """Add to `counts` what `_sum_matches` returns. `histograms` and `levels` are workspaces."""
    group_of_match, similarity = matches
    link_histogram, group_histogram, similarity_histogram = histograms
    alpha_count = len(alphas)
    for link in range(len(offsets) - 1):
        start, stop = offsets[link], offsets[link + 1]
        for index in range(start, stop):
            value = similarity[index]
            level = min(int(value * (alpha_count + 1)) + 1, alpha_count)
            while level and value < alphas[level - 1]:
                level -= 1
            levels[index] = level
            link_histogram[level] += 1.0
        for index in range(start, stop):
            group = group_of_match[index]
            group_histogram[levels[index]] += 1.0
            similarity_histogram[levels[index]] += similarity[index]
            if index + 1 < stop and group_of_match[index + 1] == group:
                continue
            link_matches, group_matches, similarity_sum = 0.0, 0.0, 0.0
            for level in range(alpha_count, 0, -1):
                link_matches += link_histogram[level]
                group_matches += group_histogram[level]
                similarity_sum += similarity_histogram[level]
                group_histogram[level], similarity_histogram[level] = 0.0, 0.0
                if group_matches:
                    truth_length, track_length = lengths[0][link], lengths[1][link]
                    product = group_matches * link_matches
                    counts[MATCHES, group, level - 1] += group_matches
                    counts[ASSA, group, level - 1] += product / (truth_length + track_length - link_matches)
                    counts[ASSRE, group, level - 1] += product / truth_length
                    counts[ASSPR, group, level - 1] += product / track_length
                    counts[LOCA, group, level - 1] += similarity_sum
        for level in range(alpha_count + 1):
            link_histogram[level] = 0.0
