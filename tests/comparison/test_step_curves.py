"""Curves against time have a point at every step, and totals are also given per run."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy import stats

import trackassess
from trackassess.presentation.context import MAX_PAGE_POINTS
from trackassess.report import write_report

CONFIG = {"standard": {"cutoff": 20}}


def make_path(step_count, y=0.0, **columns):
    return pl.DataFrame({"time": np.arange(step_count), "id": "a", "x": np.arange(step_count), "y": y, **columns})


def make_errors(run_count, step_count):
    return np.random.default_rng(1).uniform(1, 2, (run_count, step_count)) + 8 * (np.arange(step_count) >= 17)


def assess_errors(errors, metrics="gospa", config=CONFIG, **options):
    runs = [make_path(len(row), row) for row in errors]
    return trackassess.assess(make_path(errors.shape[1]), {"t": runs}, config, metrics, **options)


def compute_student_interval(samples):
    return np.array(stats.t.interval(0.95, len(samples) - 1, samples.mean(axis=0), stats.sem(samples)))


@pytest.mark.parametrize("step_count", [25, 1000])
def test_each_step_has_the_mean_over_runs_and_students_interval(step_count):
    errors = make_errors(6, step_count)
    result = assess_errors(errors)
    curve = result.curves("time").filter(metric="gospa")
    assert curve["at"].to_list() == list(range(step_count)) and set(curve["runs"]) == {6}
    assert curve.filter(pl.col("value") > 5)["range"][0] == "17"
    assert curve["value"].to_numpy() == pytest.approx(errors.mean(axis=0))
    bounds = curve["lower", "upper"].to_numpy().T
    assert bounds == pytest.approx(compute_student_interval(errors), rel=1e-5)
    band, line = result.plot.against("time", "gospa").data
    assert (band.fill, len(band.x)) == ("toself", 2 * step_count)
    assert line.y == pytest.approx(errors.mean(axis=0), rel=1e-4)


def test_the_context_does_not_change_a_curve_by_step():
    errors, config = make_errors(3, 25), CONFIG | {"sensor": {"sigma": 10}}
    curves = assess_errors(errors, "rating,context,gospa", config).curves("time")
    assert curves.filter(metric="gospa").equals(assess_errors(errors).curves("time").filter(metric="gospa"))
    assert curves.filter(metric="covered").height == 25


def test_one_run_has_no_band_and_the_report_limits_its_points():
    errors = make_errors(1, 2 * MAX_PAGE_POINTS)
    result = assess_errors(errors)
    assert result.curves("time")["lower"].count() == 0
    assert len(result.plot.against("time", "gospa").data[0].y) == errors.size
    (line,) = result.plot.figure("gospa_against_time").data
    assert line.y == pytest.approx(errors.reshape(-1, 2).mean(axis=1), rel=1e-4)


@pytest.mark.parametrize("clock", ["late births", "dated", "jittered"])
def test_runs_are_aligned_in_time(clock):
    def set_clock(frame, run):
        if clock == "late births":
            return frame.filter(pl.col("time") >= run)
        if clock == "jittered":
            return frame.with_columns(pl.col("time") + 0.03 * run * (pl.col("time") % 2))
        return frame.with_columns(time=pl.Series([datetime(2030, 1, 1) + timedelta(0, run + k) for k in range(25)]))

    tracks = make_path(25, 9.0 * (np.arange(25) >= 17))
    truths, runs = ([set_clock(frame, run) for run in range(3)] for frame in (make_path(25), tracks))
    curve = trackassess.assess(truths, runs, CONFIG, "gospa").curves("time").filter(metric="gospa")
    assert curve["value"].to_list() == pytest.approx([0] * 17 + [9] * 8)
    assert curve["runs"].to_list()[:3] == ([1, 2, 3] if clock == "late births" else [3] * 3)


def test_copies_of_a_recording_do_not_narrow_the_band():
    errors = make_errors(5, 3)
    truths = [make_path(3, recording=f"r{run}") for run in range(5)]
    result = trackassess.assess(truths * 2, [make_path(3, row) for row in errors] * 2, CONFIG, "gospa")
    bounds = result.curves("time").filter(metric="gospa")["lower", "upper"].to_numpy().T
    assert bounds == pytest.approx(compute_student_interval(errors), rel=1e-5)


def test_a_whole_sequence_metric_has_bins_with_the_edges_of_its_blocks():
    tracks = make_path(40).filter(pl.col("time") < 30)
    curve = trackassess.assess(make_path(40), tracks, CONFIG, "hota").curves("time").filter(metric="deta")
    assert curve["low", "high", "value"].rows() == [(0, 10, 1), (10, 20, 1), (20, 30, 1), (30, 40, 0)]


def test_totals_are_also_means_per_run_and_reach_the_report(tmp_path):
    errors = make_errors(6, 25)
    result = assess_errors(errors, "gospa,tgospa,clear", {"standard": {"cutoff": 20, "order": 2}}, out=tmp_path)
    by_run, scores = np.sqrt((errors**2).sum(axis=1)), result.scores
    assert scores.filter(metric="tgospa").drop_nulls("dataset")["value"].to_numpy() == pytest.approx(by_run)
    expected = by_run.mean(), *compute_student_interval(by_run)
    assert scores.filter(metric="tgospa_per_run")["value", "low", "high"].row(0) == pytest.approx(expected)
    assert scores.filter(metric="matches_per_run")["value"].item() == 25
    assert "GOSPA per run" in result.to_latex("tgospa_per_run")
    page = write_report(tmp_path).read_text(encoding="utf-8")
    assert "The mean at each step over 6 runs." in page and "GOSPA per run" in page
