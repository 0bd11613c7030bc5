"""The truths of a study with their context, and the rating's counts for any subset of them."""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.comparison.ratings import TIME_BLOCK_COUNT, Ratings, get_sample_counts
from trackassess.comparison.regimes.bins import TimeWindow, assign_groups, get_context_values
from trackassess.comparison.resampling import MIN_UNIT_COUNT, CountPartitions, build_units
from trackassess.config import Config
from trackassess.core.results import MergedResults, get_job_indices
from trackassess.metrics.context import get_scene_table
from trackassess.metrics.purity import TRUTH_RATIOS
from trackassess.metrics.rating.counts import ROW_COUNTS, SECONDS_PER_HOUR, count_samples
from trackassess.metrics.rating.scheme import RatingScheme, normalize_weights
from trackassess.numerics.jit import Bools, Floats, Ints

MAX_JACKKNIFE_GROUPS = 40  # of truths, or of recordings
PURITY_COUNTS = tuple(sorted({column for ratio in TRUTH_RATIOS.values() for column in ratio}))
FALSE_TRACK_COUNTS = (
    *(f"false_track_length.{part}" for part in (0, 1, 2, "sum")),
    *(f"false_track_rate.{part}" for part in range(3)),
    "stray",
    "false_tracks",
)


class FalseTrackCounter:
    """Counts the false tracks of `merged`, which belong to no truth, under the criteria of `scheme`."""

    def __init__(self, merged: MergedResults, scheme: RatingScheme) -> None:
        self._tracker_count = len(merged.trackers)
        self._scheme = replace(
            scheme, metrics=tuple(item for item in scheme.metrics if item.name == "false_track_length")
        )
        start, end, self._step_seconds, self._duration, self._kappa = np.array(
            [
                (job["context"]["start"], job["context"]["end"], job["step_seconds"], job["duration"], job["clutter"])
                for job in merged.jobs
            ]
        ).T
        self._span = end - start + self._step_seconds
        samples, tracks = merged.get_table("samples"), merged.get_table("tracks")
        self._tables = []
        for table in (
            samples.filter(samples["metric"] == "false_track_length"),
            tracks.filter(tracks["truth"].is_null()),
        ):
            job = get_job_indices(merged, table)
            self._tables.append((table, job, table["start"].to_numpy() - (start - self._step_seconds / 2)[job]))

    def count(self, window: TimeWindow) -> Floats:
        """Count the tracks that start in `window`, with shape (data sets, blocks, trackers, FALSE_TRACK_COUNTS)."""
        start, end = (np.clip(edge + self._step_seconds / 2, 0, self._span) for edge in window)
        cell_count = len(start) * TIME_BLOCK_COUNT

        def assign_cells(table: pl.DataFrame, job: Ints, time: Floats) -> tuple[pl.DataFrame, Ints]:
            is_inside = (time >= start[job]) & (time < end[job])
            job = job[is_inside]
            block = (TIME_BLOCK_COUNT * (time[is_inside] - start[job]) / (end - start)[job]).astype(np.intp)
            return table.filter(is_inside), job * TIME_BLOCK_COUNT + block.clip(max=TIME_BLOCK_COUNT - 1)

        (samples, sample_cell), (tracks, track_cell) = (assign_cells(*rows) for rows in self._tables)
        track_count = np.bincount(sample_cell, minlength=cell_count)
        hours = self._duration / SECONDS_PER_HOUR * (end - start) / self._span / TIME_BLOCK_COUNT
        hours, kappa = np.repeat([hours, self._kappa], TIME_BLOCK_COUNT, axis=1)
        columns = [
            *count_samples(samples, self._scheme, sample_cell, cell_count)[:, 0].T,
            np.bincount(sample_cell, samples["value"].to_numpy(), cell_count),
            *(kappa * hours, kappa * track_count, kappa**2 * hours),  # eq. 22 of the DSTO paper
            np.bincount(track_cell, tracks["stray"].to_numpy(), cell_count),
            track_count,
        ]
        return (
            np.stack(columns, axis=-1).reshape(-1, self._tracker_count, TIME_BLOCK_COUNT, len(columns)).swapaxes(1, 2)
        )


class IndexedTable(NamedTuple):
    """A table of the results, with each row's job and its truth's index in the population, or -1."""

    table: pl.DataFrame
    job: Ints
    truth: Ints


class Population:
    """The truths of `merged`, rated under `scheme` and `config`. A subset is a mask of shape (truths,).

    Attributes:
        columns: The index of each count in a count vector. The first `rating_width` are those of `Ratings`.
        job_starts: Each job's first time, shape (jobs,).
        unit_by_dataset: The recording of each data set, shape (data sets,).
        dataset: The data set of each truth.
        first_time: Of each truth, in seconds since the start of its data set.
        last_time: The same for its last row.
        context: By axis, each truth's mean density or mobility.
        identity: A key that is equal for one truth in several data sets of a recording.
    """

    def __init__(self, merged: MergedResults, scheme: RatingScheme, config: Config) -> None:
        self.merged, self.scheme, self.config, self.trackers = merged, scheme, config, merged.trackers
        rating_counts = [*(f"{name}.{part}" for name in scheme.names for part in range(3)), *ROW_COUNTS]
        other_counts = [*(f"{name}.sum" for name in scheme.names), *PURITY_COUNTS, "false_tracks"]
        self.rating_width = len(rating_counts)
        self.columns = {name: index for index, name in enumerate(rating_counts + other_counts)}
        self.job_starts = np.array([job["context"]["start"] for job in merged.jobs])
        self.unit_by_dataset = build_units(merged, config.verdict.seed).index_by_dataset

        truths = get_scene_table(merged, "context_truths")
        self.dataset = truths["dataset"].cast(pl.Enum(merged.datasets)).to_physical().to_numpy().astype(np.intp)
        start = self.job_starts[self.dataset * len(self.trackers)]
        self.first_time, self.last_time = truths["start"].to_numpy() - start, truths["end"].to_numpy() - start
        self.context = get_context_values(truths)
        id_rank = truths["id"].rank("dense").to_numpy().astype(np.int64)
        self.identity = self.unit_by_dataset[self.dataset] * (len(id_rank) + 1) + id_rank
        self._row_counts = truths["rows"].to_numpy().astype(np.float64)
        self._truth_keys = truths.select("dataset", truth="id").with_row_index("index")

        self._samples = self.index_table("samples", "truth")
        self._summed_columns = [
            (self.index_table("truths", "id"), ("rows", "covered", "held", "redundant")),
            (self.index_table("tracks", "truth"), ("stray",)),
        ]
        if "purity_truths" in merged.sources:
            self._summed_columns.append((self.index_table("purity_truths", "id"), PURITY_COUNTS))
        self._false_tracks = FalseTrackCounter(merged, scheme)
        self._all_false_counts = self._false_tracks.count((-np.inf, np.inf))

    def __len__(self) -> int:
        return len(self.dataset)

    def index_table(self, name: str, truth_column: str) -> IndexedTable:
        """Return the table `name`, whose `truth_column` holds truth ids, with the indices of its rows."""
        table = self.merged.get_table(name)
        keys = table.select("dataset", truth=truth_column)
        truth = keys.join(self._truth_keys, on=["dataset", "truth"], how="left", maintain_order="left")["index"]
        return IndexedTable(table, get_job_indices(self.merged, table), truth.cast(pl.Int64).fill_null(-1).to_numpy())

    def group_truths(self, selected: Bools, keys: Ints | Floats, max_count: int) -> tuple[Ints, int]:
        """Apply `assign_groups` with `max_count` to the `keys` of the `selected` truths. Others get group 0."""
        group = np.zeros(len(self), dtype=np.intp)
        group[selected], group_count = assign_groups(keys[selected], max_count)
        return group, group_count

    def count_distinct(self, selected: Bools) -> int:
        """Return the number of distinct identities among the `selected` truths."""
        return len(np.unique(self.identity[selected]))

    def partition_counts(self, selected: Bools, window: TimeWindow | None = None) -> CountPartitions:
        """Split the counts of the `selected` truths, within `window` if given, as the verdict's are split.

        The truths bear their data set's false tracks in proportion to their rows, or all those in `window`.
        """
        if window is None:
            false_counts = self._all_false_counts
            share = self._compute_row_shares(selected, np.zeros(len(self), dtype=np.intp), 1)[0]
        else:
            false_counts, share = self._false_tracks.count(window), np.ones(len(self.unit_by_dataset))
        unit = np.zeros(len(share), dtype=np.intp)
        unit[share > 0], unit_count = assign_groups(self.unit_by_dataset[share > 0], MAX_JACKKNIFE_GROUPS)
        by_unit = self._count_truths(selected, unit[self.dataset], unit_count, window)
        by_unit += self._sum_false_counts((unit == np.arange(unit_count)[:, None]) * share, false_counts.sum(axis=1))
        if unit_count >= MIN_UNIT_COUNT:
            return CountPartitions(by_unit)
        group, group_count = self.group_truths(selected, self.identity, MAX_JACKKNIFE_GROUPS)
        by_truth = self._count_truths(selected, group, group_count, window)
        return CountPartitions(by_unit, (by_truth, self._sum_false_counts(share, false_counts)))

    def count_by_group(self, selected: Bools, group: Ints, group_count: int) -> Floats:
        """Sum the counts of the `selected` truths by `group`, to shape (`group_count`, trackers, columns)."""
        shares = self._compute_row_shares(selected, group, group_count)
        false_counts = self._sum_false_counts(shares, self._all_false_counts.sum(axis=1))
        return self._count_truths(selected, group, group_count, None) + false_counts

    def rate(self, selected: Bools, counts: CountPartitions | None = None) -> Ratings:
        """Rate the `selected` truths, from their `counts` if those are known.

        As in a whole study, a metric of which no tracker has a sample gets no weight.
        """
        counts = (counts or self.partition_counts(selected)).map_arrays(lambda part: part[..., : self.rating_width])
        scheme, sample_counts = self.scheme, get_sample_counts(counts.units)[..., 0].sum(axis=(0, 1))
        is_rated = (sample_counts > 0) | np.array([metric.fault_only for metric in scheme.metrics])
        if counts.units[..., self.columns["covered"]].any() and scheme.weights[is_rated].any():
            weights = np.zeros(len(is_rated))
            weights[is_rated] = normalize_weights(tuple(compress(scheme.metrics, is_rated)), self.config.weights)
            scheme = replace(scheme, weights=weights)
        return Ratings(self.trackers, scheme, counts, self.count_distinct(selected))

    def _compute_row_shares(self, selected: Bools, group: Ints, group_count: int) -> Floats:
        """Return each group's share of each data set's truth rows, with shape (groups, data sets)."""
        dataset_count = len(self.unit_by_dataset)
        cell = (group * dataset_count + self.dataset)[selected]
        rows = np.bincount(cell, self._row_counts[selected], group_count * dataset_count)
        totals = np.bincount(self.dataset, self._row_counts, dataset_count).clip(min=1)
        return np.asarray(rows.reshape(group_count, dataset_count) / totals)

    def _count_truths(self, selected: Bools, group: Ints, group_count: int, window: TimeWindow | None) -> Floats:
        """Return `count_by_group` without the false tracks, and with only the samples that overlap `window`."""
        tracker_count, metric_count, columns = len(self.trackers), len(self.scheme.metrics), self.columns
        cell_count, selected = group_count * tracker_count, np.append(selected, False)  # for the index -1
        counts = np.zeros((cell_count, len(columns)))

        def find_cells(rows: IndexedTable, keep: Bools) -> Ints:
            return group[rows.truth[keep]] * tracker_count + rows.job[keep] % tracker_count

        table, job, truth = self._samples
        keep = selected[truth]
        if window:  # an establishment delay ends early, but describes its truth's whole life
            start, end = (table[edge].to_numpy() - self.job_starts[job] for edge in ("start", "end"))
            keep &= (table["metric"] == "establishment_delay").to_numpy() | ((start < window[1]) & (end >= window[0]))
        samples, cell = table.select("metric", "value").filter(keep), find_cells(self._samples, keep)
        counts[:, : 3 * metric_count] = count_samples(samples, self.scheme, cell, cell_count).reshape(
            -1, 3 * metric_count
        )
        metric = samples["metric"].cast(pl.Enum(self.scheme.names), strict=False).to_physical().fill_null(metric_count)
        stride = metric_count + 1
        sums = np.bincount(cell * stride + metric.to_numpy(), samples["value"].to_numpy(), cell_count * stride)
        counts[:, self.rating_width : self.rating_width + metric_count] = sums.reshape(-1, stride)[:, :-1]

        for rows, names in self._summed_columns:
            keep = selected[rows.truth]
            cell = find_cells(rows, keep)
            values = {name: rows.table[name].to_numpy()[keep] for name in names}
            if "covered" in values and "omitted_tracks.0" in columns:
                values |= {"omitted_tracks.0": np.ones(len(cell)), "omitted_tracks.1": values["covered"] == 0}
            for name, weights in values.items():
                counts[:, columns[name]] = np.bincount(cell, weights, cell_count)
        return counts.reshape(group_count, tracker_count, len(columns))

    def _sum_false_counts(self, weights: Floats, false_counts: Floats) -> Floats:
        """Sum `false_counts` over data sets with `weights`, of shape (..., data sets), into full count vectors."""
        weighted = np.tensordot(weights, false_counts, 1)
        counts = np.zeros((*weighted.shape[:-1], len(self.columns)))
        for index, name in enumerate(FALSE_TRACK_COUNTS):
            if name in self.columns:
                counts[..., self.columns[name]] = weighted[..., index]
        return counts
