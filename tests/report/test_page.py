"""The page's content and budgets, and what `tat report` refuses."""

import html
import json
import re

import polars as pl
import pytest

import trackassess
from tests.report.scenes import (
    SETTINGS,
    make_random_scene,
    make_swap_scene,
    read_page_data,
    read_page_markup,
    unpack_json,
)
from tests.support import make_object_rows, run_tat
from trackassess.core.errors import InputError
from trackassess.report import drill, write_report

RATING_SECTIONS = ["why", "losses", "ratings", "metrics", "drill-down"]


def list_section_names(report):
    return re.findall(r'<section id="([^"]+)"', read_page_markup(report))[1:-1]


@pytest.mark.parametrize(
    ("families", "details", "expected"),
    [
        ("rating", True, [*RATING_SECTIONS, "scene", "errors", "time", "scores", "standard"]),
        ("rating,context", False, [*RATING_SECTIONS, "errors", "time", "context", "scores", "standard"]),
        ("context", True, ["time", "context"]),
        ("purity", True, ["scene", "errors", "standard"]),
        ("gospa,clear", True, ["time", "scores", "standard"]),
    ],
)
def test_each_family_adds_its_sections(tmp_path, families, details, expected):
    trackassess.assess(*make_random_scene(1), SETTINGS, families, out=tmp_path, details=details)
    assert list_section_names(write_report(tmp_path)) == expected


DEGENERATE_SCENES = {
    "no tracks": lambda truth, tracks: (truth, tracks.clear()),
    "perfect": lambda truth, tracks: (truth, truth),
    "no truth": lambda truth, tracks: (truth.clear(), tracks),
    "one row": lambda truth, tracks: (truth.head(1), tracks.head(1)),
    "far apart": lambda truth, tracks: (truth, tracks.with_columns(pl.col("x") + 1e7)),
    "a new id on each row": lambda truth, tracks: (truth, truth.with_columns(id=pl.int_range(pl.len()))),
    "offset times": lambda truth, tracks: (truth, tracks.with_columns(pl.col("time") + 0.37)),
}


@pytest.mark.parametrize("shape", DEGENERATE_SCENES)
def test_a_degenerate_scene_gives_a_complete_page(tmp_path, shape):
    truth, tracks = DEGENERATE_SCENES[shape](*make_swap_scene())
    result = trackassess.assess(truth, {"a": tracks, "b": tracks}, SETTINGS, "all", out=tmp_path)
    report = write_report(tmp_path)
    text = html.unescape(read_page_markup(report))
    lines = result.summary()["verdict"]["headline"], *result.summary()["notices"]
    assert all(line in re.sub("</?code>", "`", text) for line in lines)
    assert not re.search(r"\b(None|nan|inf)\b", text.partition("<body>")[2])
    assert all(unpack_json(case["closeups"][0])[0]["data"] for case in read_page_data(report)["drill"]["cases"])


def test_requirements_and_changed_criteria_are_on_the_first_screen(tmp_path):
    truth, tracks = make_swap_scene()
    trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating", out=tmp_path / "a")
    settings = {
        "criteria": {"overshoot": {"goal": 1}},
        "requirements": {
            "lax": {"metric": "false_track_rate", "at_most": 5000},
            "strict": {"metric": "false_track_rate", "at_most": 0.1},
            "close": {"metric": "false_track_rate", "at_most": 100},
        },
    }
    trackassess.rate(tmp_path / "a", config=settings, out=tmp_path / "b")
    first_screen = read_page_markup(write_report(tmp_path / "b")).partition("</section>")[0]
    assert "1 of 3 pass" in first_screen and "Fails strict. Too little evidence for close" in first_screen
    assert "changed after the data were assessed" in first_screen


def test_provenance_has_the_hashes_and_the_command_but_no_password(tmp_path):
    truth, tracks = make_swap_scene()
    truth.write_csv(tmp_path / "my truth.csv")
    command = ["tat", "assess", "my truth.csv", "https://me:secret@example.org/a.csv?sig=secret"]
    tracks = pl.concat([tracks, make_object_rows("late", [90, 91])])
    trackassess.assess(
        tmp_path / "my truth.csv", {"t": tracks}, SETTINGS, "rating", out=tmp_path / "r", command=command
    )
    manifest = json.loads((tmp_path / "r" / "result.json").read_text())
    (files,) = manifest["provenance"]["inputs"].values()
    text = html.unescape(read_page_markup(write_report(tmp_path / "r")).partition('id="provenance"')[2])
    assert manifest["settings_hash"] in text and files["truth"]["sha256"] in text
    assert "tat assess 'my truth.csv' " in text and "example.org/a.csv" in text and "secret" not in text
    assert "outside the data set's span" in text and "there is no ambiguous_speed" in text


@pytest.mark.parametrize(("budget", "value"), [("MAX_CLOSEUPS", 13), ("MAX_CLOSEUP_BYTES", 250_000)])
def test_the_worst_cases_keep_their_closeups_when_a_budget_is_exceeded(tmp_path, monkeypatch, budget, value):
    trackassess.assess(*make_random_scene(), SETTINGS, "rating", out=tmp_path)
    all_cases = read_page_data(write_report(tmp_path))["drill"]["cases"]
    monkeypatch.setattr(drill, budget, value)
    report = write_report(tmp_path)
    cases = read_page_data(report)["drill"]["cases"]
    assert all(case["closeups"] for case in cases)
    assert {(case["tracker"], case["metric"]) for case in cases} == {
        (case["tracker"], case["metric"]) for case in all_cases
    }
    assert f"Thinned to the worst {len(cases)} of these {len(all_cases)}" in read_page_markup(report)


def test_a_merged_result_lists_its_cases_though_some_rows_were_not_kept(tmp_path):
    truth, tracks = make_swap_scene()
    for name, details in (("kept", True), ("bare", False)):
        trackassess.assess(truth, {name: tracks}, SETTINGS, "rating", out=tmp_path / name, details=details)
    run_tat("rate", "kept", "bare", "--out", "both", cwd=tmp_path)
    report = write_report(tmp_path / "both")
    has_closeup = {(case["tracker"], bool(case["closeups"])) for case in read_page_data(report)["drill"]["cases"]}
    assert has_closeup == {("kept", False), ("bare", False)} and "assess with --rows" in read_page_markup(report)


@pytest.mark.parametrize("name", ["associations", "truth_rows"])
def test_damaged_rows_raise_an_input_error(tmp_path, name):
    truth, tracks = make_swap_scene()
    trackassess.assess(truth, {"t": tracks}, SETTINGS, "rating", out=tmp_path)
    with (tmp_path / f"{name}.parquet").open("rb+") as file:
        file.write(b"PAR1" + b"\xff" * 400)
    with pytest.raises(InputError, match="damaged"):
        write_report(tmp_path)


def test_the_same_result_gives_the_same_bytes(tmp_path):
    trackassess.assess(*make_random_scene(), SETTINGS, out=tmp_path)
    first = write_report(tmp_path).read_bytes()
    assert str(tmp_path / "report.html") in run_tat("report", tmp_path).stdout
    assert (tmp_path / "report.html").read_bytes() == first


def test_a_page_that_the_user_wrote_is_not_overwritten(tmp_path):
    trackassess.assess(*make_random_scene(1), SETTINGS, "rating", out=tmp_path)
    (tmp_path / "report.html").write_text("<p>My own notes")
    assert "report.html exists" in run_tat("report", tmp_path, status=2).stderr
    assert (tmp_path / "report.html").read_text() == "<p>My own notes"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no stored result"),
        ("{", "is damaged"),
        ('{"kind": "probe", "format": 1}', "is damaged"),
        ('{"kind": "probe", "format": 2}', "Upgrade"),
    ],
)
def test_a_directory_with_no_result_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "probe.json").write_text(content)
    with pytest.raises(InputError, match=message):
        write_report(tmp_path)
    assert not (tmp_path / "report.html").exists()


def test_a_damaged_table_is_named(tmp_path):
    trackassess.assess(*make_random_scene(1), SETTINGS, "rating", out=tmp_path)
    (tmp_path / "associations.parquet").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"associations\.parquet"):
        write_report(tmp_path)
