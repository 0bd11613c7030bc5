"""A scene: the truth and one tracker's tracks, in one measurement space and at the same steps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trackassess.alignment.heights import has_height, is_compared_in_slant_range, select_height_column
from trackassess.alignment.rows import AlignedRows, TruthEndings, align_track_rows, align_truth_rows
from trackassess.alignment.stepping import DatasetSteps, StepSettings, choose_steps
from trackassess.alignment.timeline import TIME_TOLERANCE_STEPS, Timeline
from trackassess.alignment.trajectories import Trajectories, TruthInterpolator, build_trajectories
from trackassess.config import Config
from trackassess.config.evaluation import AssociationSettings
from trackassess.config.sensor import SensorSettings, Sigma
from trackassess.core.errors import InputError
from trackassess.core.parallel import run_concurrently
from trackassess.core.stacks import require_uniform
from trackassess.core.table import BOX_3D_COLUMNS, SCORED_CLASS, Table
from trackassess.geometry.platform import PlatformPath
from trackassess.geometry.registry import find_space_type, get_space_type
from trackassess.geometry.spaces import MeasurementSpace, SpaceParameters, States
from trackassess.io.conventions import get_antenna
from trackassess.io.formats import is_benchmark_format
from trackassess.io.ordering import RepeatPolicy
from trackassess.numerics.jit import Bools, Floats, Ints, make_read_only


def get_association_gate(settings: AssociationSettings, space: MeasurementSpace) -> float:
    """Return `settings.associate`, or else the default of `space`. It is a separation."""
    return settings.associate or space.default_gate


def select_box_space_type(truth: Table, tracks: Table, sensor: SensorSettings) -> type[MeasurementSpace] | None:
    """Return the space of the 3-D boxes in `truth` and `tracks`, or None if they are not compared as such.

    Unless `sensor.box_distance` is set, a sigma selects points. It does not for a benchmark, which has its own rules.

    Raises:
        InputError: `sensor.box_distance` is set, and a table has no 3-D boxes.
    """
    names = [table.name for table in (truth, tracks) if not table.has_3d_boxes]
    if names and sensor.box_distance:
        raise InputError(f"{names[0]}: sensor.box_distance needs the columns {', '.join(BOX_3D_COLUMNS)}.")
    if names or (sensor.sigma and not sensor.box_distance and not is_benchmark_format(truth.format)):
        return None
    return get_space_type(f"boxes_{sensor.box_distance or 'iou_3d'}")


def select_space(truth: Table, tracks: Table, sensor: SensorSettings) -> MeasurementSpace:
    """Return the space in which `sensor` compares `tracks` with `truth`.

    Raises:
        InputError: The tables belong to different spaces, or `sensor.sigma` has a z that a table lacks.
    """
    tables, sigma = (truth, tracks), sensor.sigma
    axis_sigma: dict[str, float] = sigma.model_dump(exclude_none=True) if isinstance(sigma, Sigma) else {}
    space_type, track_space_type = (find_space_type(table.coordinates, axis_sigma) for table in tables)
    if space_type is not track_space_type:
        raise InputError(
            f"{truth.name} holds {space_type.object_label} and {tracks.name} holds "
            f"{track_space_type.object_label}: they cannot be compared."
        )
    planar_names = [table.name for table in tables if table.frame.height and not has_height(table)]
    if space_type.needs_sigma and "z" in axis_sigma and planar_names:
        raise InputError(f"{planar_names[0]}: sensor.sigma has a z, but this table has no height.")
    has_ambiguity = sensor.ambiguous_speed is not None or any("ambiguous_speed" in table.frame for table in tables)
    parameters = SpaceParameters(
        sigma=axis_sigma,
        isotropic_sigma=None if isinstance(sigma, Sigma) else sigma,
        origin=sensor.origin,
        height_column=select_height_column(truth, tracks),
        antenna=get_antenna(sensor),
        compares_slant_range=is_compared_in_slant_range(truth, tracks, sensor),
        platform=next((PlatformPath(table.platform) for table in tables if table.platform is not None), None),
        has_doppler=has_ambiguity or "range_rate" in axis_sigma,
    )
    return (select_box_space_type(truth, tracks, sensor) or space_type).from_parameters(parameters)


class TruthAtReports(NamedTuple):
    """The truth states that track rows are compared with: column `column[k]` of `states` for the k-th row."""

    states: States
    column: Ints
    is_extrapolated: Bools | None = None  # the report's instant lies beyond the truth's ends, or in a hole


@dataclass(frozen=True)
class Scene:
    """The aligned rows of one job or one stack, with the settings and the space under which they were aligned."""

    config: Config
    space: MeasurementSpace
    timeline: Timeline
    datasets: list[DatasetSteps]  # one, or those of a stack
    truth: AlignedRows
    tracks: AlignedRows
    interpolator: TruthInterpolator
    # Memoised results, of whatever type their key implies. `truth_cache` is for those that depend only on the
    # truth and the steps, and is shared with the next tracker's scene if those are equal.
    truth_cache: dict[object, Any] = field(default_factory=dict)
    cache: dict[object, Any] = field(default_factory=dict)

    @property
    def has_lag(self) -> bool:
        """Whether some reports were made before the step that takes them."""
        return bool(len(self.tracks.lag))

    @property
    def matches_within_class(self) -> bool:
        """Whether a track row can match only a truth row of the same `SCORED_CLASS`."""
        return all(SCORED_CLASS in rows.trajectories.table.frame.columns for rows in (self.truth, self.tracks))

    def select_tables(self, index: int) -> tuple[Table, Table]:
        """Return the truth table and the track table of the data set `index`."""
        return self.truth.trajectories.select_dataset(index).table, self.tracks.trajectories.select_dataset(index).table

    def interpolate_truth(self, track_rows: Ints, truth_rows: Ints) -> TruthAtReports:
        """Return the state of the truth of `truth_rows[k]` at the time when `track_rows[k]` was reported."""
        if not self.has_lag:
            return TruthAtReports(self.truth.states, make_read_only(truth_rows))
        report_times: Floats = self.timeline.times[self.tracks.step[track_rows]] + self.tracks.lag[track_rows]
        row, fraction = self.interpolator.locate(self.truth.get_source_rows(truth_rows), report_times)
        is_interior = np.abs(fraction - 0.5) < 0.5 - TIME_TOLERANCE_STEPS
        is_extrapolated = (np.abs(fraction - 0.5) > 0.5 + TIME_TOLERANCE_STEPS) | (
            is_interior & self.interpolator.hole[row]
        )
        index = make_read_only(np.arange(len(row), dtype=np.int32))
        return TruthAtReports(self.interpolator.interpolate_states(self.space, row, fraction), index, is_extrapolated)

    def compute_horizontal_errors(self, reported: Floats, expected: Floats, times: Callable[[], Floats]) -> Floats:
        """Return x and y of the tracks minus the truth's, shape (2, rows).

        A slant range with no height of its own is reduced with the truth's, so that an exact one has no error.

        Args:
            reported: The tracks' positions, shape (axes, rows).
            expected: The truth's positions at the same instants, shape (axes, rows).
            times: Returns each row's time in seconds.
        """
        space = self.space
        centres = space.compute_centres(reported)
        if self.tracks.trajectories.table.has_slant_range and space.compares_slant_range:
            states = space.build_states(reported, times=times())
            heights = expected[2] - states.sensor_position[2]
            offsets = space.observing_antenna.convert_to_offsets(states.observed[0], states.observed[1], heights)
            reduced = offsets + states.sensor_position[:2]
            centres = np.where(np.isnan(reported[2]), reduced, centres)
        return np.asarray(centres - space.compute_centres(expected))

    def with_min_confidence(self, min_confidence: float | None) -> Scene:
        """Return this scene with its tracks aligned again under the threshold `min_confidence`."""
        coverage = self.config.sensor.coverage
        endings = TruthEndings(self.interpolator, _get_alignment_gate(self.config, self.space))
        tracks = align_track_rows(
            self.tracks.trajectories, self.timeline, self.space, min_confidence, coverage, endings
        )
        return replace(self, tracks=tracks, cache={})


def align_scene(
    truth: Table,
    tracks: Table,
    config: Config,
    *,
    track_repeats: RepeatPolicy | None = None,
    start: float | None = None,
    end: float | None = None,
    previous: Scene | None = None,
    fixed_step: tuple[float, str] | None = None,
) -> Scene:
    """Bring the truth and one tracker's tracks to the same steps.

    Args:
        truth: The truth table.
        tracks: The tracker's table.
        config: The settings.
        track_repeats: What to do with rows of one id and time; by default `config.tracks.repeats`.
        start: The data set's start time in seconds; by default `config.start`.
        end: The data set's end time in seconds; by default `config.end`.
        previous: A scene under the same settings, whose work on the truth is reused where it still holds.
        fixed_step: The step length and its source, in place of the result of `choose_step_length`.

    Raises:
        InputError: The tables cannot be compared, or the step length is ambiguous.
        MixedStackError: The tables are stacks whose data sets have different kinds of steps.
    """
    space, coverage = select_space(truth, tracks, config.sensor), config.sensor.coverage
    if previous and (previous.truth.trajectories.table is not truth or previous.space != space):
        previous = None
    row_count = truth.frame.height + tracks.frame.height

    def load_trajectories(table: Table, repeats: RepeatPolicy) -> Trajectories:
        trajectories = build_trajectories(table, space, repeats)
        _ = trajectories.has_successor, trajectories.time_deltas  # fill the caches in this thread
        if table.stack_offsets is None:
            _ = trajectories.distinct_times
        return trajectories

    truth_trajectories, track_trajectories = run_concurrently(
        lambda: previous.truth.trajectories if previous else load_trajectories(truth, config.truth.repeats),
        lambda: load_trajectories(tracks, track_repeats or config.tracks.repeats),
        row_count,
    )
    start, end = config.start if start is None else start, config.end if end is None else end
    datasets = choose_steps(
        truth_trajectories, track_trajectories, StepSettings(config.sensor.step_seconds, start, end, fixed_step)
    )
    timelines = [each.timeline for each in datasets]
    require_uniform([(each.step_seconds, each.shared_scans, each.bounds, each.frame_seconds) for each in timelines])
    timeline = Timeline.concatenate(timelines)
    if previous and not _has_same_steps(previous.timeline, timeline):
        previous = None

    gate = _get_alignment_gate(config, space)

    def align_truth() -> tuple[AlignedRows, TruthInterpolator]:
        if previous:
            return previous.truth, previous.interpolator
        return align_truth_rows(truth_trajectories, timeline, space, config.truth, coverage, gate)

    def align_tracks(endings: TruthEndings | None = None) -> AlignedRows:
        return align_track_rows(
            track_trajectories, timeline, space, config.association.min_confidence, coverage, endings
        )

    if timeline.shared_scans:  # no truth ends between two steps, so the two sides are independent
        truth_alignment, aligned_tracks = run_concurrently(align_truth, align_tracks, row_count)
        aligned_truth, interpolator = truth_alignment
    else:
        aligned_truth, interpolator = align_truth()
        aligned_tracks = align_tracks(TruthEndings(interpolator, gate))
    truth_cache = previous.truth_cache if previous else {}
    return Scene(config, space, timeline, datasets, aligned_truth, aligned_tracks, interpolator, truth_cache)


def _get_alignment_gate(config: Config, space: MeasurementSpace) -> float:
    """Return the association gate. With no sigma it is `standard.cutoff`, squared like the separations."""
    if space.needs_sigma and config.sensor.sigma is None and config.standard.cutoff:
        return space.to_separation(config.standard.cutoff)
    return get_association_gate(config.association, space)


def _has_same_steps(first: Timeline, second: Timeline) -> bool:
    parameters = [(t.offsets, t.firsts, t.stops, t.step_seconds, t.shared_scans, t.bounds) for t in (first, second)]
    return parameters[0] == parameters[1] and np.array_equal(first.times, second.times)


def has_classes(scene: Scene) -> bool:
    """Return whether both the truth and the tracks of `scene` give a class in some row."""
    columns = (rows.trajectories.table.frame.get_column("class", default=None) for rows in (scene.truth, scene.tracks))
    return all(column is not None and column.null_count() < len(column) for column in columns)


def find_class_errors(scene: Scene, truth_rows: Ints, track_rows: Ints) -> Floats:
    """Return, for each pair of rows, 1 if their classes differ in more than letter case, otherwise 0.

    The value is NaN where the truth gives no class. A track row that gives none is an error, or it would pay
    to classify only the easy rows.

    Args:
        scene: A scene for which `has_classes` is true.
        truth_rows: Indices into `scene.truth`.
        track_rows: Indices into `scene.tracks`, as many as `truth_rows`.
    """
    expected, reported = (
        rows.trajectories.table.frame["class"]
        .gather(rows.trajectories.table_row[rows.get_source_rows(indices)])
        .str.to_lowercase()
        for rows, indices in ((scene.truth, truth_rows), (scene.tracks, track_rows))
    )
    return np.where(expected.is_null().to_numpy(), np.nan, expected.ne_missing(reported).to_numpy())
