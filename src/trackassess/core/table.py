"""The track table: the output of every reader, and the input of all later stages."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal, SupportsInt

lazy import numpy as np
lazy import polars as pl
lazy from numpy.typing import NDArray

from trackassess.core.columns import COLUMNS

type Coordinates = Literal["cartesian", "polar", "geodetic", "boxes"]
type Role = Literal["truth", "tracks", "detections"]
type _DataFrame = pl.DataFrame  # `dataclass` would evaluate `pl.DataFrame`, and so import polars
type _Offsets = NDArray[np.int64]

POSITION_COLUMNS: dict[Coordinates, tuple[str, ...]] = {
    "cartesian": ("x", "y"),
    "polar": ("range", "azimuth"),
    "geodetic": ("lat", "lon"),
    "boxes": ("left", "top", "width", "height"),
}
# If both tables of a job have this column, rows match only where its values are equal.
SCORED_CLASS = "scored_class"
BOX_3D_COLUMNS = ("x", "y", "z", "length", "width", "height", "yaw")  # Cartesian, with a size and an orientation


@dataclass(frozen=True)
class Conventions:
    """The geometric meaning of a file's columns. The defaults are those of the track table itself.

    Attributes:
        range_kind: Whether `range` includes height. None defers to the setting `sensor.slant_range`.
        is_round_earth: Whether a slant range spans a round earth even if the sensor has no geodetic position.
        is_tangent_plane: Whether x and y are east and north in the tangent plane at the origin.
        vertical: Whether z is the `height` above the origin, an `altitude`, or the tangent plane's `up`.
        has_target_north: Whether headings and velocities refer to north at the target, not at the origin.
        has_relative_azimuth: Whether `azimuth` counts from the heading of the sensor's platform.
    """

    range_kind: Literal["slant", "ground"] | None = None
    is_round_earth: bool = False
    is_tangent_plane: bool = False
    vertical: Literal["height", "altitude", "up"] = "height"
    has_target_north: bool = False
    has_relative_azimuth: bool = False


@dataclass(frozen=True)
class Table:
    """Rows in file order, under the names of `COLUMNS`, in seconds, metres and degrees.

    Attributes:
        frame: Has `time` and the position as finite Float64, `id` as non-null String (detections may lack
            it), and `row`, the row number for messages. Optional columns are null where unknown.
        name: The name of the source in messages.
        format: The name of the source's format.
        dated: Whether times are seconds since 1970, UTC.
        frame_seconds: The duration of a frame, if the source counts frames.
        dropped: The number of omitted rows, by reason.
        notes: The assumptions made in reading, for display to the user.
        unused_settings: The stated reading settings that do not apply to the source, such as `units.speed`.
        lead_seconds: For a log of snapshots whose positions have their own, earlier times: the interval from the
            earliest position to the first snapshot, where the recording starts.
        conventions: Those of the source. `read_table` has applied them to `frame`.
        has_slant_range: Whether the source gives slant ranges, which stay unreduced in rows that have no height.
        platform: The path of a moving sensor, sorted by time: `time`; x, y and z, or lat, lon and alt; `heading`;
            and optionally `dataset`. Null where unknown. In the local frame it may also have `north`, the
            direction of true north in degrees.
        frame_origin: The latitude and longitude of x = y = 0, if the rows were projected from those.
        selected_classes: The classes to which the settings or the format restrict the rows. Empty for all.
        frame_range: For a benchmark's truth, the first and last frame of its sequence. The last may be infinite.
        stack_offsets: If `frame` is a stack of several data sets: the first row of each, and then the row count.
    """

    frame: _DataFrame
    name: str
    format: str = "table"
    dated: bool = False
    frame_seconds: float | None = None
    dropped: Mapping[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unused_settings: tuple[str, ...] = ()
    lead_seconds: float | None = None
    conventions: Conventions = field(default_factory=Conventions)
    has_slant_range: bool = False
    platform: _DataFrame | None = None
    frame_origin: tuple[float, float] | None = None
    selected_classes: tuple[str, ...] = ()
    frame_range: tuple[float, float] | None = None
    stack_offsets: _Offsets | None = None

    @property
    def coordinates(self) -> Coordinates:
        """The coordinate system of the position columns."""
        present = set(self.frame.columns)
        return next(system for system, names in POSITION_COLUMNS.items() if present.issuperset(names))

    @property
    def dataset_offsets(self) -> NDArray[np.int64]:
        """Data set k has the rows `dataset_offsets[k]:dataset_offsets[k + 1]`. Only a stack has more than one."""
        return np.array([0, self.frame.height]) if self.stack_offsets is None else self.stack_offsets

    @property
    def has_3d_boxes(self) -> bool:
        """Whether the table has every column of a 3-D box."""
        return set(self.frame.columns).issuperset(BOX_3D_COLUMNS)

    def with_filtered_frame(self, frame: pl.DataFrame, reason: str) -> Table:
        """Return the table reduced to the rows in `frame`, with the others counted under `reason`."""
        dropped = add_dropped_count(self.dropped, reason, self.frame.height - frame.height)
        return replace(self, frame=frame, dropped=dropped)


def add_dropped_count(dropped: Mapping[str, int], reason: str, row_count: SupportsInt) -> dict[str, int]:
    """Return a copy of the counts `dropped`, with `row_count` added under `reason` unless it is zero."""
    return {**dropped, reason: dropped.get(reason, 0) + int(row_count)} if row_count else dict(dropped)


def rotate_columns(frame: pl.DataFrame, clockwise: NDArray[np.float64]) -> pl.DataFrame:
    """Rotate each column that has a `ColumnSpec.rotation` about the vertical axis.

    With the rotation matrix R, a vector v becomes R v and a tensor P becomes R P R^T.

    Args:
        frame: Rows of a track table. A component that it lacks counts as zero.
        clockwise: The angle for each row in degrees, shape (row_count,).
    """
    rotations = {spec.rotation: name for name, spec in COLUMNS.items() if isinstance(spec.rotation, tuple)}
    components = {key: name for key, name in rotations.items() if name in frame.columns}
    bearings = [name for name in frame.columns if name in COLUMNS and COLUMNS[name].rotation == "bearing"]
    frame = frame.with_columns((pl.col(name) + pl.Series(clockwise)) % 360 for name in bearings)
    if not components:
        return frame
    sine, cosine = (pl.lit(pl.Series(function(np.radians(clockwise)))) for function in (np.sin, np.cos))
    matrix = {"x": {"x": cosine, "y": sine}, "y": {"x": -sine, "y": cosine}, "z": {"z": pl.lit(1.0)}}
    rotated = {}
    for (quantity, axes), name in components.items():
        first, *others = (
            math.prod((matrix[row][column] for row, column in zip(axes, source_axes, strict=True)), start=pl.col(term))
            for source_axes in product(*(matrix[axis] for axis in axes))
            if (term := components.get((quantity, "".join(sorted(source_axes)))))
        )
        rotated[name] = sum(others, first)
    return frame.with_columns(**rotated)
