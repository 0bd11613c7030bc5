"""Summaries and stored results conform to the published JSON Schema, and have no key that it lacks."""

import json
import shutil

import polars as pl
import pytest
from jsonschema import Draft202012Validator

import trackassess
from tests.study.studies import SETTINGS, write_study
from tests.support import ROOT, make_object_rows, run_tat_json
from trackassess.core.errors import InputError
from trackassess.example import faulty_tracks, wandering_truth

SAMPLES = ROOT / "tests/stored/format-1"
FILE_NAMES = {"summary": "summary.json", "jobs": "jobs.json", "manifest": "result.json"}
TRUTH = wandering_truth(6, 60, seed=1, life=40)
TRACKS = {"steady": faulty_tracks(TRUTH, 2, faults=0.5), "jumpy": faulty_tracks(TRUTH, 3, noise=9, faults=4)}
REQUIREMENTS = {
    "error": {"metric": "position_error", "at_most": 20, "share": 0.9},
    "hota": {"metric": "hota", "at_least": 0.5},
}


def convert_to_boxes(frame):
    return frame.select("time", "id", left="x", top="y", width=80.0, height=160.0)


def add_confidence(frame):
    return frame.with_columns(confidence=(pl.int_range(pl.len()) % 10) / 10)


ASSESSMENTS = {
    "all families": {"metrics": "all", "detections": TRUTH.select("time", "x", "y")},
    "boxes": {
        "truth": convert_to_boxes(TRUTH),
        "tracks": {name: convert_to_boxes(frame) for name, frame in TRACKS.items()},
        "config": {},
        "metrics": "all",
    },
    "requirements": {"config": SETTINGS | {"requirements": REQUIREMENTS}},
    "thresholds": {
        "tracks": {name: add_confidence(frame) for name, frame in TRACKS.items()},
        "config": SETTINGS | {"verdict": {"thresholds": [0.0, 0.5]}},
    },
    "decided by the rating": {"config": SETTINGS | {"weights": {"overshoot": 2}}},
    "infinite order": {"config": SETTINGS | {"standard": {"order": float("inf")}}, "metrics": "ospa"},
    "one tracker": {"tracks": TRACKS["steady"]},
    "no truth": {"truth": TRUTH.clear(), "metrics": "all"},
    "no tracks": {"tracks": TRACKS | {"empty": TRUTH.clear()}, "metrics": "all"},
    "no association": {"tracks": make_object_rows("p", range(60), x=1e6), "metrics": "all"},
    "no truth in coverage": {"config": {"sensor": {"sigma": 10, "coverage": {"range": [1e7, 2e7]}}}},
}


def list_violations(instance, definition="StoredResult"):
    """Validate `instance` against one definition of the schema, with unknown keys forbidden."""
    schema = trackassess.build_json_schema()
    definitions = schema["$defs"] | {"StoredResult": {"properties": schema["properties"]}}
    closed = {
        name: {"additionalProperties": False, **body} if "properties" in body else body
        for name, body in definitions.items()
    }
    validator = Draft202012Validator({"$defs": closed, "$ref": f"#/$defs/{definition}"})
    errors = [leaf for error in validator.iter_errors(instance) for leaf in error.context or [error]]
    return [f"{error.json_path}: {error.message[-150:]}" for error in errors]


def read_stored_files(directory):
    return {key: json.loads((directory / name).read_text()) for key, name in FILE_NAMES.items()}


def test_committed_schema_is_current():
    committed = json.loads((ROOT / "docs/result.schema.json").read_text())
    assert committed == trackassess.build_json_schema(), "Regenerate it with the command in docs/studies.md."
    Draft202012Validator.check_schema(committed)


@pytest.mark.parametrize("case", ASSESSMENTS)
def test_new_result_conforms(case, tmp_path):
    arguments = {"truth": TRUTH, "tracks": TRACKS, "config": SETTINGS} | ASSESSMENTS[case]
    summary = trackassess.assess(**arguments, out=tmp_path).summary()
    stored_files = read_stored_files(tmp_path)
    assert stored_files["summary"] == summary
    assert list_violations(stored_files) == []


def test_combined_result_and_gated_summary_conform(tmp_path):
    trackassess.assess(*write_study(tmp_path, dataset_count=6), SETTINGS, out=tmp_path / "first")
    summary = run_tat_json("rate", "first", "--baseline", "first", "--out", "second", cwd=tmp_path)
    assert summary["gate"]["checks"]
    assert list_violations(summary, "Summary") == []
    assert list_violations(read_stored_files(tmp_path / "second")) == []


@pytest.mark.parametrize("name", ["default", "all-metrics", "boxes"])
def test_result_of_release_0_1_0_conforms(name):
    assert list_violations(read_stored_files(SAMPLES / name)) == []
    assert list_violations(trackassess.load(SAMPLES / name).summary(), "Summary") == []


def test_unknown_missing_and_mistyped_keys_are_violations():
    stored_files = read_stored_files(SAMPLES / "default")
    stored_files["summary"]["trackers"]["steady"]["counts"]["unknown"] = 1
    del stored_files["jobs"][0]["steps"]
    stored_files["manifest"]["settings"]["context"]["window"] = "20"
    assert len(list_violations(stored_files)) == 3


def test_load_validates_the_jobs_and_keeps_unknown_keys(tmp_path):
    directory = shutil.copytree(SAMPLES / "default", tmp_path / "result")
    jobs = read_stored_files(directory)["jobs"]
    (directory / "jobs.json").write_text(json.dumps([job | {"custom": 1} for job in jobs]))
    assert trackassess.load(directory).merged.jobs[0]["custom"] == 1
    (directory / "jobs.json").write_text(json.dumps([job | {"duration": "60"} for job in jobs]))
    with pytest.raises(InputError, match=r"jobs\.json is damaged: the value at '0\.duration'"):
        trackassess.load(directory)
