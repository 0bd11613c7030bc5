"""Find the rows that lie in a zone."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from trackassess.alignment.rows import is_covered
from trackassess.alignment.scene import Scene
from trackassess.alignment.trajectories import Trajectories
from trackassess.association.reports import gather_column
from trackassess.config.position import GeodeticPosition
from trackassess.config.sensor import Coverage
from trackassess.config.surveillance import Zone
from trackassess.core.errors import SettingsError
from trackassess.core.surveillance import ALTITUDE_COLUMN
from trackassess.geometry.geodesy import project_to_plane
from trackassess.geometry.plane import is_inside_polygon, wrap_periodic
from trackassess.numerics.grouping import expand_counts
from trackassess.numerics.jit import Bools, Floats

type Corners = list[tuple[float, float]]

# An edge is straight in longitude and latitude. In pieces of this length it is within 1 m of that in the plane.
MAX_EDGE_DEGREES = 0.05


def get_geodetic_origin(scene: Scene) -> GeodeticPosition | None:
    """Return the origin of the local frame of `scene`, or None if the frame has no geodetic position."""
    if isinstance(position := scene.config.sensor.position, GeodeticPosition):
        return position
    origin = scene.truth.trajectories.table.frame_origin
    return origin and GeodeticPosition(lat=origin[0], lon=origin[1])


def get_heights(scene: Scene, trajectories: Trajectories) -> Floats | None:
    """Return each row's altitude or z in metres, else its pressure altitude, else NaN; None with neither column."""
    z, pressure_alt = (gather_column(trajectories, name) for name in ("z", ALTITUDE_COLUMN))
    if z is not None and (origin := get_geodetic_origin(scene)):
        z += origin.alt
    if z is not None and pressure_alt is not None:
        z = z.fill_null(pressure_alt)
    heights = pressure_alt if z is None else z
    return None if heights is None else heights.to_numpy()


class ZoneRegion:
    """The region of the zone `name` in the local frame of `scene`.

    Raises:
        SettingsError: The zone needs a geodetic position or heights that `scene` lacks.
    """

    def __init__(self, name: str, zone: Zone, scene: Scene) -> None:
        self._zone, self._space = zone, scene.space
        self._polygons: list[list[Corners]] = [[corners] for corners in zone.polygons]
        truth = scene.truth.trajectories
        if zone.height and len(truth.time) and get_heights(scene, truth) is None:
            raise SettingsError(f"zones.{name} has limits of height, but the truth has no z, alt or pressure_alt.")
        if zone.lon_lat:
            if not (origin := get_geodetic_origin(scene)):
                raise SettingsError(
                    f"zones.{name} is in longitude and latitude, but the truth is not. "
                    "Set position = { lat = .., lon = .. } under [sensor]."
                )
            self._polygons += [[project_ring(ring, origin) for ring in rings] for rings in zone.lon_lat]

    def contains(self, position: Floats, times: Callable[[], Floats], heights: Callable[[], Floats | None]) -> Bools:
        """Return whether each row is in the zone. The limits of height do not apply to a row with no height.

        Args:
            position: Shape (axes, rows), in the scene's space.
            times: Returns each row's time in seconds.
            heights: Returns each row's height in metres, as `get_heights` defines it.
        """
        zone, (x, y) = self._zone, self._space.compute_centres(position)
        inside = np.full(len(x), not self._polygons)
        for exterior, *holes in self._polygons:
            inside |= _is_inside_area(x, y, exterior, holes)
        for corners in zone.blanked:
            inside &= ~_is_inside_area(x, y, corners, ())
        if zone.range or zone.azimuth:
            sector = Coverage(range=zone.range, azimuth=zone.azimuth)
            inside &= is_covered(sector, self._space, self._space.build_states(position, times=times()))
        if zone.height and (height := heights()) is not None:
            inside &= ~((height < zone.height[0]) | (height >= zone.height[1]))
        return inside


def _is_inside_area(x: Floats, y: Floats, exterior: Corners, holes: Sequence[Corners]) -> Bools:
    """Test only the points in the bounding box of `exterior` against its edges and those of `holes`."""
    (left, bottom), (right, top) = np.min(exterior, axis=0), np.max(exterior, axis=0)
    inside: Bools = (x >= left) & (x <= right) & (y >= bottom) & (y <= top)
    x, y = x[inside], y[inside]
    is_enclosed = is_inside_polygon(x, y, exterior)
    for hole in holes:
        is_enclosed &= ~_is_inside_area(x, y, hole, ())
    inside[inside] = is_enclosed
    return inside


def project_ring(ring: Corners, origin: GeodeticPosition) -> Corners:
    """Project a `ring` of longitudes and latitudes to the plane about `origin`, subdividing long edges."""
    corners = np.array(ring)
    edges = np.roll(corners, -1, axis=0) - corners
    edges[:, 0] = wrap_periodic(edges[:, 0], 360.0)
    piece_counts = np.ceil(np.abs(edges).max(axis=1) / MAX_EDGE_DEGREES).astype(np.int64).clip(1)
    edge, piece = expand_counts(piece_counts)
    lon, lat = (corners[edge] + edges[edge] * (piece / piece_counts[edge])[:, None]).T
    return project_to_plane(pl.DataFrame({"lat": lat, "lon": lon}), origin).select("x", "y").rows()
