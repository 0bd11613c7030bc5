"""The matching of the KITTI and AB3DMOT evaluations (Weng et al. 2020): each frame is matched independently."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.core.table import Table
from trackassess.numerics.assignment import solve_assignment
from trackassess.numerics.jit import Bools, Floats, Ints

MATCH_BONUS = 1e6  # in units of the largest distance, so that the number of matches takes priority over their cost
# The columns in which `apply_kitti3d_rules` records, on truth rows, what CLEAR cannot derive from the counted rows.
IS_SWITCH, IGNORED_MATCHES, IGNORED_DISTANCE = "is_switch", "ignored_matches", "ignored_distance"


class ProblemTables(NamedTuple):
    """The stored form of a `MatchingProblem`. Each column is the attribute of that name."""

    truths: pl.DataFrame  # is_first, is_ignored
    tracks: pl.DataFrame  # track_index, score, is_excusable
    pairs: pl.DataFrame  # truth_row, track_row, distance


@dataclass(frozen=True)
class Kitti3dTracks(Table):
    """The track rows that count under AB3DMOT's protocol. `problems` holds all rows, by scored class."""

    problems: dict[str, ProblemTables] = field(default_factory=dict)


def match_most_pairs(truth_row: Ints, track_row: Ints, distance: Floats) -> Ints:
    """Return the indices of the largest one-to-one set of pairs that has the least total `distance`.

    The arguments have shape (pairs,), and the pairs of one `truth_row` must be adjacent.
    """
    return solve_assignment(truth_row, track_row, distance / (distance.max(initial=0.0) or 1.0) - MATCH_BONUS)


@dataclass(frozen=True)
class MatchingProblem:
    """Truth rows sorted by object and time, track rows, and the pairs of them that are within the cutoff."""

    is_first: Bools  # (truth rows,): the row is its object's first
    is_ignored: Bools  # (truth rows,): it may match, but is never a miss
    track_index: Ints  # (track rows,): the row's track
    score: Floats  # (track rows,): the mean confidence of the row's track
    is_excusable: Bools  # (track rows,): it may match, but is no false positive
    truth_row: Ints  # (pairs,); the pairs of one truth row are adjacent
    track_row: Ints
    distance: Floats

    @classmethod
    def from_tables(cls, tables: ProblemTables) -> MatchingProblem:
        """Create the problem from the columns of `tables`."""
        names = cls.__dataclass_fields__
        return cls(**{column.name: column.to_numpy() for table in tables for column in table if column.name in names})

    @cached_property
    def _is_contested(self) -> Bools:
        """Whether each pair shares a row with another. Only such pairs need the assignment."""
        is_shared = (np.bincount(rows)[rows] > 1 for rows in (self.truth_row, self.track_row))
        return np.asarray(np.logical_or(*is_shared))

    def match_pairs(self, is_active: Bools) -> Ints:
        """Return the indices of the matched pairs among the track rows where `is_active` is true."""
        is_candidate = is_active[self.track_row]
        contested = np.flatnonzero(is_candidate & self._is_contested)
        chosen = match_most_pairs(self.truth_row[contested], self.track_row[contested], self.distance[contested])
        return np.concatenate([np.flatnonzero(is_candidate & ~self._is_contested), contested[chosen]])

    def find_switches(self, matches: Ints) -> Bools:
        """Return whether each truth row is matched with another track than its object's previous row is.

        As in KITTI's evaluation, a change across a miss, or across an ignored row other than the first, is no switch.
        `matches` holds indices of pairs.
        """
        track = np.full(len(self.is_first), -1)
        track[self.truth_row[matches]] = self.track_index[self.track_row[matches]]
        is_switch = (track >= 0) & ~self.is_first & ~self.is_ignored
        is_switch[1:] &= (track[:-1] >= 0) & (track[:-1] != track[1:]) & (self.is_first | ~self.is_ignored)[:-1]
        return is_switch
