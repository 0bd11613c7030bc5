"""HOTA (Luiten et al. 2021) on plain arrays, which a correction can edit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from trackassess.metrics.batch import EPSILON
from trackassess.metrics.hota import ALPHAS, compute_alignments
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Bools, Floats, Ints


@dataclass(frozen=True)
class CandidateGraph:
    """The rows of one tracker on all data sets, and the pairs of them with a positive similarity.

    Attributes:
        truth: The object index of each truth row.
        track: The object index of each track row.
        truth_row: Shape (pairs,). The pairs of one truth row are adjacent.
        track_row: Shape (pairs,).
        similarity: Shape (pairs,).
    """

    truth: Ints
    track: Ints
    truth_row: Ints
    track_row: Ints
    similarity: Floats

    @cached_property
    def links(self) -> tuple[Ints, Ints, Ints]:
        """The link (a truth and a track) of each pair, and the row counts of each link's truth and track."""
        base = int(self.track.max(initial=0)) + 1
        keys = self.truth[self.truth_row].astype(np.int64) * base + self.track[self.track_row]
        keys, link = np.unique(keys, return_inverse=True)
        return link, np.bincount(self.truth)[keys // base], np.bincount(self.track)[keys % base]

    @cached_property
    def alignments(self) -> Floats:
        """The global alignment score of each pair's link."""
        (link, truth_length, track_length), row_counts = self.links, (len(self.truth), len(self.track))
        # Not as a kernel, since one call for each correction would load numba in a small study.
        with np.errstate(invalid="ignore"):  # only in masked values
            scores = compute_alignments(
                self.truth_row, self.track_row, self.similarity, link, (truth_length, track_length), row_counts
            )
        return scores.take(link)

    def match_pairs(self, scores: Floats) -> Ints:
        """Return the pairs of the one-to-one assignment that maximizes `scores`, of shape (pairs,)."""
        is_contested = (np.bincount(self.truth_row) > 1)[self.truth_row]
        is_contested |= (np.bincount(self.track_row) > 1)[self.track_row]
        contested, is_matched = np.flatnonzero(is_contested), ~is_contested & (scores > 0)
        chosen = solve_assignment(self.truth_row[contested], self.track_row[contested], -scores[contested])
        is_matched[contested[chosen]] = True
        return np.flatnonzero(is_matched)

    @cached_property
    def _matches(self) -> tuple[Ints, Ints]:
        """HOTA's matches, and for each the number of ALPHAS that it passes."""
        matches = self.match_pairs(self.alignments * self.similarity)
        return matches, np.searchsorted(ALPHAS - EPSILON, self.similarity[matches], side="right")

    @cached_property
    def _scores(self) -> tuple[Floats, Floats, Floats]:
        """The association score, shape (links, ALPHAS); and TP + FN + FP and HOTA, each of shape (ALPHAS,)."""
        (link, truth_length, track_length), (matches, levels), width = self.links, self._matches, len(ALPHAS) + 1
        histogram = np.bincount(link[matches] * width + levels, minlength=len(truth_length) * width)
        counts = histogram.reshape(-1, width)[:, :0:-1].cumsum(axis=1)[:, ::-1]
        association = counts / np.maximum((truth_length + track_length)[:, None] - counts, 1)
        union = np.maximum(len(self.truth) + len(self.track) - counts.sum(axis=0), 1)
        return association, union, np.sqrt((association * counts).sum(axis=0) / union)

    def compute_loss(self) -> float:
        """Return 1 - HOTA."""
        return 1 - float(self._scores[2].mean())

    def compute_row_losses(self) -> tuple[Floats, Floats]:
        """Return the part of 1 - HOTA on each truth row and on each track row.

        At one threshold, 1 - HOTA = (FN + FP + the sum over matches of 1 - A) / ((TP + FN + FP) (1 + HOTA)), where
        A is the association score of a match. A match's term is assigned to its truth row.
        """
        (association, union, hota), (matches, levels) = self._scores, self._matches
        weights = 1 / (union * (1 + hota) * len(ALPHAS))
        truth_losses, track_losses = (np.full(len(rows), weights.sum()) for rows in (self.truth, self.track))
        matches, last_alpha = matches[levels > 0], levels[levels > 0] - 1
        credits = (association * weights).cumsum(axis=1)
        truth_losses[self.truth_row[matches]] -= credits[self.links[0][matches], last_alpha]
        track_losses[self.track_row[matches]] -= weights.cumsum()[last_alpha]
        return truth_losses, track_losses

    def remove_track_rows(self, is_removed: Bools) -> Self:
        """Return the graph without the track rows where `is_removed`."""
        if not is_removed.any():
            return self
        graph = self.filter_pairs(~is_removed[self.track_row])
        return replace(graph, track=self.track[~is_removed], track_row=(np.cumsum(~is_removed) - 1)[graph.track_row])

    def filter_pairs(self, is_kept: Bools) -> Self:
        """Return the graph with only the pairs where `is_kept`."""
        truth_row, track_row = self.truth_row[is_kept], self.track_row[is_kept]
        return replace(self, truth_row=truth_row, track_row=track_row, similarity=self.similarity[is_kept])

    def add_pairs(self, truth_rows: Ints, track_rows: Ints, similarity: float) -> Self:
        """Return the graph with new pairs of `truth_rows` and `track_rows`, at `similarity`."""
        truth_row = np.concatenate([self.truth_row, truth_rows])
        order = np.argsort(truth_row, kind="stable")
        return replace(
            self,
            truth_row=truth_row[order],
            track_row=np.concatenate([self.track_row, track_rows])[order],
            similarity=np.concatenate([self.similarity, np.full(len(truth_rows), similarity)])[order],
        )

    def add_track_rows(self, truth_rows: Ints, tracks: Ints, similarity: float) -> Self:
        """Return the graph with a new row of each of `tracks`, paired with each of `truth_rows` at `similarity`."""
        if not len(truth_rows):
            return self
        graph = replace(self, track=np.concatenate([self.track, tracks]))
        return graph.add_pairs(truth_rows, len(self.track) + np.arange(len(tracks)), similarity)
