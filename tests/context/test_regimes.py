import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.context.scenes import make_clusters, make_noisy_tracks, make_table, simulate_positions
from tests.support import concat_rows, make_object_rows, run_tat
from trackassess import SettingsError
from trackassess.comparison.regimes import compute_context_over_time, compute_curves
from trackassess.context.definitions import PURITY_DEFINITIONS
from trackassess.core.definitions import RATING_METRICS
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.metrics.registry import get_family

CONFIG = {"sensor": {"sigma": 10}}
DENSITIES = np.geomspace(1e-5, 1e-2, 12)
CROSSING = np.sqrt(DENSITIES[5] * DENSITIES[6])


def assess_scene(truth, tracks, **options):
    return trackassess.assess(truth, tracks, config=CONFIG, **options)


def make_complementary_trackers(truth, rng, is_hard):
    """`sparse` loses rows where `is_hard` holds, and `dense` where it does not."""
    return {
        "sparse": make_noisy_tracks(truth, rng, np.where(is_hard, 0.2, 0.0)),
        "dense": make_noisy_tracks(truth, rng, np.where(is_hard, 0.0, 0.2)),
    }


@pytest.fixture(scope="module")
def crossing_study():
    rng = np.random.default_rng(1)
    truth = make_clusters(rng, DENSITIES)
    tracks = make_complementary_trackers(truth, rng, truth["nominal_density"] > CROSSING)
    return truth, tracks, assess_scene(truth, tracks, metrics=["rating", "context", "purity"])


def list_winners(result, axis="density"):
    return [row["winner"] for row in result.summary()["regimes"][axis]["table"] if row["winner"]]


def test_density_crossing_is_at_the_simulated_threshold(crossing_study):
    regimes = crossing_study[2].summary()["regimes"]["density"]
    assert list_winners(crossing_study[2]) == ["sparse", "dense"]
    (crossing,) = regimes["crossings"]
    assert (crossing["below"], crossing["above"]) == ("sparse", "dense")
    assert crossing["low"] < CROSSING < crossing["high"]
    assert 1 / 1.9 < crossing["at"] / CROSSING < 1.9  # the step from one cluster to the next
    assert sum(row["truths"] for row in regimes["table"]) == 300
    assert list_winners(crossing_study[2], "mobility") == []


def test_crossing_is_precise_when_faults_depend_on_per_truth_density(crossing_study):
    truth, _, result = crossing_study
    dense = result.table("context_truths").filter(pl.col("density") > 7e-4)["id"].to_list()
    tracks = make_complementary_trackers(truth, np.random.default_rng(9), truth["id"].is_in(dense))
    (crossing,) = assess_scene(truth, tracks).summary()["regimes"]["density"]["crossings"]
    assert crossing["at"] == pytest.approx(7e-4, rel=0.1)


def test_standard_metrics_against_context_and_time():
    rng, families = np.random.default_rng(10), ("rating", "context", "clear", "hota")
    truth = concat_rows(
        *(
            make_clusters(rng, [density], 30).with_columns(dataset=pl.lit(name))
            for name, density in (("a", 1e-6), ("b", 1e-3))
        )
    )
    result = assess_scene(
        truth, make_complementary_trackers(truth, rng, truth["dataset"] == "b"), metrics=list(families)
    )
    by_dataset = result.summary()["trackers"]["sparse"]["standard_by_dataset"]

    def select_curve(against, metric):
        curves = compute_curves(result.merged, result.scheme, result.config, against, families)
        return curves.filter(tracker="sparse", metric=metric)

    for metric in ("mota", "hota"):
        points = select_curve("density", metric)
        for name, near in (("a", points["at"] < 1e-5), ("b", points["at"] > 1e-4)):
            assert points.filter(near)["value"].mean() == pytest.approx(by_dataset[name][metric], abs=0.02)
    recall = select_curve("time", "recall")
    assert recall.height > 2 and recall["n"].sum() == truth.height
    assert recall["value"].mean() == pytest.approx(result.summary()["trackers"]["sparse"]["standard"]["recall"])


def test_trackers_cross_in_mobility_over_many_data_sets():
    rng, acceleration_sigmas = np.random.default_rng(2), np.geomspace(0.05, 5, 40)
    truth = concat_rows(
        *(
            make_table(
                simulate_positions(rng, 4, 30, acceleration_sigma * np.eye(2)),
                dataset=f"d{k}",
                acceleration_sigma=acceleration_sigma,
            )
            for k, acceleration_sigma in enumerate(acceleration_sigmas)
        )
    )
    result = assess_scene(truth, make_complementary_trackers(truth, rng, truth["acceleration_sigma"] > 0.5))
    (crossing,) = result.summary()["regimes"]["mobility"]["crossings"]
    assert crossing["at"] == pytest.approx(np.log(2 * np.pi * np.e * 0.25), abs=0.3)
    assert list_winners(result, "mobility") == ["sparse", "dense"]


def test_equal_trackers_rarely_give_a_winner():
    false_winner_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        truth = make_clusters(rng, [1e-5, 1e-4, 1e-3], target_count=30)
        false_winner_count += bool(
            list_winners(assess_scene(truth, {name: make_noisy_tracks(truth, rng, 0.05, 7) for name in "ab"}))
        )
    assert false_winner_count <= 2


def make_degenerate_trackers(truth):
    ids = pl.col("id")
    fragments = [truth.filter(pl.col("time").is_between(k, k + 1)).with_columns(ids + f"-{k}") for k in range(0, 38, 2)]
    return {
        "truncated": truth.filter(pl.col("time") < 2),
        "padded": lambda baseline: concat_rows(
            baseline, *(fragment.with_columns(pl.col("x") + 6) for fragment in fragments)
        ),
        "subset": truth.filter(ids.cast(int) % 10 < 1),
    }


@pytest.mark.parametrize("kind", ["truncated", "padded", "subset"])
def test_a_degenerate_tracker_is_never_recommended(kind):
    rng = np.random.default_rng(3)
    truth = make_clusters(rng, [1e-6, 1e-4], target_count=40)
    baseline, degenerate = (
        make_noisy_tracks(truth.filter(pl.col("time") >= 7), rng, 0.15, 14),
        make_degenerate_trackers(truth)[kind],
    )
    tracks = {"baseline": baseline, "degenerate": degenerate(baseline) if callable(degenerate) else degenerate}
    by_hota = assess_scene(truth, tracks).summary()["regimes"]["density"]
    assert by_hota["by"] == "hota"
    assert {each["winner"] for each in by_hota["bins"]} - {None} == {"baseline"}
    result = trackassess.assess(truth, tracks, CONFIG | {"verdict": {"by": "rating"}})
    bins = result.summary()["regimes"]["density"]["bins"]
    assert all(each["trackers"]["degenerate"]["rating"] > each["trackers"]["baseline"]["rating"] for each in bins)
    assert {(each["status"], each["winner"]) for each in bins} == {("conflict", None)}


@pytest.mark.parametrize(("by", "used"), [("hota", "hota"), ("mota", "mota"), ("gospa", "hota")])
def test_a_single_bin_has_the_score_of_the_study(by, used):
    truth = wandering_truth(8, 60, seed=5, life=5000)
    tracks = {"a": faulty_tracks(truth, 6, faults=4), "b": faulty_tracks(truth, 7, 9, faults=2)}
    summary = trackassess.assess(truth, tracks, CONFIG | {"verdict": {"by": by}}).summary()
    regime = summary["regimes"]["density"]
    assert regime["by"] == used
    for name, scores in regime["bins"][0]["trackers"].items():
        assert scores["score"] == pytest.approx(summary["trackers"][name]["standard"][used])


def test_status_gives_the_reason_for_no_winner():
    rng = np.random.default_rng(4)
    few, many = make_clusters(rng, [1e-4], target_count=4), make_clusters(rng, [1e-4], target_count=15)

    def list_statuses(truth, first, second):
        regimes = assess_scene(truth, {"a": first, "b": second}).summary()["regimes"]["density"]
        return [row["status"] for row in regimes["table"]]

    assert list_statuses(few, few, make_noisy_tracks(few, rng, 0.5)) == ["too_few"]
    assert list_statuses(many, many, many) == ["undecided"]
    assert list_statuses(many, many.filter(pl.col("time") < 2), many.clear()) == ["untracked"]


def test_a_single_bin_reproduces_the_study_summary():
    truth = wandering_truth(8, 120, seed=5, life=5000)
    tracks = {"a": faulty_tracks(truth, 6, faults=4), "b": faulty_tracks(truth, 7, 9, faults=2)}
    result = assess_scene(truth, tracks, metrics=["rating", "context", "purity"])
    curves = result.curves("mobility")
    for name, tracker in result.summary()["trackers"].items():
        rows = {(row["metric"], row["quantity"]): row for row in curves.filter(tracker=name).to_dicts()}
        assert rows["rating", "rating"]["value"] == pytest.approx(tracker["rating"]["mean"])
        for metric, rated in tracker["metrics"].items():
            assert rows[metric, "rating"]["value"] == pytest.approx(rated["mean"])
        assert rows["false_track_rate", "value"]["value"] == pytest.approx(
            tracker["metrics"]["false_track_rate"]["value"]
        )
        expected = tracker["rows"] | {
            key: value for key, value in tracker["purity"].items() if key in PURITY_DEFINITIONS and value
        }
        for metric, value in expected.items():
            points = curves.filter(tracker=name, metric=metric)
            power = 2 if metric.startswith("rms_") else 1
            assert np.average(points["value"] ** power, weights=points["n"]) == pytest.approx(value**power), metric


@pytest.mark.parametrize("against", ["time", "density", "mobility"])
def test_every_metric_has_a_curve_with_counts_and_intervals(crossing_study, against):
    curves = crossing_study[2].curves(against)
    expected = {
        "rating",
        "agreement",
        "covered",
        "held",
        "stray",
        "redundant",
        *PURITY_DEFINITIONS,
        *crossing_study[2].scheme.names,
        *(definition.name for definition in get_family("hota").definitions),
    }
    assert set(curves["metric"]) == expected - {"class_error", "rms_velocity_error"}
    assert set(curves["metric"]) & set(RATING_METRICS)
    assert curves.select(
        ((pl.col("lower") <= pl.col("value") + 1e-9) & (pl.col("value") <= pl.col("upper") + 1e-9)).all()
    ).item()
    assert curves.filter(metric="rating")["upper"].null_count() == 0
    assert curves["at"].is_finite().all() and curves["value"].is_finite().all()


def test_time_curves_locate_a_fault_in_mid_track():
    rng = np.random.default_rng(8)
    truth = make_clusters(rng, [1e-5], target_count=20, step_count=96).with_columns(pl.col("time") * 10 + 5000)
    false_track = make_object_rows("false", range(5800, 5850, 10), -9e5)
    result = assess_scene(
        truth, {"t": concat_rows(make_noisy_tracks(truth, rng, np.where(truth["time"] >= 5480, 0.5, 0)), false_track)}
    )
    curves = result.curves("time")
    covered = curves.filter(metric="covered")
    assert covered["at"].to_list() == list(range(0, 960, 10)) and set(covered["n"]) == {20}
    assert set(covered["value"][:48]) == {1}
    assert covered["value"][48:].mean() == pytest.approx(0.5, abs=0.04)
    false = curves.filter(metric="false_track_rate", quantity="value").filter(pl.col("value") > 0)
    assert false.select("low", "value", "n").rows() == [(800, pytest.approx(90), 1)]
    context = compute_context_over_time(result.merged)
    assert context["at"].to_list() == list(range(0, 960, 10))
    assert context["density"].mean() == pytest.approx(result.summary()["context"]["density"])


STATIONARY = concat_rows(*(make_object_rows(str(k), range(12), 500.0 * k) for k in range(12)))
EDGE_CASES = {
    "no truth": (STATIONARY.clear(), STATIONARY),
    "no tracks": (STATIONARY, STATIONARY.clear()),
    "one row": (STATIONARY.head(1), STATIONARY.head(1)),
    "one target": (STATIONARY.filter(id="0"), STATIONARY),
    "coincident targets": (STATIONARY.with_columns(x=0.0), STATIONARY),
    "all ignored": (STATIONARY.with_columns(tag=pl.lit("fading")), STATIONARY),
    "asynchronous tracks": (STATIONARY, STATIONARY.with_columns(pl.col("time") * 1.01 + 0.4)),
    "tracks beyond the span": (STATIONARY, STATIONARY.with_columns(pl.col("time") * 1.0 - 6)),
    "some heights": (
        STATIONARY.with_columns(z=pl.when(pl.col("x") > 900).then("time")),
        STATIONARY.with_columns(z=1.0),
    ),
    "outlier": (STATIONARY.with_columns(y=pl.when(time=5.0).then(1e15).otherwise(0.0)), STATIONARY),
    "boxes": (STATIONARY.select("time", "id", left="x", top="y", width=9.0, height=20.0),) * 2,
    "a data set where no truth counts": (
        concat_rows(
            STATIONARY.with_columns(dataset=pl.lit("a")), make_object_rows("0", [0], dataset="b", tag="fading")
        ),
        concat_rows(*(STATIONARY.with_columns(dataset=pl.lit(name)) for name in "ab")),
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "sensor", [{"sigma": 10}, {"sigma": {"range": 9, "azimuth": 1, "range_rate": 2}, "clutter_rate": 3}]
)
@pytest.mark.parametrize("case", EDGE_CASES)
def test_edge_cases_give_valid_json_and_finite_curves(case, sensor):
    truth, tracks = EDGE_CASES[case]
    config = {"sensor": sensor | {"step_seconds": 1}}
    result = trackassess.assess(
        truth, {"a": tracks, "b": tracks}, config=config, metrics=["rating", "context", "purity"]
    )
    json.dumps(result.summary(), allow_nan=False)
    for against in ("time", "density", "mobility"):
        numbers = result.curves(against).select("at", "value", "lower", "upper")
        assert all(column.is_finite().all() for column in numbers)
    assert compute_context_over_time(result.merged)["rows"].sum() == result.summary()["context"]["rows"]


def test_curves_reject_an_unknown_axis_and_a_missing_family(crossing_study):
    with pytest.raises(SettingsError, match="density"):
        crossing_study[2].curves("densty")
    with pytest.raises(SettingsError, match="context"):
        assess_scene(STATIONARY, {"a": STATIONARY}, metrics=["rating"]).curves("density")


def test_regimes_appear_on_screen_and_survive_storage(crossing_study, tmp_path):
    truth, tracks, result = crossing_study
    for name, each in {"truth": truth, **tracks}.items():
        each.drop("nominal_density").write_parquet(tmp_path / f"{name}.parquet")
    files = (f"{name}.parquet" for name in ("truth", "sparse", "dense"))
    options = "--sigma", 10, "--metrics", "rating,context,purity", "--out", "out"
    screen = run_tat("assess", *files, *options, cwd=tmp_path).stdout
    for text in ("Context: density", "use sparse", "use dense", "dense overtakes sparse", "continuity"):
        assert text in screen
    stored = trackassess.rate(tmp_path / "out")
    assert stored.summary()["regimes"] == result.summary()["regimes"]
    assert stored.curves("density").equals(result.curves("density"))


def test_a_small_study_imports_neither_numba_nor_scipy():
    script = """
import sys, trackassess.context.definitions
assert "numpy" not in sys.modules
from trackassess.example import faulty_tracks, wandering_truth
truth = wandering_truth(50, 20, 0)
tracks = {name: faulty_tracks(truth, seed) for seed, name in enumerate("ab")}
assert trackassess.assess(truth, tracks, config={"sensor": {"sigma": 10}}).summary()["regimes"]
assert not {"numba", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
