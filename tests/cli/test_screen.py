"""The default screen is brief, and shows whatever was requested."""

import pytest
from typer.testing import CliRunner

from tests.comparison.scenes import TIME, build_lanes
from trackassess.cli.app import app
from trackassess.presentation.difficulty import describe_difficulty

TRUTH = build_lanes(12, 40)
EASY_CONTEXT = {
    "neighbours": 0.01,
    "density": 1e-4,
    "mobility": 3.0,
    "relative_mobility": -4.0,
    "predictable": 0.0,
    "detection_probability": None,
}


@pytest.fixture
def run_assess(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in {"truth": TRUTH, "prompt": TRUTH, "late": TRUTH.filter(TIME >= 10)}.items():
        rows.write_csv(f"{name}.csv")

    def run_command(*options):
        result = CliRunner().invoke(app, ["assess", "truth.csv", "prompt.csv", "late.csv", "--sigma", "10", *options])
        assert result.exit_code == 0, result.exception
        return result.stdout

    return run_command


def test_the_default_screen_has_the_decision_the_ranking_the_reason_and_the_next_step(run_assess):
    screen = run_assess()
    assert len(screen.splitlines()) <= 22
    text = " ".join(screen.split())
    assert "Scored: points of any class" in text
    assert "Verdict: Choose prompt: late is surely worse." in text
    assert "Why: late is 25.0 HOTA points behind prompt, mainly through tracks that start late (25.0)." in text
    assert "add --out DIR" in text.partition("Next:")[2]
    assert not [term for term in ("p_best", "held", "stray", "establishment_delay") if term in text]


def test_the_verbose_screen_defines_its_columns(run_assess):
    text = " ".join(run_assess("--verbose").split())
    assert all(term in text for term in ("establishment_delay", "DetA", "Context: density", "stray, the track rows on"))


@pytest.mark.parametrize(
    ("options", "expected", "absent"),
    [
        (("--metrics", "rating"), "establishment_delay", "DetA"),
        (("--metrics", "hota"), "DetA", "establishment_delay"),
        (("--by", "mota"), "MOTP", "establishment_delay"),
        (("--by", "rating"), "rating points behind prompt, mainly through tracks that start late", "DetA"),
        (("--out", "my result"), "tat report 'my result'", "--out"),
    ],
)
def test_the_screen_shows_what_was_requested(run_assess, options, expected, absent):
    text = " ".join(run_assess(*options).split())
    assert expected in text
    assert absent not in text


def test_json_output_computes_no_explanation(run_assess, monkeypatch):
    monkeypatch.setattr("trackassess.comparison.explanation.Explainer.__init__", None)
    assert '"headline": "Choose prompt' in run_assess("--json")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "easy, since targets are well apart and motion is predictable"),
        ({"detection_probability": 0.8}, "moderate, since the sensor detects 80% of targets"),
        ({"neighbours": 0.6, "relative_mobility": 1.0}, "hard, since targets are often near enough to confuse"),
    ],
)
def test_the_hardest_factor_sets_the_difficulty(changes, expected):
    assert describe_difficulty(EASY_CONTEXT | changes) == expected
