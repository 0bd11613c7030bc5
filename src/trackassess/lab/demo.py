"""The DSTO paper's comparison of four trackers (4.4), on ten simulated over-the-horizon recordings."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from trackassess.config import load_config
from trackassess.core.errors import SettingsError
from trackassess.core.progress import report_progress
from trackassess.io.output import WRITE_LOG_NAME, OutputWriter
from trackassess.lab.mixture import POLICIES
from trackassess.lab.simulation import Simulation, simulate
from trackassess.lab.trackers import TIME_LIMIT, run_tracker

DATASETS = tuple(f"d{number:02}" for number in range(1, 11))
SENSOR: dict[str, Any] = {"step_seconds": 20, "sigma": {"range": 3000, "azimuth": 0.4, "range_rate": 3}}
FILTER = {"acceleration": 0.2, "max_speed": 300, "detection_probability": 0.8}
TARGETS = {
    "count": 14,
    "life": 120,
    "shortest": 20,
    "speed": [100, 240],
    "acceleration": 0.04,
    "turn": 4,
    "leg": 12,
    "motion": {"straight": 0.85, "turning": 0.15},
    "fading": 0.08,
}
# These recordings have slow targets in a small square, so that their paths cross. The value is its side in metres.
CROSSING_SIDES = {"d02": 120e3, "d05": 90e3, "d08": 70e3}
CROSSING_TARGETS = {"count": 20, "speed": [20, 60]}
AREA_SIDE, AREA_RANGE = 500e3, 1450e3  # metres: the side of the other recordings' square, and its centre's range


def simulate_demo_dataset(name: str) -> tuple[Simulation, dict[str, pl.DataFrame]]:
    """Simulate the recording `name`, one of `DATASETS`, and return it with each reference tracker's tracks.

    The clutter density increases with the recording's number, and every third recording has interference.
    """
    number = DATASETS.index(name) + 1
    side = CROSSING_SIDES.get(name, AREA_SIDE)
    area = {"x": [-side / 2, side / 2], "y": [AREA_RANGE - side / 2, AREA_RANGE + side / 2]}
    targets = TARGETS | {"area": area} | (CROSSING_TARGETS if name in CROSSING_SIDES else {})
    clutter: list[dict[str, Any]] = [{"rate": 6 * number * (side / AREA_SIDE) ** 2}]
    if number % 3 == 0:
        sector = {"range": [1300e3, 1500e3], "azimuth": [356, 2], "range_rate": [-15, 15]}
        clutter.append({"rate": number, "steps": [40, 90], **sector})
    # With one waveform, only the range history resolves the Doppler ambiguity, which takes more scans.
    sensor = {**SENSOR, "detection_probability": 0.8, "waveforms": [110, 125] if number % 2 else [110]}
    scene = simulate(seed=number, steps=120, sensor=sensor, targets=targets, clutter=clutter)
    scene = Simulation(scene.truth, scene.detections, {"sensor": SENSOR, "filter": FILTER})
    config = load_config(scene.settings)
    return scene, {policy: run_tracker(policy, scene.detections, config, TIME_LIMIT) for policy in POLICIES}


def write_demo(output_directory: Path) -> Path:
    """Write the recordings, tracks and study file in `output_directory`. Return the study file."""
    if (
        output_directory.is_dir()
        and any(output_directory.iterdir())
        and not (output_directory / WRITE_LOG_NAME).exists()
    ):
        raise SettingsError(f"{output_directory} is not empty, and holds no demo. Choose another with --out.")
    paths = {name: _get_dataset_paths(name) for name in DATASETS}
    output = OutputWriter(
        "demo",
        output_directory,
        ["study.toml", *(path for roles in paths.values() for path in roles.values())],
    )
    study = files(__package__).joinpath("demo.toml").read_text(encoding="utf-8")
    study = study.format(**SENSOR, filter=tomli_w.dumps(FILTER))
    for name in DATASETS:
        report_progress(f"Simulating and tracking {name} of {len(DATASETS)} recordings")
        scene, tracks = simulate_demo_dataset(name)
        for role, table in {"truth": scene.truth, "detections": scene.detections, **tracks}.items():
            output.write(paths[name][role], table.with_columns(pl.col(pl.Float64).round(3)))
        entry = {
            "name": name,
            "truth": paths[name]["truth"],
            "detections": paths[name]["detections"],
            "tracks": _get_tracks_path(name, "{tracker}"),
            "clutter": round(scene.detections["truth"].null_count() / scene.detections.height, 2),
        }
        study += "\n[[datasets]]\n" + tomli_w.dumps(entry)
    output.write("study.toml", study)
    return output_directory / "study.toml"


def _get_dataset_paths(name: str) -> dict[str, str]:
    recorded = {role: f"data/{name}/{role}.csv" for role in ("truth", "detections")}
    return recorded | {policy: _get_tracks_path(name, policy) for policy in POLICIES}


def _get_tracks_path(name: str, tracker: str) -> str:
    return f"data/{name}/tracks/{tracker}.csv"
