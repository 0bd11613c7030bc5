import polars as pl
import pytest

from tests.comparison.scenes import (
    LANE,
    assess_scene,
    build_lanes,
    concat_datasets,
    delay_starts,
    generate_study,
    summarize_by_rating,
    summarize_scene,
)
from trackassess.comparison.ratings import StudyRatings
from trackassess.comparison.resampling import build_units
from trackassess.comparison.robustness import CRITERION_FACTORS, rate_under_scaled_criteria
from trackassess.core.definitions import CATEGORY_WEIGHTS, RATING_METRICS
from trackassess.presentation.terminal.summary import format_summary

TRUTH = build_lanes(60, 100)


def offset_lanes(lane_count):
    return TRUTH.with_columns(x=pl.col("x") + 25 * (lane_count > LANE))


def test_the_sentence_names_the_winner_and_its_lead():
    summary = summarize_by_rating(TRUTH, {"prompt": TRUTH, "slow": delay_starts(TRUTH, 8, lane_count=30)})
    points = 100 * summary["trackers"]["slow"]["metrics"]["establishment_delay"]["weight"] / 2
    assert summary["winner"] == "prompt"
    assert summary["verdict"]["sentence"].startswith(
        "Choose prompt: slow is surely worse. It beats slow with rating 100.0% "
    )
    assert f"a lead of {points:.1f} points (95% " in summary["verdict"]["sentence"]


def test_adding_worse_trackers_does_not_change_the_winner():
    pair = {"prompt": TRUTH, "slow": delay_starts(TRUTH, 8, lane_count=5)}
    assert summarize_by_rating(TRUTH, pair)["winner"] == "prompt"
    larger_study = summarize_by_rating(TRUTH, pair | {f"worst{k}": delay_starts(TRUTH, 9 + k) for k in range(4)})
    assert larger_study["winner"] == "prompt"
    assert larger_study["comparisons"][0]["low"] > 0
    assert not larger_study["comparisons"][0]["separated"]


def test_the_recommended_amount_of_data_separates_the_trackers():
    def get_verdict(truths):
        truth = build_lanes(truths, 20)
        return summarize_by_rating(
            truth, {"prompt": truth, "slow": truth.filter((pl.col("time") >= 8) | (LANE % 10 > 0))}
        )["verdict"]

    small = get_verdict(20)
    assert small["outcome"] == "inseparable"
    assert 2 < small["more_data"] < 6
    assert get_verdict(round(20 * small["more_data"]))["outcome"] == "winner"


def test_the_advice_explains_a_low_p_best_of_the_winner():
    summary = summarize_by_rating(TRUTH, {"prompt": TRUTH, "slow": delay_starts(TRUTH, 8, lane_count=8)})
    assert summary["trackers"]["prompt"]["p_best"] < 0.95
    assert summary["verdict"]["advice"].startswith("Act on this verdict, not on the DSTO paper's chance of being best")


def test_a_dominant_tracker_stays_first_under_all_weights():
    robustness = summarize_by_rating(TRUTH, {"prompt": TRUTH, "slow": delay_starts(TRUTH, 20)})["robustness"]
    assert (robustness["weights"], robustness["criteria"], robustness["smallest_change"]) == (1, 1, None)


def test_the_leader_changes_at_the_smallest_change_of_weight():
    tracks = {"prompt": offset_lanes(40), "exact": delay_starts(TRUTH, 90, lane_count=20)}
    robustness = summarize_by_rating(
        TRUTH, tracks, verdict={"seed": 1}, criteria={"position_error": {"goal": 1, "baseline": 2}}
    )
    robustness = robustness["robustness"]
    change = robustness["smallest_change"]
    assert 0.5 < robustness["weights"] < 1
    assert change["kind"] == "weight"
    weight = CATEGORY_WEIGHTS.get(change["name"]) or RATING_METRICS[change["name"]].weight
    for power, leader in ((0.99, robustness["tracker"]), (1.01, change["in_favour_of"])):
        moved = summarize_by_rating(TRUTH, tracks, weights={change["name"]: weight * change["factor"] ** power})
        assert moved["verdict"]["leader"] == leader


def test_the_smallest_change_can_be_a_criterion():
    tracks = {"prompt": offset_lanes(10), "exact": delay_starts(TRUTH, 4, lane_count=40)}
    robustness = summarize_by_rating(TRUTH, tracks)["robustness"]
    assert robustness["tracker"] == "prompt"
    assert robustness["smallest_change"] | {"text": ""} == {
        **{"kind": "criterion", "name": "establishment_delay", "factor": 1.5},
        **{"in_favour_of": "exact", "text": ""},
    }
    assert robustness["criteria"] == pytest.approx(7 / 9, abs=0.05)


def test_robustness_names_the_data_set_that_a_lead_in_rating_depends_on():
    truth = build_lanes(10, 30)
    a = concat_datasets([delay_starts(truth, 8, lane_count=1), delay_starts(truth, 8, lane_count=1), truth])
    robustness = summarize_by_rating(
        concat_datasets([truth] * 3), {"a": a, "b": concat_datasets([truth, truth, delay_starts(truth, 8)])}
    )["robustness"]
    assert (robustness["datasets"], robustness["overturned_without"]) == (pytest.approx(2 / 3), ["d2"])


@pytest.mark.parametrize("index", [0, 3, 10])
def test_ratings_under_scaled_criteria_equal_a_new_assessment(index):
    frames = generate_study(2, a=1, b=5)
    result = assess_scene(*frames)
    ratings = StudyRatings(result.merged, result.scheme, build_units(result.merged, 0))
    criteria = {
        metric.name: {
            "goal": metric.goal * CRITERION_FACTORS[index],
            "baseline": metric.baseline * CRITERION_FACTORS[index],
        }
        for metric in result.scheme.metrics
    }
    again = assess_scene(*frames, criteria=criteria).metrics["mean"].to_numpy()
    assert rate_under_scaled_criteria(result.merged, ratings)[index].ravel() == pytest.approx(again)


def test_with_no_rating_the_screen_shows_who_leads_on_each_standard_metric():
    summary = summarize_scene(TRUTH, {"a": offset_lanes(30), "b": delay_starts(TRUTH, 10)}, metrics=["clear"])
    leads = format_summary(summary, shown_families=()).partition("Ahead on")[2]
    rows = {line.split()[0]: line.split()[1:4] for line in leads.splitlines()}
    assert rows["MOTA"] == ["a", "b", "10"]
    assert rows["MOTP"] == ["b", "a", "1.25"]
    assert summary["verdict"]["by"] == "hota"


def test_the_sentence_says_when_there_is_one_truth_or_none():
    truth = build_lanes(1, 30)
    verdict = summarize_by_rating(truth, {"a": truth, "b": delay_starts(truth, 5)})["verdict"]
    assert verdict["more_data"] is None
    assert verdict["sentence"].endswith("the data are too few to test that.")
    assert summarize_by_rating(truth.clear(), {"a": truth})["verdict"]["sentence"].startswith("With no truth")
