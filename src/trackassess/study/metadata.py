"""The metadata of jobs: what was read, and what was assumed."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from trackassess.alignment.heights import describe_horizontal_association
from trackassess.alignment.platform import check_platform_span, depends_on_platform
from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import resolve_thresholds
from trackassess.core.job_schema import JobMetadata, TrackerOutput
from trackassess.core.table import Table
from trackassess.io.formats import is_benchmark_format
from trackassess.numerics.grouping import sum_segments
from trackassess.study.inputs import JobTables
from trackassess.study.stacking import JobLabel
lazy from trackassess.context.clutter import compute_clutter_weight


def build_job_metadata(
    labels: Sequence[JobLabel], tables: JobTables, scene: Scene, output: TrackerOutput = "real-time"
) -> list[JobMetadata]:
    """Return the metadata of each data set of `scene`, which was aligned from `tables`.

    Args:
        labels: The name and the origin of each data set.
        tables: The tables as they were read.
        scene: One data set or a stack.
        output: The kind of the tracker's output.
    """
    shared, truth = _build_shared_metadata(tables, scene, output), scene.truth.trajectories
    truth_sums = zip(
        np.diff(truth.dataset_offsets).tolist(),
        sum_segments(abs(truth.time), truth.dataset_offsets).tolist(),
        np.add(*(sum_segments(abs(values), truth.dataset_offsets) for values in truth.position[:2])).tolist(),
        strict=True,
    )
    if labels[0].recording.clutter is None and tables.detections and scene.config.sensor.clutter_areas:
        weight = compute_clutter_weight(tables.detections, scene.config)
        shared["clutter"] = 1.0 if weight is None else weight
    detections_dropped, jobs = dict(tables.detections.dropped) if tables.detections else {}, []
    for (dataset, recording, origin, _), steps, sums, truth_dropped, tracks_dropped in zip(
        labels, scene.datasets, truth_sums, scene.truth.dropped, scene.tracks.dropped, strict=True
    ):
        job, step_count = shared.copy(), steps.timeline.stop - steps.timeline.first
        job["dataset"], job["inputs"], job["recording"] = (
            dataset,
            recording.name,
            recording.recording or job["recording"],
        )
        job["truth_sums"], job["steps"], job["duration"] = list(sums), step_count, steps.timeline.duration
        _, job["step_source"], job["truth_period"], job["track_period"], job["silence"] = steps
        job["dropped"] = {"truth": truth_dropped, "tracks": tracks_dropped, "detections": detections_dropped}
        if recording.clutter is not None:
            job["clutter"] = recording.clutter
        if origin:
            job["geodetic_origin"] = [origin.lat, origin.lon]
        jobs.append(job)
    return jobs


def _build_shared_metadata(tables: JobTables, scene: Scene, output: TrackerOutput) -> JobMetadata:
    """Return what all data sets of a stack have in common, with placeholders for the other keys."""
    truth, tracks, space, timeline = scene.truth, scene.tracks, scene.space, scene.timeline
    tables_by_role = {"truth": truth.trajectories.table, "tracks": tracks.trajectories.table}

    def is_in_both_tables(state_name: str) -> bool:
        # A tracker with no rows counts as having every state.
        return all(
            getattr(rows.states, state_name).size or (rows is tracks and not len(rows)) for rows in (truth, tracks)
        )

    step_times = timeline.times[timeline.is_in_span]
    first_frame, last_frame = tables.truth.frame_range or (0, np.inf)
    has_ambiguity_column = any(_list_distinct_values(table, "ambiguous_speed") for table in tables_by_role.values())
    notes = {
        role: list(table.notes) for role, table in (*tables_by_role.items(), ("detections", tables.detections)) if table
    }
    notes["tracks"] += describe_horizontal_association(tables.truth, tables.tracks, space) + check_platform_span(scene)
    metadata: JobMetadata = {
        "dataset": tables.dataset,
        "tracker": tables.tracker,
        "inputs": "",
        "recording": min(_list_distinct_values(tables.truth, "recording"), default=None),
        "benchmark": is_benchmark_format(tables.truth.format),
        "selected_classes": list(tables.truth.selected_classes),
        "frame_count": round(last_frame - first_frame) + 1 if last_frame < np.inf else None,
        "truth_sums": [],
        "output": output,
        "space": space.name,
        "sigma": list(space.sigma),
        "thresholds": resolve_thresholds(scene.config.association, space)._asdict(),
        "step_seconds": timeline.step_seconds,
        "step_source": "",
        "truth_period": None,
        "track_period": None,
        "shared_scans": timeline.shared_scans,
        "steps": 0,
        "duration": 0.0,
        "bounds": [None if np.isinf(bound) else bound for bound in timeline.bounds],
        "truthless_span": None
        if len(truth.trajectories.time)
        else [*step_times[:1].tolist(), *step_times[-1:].tolist()],
        "silence": None,
        "dated": tables.truth.dated,
        "clutter": 1.0,
        "velocities": space.has_velocities and is_in_both_tables("velocity"),
        "range_rates": is_in_both_tables("range_rate"),
        "ambiguous": space.has_doppler and bool(scene.config.sensor.ambiguous_speed or has_ambiguity_column),
        "truth_sources": sorted(
            {name for text in _list_distinct_values(tables.truth, "sources") for name in text.split(";")}
        ),
        "notes": {role: role_notes for role, role_notes in notes.items() if role_notes},
        "dropped": {},
    }
    inputs = {"truth": tables.truth, "tracks": tables.tracks, "detections": tables.detections}
    unused = {role: list(table.unused_settings) for role, table in inputs.items() if table and table.unused_settings}
    if unused:
        metadata["unused_settings"] = unused
    if space.platform and len(step_times):
        metadata["sensor_path"] = space.platform.sample_positions(step_times[0], step_times[-1])
        metadata["depends_on_sensor_path"] = depends_on_platform(scene)
    return metadata


def _list_distinct_values(table: Table, column: str) -> list[str]:
    values = table.frame.get_column(column, default=None)
    return [] if values is None else sorted(values.drop_nulls().unique().cast(pl.String))
