"""A metric family from outside the package is treated like a built-in one."""

import inspect
import json
import re

import numpy as np
import polars as pl
import pytest
from distributed import LocalCluster

import trackassess
from tests.support import concat_rows, make_object_rows, run_tat
from trackassess import gate
from trackassess.core.results import JobResult
from trackassess.metrics import registry
from trackassess.report import write_report

CONFIG = {"standard": {"cutoff": 20}, "verdict": {"by": "north_error"}}
REQUIREMENTS = {"requirements": {"north": {"metric": "north_error", "at_most": 3}}}


class NorthError:
    name, label, scale = "north", "North error", 1
    definitions = (
        trackassess.MetricDefinition(
            "north_error", "Mean north error", "m", "lower", "north", "Along y.", headline=True, per_truth=True
        ),
    )

    def compute_counts(self, batch):
        matches = batch.matches
        error = batch.tracks.position[matches.track_row, 1] - batch.truths.position[matches.truth_row, 1]
        return batch.sum_counts(matches.truth_row, error=self.scale * abs(error), matches=None)

    def finalize(self, counts, settings):
        return {"north_error": counts["error"] / counts["matches"]}


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_external_families", {})


def make_family(**members):
    family = NorthError()
    vars(family).update(members)
    return family


def make_lanes(scale=0):
    """Twelve objects, whose errors along y are `scale` times 0.5, 1 and 1.5 in turn."""
    return concat_rows(
        *(make_object_rows(str(lane), range(20), 100 * lane, scale * (1 + lane % 3) / 2) for lane in range(12))
    )


def assess_lanes(config=CONFIG, metrics="north", **options):
    return trackassess.assess(make_lanes(), {"near": make_lanes(1), "far": make_lanes(6)}, config, metrics, **options)


def get_error(result, tracker="near"):
    return result.summary()["trackers"][tracker]["standard"]["north_error"]


def test_a_registered_family_has_values_intervals_a_verdict_and_requirements(tmp_path):
    trackassess.register_metric(NorthError())
    result = assess_lanes(CONFIG | REQUIREMENTS, "north,clear", out=tmp_path)
    summary = result.summary()
    near = summary["trackers"]["near"]
    assert (get_error(result), get_error(result, "far")) == (1, 6)
    assert 0.5 < near["intervals"]["north_error"]["low"] < 1 < near["intervals"]["north_error"]["high"] < 1.5
    assert near["standard"]["matches"] == 240  # CLEAR's count of the same name is separate
    assert (summary["verdict"]["by"], summary["winner"]) == ("north_error", "near")
    assert {check["tracker"]: check["status"] for check in summary["requirements"]} == {"near": "pass", "far": "fail"}
    assert result.table("standard_steps").filter(tracker="far")["north_error"].to_list() == [6] * 20
    assert trackassess.load(tmp_path).summary() == summary
    assert "Mean north error" in write_report(tmp_path).read_text(encoding="utf-8")


def test_a_registered_family_has_curves_and_decides_the_regimes(tmp_path):
    trackassess.register_metric(NorthError())
    result = assess_lanes(CONFIG | {"sensor": {"sigma": 10}}, "rating,context,north", out=tmp_path)
    for axis in ("time", "density", "mobility"):
        assert set(result.curves(axis).filter(metric="north_error", tracker="far")["value"]) == {6}
    regimes = result.summary()["regimes"]["density"]
    assert (regimes["by"], [row["winner"] for row in regimes["table"]]) == ("north_error", ["near"])
    assert "north_error_against_density" in write_report(tmp_path).read_text(encoding="utf-8")


def test_an_entry_point_family_appears_on_the_screen_and_in_the_report(tmp_path):
    (tmp_path / "north_plugin.py").write_text(f"import trackassess\n{inspect.getsource(NorthError)}")
    (metadata := tmp_path / "north_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: north-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[trackassess.metrics]\nnorth = north_plugin:NorthError\n")
    for name, scale in (("truth", 0), ("near", 1), ("far", 6)):
        make_lanes(scale).write_csv(tmp_path / f"{name}.csv")
    (tmp_path / "config.toml").write_text(
        '[standard]\ncutoff = 20\n[requirements]\nnorth = { metric = "north_error", at_most = 3 }\n'
    )
    options = "--config", "config.toml", "--metrics", "hota", "--by", "north_error", "--out", "out"
    screen = run_tat("assess", "truth.csv", "near.csv", "far.csv", *options, cwd=tmp_path, status=1).stdout
    assert re.search(r"Mean north error +lower is better +1 m +6 m", screen)
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["families"] == ["hota", "north"]
    run_tat("report", "out", cwd=tmp_path)
    assert "Mean north error" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_family_defined_at_run_time_reaches_worker_processes():
    class LocalFamily(NorthError):
        scale = 2

    trackassess.register_metric(LocalFamily())
    assert get_error(assess_lanes(jobs=2)) == 2


def test_a_family_defined_at_run_time_runs_on_a_cluster_and_fails_the_gate():
    class LocalFamily(NorthError):
        scale = 2

    trackassess.register_metric(LocalFamily())
    options = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 1, "threads_per_worker": 1}
    with LocalCluster(processes=True, **options) as cluster:  # so that the worker has its own registry
        result = assess_lanes(CONFIG | REQUIREMENTS, scheduler=cluster.scheduler_address)
    assert (get_error(result), get_error(result, "far")) == (2, 12)
    outcome = gate.check(result)
    assert not outcome["passed"]
    assert {check["tracker"]: check["status"] for check in outcome["checks"]} == {"near": "pass", "far": "fail"}


def test_the_gate_decides_by_an_external_metric():
    trackassess.register_metric(NorthError())
    config = CONFIG | {"sensor": {"sigma": 10}}
    near, far = (trackassess.assess(make_lanes(), {"a": make_lanes(scale)}, config, "rating,hota") for scale in (1, 6))
    assert gate.check(near, far)["passed"]
    assert not gate.check(far, near)["passed"]


def test_stored_jobs_are_reused_only_while_the_family_is_unchanged(tmp_path):
    for scale, reused_count in ((1, 0), (1, 2), (3, 0)):
        trackassess.register_metric(make_family(scale=scale))
        result = assess_lanes(out=tmp_path)
        assert (get_error(result), result.provenance["reused_jobs"]) == (scale, reused_count)


def test_a_stored_result_names_the_family_that_is_not_registered(tmp_path):
    trackassess.register_metric(NorthError())
    assess_lanes({"standard": {"cutoff": 20}}, out=tmp_path)
    registry._external_families.clear()
    with pytest.raises(trackassess.SettingsError, match=r"no family 'north'.*registered"):
        trackassess.load(tmp_path).summary()


def test_results_that_lack_a_count_cannot_be_merged_as_zeros(tmp_path):
    def count_matches_only(batch):
        return batch.sum_counts(batch.matches.truth_row, matches=None)

    older = make_family(
        compute_counts=count_matches_only, finalize=lambda counts, _: {"north_error": counts["matches"]}
    )
    for name, family in (("older", older), ("newer", NorthError())):
        trackassess.register_metric(family)
        trackassess.assess(make_lanes(), {name: make_lanes(1)}, CONFIG, "north", out=tmp_path / name)
    with pytest.raises(trackassess.SettingsError, match="'error', which is not stored for every job"):
        trackassess.rate(tmp_path / "older", tmp_path / "newer")


def test_a_family_with_counts_by_step_only_is_not_resampled_by_truth():
    def compute_counts(batch):
        return {"histogram": np.column_stack([batch.times, np.ones(batch.step_count)])}

    def finalize(counts, settings):  # finite, and so of zero variance, on the counts by truth
        return {"north_error": counts["histogram"][..., 0] / np.maximum(counts["histogram"][..., 1], 1)}

    definitions = [NorthError.definitions[0]._replace(per_truth=False)]
    trackassess.register_metric(make_family(compute_counts=compute_counts, finalize=finalize, definitions=definitions))
    alone, with_clear = (
        trackassess.assess(make_lanes(), {"a": make_lanes()}, CONFIG, metrics).summary()["trackers"]["a"]
        for metrics in ("north", "north,clear")
    )
    assert alone["intervals"]["north_error"] == with_clear["intervals"]["north_error"]
    assert alone["intervals"]["north_error"]["high"] > alone["standard"]["north_error"] == 9.5


def test_a_table_family_stores_its_table_and_extends_the_summary():
    class RowCount:
        name, label, needs_association = "row_count", "Rows", False
        definitions = (trackassess.MetricDefinition("row_total", "Rows", "count", None, name, "Track rows."),)

        def measure(self, job):
            return JobResult(tables={"row_counts": pl.DataFrame({"count": [len(job.scene.tracks)]})})

        def summarize(self, merged, config):
            rows = merged.get_table("row_counts").select("tracker", "count").iter_rows()
            return {"trackers": {tracker: {"row_total": count} for tracker, count in rows}}

    trackassess.register_metric(RowCount())
    assert assess_lanes({"sensor": {"sigma": 5}}, "row_count").summary()["trackers"]["far"]["row_total"] == 240


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (NorthError, "an instance"),
        (make_family(finalize=None), "lacks finalize"),
        (make_family(definitions=["north_error"]), "MetricDefinition"),
        (make_family(name="hota"), "'hota' is already in use"),
        (make_family(name="North"), "lower-case"),
        (make_family(name="east"), "is 'north', not 'east'"),
        (make_family(definitions=[NorthError.definitions[0]._replace(name="mota")]), "'mota' is already in use"),
        (make_family(definitions=[NorthError.definitions[0]._replace(better="less")]), "'higher' or 'lower'"),
    ],
)
def test_an_invalid_family_is_rejected_at_registration(family, message):
    with pytest.raises(trackassess.AssessError, match=message):
        trackassess.register_metric(family)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"compute_counts": lambda batch: batch.sum_counts(np.array([0]), error=[np.nan])}, "'error' holds NaN"),
        ({"compute_counts": lambda batch: batch.sum_counts(np.array([0]), truths=None)}, "reserved name"),
        ({"compute_counts": lambda batch: {"error": np.ones(batch.step_count)}}, "no counts by truth"),
        ({"compute_counts": lambda batch: trackassess.PartitionedCounts({}, {"error": [1]})}, "there are 12 truths"),
        ({"finalize": lambda counts, settings: {"north_error": counts["error"].sum()}}, "with shape"),
    ],
)
def test_invalid_counts_or_values_raise_an_error_that_names_the_family(members, message):
    trackassess.register_metric(make_family(**members))
    with pytest.raises(trackassess.SettingsError, match=f"north: .*{message}"):
        assess_lanes()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"verdict": {"by": "north_eror"}}, "Did you mean 'north_error'"),
        ({"requirements": {"r": {"metric": "recall", "at_least": 0.5}}}, "cannot name 'recall'"),
    ],
)
def test_settings_must_name_a_metric_with_an_interval(config, message):
    trackassess.register_metric(NorthError())
    with pytest.raises(trackassess.SettingsError, match=message):
        assess_lanes(config)
