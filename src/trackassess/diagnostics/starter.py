"""Generate a commented study file, with the settings that the data suggest."""

import os
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trackassess.config import Config
from trackassess.config.position import GeodeticPosition
from trackassess.core.diagnosis_schema import Diagnosis
from trackassess.diagnostics.alignment import LossDiagnoser, compare_tables
from trackassess.diagnostics.faults import AMBIGUOUS_MESSAGE
from trackassess.diagnostics.inspection import InputFile, load_file
from trackassess.diagnostics.outline import compute_bounding_octagon
from trackassess.diagnostics.sampling import PlanarTrajectories
from trackassess.diagnostics.toml_text import format_setting
from trackassess.diagnostics.velocities import find_velocity_faults
from trackassess.geometry.registry import find_space_type
from trackassess.io.local_frame import get_frame_origin, transform_to_local_frame

_SECTION_EXAMPLES = {
    "association": "associate = 13.8      # the gate, as a squared distance in sigmas\n"
    "min_confidence = 20   # weaker rows are removed first",
    "criteria": "establishment_delay = { goal = 3, baseline = 6 }   # `tat metrics` lists them all",
    "truth": 'columns = { id = "MMSI", speed = "SOG" }   # our name = the file\'s\nunits = { speed = "knots" }',
    "tracks": "time_offset = 0   # seconds, added to every time\norigin = [0, 0]   # metres, added to x and y",
}


class _Suggestions(NamedTuple):
    lines: dict[str, list[str]]  # by section
    messages: list[str]


def build_starter_study(
    dataset: Mapping[str, Any],
    sample: Sequence[InputFile],
    config: Config,
    directory: Path,
    diagnose_losses: LossDiagnoser | None = None,
    notes: Sequence[str] = (),
) -> tuple[str, list[str]]:
    """Return the text of a study file, and the messages about faults in its data.

    Args:
        dataset: The path of the truth under "truth", and each tracker's path by name under "tracks".
        sample: One truth and its trackers' files, from which settings are suggested. It may be empty.
        config: The settings that the user has stated.
        directory: Where the study file will be written. Paths are made relative to it.
        diagnose_losses: Sorts lost rows under causes, whose settings are written as comments.
        notes: Messages to put before those about the data.
    """
    settings = {key: value for key, value in config.dump_explicit().items() if key != "datasets"}
    sensor = settings.pop("sensor", {})
    suggested, messages = (
        _suggest_lines(sample, sensor, config, diagnose_losses)
        if sample
        else ({"sensor": _list_sensor_examples(sensor)}, [])
    )
    messages = [*notes, *messages]
    lines = [_format_comment("A trackassess study. Run it with `tat assess` and this file's name.")]
    lines += [format_setting(key, value) for key, value in settings.items() if not isinstance(value, Mapping)]
    lines += ["", _format_comment("\n".join(messages))] if messages else []
    lines += ["", "[sensor]", *(format_setting(key, value) for key, value in sensor.items()), *suggested["sensor"]]
    for section in {**_SECTION_EXAMPLES, **{key: 0 for key, value in settings.items() if isinstance(value, Mapping)}}:
        lines += ["", f"[{section}]", *(format_setting(*item) for item in settings.get(section, {}).items())]
        lines += [] if settings.get(section) else [textwrap.indent(_SECTION_EXAMPLES.get(section, ""), "# ")]
        lines += suggested.get(section, [])
    lines += ["", "# Add one of these for each recording. Paths are relative to this file.", "[[datasets]]"]
    tracks = {name: _make_relative(path, directory) for name, path in dataset["tracks"].items()}
    lines += [format_setting("truth", _make_relative(dataset["truth"], directory)), format_setting("tracks", tracks)]
    return "\n".join(lines) + "\n", messages


def fit_track_origins(sample: Sequence[InputFile], names: Sequence[str], config: Config) -> tuple[Config, list[str]]:
    """Return `config` with the `origin` that moves each tracker's rows onto the truth, and a message for each.

    Args:
        sample: One truth and its trackers' files.
        names: The trackers' names, in the order of their files.
        config: The settings that the user has stated. An `origin` in them is kept.
    """
    _, truth, source = load_file(sample[0], "truth", config)
    local_truth = transform_to_local_frame(truth, source, truth, config)
    overrides, messages = {}, []
    for name, file in zip(names, sample[1:], strict=True):
        tracks = transform_to_local_frame(load_file(file, "tracks", config).table, file.source, truth, config)
        comparison = compare_tables(local_truth, tracks, config)
        offset = comparison["position_offset"]
        if file.source.origin or not offset or AMBIGUOUS_MESSAGE in comparison["causes"]:
            reason = "its origin is set" if file.source.origin else "the data single out no offset"
            messages.append(f"{tracks.name} is not moved, as {reason}.")
            continue
        overrides[name] = {"origin": offset}
        messages.append(
            f"{tracks.name} is moved onto the truth by origin = [{offset[0]:g}, {offset[1]:g}]. That is fitted to "
            "its own output, so it also hides any constant offset. Use the surveyed offset if you have it."
        )
    section = {"tracks": overrides.get(names[0], {})} if len(names) == 1 else {"trackers": overrides}
    return config.with_overrides(section) if overrides else config, messages


def _list_sensor_examples(stated: Mapping[str, Any]) -> list[str]:
    examples = [
        "# sigma = 10   # measurement noise in metres, which points need; or { range = 200, azimuth = 0.2 }",
        "# step_seconds = 1",
        "# coverage = { range = [1000, 90000], azimuth = [300, 60] }   # truth outside it is not counted",
    ]
    return [line for line in examples if line.split()[1] not in stated]


def _suggest_lines(
    sample: Sequence[InputFile], stated: Mapping[str, Any], config: Config, diagnose_losses: LossDiagnoser | None
) -> _Suggestions:
    _, truth, source = load_file(sample[0], "truth", config)
    local_truth = transform_to_local_frame(truth, source, truth, config)
    sigmas, reported, periods = [], [], []
    remedies: dict[str, list[str]] = {}
    faults = find_velocity_faults(PlanarTrajectories(local_truth, config), local_truth.frame)
    messages = [f"{truth.name}: {line}" for line in faults]
    for file in sample[1:]:
        table = load_file(file, "tracks", config).table
        tracks = transform_to_local_frame(table, file.source, truth, config)
        # Two trackers would suggest the same keys, so only the first that has suggestions gives them.
        comparison = compare_tables(local_truth, tracks, config, None if remedies else diagnose_losses)
        if "losses" in comparison:
            remedies = _format_remedies(table.name, comparison["losses"], config)
        trajectories = PlanarTrajectories(tracks, config)
        faults = comparison["causes"]
        messages += [f"{table.name}: {line}" for line in (*faults, *find_velocity_faults(trajectories, tracks.frame))]
        sigmas += [comparison["sigma"]] if comparison["sigma"] else []
        periods += [trajectories.period] if trajectories.period else []
        reported.append(trajectories.position + complex(*comparison["position_offset"] or ()))
    lines = []
    if periods and "step_seconds" not in stated:
        lines.append(f"# step_seconds = {min(periods):.4g}   # as measured; set it if the trackers' periods differ")
    if not find_space_type(truth.coordinates).needs_sigma:
        return _Suggestions({"sensor": lines}, messages)
    if truth.coordinates == "geodetic" and not isinstance(config.sensor.position, GeodeticPosition):
        centre = get_frame_origin(truth, config)
        lines.append(
            _format_comment("The middle of the truth. x and y below count from here; give the sensor's if known.")
        )
        lines.append(format_setting("position", {"lat": centre.lat, "lon": centre.lon}))
    if "sigma" not in stated:
        lines += _format_sigma_lines(sigmas)
    if "coverage" not in stated and "sensor" not in remedies and len(positions := np.concatenate(reported)):
        advice = (
            "Where the trackers report. Truth outside a coverage is not counted, which would hide a "
            "tracker's misses, so use this only as far as the sensor really cannot see beyond it."
        )
        lines.append(_format_comment(advice))
        lines.append("# " + format_setting("coverage", {"polygons": [compute_bounding_octagon(positions)]}))
    return _Suggestions(remedies | {"sensor": lines + remedies.get("sensor", [])}, messages)


def _format_remedies(tracks_name: str, diagnosis: Diagnosis, config: Config) -> dict[str, list[str]]:
    """Return, by section, the settings of `diagnosis` as comments, each after the causes that it removes."""
    stated, sections = config.dump_explicit(), {}
    for section, settings in tomllib.loads(diagnosis["combined_setting"] or "").items():
        comments = [f"Drawn from the output of {tracks_name}, so this flatters that tracker."]
        for cause in diagnosis["causes"]:
            if section in tomllib.loads(cause["setting"] or ""):
                before, after = diagnosis["scores"], cause["scores"]
                effect = ""
                if before and after:
                    effect = f" Alone, that takes HOTA from {before['hota'] or 0:.1%} to {after['hota'] or 0:.1%}."
                share = f"{cause['share']:.0%} of the {cause['kind']} rows"
                comments.append(f"{cause['label'].capitalize()} make {share}. {cause['next_step']}{effect}")
        comments += [f"It replaces the {key} above." for key in settings if key in stated.get(section, {})]
        lines = (f"# {format_setting(*item)}" for item in settings.items())
        sections[section] = [_format_comment("\n".join(comments)), *lines]
    return sections


def _format_sigma_lines(sigmas: list[float]) -> list[str]:
    if not sigmas:
        return [
            _format_comment("No track is near a truth, so the data suggest no sigma. Give it in metres."),
            "# sigma = 10",
        ]
    advice = (
        "Measurement noise in metres, estimated from how far the tracks lie from the truth. It decides every "
        "result, so use the sensor's own figure if you have it, such as { range = 200, azimuth = 0.2 }."
    )
    return [_format_comment(advice), format_setting("sigma", max(sigmas))]


def _make_relative(path: str | Path, directory: Path) -> str:
    return (
        str(path) if "://" in str(path) else Path(os.path.relpath(Path(path).resolve(), directory.resolve())).as_posix()
    )


def _format_comment(text: str) -> str:
    printable = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    return "\n".join(f"# {line}" for part in printable.split("\n") for line in textwrap.wrap(part, 100))
