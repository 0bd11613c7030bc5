"""`Scorer` and `Accumulator`: the values of `assess`, for optimisers and training loops."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from trackassess.api import Result, assess
from trackassess.config import ConfigLike, load_config
from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import ArgumentTypeError, InputError
from trackassess.core.input_types import TableInput
from trackassess.io.formats.arrays import POSITION_LABELS, POSITION_LAYOUTS
from trackassess.metrics.registry import parse_family_names
from trackassess.numerics.jit import Floats
from trackassess.study.scorer import StudyScorer

_BOX_COLUMN_COUNT = 4


class Scorer:
    """Scores many sets of tracks against one truth, which it reads once.

    The step length is that of `sensor.step_seconds`, or else the one that `assess` finds for the first tracks
    that show one. It is kept for all later calls, so their scores are comparable.

    Args:
        truth: As for `assess`, except for a path with placeholders or a study file.
        config: Settings, or the path of a settings file.
        metrics: Names of metric families or of their metrics, as for `assess`.
        format: The format of the inputs, if it cannot be detected.

    Raises:
        AssessError: The truth or a setting is invalid.

    Examples:
        >>> import numpy as np
        >>> truth = np.array([[0, 1, 0, 0], [1, 1, 10, 0]])  # time, id, x, y
        >>> scorer = trackassess.Scorer(truth, {"standard": {"cutoff": 5}}, "gospa")
        >>> [scorer.score(truth + [0, 0, 0, y]).summary()["trackers"]["tracker"]["standard"]["gospa"] for y in (1, 3)]
        [1.0, 3.0]
    """

    @check_argument_types
    def __init__(
        self,
        truth: TableInput,
        config: ConfigLike = None,
        metrics: Iterable[str] | str | None = None,
        format: str | None = None,
    ) -> None:
        settings = load_config(config)
        if format:
            settings = settings.with_overrides({"format": format})
        self._scorer = StudyScorer(truth, settings, parse_family_names(metrics))

    @check_argument_types
    def score(self, tracks: TableInput) -> Result:
        """Assess `tracks`. The summary and its intervals are computed when they are first read.

        Args:
            tracks: As for `assess`. An array has the columns time and id, followed by x and y; x, y and z; or
                left, top, width and height. A single input in memory is the tracker called "tracker".

        Raises:
            AssessError: The tracks are invalid. The scorer remains usable.
        """
        return Result._from_study_result(self._scorer.score(tracks))


class _Objects(NamedTuple):
    """The truths or the tracks of one update."""

    ids: list[Any]
    positions: Floats  # shape (len(ids), 2, 3 or 4), unless there are no ids


@dataclass
class _Updates:
    """The validated arguments of all updates."""

    objects_by_time: dict[float | datetime, tuple[_Objects, _Objects]] = field(default_factory=dict)
    column_count: int | None = None  # of the positions; None until there are any
    time_kind: str | None = None


class Accumulator:
    """Collects the truths and the tracks one time at a time, and scores them as `assess` scores the same rows.

    Args:
        config: Settings, or the path of a settings file.
        metrics: Names of metric families or of their metrics, as for `assess`.

    Raises:
        SettingsError: A setting or a metric's name is invalid.

    Examples:
        >>> accumulator = trackassess.Accumulator({"standard": {"cutoff": 5}}, "clear")
        >>> accumulator.update(0, ["a", "b"], [[0, 0], [50, 0]], [1, 2], [[1, 0], [51, 0]])
        >>> accumulator.update(1, ["a", "b"], [[5, 0], [55, 0]], [1], [[6, 0]])
        >>> accumulator.compute().summary()["trackers"]["tracker"]["standard"]["mota"]
        0.75
    """

    @check_argument_types
    def __init__(self, config: ConfigLike = None, metrics: Iterable[str] | str | None = None) -> None:
        self._config, self._families = load_config(config), parse_family_names(metrics)
        self._updates = _Updates()

    # `check_argument_types` would take longer than the rest of this method, which checks each argument itself.
    def update(
        self,
        time: float | datetime,
        truth_ids: Iterable[object],
        truth_positions: ArrayLike,
        track_ids: Iterable[object],
        track_positions: ArrayLike,
    ) -> None:
        """Add a copy of all truths and tracks at `time`. Either side may be empty.

        Args:
            time: Seconds, a frame number or a date-time. Each time occurs once, in any order.
            truth_ids: n distinct integers or strings.
            truth_positions: Shape (n, 2) for x and y, (n, 3) with z, in metres; or (n, 4) for left, top, width
                and height. The number of columns is the same in every call.
            track_ids: m distinct integers or strings.
            track_positions: Shape (m, columns), with the columns of `truth_positions`.

        Raises:
            InputError: `time` is repeated, or an id or a position is invalid. Nothing is then added.
            ArgumentTypeError: An argument has the wrong type.
        """
        updates, time_kind = self._updates, _get_time_kind(time)
        if time_kind != (updates.time_kind or time_kind):
            raise InputError(f"update(): time {time} is {time_kind}, but an earlier time is {updates.time_kind}.")
        if time in updates.objects_by_time:
            raise InputError(
                f"update(): time {time} is repeated. Give all objects of one time in one call, and call reset() "
                "before another sequence."
            )
        truths = _validate_objects(time, "truth", truth_ids, truth_positions, updates.column_count)
        column_count = truths.positions.shape[1] if truths.ids else updates.column_count
        tracks = _validate_objects(time, "track", track_ids, track_positions, column_count)
        updates.column_count = tracks.positions.shape[1] if tracks.ids else column_count
        updates.objects_by_time[time if isinstance(time, datetime) else float(time)] = truths, tracks
        updates.time_kind = time_kind

    def compute(self) -> Result:
        """Assess all updates so far, as the tracker called "tracker". Further updates may follow.

        Raises:
            AssessError: No update had an object, or the settings do not fit the rows.
        """
        updates = self._updates
        if updates.column_count is None:
            raise InputError("compute(): there is nothing to score. Call update() with a truth or a track first.")
        times = pl.Series("time", list(updates.objects_by_time))
        truth, tracks = (
            _tabulate_objects(times, side, updates.column_count)
            for side in zip(*updates.objects_by_time.values(), strict=True)
        )
        return assess(truth, tracks, self._config, self._families)

    def reset(self) -> None:
        """Discard all updates, and keep the settings."""
        self._updates = _Updates()


def _get_time_kind(time: object) -> str:
    if isinstance(time, datetime):
        return "a date-time with a time zone" if time.tzinfo else "a date-time without a time zone"
    if not isinstance(time, Real) or isinstance(time, bool):
        raise ArgumentTypeError(f"update(): time must be float or datetime, not {type(time).__name__}.")
    if not math.isfinite(time):
        raise InputError(f"update(): time must be finite, not {time}.")
    return "a number"


def _validate_objects(time: object, role: str, ids: Any, positions: ArrayLike, column_count: int | None) -> _Objects:
    """Return copies of the arguments `role`_ids and `role`_positions, which must have `column_count` if it is set."""

    def create_error(text: str) -> InputError:
        return InputError(f"update() at time {time}: {role}_{text}.")

    try:
        id_list = ids.tolist() if hasattr(ids, "tolist") else ids  # as for a numpy array or a tensor
        id_list = list(None if isinstance(ids, str | bytes) else id_list)  # type: ignore[arg-type]
        distinct_ids = set(id_list)
    except TypeError:
        raise ArgumentTypeError(f"update(): {role}_ids must be a 1-D sequence of integers or strings.") from None
    try:
        array = np.asarray(positions, dtype=np.float64).copy()
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"update(): {role}_positions must be a 2-D array of numbers ({error}).") from None
    if not id_list and not array.size:
        return _Objects(id_list, array)
    if array.ndim != 2 or array.shape[1] not in POSITION_LABELS:
        raise create_error(f"positions has shape {array.shape}. Expected a row for each id, with {POSITION_LAYOUTS}")
    if len(array) != len(id_list):
        raise create_error(f"positions has shape {array.shape}, but {role}_ids has length {len(id_list)}")
    if array.shape[1] != (column_count or array.shape[1]):
        raise create_error(f"positions has shape {array.shape}, but earlier positions have {column_count} columns")
    if len(distinct_ids) < len(id_list):
        raise create_error(f"ids has the id {Counter(id_list).most_common(1)[0][0]!r} more than once")
    if None in distinct_ids:
        raise create_error("ids holds None")
    if not np.isfinite(array).all():
        raise create_error("positions holds NaN or infinity")
    if array.shape[1] == _BOX_COLUMN_COUNT and array[:, 2:].min() < 0:
        raise create_error("positions holds a negative width or height")
    return _Objects(id_list, array)


def _tabulate_objects(times: pl.Series, updates: tuple[_Objects, ...], column_count: int) -> pl.DataFrame:
    """Return the track table of one side of `updates`, which were made at `times`."""
    time_indices = np.repeat(np.arange(len(updates)), [len(objects.ids) for objects in updates])
    ids = pl.Series("id", [_format_id(value) for objects in updates for value in objects.ids], pl.String)
    positions = np.concatenate([objects.positions.reshape(len(objects.ids), column_count) for objects in updates])
    columns = map(pl.Series, POSITION_LABELS[column_count], positions.T, strict=True)
    return pl.DataFrame([times.gather(time_indices), ids, *columns])


def _format_id(value: object) -> str:
    """Return `value` as text. 7.0 is the id 7, as in a column that was sliced from an array of floats."""
    return str(int(value) if isinstance(value, float | np.floating) and value.is_integer() else value)
