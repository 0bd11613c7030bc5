"""Simulate a scenario: target motion or recorded trajectories, and a sensor's detections of them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trackassess import limits
from trackassess.alignment.rows import is_covered
from trackassess.config import Config, load_config
from trackassess.config.sensor import SensorSettings
from trackassess.context.models import deviation_for_mobility
from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.table import Table
from trackassess.example import accumulate_since_birth
from trackassess.geometry.plane import compute_bearing, convert_polar_to_cartesian, wrap_periodic
from trackassess.geometry.points import CartesianSpace
from trackassess.geometry.registry import find_space_type
from trackassess.io import read_table
from trackassess.io.local_frame import convert_to_cartesian, transform_to_local_frame
from trackassess.io.ordering import order_rows
from trackassess.lab.settings import (
    Area,
    ClutterRegion,
    MotionWeights,
    Scenario,
    SettingsLike,
    SimulatedSensor,
    TargetSettings,
    load_settings,
)
from trackassess.numerics.jit import Bools, Floats, Ints

MAX_ROWS = limits.MAX_ROWS // 4  # truth and false alarms; simulating a row needs more memory than reading one
DEFAULT_DENSITY = 1e-4  # normalised target density of a scenario without an area
FADE_FACTOR = 0.1  # multiplies the detection probability during a fade
STILL, STRAIGHT, TURNING, STOP_AND_GO = range(len(MotionWeights.model_fields))


@dataclass(frozen=True)
class Simulation:
    """A simulated scene.

    Attributes:
        truth: Rows of `time` (s), `id`, `x`, `y` (m), `vx`, `vy` (m/s) and `tag`.
        detections: Rows of `time`, `id`, the measurements, and the label `truth` (null for a false alarm).
        settings: The [sensor] and [filter] sections, to pass as `config` to `track` and `assess`.
        notes: The reader's messages about recorded trajectories.
    """

    truth: pl.DataFrame
    detections: pl.DataFrame
    settings: dict[str, Any]
    notes: tuple[str, ...] = ()


@check_argument_types
def simulate(scenario: SettingsLike = None, *, trajectories: object = None, **changes: Any) -> Simulation:
    """Simulate truth and labelled detections.

    Args:
        scenario: A TOML file or a mapping with keys such as `steps`, `sensor` and `targets`, or None for defaults.
        trajectories: A file or frame of recorded truth, which replaces the simulated targets.
        **changes: Values that override those of `scenario`.

    Raises:
        SettingsError: The scenario is invalid.
        InputError: `trajectories` cannot be read or resampled.
    """
    settings = load_settings(Scenario, scenario, changes)
    sensor, step_seconds, start_time = settings.sensor, settings.sensor.step_seconds, 0.0
    sensor_section = sensor.model_dump(mode="json", exclude_defaults=True, include=set(SensorSettings.model_fields))
    sensor_section["step_seconds"] = step_seconds
    # Separate streams make the truth independent of the sensor settings.
    truth_rng, sensor_rng = np.random.default_rng(settings.seed).spawn(2)
    uniform_clutter = {} if settings.clutter else {"clutter": settings.context.clutter or 0.0}
    notes: tuple[str, ...] = ()
    if trajectories is None:
        settings = _resolve_defaults(settings)
        truth = _simulate_targets(settings.targets, settings.steps, step_seconds, truth_rng)
    else:
        config = load_config({"sensor": sensor_section, "truth": settings.truth})
        table = read_table(trajectories, "truth", config.truth, config)
        table = transform_to_local_frame(table, config.truth, table, config)
        truth, start_time = _resample_trajectories(table, config, step_seconds)
        settings, notes = _resolve_defaults(_fit_scenario_to_truth(settings, truth)), list_reader_notes(table)
    detections = _simulate_detections(truth, settings, sensor_rng)
    filter_section = _tune_filter(truth, sensor) | uniform_clutter
    if sensor.waveforms:
        truth = truth.with_columns(ambiguous_speed=_get_ambiguous_speeds(truth, sensor))

    time = (pl.col("step") * step_seconds + start_time).alias("time")
    truth = truth.select(time, "id", "x", "y", "vx", "vy", "tag", "^ambiguous_speed$")
    return Simulation(
        truth.sort("time", maintain_order=True),
        detections.select(time, pl.exclude("step")),
        {"sensor": sensor_section, "filter": filter_section},
        notes,
    )


def list_reader_notes(table: Table) -> tuple[str, ...]:
    """Return the notes of `table`, and one message for each reason that its reader dropped rows."""
    return *table.notes, *(f"Dropped {count:,}: {reason}." for reason, count in table.dropped.items())


def _resolve_defaults(scenario: Scenario) -> Scenario:
    """Convert the context metrics to metres and seconds, and fill in the target settings that are None."""
    noise, step_seconds = scenario.sensor.noise, scenario.sensor.step_seconds
    targets, context, sigma = scenario.targets, scenario.context, noise.length_scale
    side = sigma * math.sqrt(max(targets.count, 1) / (context.density or DEFAULT_DENSITY))
    east, north, _ = scenario.sensor.origin
    if noise.is_polar:
        # At this range the cross-range noise equals the range noise, so eq. 12 holds as it does for x and y.
        centre_range = sigma / math.radians(noise.sigmas[1])
        north += centre_range
        if context.density and side > centre_range:
            raise SettingsError(
                f"{targets.count} targets at density {context.density:g} need an area {side:,.0f} m wide, "
                f"and this radar allows {centre_range:,.0f} m. Lower targets.count."
            )
    displacement_std = 0.02 * sigma if context.mobility is None else deviation_for_mobility(context.mobility)
    defaults = {
        "area": Area(x=(east - side / 2, east + side / 2), y=(north - side / 2, north + side / 2)),
        "speed": (0.5 * sigma / step_seconds, 1.5 * sigma / step_seconds),
        "acceleration": displacement_std / step_seconds**2,
    }
    targets = targets.model_copy(update=defaults | {key: value for key, value in targets if value is not None})
    clutter = list(scenario.clutter)
    if context.clutter:
        assert targets.area
        cell_count = np.ptp(targets.area.x) * np.ptp(targets.area.y) / sigma**2
        clutter.append(ClutterRegion(rate=context.clutter * cell_count))
    limits.check_limit(scenario.steps, limits.MAX_STEPS, "Steps to simulate", "Simulate several shorter scenes.")
    row_count = scenario.steps * (targets.count + sum(region.rate for region in clutter))
    limits.check_limit(row_count, MAX_ROWS, "Rows to simulate", "Lower steps, targets.count or clutter.")
    return scenario.model_copy(update={"targets": targets, "clutter": clutter})


def _fit_scenario_to_truth(scenario: Scenario, truth: pl.DataFrame) -> Scenario:
    """Take the duration, area and speeds, which determine the clutter, from recorded `truth`."""
    if scenario.context.density or scenario.context.mobility is not None:
        raise SettingsError("Recorded trajectories determine context.density and context.mobility: omit both.")
    margin = 10 * scenario.sensor.noise.length_scale
    x, y = truth["x"].to_numpy(), truth["y"].to_numpy()
    bounds = Area(x=(x.min() - margin, x.max() + margin), y=(y.min() - margin, y.max() + margin))
    measured = {
        "area": scenario.targets.area or bounds,
        "speed": (0.0, _estimate_max_speed(truth)),
        "count": 0,
    }
    steps = int(truth["step"].to_numpy().max()) + 1
    return scenario.model_copy(update={"steps": steps, "targets": scenario.targets.model_copy(update=measured)})


def _estimate_max_speed(truth: pl.DataFrame) -> float:
    return truth.select((pl.col("vx") ** 2 + pl.col("vy") ** 2).quantile(0.99).sqrt()).item() or 0.0


def _tune_filter(truth: pl.DataFrame, sensor: SimulatedSensor) -> dict[str, float]:
    """Return [filter] settings that match `truth`, which is sorted by id and step."""
    is_consecutive = (pl.col("id") == pl.col("id").shift()) & (pl.col("step").diff() == 1)
    velocity_changes = pl.concat(truth.select(pl.col("vx", "vy").diff().abs().filter(is_consecutive)).get_columns())
    # This quantile gives the standard deviation of Gaussian changes, and more if targets manoeuvre.
    acceleration = (velocity_changes.quantile(0.98) or 0.0) / 2.326 / sensor.step_seconds
    return {
        "acceleration": float(f"{acceleration:.3g}"),
        "max_speed": float(f"{1.2 * _estimate_max_speed(truth):.3g}"),
        "detection_probability": sensor.detection_probability,
    }


def _simulate_targets(
    targets: TargetSettings, step_count: int, step_seconds: float, rng: np.random.Generator
) -> pl.DataFrame:
    """Return rows of `step`, `id`, `x`, `y`, `vx`, `vy` and `tag`, sorted by id and step.

    A target that leaves the area wraps to the opposite side with a new id, which keeps the density uniform.
    """
    assert targets.area and targets.speed and targets.acceleration is not None
    birth_counts = rng.poisson(targets.count / targets.life, step_count - 1)
    birth_step = np.repeat(np.arange(step_count), [targets.count, *birth_counts])
    lifetimes = np.minimum(rng.geometric(1 / targets.life, len(birth_step)), step_count - birth_step)
    target = np.repeat(np.arange(len(birth_step)), lifetimes)
    birth_row = (np.cumsum(lifetimes) - lifetimes)[target]
    age = np.arange(len(target)) - birth_row

    def draw_per_target(low: float, high: float) -> Floats:
        return rng.uniform(low, high, len(birth_step))[target]

    weights = np.array([weight for _, weight in targets.motion])
    model = rng.choice(len(weights), len(birth_step), p=weights / weights.sum())[target]
    # A cycle has four legs. TURNING turns in the first; STOP_AND_GO brakes, stands, accelerates and cruises.
    phase = (age / targets.leg + draw_per_target(0, 4)) % 4
    is_turning = (model == TURNING) & (phase < 1)
    speed_factor = np.where(model == STOP_AND_GO, np.clip(abs(phase - 1.5) - 0.5, 0, 1), model != STILL)
    heading = draw_per_target(0, 360)
    heading += accumulate_since_birth(is_turning * targets.turn, birth_row) * np.sign(draw_per_target(-1, 1))
    columns = {"step": birth_step[target] + age}
    is_new = age == 0
    for axis, cruise_velocity in zip(
        "xy", convert_polar_to_cartesian(draw_per_target(*targets.speed), heading), strict=True
    ):
        # An increment acts for the whole step, so the second differences of position are white (eq. 8).
        increments = rng.normal(0, targets.acceleration * step_seconds, len(age))
        velocity = speed_factor * (cruise_velocity + accumulate_since_birth(increments, birth_row))
        low, high = getattr(targets.area, axis)
        offset = draw_per_target(0, high - low) + accumulate_since_birth(velocity * step_seconds, birth_row)
        wrap_count = np.floor(offset / (high - low))
        is_new[1:] |= wrap_count[1:] != wrap_count[:-1]
        columns |= {axis: low + offset - wrap_count * (high - low), f"v{axis}": velocity}

    is_manoeuvring = is_turning | ((speed_factor > 0) & (speed_factor < 1))
    tag_index = np.where(draw_per_target(0, 1) < targets.fading, 2, is_manoeuvring)
    ids, tags = np.cumsum(is_new), pl.Series(["standard", "manoeuvring", "fading"]).gather(tag_index)
    return pl.DataFrame(columns).with_columns(id=ids, tag=tags).filter(np.bincount(ids)[ids] >= targets.shortest)


def _resample_trajectories(table: Table, config: Config, step_seconds: float) -> tuple[pl.DataFrame, float]:
    """Interpolate linearly to regular scans, except across long gaps. Also return the first scan's time.

    The velocity is that of the interpolated path, so that range rates are consistent with positions.
    """
    if find_space_type(table.coordinates).has_extents:
        raise InputError(f"{table.name}: a simulated sensor needs positions on the ground, not image boxes.")
    rows = convert_to_cartesian(table, config)[order_rows(table, config.truth.repeats).rows]
    start_time = rows["time"].to_numpy().min(initial=np.inf)
    time, duration = pl.col("time"), pl.col("dtime")
    segments = rows.select("id", time - start_time, "x", "y", tag=pl.coalesce("^tag$", pl.lit("standard")))
    segments = segments.with_columns(pl.col("time", "x", "y").diff().shift(-1).over("id").name.prefix("d"))
    max_gap = config.truth.max_gap_seconds
    default_max_gap = 5 * pl.max_horizontal(duration.median().over("id"), step_seconds)
    segments = segments.filter(duration > 0, duration <= (default_max_gap if max_gap is None else max_gap))
    if segments.is_empty():
        raise InputError(f"{table.name}: no trajectory has two rows to interpolate between.")

    first, last = (time / step_seconds - 1e-6).ceil(), ((time + duration) / step_seconds + 1e-6).floor()
    scan_count, row_count = segments.select(scans=last.max(), rows=(last - first + 1).sum()).row(0)
    advice = "Increase step_seconds, or check the time column for an outlier."
    limits.check_limit(scan_count, limits.MAX_STEPS, f"{table.name}: scans", advice)
    limits.check_limit(row_count, limits.MAX_ROWS, f"{table.name}: rows", advice)
    rows = segments.with_columns(step=pl.int_ranges(first.cast(int), last.cast(int) + 1)).filter(last >= first)
    rows = rows.explode("step").unique(["id", "step"], keep="last", maintain_order=True)
    elapsed = pl.col("step") * step_seconds - time
    vx, vy = pl.col("dx") / duration, pl.col("dy") / duration
    x, y = pl.col("x") + vx * elapsed, pl.col("y") + vy * elapsed
    return rows.select("step", "id", x, y, "tag", vx=vx, vy=vy), float(start_time)


def _simulate_detections(truth: pl.DataFrame, scenario: Scenario, rng: np.random.Generator) -> pl.DataFrame:
    """Return rows of `id`, `step`, the measurements, and `truth`, which is null for a false alarm."""
    sensor, noise = scenario.sensor, scenario.sensor.noise
    fade_factor = np.where(_draw_fades(truth, scenario.targets.leg, rng), FADE_FACTOR, 1.0)
    detected = truth.filter(rng.random(truth.height) < sensor.detection_probability * fade_factor)
    east, north = detected["x"] - sensor.origin[0], detected["y"] - sensor.origin[1]
    range_rate = (east * detected["vx"] + north * detected["vy"]) / (east * east + north * north).sqrt()
    detected = detected.select("step", "x", "y", range_rate=range_rate.fill_nan(0.0), truth="id")
    false_alarms = [_simulate_false_alarms(region, scenario, rng) for region in scenario.clutter]
    rows = pl.concat([detected, *false_alarms], how="diagonal")
    if sensor.coverage is not None:
        space = CartesianSpace(("x", "y"), (1.0, 1.0), sensor.origin)
        states = space.build_states(rows.select("x", "y").to_numpy().T)
        rows = rows.filter(is_covered(sensor.coverage, space, states))

    x, y = (rows.select("x", "y").to_numpy() - sensor.origin[:2]).T
    position = (
        (np.hypot(x, y), compute_bearing(x, y)) if noise.is_polar else (rows["x"].to_numpy(), rows["y"].to_numpy())
    )
    measured = {
        column: value + rng.normal(0, sigma, rows.height)
        for column, sigma, value in zip(*noise, (*position, rows["range_rate"].to_numpy()), strict=False)
    }
    if noise.is_polar:
        measured["range"], measured["azimuth"] = abs(measured["range"]), measured["azimuth"] % 360
    if sensor.ambiguous_speeds:
        measured["ambiguous_speed"] = _get_ambiguous_speeds(rows, sensor)
        measured["range_rate"] = wrap_periodic(measured["range_rate"], measured["ambiguous_speed"])
    # Shuffle each scan, so that neither the row order nor the id reveals the label.
    order = np.argsort(rows["step"].to_numpy() + rng.uniform(0, 0.5, rows.height))
    rows = rows.select("step", **measured, truth="truth")[order]
    return rows.select(pl.int_range(1, pl.len() + 1).alias("id"), pl.all())


def _get_ambiguous_speeds(rows: pl.DataFrame, sensor: SimulatedSensor) -> Floats:
    waveform: Ints = rows["step"].to_numpy() % len(sensor.ambiguous_speeds)
    return np.array(sensor.ambiguous_speeds)[waveform]


def _draw_fades(truth: pl.DataFrame, leg_steps: int, rng: np.random.Generator) -> Bools:
    """Return the mask of faded rows. A target tagged `fading` fades one leg in three, with a random phase."""
    is_tagged = (truth["tag"] == "fading").fill_null(False).to_numpy()
    if not is_tagged.any():
        return is_tagged
    target = truth["id"].rank("dense").to_numpy()
    phase = (truth["step"].to_numpy() / leg_steps + rng.uniform(0, 3, target.max() + 1)[target]) % 3
    return np.asarray((np.bincount(target, is_tagged)[target] > 0) & (phase < 1))


def _simulate_false_alarms(region: ClutterRegion, scenario: Scenario, rng: np.random.Generator) -> pl.DataFrame:
    sensor, steps = scenario.sensor, np.arange(scenario.steps)
    if region.steps:
        steps = steps[(steps >= region.steps[0]) & (steps <= region.steps[1])]
    rows = pl.DataFrame({"step": np.repeat(steps, rng.poisson(region.rate, len(steps)))})

    def draw_uniform(low: float, high: float) -> Floats:
        return rng.uniform(low, high, rows.height)

    if region.range:
        first, last = region.azimuth or (0, 360)
        x, y = convert_polar_to_cartesian(
            draw_uniform(*region.range), first + draw_uniform(0, (last - first) % 360 or 360)
        )
        x, y = x + sensor.origin[0], y + sensor.origin[1]
    else:
        area = region.area or scenario.targets.area
        assert area
        x, y = draw_uniform(*area.x), draw_uniform(*area.y)
    if region.range_rate:
        range_rate = draw_uniform(*region.range_rate)
    else:
        assert scenario.targets.speed
        span = _get_ambiguous_speeds(rows, sensor) if sensor.ambiguous_speeds else 2 * scenario.targets.speed[1]
        range_rate = draw_uniform(-0.5, 0.5) * span
    return rows.with_columns(x=x, y=y, range_rate=range_rate)
