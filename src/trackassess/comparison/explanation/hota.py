"""One tracker's loss in HOTA, from its row tables."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import polars as pl

from trackassess.comparison.explanation.corrections import Classification, classify_rows
from trackassess.comparison.explanation.locations import TrackerLoss
from trackassess.comparison.explanation.rescoring import CandidateGraph
from trackassess.comparison.explanation.sampling import RowSample
from trackassess.core.errors import InputError
from trackassess.core.results import MergedResults, collect_query
from trackassess.metrics.candidate_tables import PAIR_TABLE, TRACK_ROW_TABLE, TRUTH_ROW_TABLE
from trackassess.numerics.jit import Ints


class HotaLoss:
    """The `TrackerLoss` of 1 - HOTA, for `tracker` on the `sample` of `merged`.

    Raises:
        InputError: `sample` has no rows.
    """

    def __init__(self, merged: MergedResults, tracker: str, sample: RowSample) -> None:
        is_selected = (pl.col("tracker") == tracker) & pl.col("dataset").is_in([each.name for each in sample.datasets])
        truths, tracks, pairs = (
            collect_query(merged.scan_table(name).filter(is_selected).drop("tracker"))
            for name in (TRUTH_ROW_TABLE, TRACK_ROW_TABLE, PAIR_TABLE)
        )
        truth_row, track_row = _index_rows(pairs, "truth_row", truths), _index_rows(pairs, "track_row", tracks)
        similarity = pairs["similarity"].to_numpy()
        if sample.step_share * sample.span_share < 1:
            masks = [sample.select_rows(rows["dataset"], rows["time"].to_numpy()) for rows in (truths, tracks)]
            is_kept = masks[0][truth_row] & masks[1][track_row]
            truth_row = np.searchsorted(np.flatnonzero(masks[0]), truth_row[is_kept])
            track_row = np.searchsorted(np.flatnonzero(masks[1]), track_row[is_kept])
            truths, tracks, similarity = truths.filter(masks[0]), tracks.filter(masks[1]), similarity[is_kept]
        if truths.is_empty() and tracks.is_empty():
            raise InputError(f"HOTA is undefined for '{tracker}': there are no rows that count.")
        self._truths, self._tracks, self._step_share = truths, tracks, sample.stored_share * sample.step_share
        self._graph = CandidateGraph(_index_objects(truths), _index_objects(tracks), truth_row, track_row, similarity)
        self.total = self._graph.compute_loss()

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The loss on each truth row and on each track row."""
        truth_losses, track_losses = self._graph.compute_row_losses()
        truth_ids = self._truths["id"].gather(np.flatnonzero(np.diff(self._graph.truth, prepend=-1)))
        owner_ids = truth_ids.gather(self._classification.tracks["owner"])
        return pl.concat(
            [
                self._truths.select("dataset", truth="id", start="time", end="time", value=truth_losses),
                self._tracks.select("dataset", truth=owner_ids, start="time", end="time", value=track_losses),
            ]
        )

    @property
    def steps(self) -> pl.DataFrame:
        """The loss on each row, at its time."""
        return self.rows.select("dataset", "value", time="start")

    def split_by_kind(self, other: TrackerLoss | None) -> dict[str, float]:
        """Return the gain from correcting each kind of error alone, apart from the rows that `other` misses too."""
        classification = self._classification
        if isinstance(other, HotaLoss):
            classification = classification.compare_misses(self._align_reporting_tracks(other))
        return self._compute_gains(classification.iter_miss_corrections()) | self._track_gains

    @cached_property
    def _classification(self) -> Classification:
        truth_times, track_times = self._truths["time"].to_numpy(), self._tracks["time"].to_numpy()
        return classify_rows(self._graph, truth_times, track_times, self._step_share)

    @cached_property
    def _track_gains(self) -> dict[str, float]:
        return self._compute_gains(self._classification.iter_track_corrections())

    def _compute_gains(self, corrections: Iterable[tuple[str, CandidateGraph]]) -> dict[str, float]:
        return {kind: 0.0 if graph is self._graph else self.total - graph.compute_loss() for kind, graph in corrections}

    def _align_reporting_tracks(self, other: HotaLoss) -> pl.Series:
        """Return for each truth row the track of `other` that reports it, or null. Their steps may differ in phase."""
        reporting = other._classification.truths["reporting"]
        if self._truths.equals(other._truths):
            return reporting
        aligned = self._truths.join_asof(
            other._truths.with_columns(reporting),
            on="time",
            by=["dataset", "id"],
            strategy="nearest",
            check_sortedness=False,
        )
        return aligned["reporting"]


def _index_objects(rows: pl.DataFrame) -> Ints:
    is_new = (pl.col("id") != pl.col("id").shift()) | (pl.col("dataset") != pl.col("dataset").shift())
    return rows.select(is_new.fill_null(False).cum_sum().cast(pl.Int64)).to_series().to_numpy()


def _index_rows(pairs: pl.DataFrame, column: str, rows: pl.DataFrame) -> Ints:
    """Convert the `column` of `pairs`, which counts within a data set, to indices of `rows`."""
    row_runs, pair_runs = (frame["dataset"].rle().struct.unnest() for frame in (rows, pairs))
    offsets = row_runs.select("value", offset=pl.col("len").cum_sum().cast(pl.Int64) - pl.col("len"))
    pair_runs = pair_runs.join(offsets, on="value", how="left", maintain_order="left")
    return np.asarray(pairs[column].to_numpy() + np.repeat(pair_runs["offset"].to_numpy(), pair_runs["len"]))
