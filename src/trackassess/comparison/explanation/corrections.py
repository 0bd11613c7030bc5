"""Classify a tracker's rows by kind of error, and correct one kind at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from trackassess.comparison.explanation.rescoring import CandidateGraph
from trackassess.numerics.jit import Bools, Floats, Ints

MIN_LINK_MATCHES = 5  # a link with fewer matches, on under half of its shorter object, is a chance encounter
MOSTLY_LOST_SHARE = 0.2  # of a truth's rows, as in CLEAR
END_ROW_COUNT = 5  # the rows that count as the start of a truth, and as its end
DUPLICATE_SIMILARITY = 0.5  # the cutoff
_OWNER, _REPORTING = pl.col("owner"), pl.col("reporting")


@dataclass(frozen=True)
class Classification:
    """The rows of `graph`, with the `kind` of each one's error, or null.

    Attributes:
        graph: The rows and their candidate pairs.
        truths: Has `reporting`, the track that reports the row; and `track`, the track that last followed the truth,
            or else the one that first does.
        tracks: Has `owner`, the truth that the track follows, and `truth_row`, the row that it reports.
        fill_similarity: The median similarity of the matches.
    """

    graph: CandidateGraph
    truths: pl.DataFrame
    tracks: pl.DataFrame
    fill_similarity: float

    def compare_misses(self, other_tracks: pl.Series) -> Self:
        """Classify the missed rows against another tracker, in place of the truth.

        A row that both trackers miss is no part of their gap. Otherwise its kind could differ between the two, since
        it depends on the other rows of its truth. The remaining misses are classified within the other's tracks.

        Args:
            other_tracks: The other tracker's track that reports each truth row, or null.
        """
        truths = self.truths.with_columns(other=other_tracks)
        kind = truths.select(
            pl.when(pl.col("other").is_not_null()).then(_classify_misses("object", "other"))
        ).to_series()
        track = _fill_tracks("object", "other").fill_null(pl.col("track"))
        is_one_track = _REPORTING.forward_fill().over("object") == _REPORTING.backward_fill().over("object")
        is_interruption = is_one_track & kind.is_in(["late_starts", "early_ends"])
        kinds = pl.when(is_interruption).then(pl.lit("drop_outs")).otherwise(kind)
        return replace(self, truths=truths.with_columns(kind=kinds, track=track))

    def iter_miss_corrections(self) -> Iterator[tuple[str, CandidateGraph]]:
        """Yield each kind of missed truth row, with the graph in which that kind alone is corrected."""
        graph = self.graph
        new_track = pl.col("object") + int(graph.track.max(initial=0)) + 1
        for kind in ("late_starts", "drop_outs", "early_ends", "omitted_truths"):
            missed = self.truths.filter(kind=kind).select("row", pl.col("track").fill_null(new_track))
            yield kind, graph.add_track_rows(missed["row"].to_numpy(), missed["track"].to_numpy(), self.fill_similarity)

    def iter_track_corrections(self) -> Iterator[tuple[str, CandidateGraph]]:
        """Yield each kind of error in the track rows, with the graph in which that kind alone is corrected."""
        graph = self.graph
        for kind in ("false_tracks", "duplicates", "overshoot"):
            yield kind, graph.remove_track_rows(self.tracks["kind"].eq_missing(kind).to_numpy())
        links = self._list_links()
        yield "fragmentation", replace(graph, track=self._join_fragments(links))
        yield "swaps", replace(graph, track=self._undo_swaps(links))
        reported = self.tracks.drop_nulls("truth_row")
        truth_rows, track_rows = reported["truth_row"].to_numpy(), reported["row"].to_numpy()
        others = graph.filter_pairs(~np.isin(graph.truth_row, truth_rows) & ~np.isin(graph.track_row, track_rows))
        yield "localisation", others.add_pairs(truth_rows, track_rows, 1.0)

    def _list_links(self) -> pl.DataFrame:
        """Return the tracks of each truth in order of time, each with its `previous` one and whether `is_swap`."""
        start, track = pl.col("start"), pl.col("object")
        links = self.tracks.drop_nulls("truth_row").group_by("owner", "object").agg(start=pl.col("time").min())
        return links.sort("owner", "start").with_columns(
            previous=track.shift().over("owner"),
            is_swap=(
                (start > start.min().over("object")) | (start < start.max().over("object")).shift(fill_value=False)
            )
            & (_OWNER.shift() == _OWNER).fill_null(False),
        )

    def _join_fragments(self, links: pl.DataFrame) -> Ints:
        """Return the object of each track row, where a new track on a truth takes the id of the previous one."""
        labels = np.arange(self.graph.track.max(initial=0) + 1)
        fragments = links.filter(~pl.col("is_swap")).drop_nulls("previous").sort("start")
        for track, previous in fragments.select("object", "previous").iter_rows():
            labels[track] = labels[previous]
        is_duplicate = self.tracks["kind"].eq_missing("duplicates").to_numpy()
        return np.where(is_duplicate, self.graph.track, labels[self.graph.track])

    def _undo_swaps(self, links: pl.DataFrame) -> Ints:
        """Return the object of each track row, where no id moves between truths and no swap changes a truth's id."""
        labels = links.select("owner", "object", label=(~pl.col("is_swap")).cum_sum().cast(pl.Int64))
        rows = self.tracks.join(labels, on=["owner", "object"], how="left", maintain_order="left")
        return rows.select(pl.coalesce("label", pl.col("object") + links.height + 1)).to_series().to_numpy()


def classify_rows(graph: CandidateGraph, truth_times: Floats, track_times: Floats, step_share: float) -> Classification:
    """Classify the rows of `graph`, which are sorted by object and time.

    Args:
        graph: The rows and their candidate pairs.
        truth_times: The time of each truth row, in seconds.
        track_times: The time of each track row.
        step_share: The fraction of all steps that `graph` has.
    """
    match_rows = partial(_match_by_lifetime, graph, MIN_LINK_MATCHES * step_share)
    matches = match_rows(graph.similarity > 0)
    is_duplicate = _find_duplicate_rows(graph, matches)
    if is_duplicate.any():
        matches = match_rows((graph.similarity > 0) & ~is_duplicate[graph.track_row])
    truth_rows, track_rows = graph.truth_row[matches], graph.track_row[matches]
    truths = _tabulate_rows(graph.truth, truth_times)
    max_similarity = np.zeros(len(graph.track))
    np.maximum.at(max_similarity, graph.track_row, graph.similarity)
    matched_row = np.full(len(graph.track), -1)
    matched_row[track_rows] = truth_rows
    tracks = _tabulate_rows(graph.track, track_times).with_columns(
        truth_row=pl.Series(matched_row).replace(-1, None),
        is_near=max_similarity >= DUPLICATE_SIMILARITY,
        is_duplicate=is_duplicate,
    )
    tracks = tracks.with_columns(owner=truths["object"].gather(tracks["truth_row"]))
    tracks = tracks.with_columns(_OWNER.forward_fill().backward_fill().over("object"))

    # An unmatched row of a true track has diverged if no other track reports its truth at that time.
    owner_rows = truths.select("time", owner="object", owner_row="row")
    tracks = tracks.join(owner_rows, on=["owner", "time"], how="left", maintain_order="left")
    truth_row, owner_row, is_near = pl.col("truth_row"), pl.col("owner_row"), pl.col("is_near")
    is_free = truth_row.is_null() & ~owner_row.is_in(pl.Series(truth_rows, dtype=pl.Int64).implode())
    diverged_row = pl.when(is_free, ~pl.col("is_duplicate")).then(owner_row)
    tracks = tracks.with_columns(truth_row.fill_null(pl.when(diverged_row.is_first_distinct()).then(diverged_row)))
    tracks = tracks.with_columns(
        kind=pl.when(truth_row.is_not_null())
        .then(None)
        .when("is_duplicate")
        .then(pl.lit("duplicates"))
        .when(_OWNER.is_not_null() & owner_row.is_null())
        .then(pl.lit("overshoot"))
        .when(pl.when(_OWNER.is_null()).then(is_near.mean().over("object") >= 0.5).otherwise(is_near))
        .then(pl.lit("duplicates"))
        .otherwise(pl.lit("false_tracks"))
    )

    reports = tracks.select(row="truth_row", reporting="object").drop_nulls()
    truths = truths.join(reports, on="row", how="left", maintain_order="left")
    truths = truths.with_columns(track=_fill_tracks("object"), kind=_classify_misses("object"))
    return Classification(graph, truths, tracks, float(np.median(graph.similarity[matches])) if len(matches) else 1.0)


def _fill_tracks(*group: str) -> pl.Expr:
    """Return for each truth row the last track that reports a row of its `group`, or else the next."""
    return _REPORTING.forward_fill().backward_fill().over(group)


def _classify_misses(*group: str) -> pl.Expr:
    """Return the kind of each missed truth row, by its position among the reported rows of its `group`.

    A group is omitted if it is mostly lost, unless a track covers its start or its end. So one brief track does not
    turn an omission into a late start and an early end.
    """
    row, is_reported = pl.col("row"), _REPORTING.is_not_null()
    reported_row = pl.when(is_reported).then(row)
    first, last = reported_row.min(), reported_row.max()
    covers_an_end = ((first - row.min() < END_ROW_COUNT) | (row.max() - last < END_ROW_COUNT)).fill_null(False)
    return (
        pl.when(is_reported)
        .then(None)
        .when(((is_reported.mean() < MOSTLY_LOST_SHARE) & ~covers_an_end).over(group))
        .then(pl.lit("omitted_truths"))
        .when(row < first.over(group))
        .then(pl.lit("late_starts"))
        .when(row > last.over(group))
        .then(pl.lit("early_ends"))
        .otherwise(pl.lit("drop_outs"))
    )


def _tabulate_rows(objects: Ints, times: Floats) -> pl.DataFrame:
    return pl.DataFrame({"row": np.arange(len(objects)), "object": objects.astype(np.int64), "time": times})


def _find_duplicate_rows(graph: CandidateGraph, matches: Ints) -> Bools:
    """Return which track rows belong to a second track on a truth, except where it alone is within the cutoff of one.

    Most rows of such a track have no match within the cutoff, and are within that of a truth that has one. In a crowd,
    `matches` pairs many of them with a neighbour, which would turn them into localisation errors and overshoot.
    """
    is_near, row_count = graph.similarity >= DUPLICATE_SIMILARITY, len(graph.track)
    near_matches = matches[is_near[matches]]

    def mark_track_rows(pairs: Ints | Bools) -> Bools:
        return np.bincount(graph.track_row[pairs], minlength=row_count) > 0

    is_held = np.bincount(graph.truth_row[near_matches], minlength=len(graph.truth)) > 0
    is_surplus = mark_track_rows(is_near & is_held[graph.truth_row]) & ~mark_track_rows(near_matches)
    is_duplicate = (2 * np.bincount(graph.track, is_surplus) > np.bincount(graph.track))[graph.track]
    is_primary = is_near & ~is_duplicate[graph.track_row]
    has_primary = np.bincount(graph.truth_row[is_primary], minlength=len(graph.truth)) > 0
    return np.asarray(is_duplicate & ~mark_track_rows(near_matches[~has_primary[graph.truth_row[near_matches]]]))


def _match_by_lifetime(graph: CandidateGraph, min_match_count: float, is_eligible: Bools) -> Ints:
    """Match the pairs where `is_eligible` by their links' alignment alone, so that a truth keeps its track."""
    link, truth_length, track_length = graph.links
    matches = graph.match_pairs(graph.alignments * is_eligible)
    min_counts = np.minimum(min_match_count, np.minimum(truth_length, track_length) / 2)
    is_sustained = np.bincount(link[matches], minlength=len(min_counts)) >= min_counts
    return matches[is_sustained[link[matches]]]
