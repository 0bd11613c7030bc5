"""Settings that describe the sensor."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from trackassess.config.base import NonNegative, Number, Positive, SettingsSection, get_value_form
from trackassess.config.position import GeodeticPosition, Position
from trackassess.config.source import FileEntry
from trackassess.core.errors import SettingsError

Polygon = Annotated[list[tuple[Number, Number]], Field(min_length=3)]


def has_area(corners: Sequence[tuple[float, float]], min_width: float = 0.0) -> bool:
    """Whether a polygon encloses an area under the even-odd rule.

    Args:
        corners: The x and y of each vertex. Edges may cross or retrace each other.
        min_width: The mean width, in the unit of `corners`, up to which a polygon counts as a line.
    """
    if len(corners) < 3:
        return False
    extent = max(max(values) - min(values) for values in zip(*corners, strict=True))
    rounding_error = 1e-9 * max(abs(value) for corner in corners for value in corner)
    return any(area > extent * max(min_width, rounding_error) for area in accumulate(_iter_slab_areas(corners)))


def require_areas(polygons: Iterable[Sequence[tuple[float, float]]], origin: str) -> None:
    """Raise `SettingsError`, naming `origin`, if any of `polygons` has no area.

    This is no model validator, because stored results and edit logs with such a polygon must still open.
    """
    for corners in polygons:
        if not has_area(corners):
            raise SettingsError(
                f"{origin}: the polygon that starts at {list(corners[0])} has no area. "
                "It needs three or more corners that are not on one line."
            )


def _iter_slab_areas(corners: Sequence[tuple[float, float]]) -> Iterator[float]:
    """Estimate the enclosed area between each two successive y values from one scan line."""
    edges = list(pairwise([*corners, corners[0]]))
    for bottom, top in pairwise(sorted({y for _, y in corners})):
        y = bottom + 0.381966 * (top - bottom)  # off centre, where a symmetric bow tie has no width
        crossings = sorted(
            x0 + (y - y0) * (x1 - x0) / (y1 - y0) for (x0, y0), (x1, y1) in edges if (y0 > y) != (y1 > y)
        )
        yield (top - bottom) * (sum(crossings[1::2]) - sum(crossings[::2]))


class Sigma(SettingsSection):
    """Standard deviations of a measurement: the diagonal of R in eq. 1."""

    x: Positive | None = None
    y: Positive | None = None
    z: Positive | None = None
    range: Positive | None = None
    azimuth: Positive | None = None
    range_rate: Positive | None = None

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        given = {name for name, value in self if value is not None} - {"range_rate"}
        if given not in ({"x", "y"}, {"x", "y", "z"}, {"range", "azimuth"}):
            raise ValueError(
                "give x and y (and optionally z), or range and azimuth; range_rate may be added to either."
            )
        return self


class Coverage(SettingsSection):
    """The covered region: within the limits, inside any of `polygons`, and outside all of `blanked`."""

    range: tuple[NonNegative, Positive] | None = None
    azimuth: tuple[Number, Number] | None = None  # clockwise from the first to the second
    polygons: list[Polygon] = Field(default_factory=list)  # corners as x, y
    blanked: list[Polygon] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_range_order(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range is [nearest, farthest].")
        return self

    @property
    def all_polygons(self) -> list[Polygon]:
        """The covered and the blanked polygons."""
        return self.polygons + self.blanked


class SensorSettings(SettingsSection):
    """The sensor's timing, position, noise and coverage, in seconds, metres and degrees."""

    step_seconds: Positive | None = None
    frame_rate: Positive | None = None  # for files that count frames
    position: Position = Field(default_factory=lambda: [0.0, 0.0])
    platform: FileEntry | None = None  # the path of a moving sensor: a table of times, positions and headings
    sigma: (
        Annotated[Annotated[Positive, Tag("<plain>")] | Annotated[Sigma, Tag("<table>")], Discriminator(get_value_form)]
        | None
    ) = None
    slant_range: bool = False  # whether range includes height, in rows that have one
    box_distance: Literal["iou_3d", "iou_bev", "centre"] | None = None  # how 3-D boxes are compared
    ambiguous_speed: Positive | None = None
    coverage: Coverage | None = None
    clutter_areas: list[Polygon] = Field(default_factory=list)  # with detections, they give eq. 22's weight
    clutter_rate: NonNegative | None = None  # false alarms per step, where there are no detections

    @property
    def origin(self) -> tuple[float, float, float]:
        """The sensor's x, y and z. A geodetic position is the origin of the local frame."""
        if isinstance(self.position, GeodeticPosition):
            return 0.0, 0.0, 0.0
        x, y, z = [*self.position, 0.0][:3]
        return x, y, z
