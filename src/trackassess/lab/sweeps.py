"""Performance against context (context paper, figure 4): run trackers over a grid of scenes."""

import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, cast

import polars as pl

from trackassess.config import Config, load_config
from trackassess.core.arguments import check_argument_types
from trackassess.core.definitions import RATING_METRICS
from trackassess.core.errors import AssessError
from trackassess.core.results import Json
from trackassess.lab.blackbox import PickledTracker
from trackassess.lab.grid import Grid, SceneParameters
from trackassess.lab.output import ResultFile
from trackassess.lab.result_schema import LAB_FORMAT, SweepCell, SweepMeasure, SweepResult
from trackassess.lab.settings import SettingsLike, load_settings
from trackassess.lab.simulation import simulate
from trackassess.lab.trackers import TIME_LIMIT, is_reference, resolve_trackers, run_tracker
from trackassess.numerics.statistics import estimate_mean
from trackassess.study.assessment import run_assessment
from trackassess.study.cache import JobCache, compute_cache_key
from trackassess.study.executors import map_unordered
from trackassess.study.plan import plan_inputs

MEASURES: dict[SweepMeasure, str] = {
    "rating": "Mean rating",
    "agreement": "Agreement of tracks and truth, row by row",
    "covered": "Truth rows covered",
}
STILL_SIGMAS_PER_STEP = 0.05  # sigmas in a step; a slower truth has no heading


@dataclass(frozen=True)
class SweepTrial:
    """All trackers on one scene, so that they are rated on the same metrics."""

    label: str
    scenario: Json
    trackers: dict[str, Any]
    time_limit: float

    def get_cache_identity(self) -> Json:
        """Return the inputs that determine the outcome, except the code of the user's trackers."""
        trackers = {
            name: None if isinstance(tracker, PickledTracker) else repr(tracker)
            for name, tracker in self.trackers.items()
        }
        return {"scenario": self.scenario, "trackers": trackers}


@check_argument_types
def sweep(
    grid: SettingsLike = None,
    trackers: Any = None,
    *,
    out: str | PathLike[str] | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    resume: bool = False,
    time_limit: float = TIME_LIMIT,
    **changes: Any,
) -> SweepResult:
    """Measure each tracker's performance in each equivalence class of a grid of scenes.

    Args:
        grid: The grid's settings, as a TOML path or a dict.
        trackers: Names of reference trackers, or a mapping from names to the user's trackers.
        out: A directory for `sweep.json`. Finished scenes are cached there.
        jobs: The number of local processes.
        scheduler: The address of a Dask scheduler.
        resume: Whether to reuse cached scenes of the user's trackers, which must then be unchanged.
        time_limit: Seconds for one run of a user's tracker.
        **changes: Settings that override those of `grid`.

    Returns:
        The content of `sweep.json`.
    """
    plan, trackers, file = (
        load_settings(Grid, grid, changes),
        resolve_trackers(trackers),
        ResultFile("sweep", out),
    )
    classes = plan.find_equivalence_classes()
    trials = [
        SweepTrial(
            f"{members[0]}, repeat {repeat + 1}",
            plan.build_scenario(members[0], repeat),
            trackers,
            time_limit,
        )
        for members in classes
        for repeat in range(plan.repeats)
    ]
    cache = JobCache(None if out is None else Path(out))
    outcomes: dict[int, Json] = {}
    if resume or all(map(is_reference, trackers.values())):
        cached = (
            cache.get(trial.get_cache_identity(), compute_cache_key(trial.get_cache_identity())) for trial in trials
        )
        outcomes = {index: json.loads(data) for index, data in enumerate(cached) if data}
    pending = [index for index in range(len(trials)) if index not in outcomes]
    finished = map_unordered(
        _run_trial, [trials[index] for index in pending], jobs, scheduler, "scenes", lambda trial: trial.label
    )
    for pending_index, outcome in finished:
        outcomes[pending[pending_index]], identity = outcome, trials[pending[pending_index]].get_cache_identity()
        # A scene with a failure must be run again, so an empty entry replaces any earlier one.
        cache.put(
            identity,
            compute_cache_key(identity),
            b"" if outcome["failures"] else json.dumps(outcome).encode(),
        )

    scores = [outcomes[index]["scores"] for index in range(len(trials))]
    set_count, runs_per_set = sum(map(len, classes)), plan.repeats * len(trackers)
    result = SweepResult(
        format=LAB_FORMAT,
        kind="sweep",
        settings=plan.dump_with_defaults(),
        trackers=list(trackers),
        measures=dict(MEASURES),
        parameter_sets=set_count,
        classes=len(classes),
        runs=len(classes) * runs_per_set,
        runs_saved=(set_count - len(classes)) * runs_per_set,
        cells=[
            _summarize_class(members, trackers, scores[number * plan.repeats : (number + 1) * plan.repeats])
            for number, members in enumerate(classes)
        ],
        failures=[
            {"tracker": name, "run": trial.label, "cause": outcomes[index]["failures"][name]}
            for index, trial in enumerate(trials)
            for name in trackers
            if name in outcomes[index]["failures"]
        ],
    )
    return file.write_result(result)


def _run_trial(trial: SweepTrial) -> Json:
    scene = simulate(trial.scenario)
    config = _build_unitless_config(scene.settings)
    detections = scene.detections.with_columns(pl.col("id").cast(pl.String))

    def score_tracks(tracks: dict[str, pl.DataFrame]) -> Json:
        plan = plan_inputs(scene.truth, tracks)
        summaries = run_assessment(plan, config, ("rating",), keep_row_tables=False).summary()["trackers"]
        rows = {
            name: {**summary["rows"], "rating": summary["rating"] and summary["rating"]["mean"]}
            for name, summary in summaries.items()
        }
        return {name: {measure: row[measure] for measure in MEASURES} for name, row in rows.items()}

    tracks, failures = {}, {}
    for name, tracker in trial.trackers.items():
        try:
            tracker_output = run_tracker(tracker, detections, config, trial.time_limit)
            if not is_reference(tracker):
                score_tracks({name: tracker_output})  # tracks that cannot be assessed must not stop the others
            tracks[name] = tracker_output
        except AssessError as failure:
            failures[name] = str(failure)
    return {"scores": score_tracks(tracks) if tracks else {}, "failures": failures}


def _build_unitless_config(settings: Json) -> Config:
    """Restate two defaults in steps and sigmas, so that all members of a class get one rating."""
    sensor, rate = settings["sensor"], RATING_METRICS["false_track_rate"]
    seconds = sensor["step_seconds"]
    criteria = {"false_track_rate": {"goal": rate.goal / seconds, "baseline": rate.baseline / seconds}}
    truth = {"still_speed": STILL_SIGMAS_PER_STEP * sensor["sigma"] / seconds}
    return load_config({**settings, "criteria": criteria, "truth": truth})


def _summarize_class(members: list[SceneParameters], trackers: dict[str, Any], scenes: list[Json]) -> SweepCell:
    performance = {}
    for name in trackers:
        runs = [scene[name] for scene in scenes if name in scene]
        performance[name] = {"runs": len(runs)} | {key: estimate_mean(run[key] for run in runs) for key in MEASURES}
    equivalent = [parameters.to_dict() for parameters in members[1:]]
    return cast(SweepCell, {**members[0].to_dict(), "equivalent": equivalent, "trackers": performance})
