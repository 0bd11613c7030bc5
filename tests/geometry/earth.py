"""Reference geometry from PROJ's topocentric conversion, and flights that a perfect sensor observes."""

import numpy as np
import polars as pl
from pyproj import Geod, Transformer

import trackassess

GEOD = Geod(ellps="WGS84")


def compute_enu(site, lat, lon, alt):
    pipeline = (
        "+proj=pipeline +step +proj=cart +ellps=WGS84 +step +proj=topocentric +ellps=WGS84 "
        f"+lat_0={site['lat']:.17g} +lon_0={site['lon']:.17g} +h_0={site['alt']:.17g}"
    )
    return np.array(Transformer.from_pipeline(pipeline).transform(lon, lat, alt))


def observe_flight(site, distance, alt=9144.0, row_count=12):
    """Return a flight due north at 250 m/s from `distance` east of `site`, with every column that a sensor gives."""
    times = 36_000 + 4.0 * np.arange(row_count)
    start_lon, start_lat, _ = GEOD.fwd(site["lon"], site["lat"], 90, distance)
    ones = np.ones(row_count)
    lon, lat, _ = GEOD.fwd(start_lon * ones, start_lat * ones, 0 * ones, 250 * (times - times[0]))
    east, north, up = compute_enu(site, lat, lon, alt * ones)
    geodesic_azimuth, _, ground_range = GEOD.inv(site["lon"] * ones, site["lat"] * ones, lon, lat)
    return pl.DataFrame(
        {
            "time": times,
            "lat": lat,
            "lon": lon,
            "east": east,
            "north": north,
            "up": up,
            "slant_range": np.sqrt(east**2 + north**2 + up**2),
            "ground_range": ground_range,
            "azimuth": np.degrees(np.arctan2(east, north)) % 360,
            "x": ground_range * np.sin(np.radians(geodesic_azimuth)),
            "y": ground_range * np.cos(np.radians(geodesic_azimuth)),
        }
    ).with_columns(id=pl.lit("A"), alt=alt, speed=250.0, heading=0.0)


def compute_rms(error, row_count):
    """Return eq. 2 of the DSTO paper, which divides by `row_count` - 1, for a constant `error`."""
    return error * np.sqrt(row_count / (row_count - 1))


def assess_errors(truth, tracks, sensor, **settings):
    """Return the MOTA, the worst sample of each error metric, and the notices as one text."""
    result = trackassess.assess(truth, {"it": tracks}, {"sensor": sensor, **settings}, ["rating", "clear"])
    samples, summary = result.table("samples"), result.summary()
    is_error = pl.col("metric").cast(pl.String).str.ends_with("_error")
    errors = samples.filter(is_error).group_by("metric").agg(pl.max("value"))
    return summary["trackers"]["it"]["standard"]["mota"], dict(errors.rows()), " ".join(summary["notices"])
