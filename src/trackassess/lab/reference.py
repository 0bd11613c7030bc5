"""Run a reference tracker on a table of detections: group scans, estimate clutter, and tabulate tracks."""

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.config.base import validate_settings
from trackassess.config.sensor import SensorSettings
from trackassess.core.errors import InputError
from trackassess.geometry.plane import compute_bearing, convert_polar_to_cartesian
from trackassess.lab.mixture import MISSED, POLICIES, MixtureFilter
from trackassess.lab.settings import DEFAULT_ACCELERATION, DEFAULT_MAX_SPEED, FilterSettings, MeasurementNoise
from trackassess.numerics.jit import Floats, Ints

CELL_SIGMAS = 30  # side of a clutter-map cell
CLUTTER_DECAY = 0.95  # forgetting factor of the clutter map, per scan
WORK_PER_DETECTION = 100  # in the units of `Kernel.sized`


def assign_scans(detections: pl.DataFrame, sensor: SensorSettings) -> tuple[pl.DataFrame, float]:
    """Group detections into scans.

    Args:
        detections: Rows with `time` in seconds, stamped per scan or individually.
        sensor: Supplies `step_seconds`; without it, the median interval is used.

    Returns:
        The rows with a column `scan`, the time of the scan's last detection; and the step in seconds.

    Raises:
        InputError: The intervals are irregular and `step_seconds` is not set.
    """
    intervals = detections["time"].unique().sort().diff().drop_nulls().to_numpy()
    lower_quartile, median, upper_quartile = (
        np.quantile(intervals, [0.25, 0.5, 0.75], method="lower") if len(intervals) else (1.0, 1.0, 1.0)
    )
    if sensor.step_seconds is None and upper_quartile > 2.5 * lower_quartile:
        raise InputError(
            f"The intervals between detections are irregular (quartiles {lower_quartile:g} s and "
            f"{upper_quartile:g} s). Set step_seconds under [sensor]."
        )
    step, time = sensor.step_seconds or float(median), pl.col("time")
    is_stamped_individually = lower_quartile < step / 2 and len(intervals) > 0
    scan = time.max().over(((time - time.min()) / step + 1e-6).floor()) if is_stamped_individually else time
    return detections.with_columns(scan=scan), step


def run_reference_tracker(name: str, detections: pl.DataFrame, config: Config) -> pl.DataFrame:
    """Track one data set.

    Args:
        name: A key of `POLICIES`.
        detections: Rows with `time` (s), `id`, and either `x` and `y` (m) or `range` (m) and `azimuth`
            (degrees); optionally `range_rate` and `ambiguous_speed` (m/s).
        config: Supplies the [sensor] and [filter] settings.

    Returns:
        Rows of `time`, `id`, `x`, `y`, `vx`, `vy`, `confidence` (0 to 100) and `detection`.
    """
    noise = _select_noise(config.sensor, detections)
    detections, step = assign_scans(_add_measurement_columns(detections, noise, config.sensor), config.sensor)
    detections = detections.sort("scan", "first", "second", "id")
    columns = detections.select("first", "second", "rate", "ambiguous_speed", pl.col("scan") - pl.col("time"))
    measurements = np.array(columns.to_numpy(), dtype=np.float64, order="C")
    settings = validate_settings(FilterSettings, config.filter, "filter")
    tracker = MixtureFilter(POLICIES[name], noise, settings, step, WORK_PER_DETECTION * len(measurements))
    clutter = ClutterMap(measurements, noise, tracker.max_speed, step, settings.clutter)
    scan_times, starts = np.unique(detections["scan"].to_numpy(), return_index=True)
    blocks, filter_time = [np.empty((0, 9))], scan_times[0] if len(scan_times) else 0.0

    def process_scan(time: float, rows: slice) -> float:
        density = clutter.estimate_density(rows)
        clutter.add(rows, tracker.process_scan(time - filter_time, measurements[rows], density))
        tracks, states = tracker.get_confirmed_tracks()
        detection = np.where(tracks["detection"] == MISSED, np.nan, tracks["detection"] + rows.start)
        scan = np.full((len(tracks), 2), (time, measurements[rows.start, 3]))
        blocks.append(np.column_stack((scan, tracks["id"], states, 100 * tracks["visibility"], detection)))
        return time

    for time, start, stop in zip(scan_times, starts, [*starts[1:], len(measurements)], strict=False):
        while time - filter_time > 1.5 * step and len(tracker.tracks):  # scans without detections
            filter_time = process_scan(filter_time + step, slice(start, start))
        filter_time = process_scan(time, slice(start, stop))
    return _build_track_table(np.concatenate(blocks), detections["id"], config.sensor)


def list_assumptions(config: Config, detections: pl.DataFrame) -> list[str]:
    """Describe the defaults that the reference trackers apply to `detections` where `config` has no value."""
    defaults = {
        "max_speed": f"max_speed defaults to {DEFAULT_MAX_SPEED:g} sigma per step. Set it with --max-speed.",
        "acceleration": f"acceleration defaults to {DEFAULT_ACCELERATION:g} sigma per step squared. "
        "Set it with --acceleration.",
    }
    assumptions = [message for key, message in defaults.items() if key not in config.filter]
    if _select_noise(config.sensor, detections) != MeasurementNoise.from_sensor(config.sensor):
        assumptions.append("Range rates are not used, because some detections have no range_rate.")
    return assumptions


class ClutterMap:
    """A grid estimate of the density of unassociated detections, with exponential forgetting.

    Args:
        detections: All detections of the run, shape (n, 5), as `lab.mixture` describes.
        noise: The sensor's measurement noise, which scales the cells.
        max_speed: In m/s.
        step_seconds: The nominal time between scans.
        known_density: A uniform normalised density (eq. 11) to use in place of the estimate, or None.
    """

    def __init__(
        self,
        detections: Floats,
        noise: MeasurementNoise,
        max_speed: float,
        step_seconds: float,
        known_density: float | None,
    ) -> None:
        sides = CELL_SIGMAS * np.array(noise.sigmas[:2])
        # A cell must contain the gate of a new track.
        sides *= max(1.0, 3 * max_speed * step_seconds / (CELL_SIGMAS * noise.length_scale))
        if noise.is_polar:
            sides[1] = min(sides[1], 360)
        cells = pl.DataFrame(np.floor(detections[:, :2] / sides), orient="row")
        self._cell: Ints = cells.select(pl.struct(pl.all()).rank("dense")).to_series().to_numpy()
        doppler_span = np.where(detections[:, 3] > 0, detections[:, 3], 2 * max_speed + noise.sigmas[-1])
        self._volume: Floats = sides.prod() * (doppler_span if noise.has_doppler else np.ones(len(detections)))
        self._count, self._last_update = np.zeros((2, len(detections) + 1))
        self._scan_count = 0
        self._known_count: float | None = None
        if known_density is not None:  # the floor of 0.1 accounts for new targets
            self._known_count = 0.1 + known_density * sides.prod() / np.prod(noise.sigmas[:2])

    def estimate_density(self, rows: slice) -> Floats:
        """Advance one scan, and return the false alarms per unit of measurement volume at its `rows`."""
        if self._known_count is not None:
            return self._known_count / self._volume[rows]
        cell = self._cell[rows]
        self._scan_count += 1
        self._count[cell] *= CLUTTER_DECAY ** (self._scan_count - self._last_update[cell])
        self._last_update[cell] = self._scan_count
        effective_scans = (1 - CLUTTER_DECAY**self._scan_count) / (1 - CLUTTER_DECAY)
        return np.asarray((1 + self._count[cell]) / effective_scans / self._volume[rows])

    def add(self, rows: slice, unassociated_probability: Floats) -> None:
        """Count the detections in `rows`, each weighted by its `unassociated_probability`."""
        np.add.at(self._count, self._cell[rows], unassociated_probability)


def _select_noise(sensor: SensorSettings, detections: pl.DataFrame) -> MeasurementNoise:
    """Use range rates only if every detection has one, because a scan's detections share one Kalman gain."""
    noise = MeasurementNoise.from_sensor(sensor)
    if "range_rate" in detections.columns and not detections["range_rate"].has_nulls():
        return noise
    return MeasurementNoise(noise.columns[:2], noise.sigmas[:2])


def _add_measurement_columns(detections: pl.DataFrame, noise: MeasurementNoise, sensor: SensorSettings) -> pl.DataFrame:
    """Add the sensor-relative coordinates `first` and `second` of `noise`, `rate` and `ambiguous_speed`."""
    if "x" in detections.columns:
        first, second = (detections.select("x", "y").to_numpy() - sensor.origin[:2]).T
        if noise.is_polar:
            first, second = np.hypot(first, second), compute_bearing(first, second)
    else:
        first, second = detections.select("range", "azimuth").to_numpy().T
        if not noise.is_polar:
            first, second = convert_polar_to_cartesian(first, second)
    ambiguous_speed = pl.coalesce(pl.col("^ambiguous_speed$"), pl.lit(sensor.ambiguous_speed or 0.0))
    return detections.with_columns(
        first=first,
        second=second,
        rate="range_rate" if noise.has_doppler else 0.0,
        ambiguous_speed=ambiguous_speed if noise.has_doppler else 0.0,
    )


def _build_track_table(rows: Floats, detection_ids: pl.Series, sensor: SensorSettings) -> pl.DataFrame:
    names = ["time", "ambiguous_speed", "id", "x", "y", "vx", "vy", "confidence", "detection"]
    tracks = pl.DataFrame(rows, names, orient="row", nan_to_null=True)
    return tracks.select(
        "time",
        pl.col("id").cast(pl.Int64),
        pl.col("x") + sensor.origin[0],
        pl.col("y") + sensor.origin[1],
        "vx",
        "vy",
        pl.col("confidence").round(2),
        detection_ids.gather(tracks["detection"].cast(pl.Int64)).alias("detection"),
        *(["ambiguous_speed"] if rows[:, 1].any() else []),
    ).sort("time", "id")
