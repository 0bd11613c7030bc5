"""The rows of a batch of data sets, and the pairs of truth and track rows that are near each other.

Rows, objects and steps are numbered consecutively across the data sets, and no pair spans two of them. So a
function of these arrays needs no loop over data sets.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trackassess.alignment.rows import AlignedRows
from trackassess.core.table import SCORED_CLASS
from trackassess.metrics.frame_matching import IS_SWITCH, match_most_pairs
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.grouping import sum_by_group
from trackassess.numerics.jit import Bools, Floats, Ints, buffer_kernel, make_read_only


@dataclass(frozen=True)
class Rows:
    """The truth rows or the track rows of a batch, sorted by data set, object and step.

    Attributes:
        source: All aligned rows.
        selection: The indices of these rows in `source`. None selects all.
    """

    source: AlignedRows
    selection: Ints | None = None

    def __len__(self) -> int:
        return len(self.step)

    def select[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Return the entries for these rows among `values`, which has one for each row of `source`."""
        return make_read_only(values if self.selection is None else values[self.selection])

    def get_source_rows(self, rows: Ints) -> Ints:
        """Return the indices of `rows` in `source`."""
        return rows if self.selection is None else self.selection[rows]

    def has_column(self, name: str) -> bool:
        """Return whether the input table has the column `name`."""
        return name in self.source.trajectories.table.frame.columns

    def get_column(self, name: str) -> pl.Series:
        """Return the input column `name`, such as `confidence`, for each row. It is null if it is absent."""
        if (values := self.source.get_column(name)) is None:
            return pl.repeat(None, len(self), eager=True).alias(name)
        return values if self.selection is None else values.gather(self.selection)

    @cached_property
    def position(self) -> Floats:
        """Shape (rows, axes): x, y[, z] in metres, or left, top, width, height in pixels."""
        return self.select(self.source.states.position.T)

    @property
    def ids(self) -> pl.Series:
        """The id of each object, as text. Two data sets may use the same id for different objects."""
        return self.source.ids

    @property
    def object_offsets(self) -> Ints:
        """Data set k has the objects `object_offsets[k]:object_offsets[k + 1]`."""
        return self.source.trajectories.object_offsets

    @property
    def dataset_offsets(self) -> Ints:
        """Data set k has the rows `dataset_offsets[k]:dataset_offsets[k + 1]`."""
        return self.row_offsets[self.object_offsets]

    @cached_property
    def row_offsets(self) -> Ints:
        """Object k has the rows `row_offsets[k]:row_offsets[k + 1]`, which may be none."""
        objects = np.arange(self.object_count + 1, dtype=np.int32)
        return make_read_only(np.searchsorted(self.object_index, objects).astype(np.int32))

    @property
    def object_count(self) -> int:
        """The number of objects, including those with no row."""
        return int(self.object_offsets[-1])

    @cached_property
    def object_index(self) -> Ints:
        """The object of each row, as an index into `ids`."""
        return self.select(self.source.object_index)

    @cached_property
    def step(self) -> Ints:
        """The step of each row."""
        return self.select(self.source.step)

    @cached_property
    def rows_per_object(self) -> Ints:
        """Shape (objects,)."""
        return make_read_only(np.diff(self.row_offsets))

    @cached_property
    def rows_per_step(self) -> Ints:
        """Shape (steps,)."""
        if self.selection is None:
            return make_read_only(np.diff(self.source.by_step[1]))
        return np.bincount(self.step, minlength=len(self.source.timeline.times))

    @cached_property
    def present_objects(self) -> Ints:
        """The indices of the objects that have a row."""
        return np.flatnonzero(self.rows_per_object)

    @property
    def first_steps(self) -> Ints:
        """The first step of each of `present_objects`."""
        return self.step[self.row_offsets[self.present_objects]]


@dataclass(frozen=True)
class Links:
    """The pairs of a truth object and a track object that are ever near each other, sorted by truth."""

    truth: Ints  # (links,): object indices
    track: Ints
    link_of_pair: Ints  # (pairs,)

    def __len__(self) -> int:
        return len(self.truth)

    def sum_pairs(self, weights: Floats | None = None) -> Floats:
        """Return the sum of the pairs' `weights` for each link; by default, its number of pairs."""
        return sum_by_group(self.link_of_pair, weights, len(self))


@dataclass(frozen=True)
class Pairs:
    """Pairs of a truth row and a track row at one step, sorted by step and then by truth row.

    Attributes:
        truths: The rows that `truth_row` indexes.
        tracks: The rows that `track_row` indexes.
        truth_row: Shape (pairs,).
        track_row: Shape (pairs,).
        distance: Shape (pairs,), in the unit of the cutoff.
        max_distance: The distance at which the similarity is 0.
        inherited_links: The links of a superset of these pairs, some of which may have no pair here.
    """

    truths: Rows
    tracks: Rows
    truth_row: Ints
    track_row: Ints
    distance: Floats
    max_distance: float
    inherited_links: Links | None = None

    def __len__(self) -> int:
        return len(self.distance)

    @cached_property
    def step(self) -> Ints:
        """The step of each pair."""
        return make_read_only(self.truths.step.take(self.truth_row))

    @cached_property
    def similarity(self) -> Floats:
        """The IoU of boxes; for points, 1 - distance / (2 x cutoff)."""
        return make_read_only(1 - self.distance / self.max_distance)

    @cached_property
    def links(self) -> Links:
        """The pairs, grouped by their truth object and track object."""
        if self.inherited_links is not None:
            return self.inherited_links
        sides = (self.truth_row, self.truths.object_index), (self.track_row, self.tracks.object_index)
        return Links(*map(make_read_only, _index_links(*sides, self.tracks.object_count)))

    @cached_property
    def active_step(self) -> Ints:
        """For each pair, the number of steps up to its own with both a truth and a track. TrackEval skips the others.

        Where rows match within a class, only the rows of the pair's class count.
        """
        sides = self.truths, self.tracks
        if not self.truths.has_column(SCORED_CLASS):
            is_active = (self.truths.rows_per_step > 0) & (self.tracks.rows_per_step > 0)
            return make_read_only(np.cumsum(is_active, dtype=np.int32).take(self.step))
        truth_classes, track_classes = (rows.get_column(SCORED_CLASS).fill_null("") for rows in sides)
        active_step = np.zeros(len(self), dtype=np.int32)
        for name in truth_classes.unique():
            in_truth, in_tracks = ((classes == name).to_numpy() for classes in (truth_classes, track_classes))
            steps, in_class = (
                np.intersect1d(sides[0].step[in_truth], sides[1].step[in_tracks]),
                in_truth[self.truth_row],
            )
            active_step[in_class] = np.searchsorted(steps, self.step[in_class], side="right")
        return make_read_only(active_step)

    @cached_property
    def match_indices(self) -> Ints:
        """CLEAR's one-to-one matching: the pairs matched at the previous step, and then the most similar."""
        if self.truths.has_column(IS_SWITCH):  # AB3DMOT's protocol ignores the previous step
            return make_read_only(match_most_pairs(self.truth_row, self.track_row, self.distance))
        previous = _find_previous_pairs(self.active_step, self.links.link_of_pair, len(self.links))
        return make_read_only(solve_assignment(self.truth_row, self.track_row, -self.similarity, 0.0, previous))

    def take(self, indices: Ints) -> Pairs:
        """Return the pairs at the increasing `indices`."""
        links = vars(self).get("links", self.inherited_links)
        if links is not None:
            links = replace(links, link_of_pair=make_read_only(links.link_of_pair.take(indices)))
        truth_row, track_row, distance = (
            make_read_only(values.take(indices)) for values in (self.truth_row, self.track_row, self.distance)
        )
        return Pairs(self.truths, self.tracks, truth_row, track_row, distance, self.max_distance, links)

    def filter(self, is_kept: Bools) -> Pairs:
        """Return the pairs where `is_kept`, of shape (pairs,), is true."""
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def filter_rows(self, is_truth_kept: Bools, is_track_kept: Bools) -> Pairs:
        """Return the pairs among the rows where `is_truth_kept` and `is_track_kept`, with the rows renumbered."""
        if is_truth_kept.all() and is_track_kept.all():
            return self
        pairs = self.filter(is_truth_kept[self.truth_row] & is_track_kept[self.track_row])
        truths, truth_row = _renumber_rows(self.truths, is_truth_kept, pairs.truth_row)
        tracks, track_row = _renumber_rows(self.tracks, is_track_kept, pairs.track_row)
        return Pairs(truths, tracks, truth_row, track_row, pairs.distance, self.max_distance)


def _renumber_rows(rows: Rows, is_kept: Bools, indices: Ints) -> tuple[Rows, Ints]:
    kept = Rows(rows.source, rows.get_source_rows(np.flatnonzero(is_kept).astype(np.int32)))
    return kept, make_read_only((np.cumsum(is_kept, dtype=np.int32) - 1)[indices])


def _index_links(truths: tuple[Ints, Ints], tracks: tuple[Ints, Ints], track_count: int) -> tuple[Ints, Ints, Ints]:
    """Return the fields of `Links`. `truths` and `tracks` hold each pair's row and each row's object."""
    link_truth, link_track, link_of_pair = (np.empty(len(truths[0]), dtype=np.int32) for _ in range(3))
    workspace = np.zeros(len(truths[1]), dtype=np.int32), np.zeros(track_count, dtype=np.int32)
    link_count = _fill_links(truths, tracks, workspace, (link_truth, link_track, link_of_pair))
    return link_truth[:link_count], link_track[:link_count], link_of_pair


@buffer_kernel
def _fill_links(
    truths: tuple[Ints, Ints], tracks: tuple[Ints, Ints], workspace: tuple[Ints, Ints], output: tuple[Ints, Ints, Ints]
) -> int:
    """Write to `output` what `_index_links` returns, and return the number of links."""
    (truth_row, truth_object), (track_row, track_object) = truths, tracks
    first_pair, last_link = workspace  # of each truth row and of each track, plus 1
    link_truth, link_track, link_of_pair = output
    pair_count = len(truth_row)
    for pair in range(pair_count - 1, -1, -1):
        first_pair[truth_row[pair]] = pair + 1
    link_count = 0
    for row in range(len(truth_object)):
        pair = first_pair[row] - 1
        while 0 <= pair < pair_count and truth_row[pair] == row:
            track = track_object[track_row[pair]]
            if last_link[track] == 0 or link_truth[last_link[track] - 1] != truth_object[row]:
                link_truth[link_count], link_track[link_count] = truth_object[row], track
                link_count += 1
                last_link[track] = link_count
            link_of_pair[pair] = last_link[track] - 1
            pair += 1
    return link_count


def _find_previous_pairs(active_step: Ints, link: Ints, link_count: int) -> Ints:
    """Return, for each pair, the pair of the same link at the previous active step, or -1."""
    previous = np.empty(len(link), dtype=np.int32)
    _fill_previous_pairs(active_step, link, np.full(link_count, -1, dtype=np.int32), previous)
    return previous


@buffer_kernel
def _fill_previous_pairs(active_step: Ints, link: Ints, last_pair: Ints, previous: Ints) -> None:
    for pair in range(len(link)):
        last = last_pair[link[pair]]
        previous[pair] = last if last >= 0 and active_step[last] + 1 == active_step[pair] else -1
        last_pair[link[pair]] = pair
