"""No added false row, removed true row or added error turns a failed requirement into a pass."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.comparison.scenes import (
    LANE,
    TIME,
    assess_scene,
    build_false_tracks,
    build_lanes,
    delay_starts,
    summarize_scene,
)
from trackassess.core.definitions import RATING_METRICS
from trackassess.core.results import MergedResults
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.metrics.registry import RATING_SCORES, iter_standard_definitions

FIGURES = [*RATING_SCORES, *(definition.name for definition in iter_standard_definitions() if definition.headline)]
FAMILIES = ["rating", "clear", "identity", "hota", "gospa", "ospa", "siap"]
PROGRESS = ((TIME.rank("ordinal") - 1) / pl.len()).over("id")
SHARE_LIMITS = {
    "establishment_delay": (1, 4),
    "overshoot": (0, 3),
    "missed_history": (2, 10),
    "divergent_outbreaks": (0, 1),
    "divergence_length": (1, 4),
    "track_swaps": (0,),
    "association_changes": (0, 1),
    "number_associated": (1,),
    "position_error": (12, 25, 100),
    "speed_error": (0.6, 2),
    "heading_error": (5, 20),
}
FRACTIONS = np.arange(0.3, 0.96, 0.05).round(2).tolist()
REQUIREMENTS = [
    *(
        {"metric": metric, "at_most": limit, "share": share}
        for metric, limits in SHARE_LIMITS.items()
        for limit in limits
        for share in (0.4, 0.7, 0.9)
    ),
    *({"metric": "omitted_tracks", "at_most": limit} for limit in (10, 20, 30)),
    *({"metric": "false_track_rate", "at_most": limit} for limit in (500, 1000, 2000)),
    *({"metric": "false_track_length", "at_most": 4, "per_hour": limit} for limit in (300, 600, 1200)),
    *({"metric": "rating", "at_least": limit} for limit in (0.3, 0.45, 0.6, 0.7)),
    *(
        {"metric": metric, "at_least": limit}
        for metric in ("agreement", "mota", "idf1", "hota", "deta", "assa", "siap_completeness")
        for limit in FRACTIONS[::2]
    ),
    *({"metric": metric, "at_most": limit} for metric in ("motp", "ospa") for limit in (0.8, 1.2, 1.6, 2)),
    *({"metric": "gospa", "at_most": limit} for limit in (4, 6, 9, 12)),
    *({"metric": "id_switches", "at_most": limit} for limit in (5, 10, 20, 40)),
    *({"metric": "siap_spuriousness", "at_most": limit} for limit in (0.05, 0.1, 0.15)),
]


def generate_scene(seed):
    """A truth, and each track's rows with their offsets `dx` and `dy` from the exact positions."""
    random = np.random.default_rng(seed)
    truth = wandering_truth(40, 40, seed, life=300)
    exact = faulty_tracks(truth, seed, noise=0, faults=1.5)
    sigmas = np.where(exact["id"].to_numpy() % 4 == 0, 14.0, 4.0)  # a quarter of the tracks are inaccurate
    dx, dy, dvx, dvy = random.normal(0, sigmas, (4, exact.height))
    dx += 400 * (random.random(exact.height) < 0.005)
    exact = exact.with_columns(is_false=~pl.col("x").is_in(truth["x"].to_list()))
    return truth, exact.with_columns(dx=dx, dy=dy, vx=pl.col("vx") + dvx / 10, vy=pl.col("vy") + dvy / 10)


def generate_damaged_copies(tracks, seed):
    """Only true rows are removed or displaced: removing a false row is an improvement."""
    random = np.random.default_rng(seed)
    is_false = pl.col("is_false") | (pl.col("dx") > 100)
    is_inaccurate, new_id = pl.col("id") % 4 == 0, pl.col("id") + 10**6
    one_row_ids = pl.int_range(pl.len()) + 10**6
    additions = {
        "long false tracks": tracks.filter(is_inaccurate).with_columns(id=new_id, y=pl.col("y") + 10**5),
        "short false tracks": tracks.sample(60, seed=seed).with_columns(id=one_row_ids, y=pl.col("y") + 10**5),
        "short duplicates": tracks.filter(~is_inaccurate, PROGRESS < 0.1).with_columns(id=new_id),
        "long duplicates": tracks.filter(~is_inaccurate).with_columns(id=new_id),
    }
    return {
        **{name: pl.concat([tracks, rows]) for name, rows in additions.items()},
        "dropped rows": tracks.filter(is_false | pl.Series(random.random(tracks.height) > 0.1)),
        "dropped inaccurate tracks": tracks.filter(is_false | ~is_inaccurate),
        "dropped inaccurate rows": tracks.filter(is_false | (pl.col("dx").abs() < 10)),
        "late starts": tracks.filter(is_false | (PROGRESS >= 0.3)),
        "early ends": tracks.filter(is_false | (PROGRESS < 0.5)),
        "dropped last rows": tracks.filter(is_false | (TIME.max().over("id") > TIME)),
        "doubled errors": tracks.with_columns(pl.col("dx", "dy") * 2),
        "errors beyond the gate": tracks.with_columns(pl.col("dx") + 500 * is_inaccurate),
        "withheld velocities": tracks.with_columns(pl.when(~is_inaccurate).then(pl.col("vx", "vy"))),
    }


@pytest.mark.parametrize("seed", range(2))
def test_damage_turns_no_failure_into_a_pass(seed):
    truth, original = generate_scene(seed)
    copies = generate_damaged_copies(original, seed)
    tracks = {
        name: frame.select("time", "id", "vx", "vy", x=pl.col("x") + pl.col("dx"), y=pl.col("y") + pl.col("dy"))
        for name, frame in {"original": original, **copies}.items()
    }
    requirements = {f"r{index}": requirement for index, requirement in enumerate(REQUIREMENTS)}
    checks = summarize_scene(truth, tracks, metrics=FAMILIES, requirements=requirements)["requirements"]
    statuses = {check["name"]: check["status"] for check in checks if check["tracker"] == "original"}
    status_counts = Counter(statuses.values())
    assert min(status_counts["pass"], status_counts["fail"]) >= 25, status_counts
    # Exact bounds are monotone too, so there "too little evidence" cannot become a pass either.
    improved = [
        (check["tracker"], check["text"])
        for check in checks
        if check["status"] == "pass"
        and statuses[check["name"]] in (("fail",) if check["metric"] in FIGURES else ("fail", "too little evidence"))
    ]
    assert improved == []


def test_the_property_test_omits_only_known_metrics():
    """The first four share the code of tested metrics; the last two are exceptions in the manual."""
    omitted = {*RATING_METRICS, *FIGURES} - {requirement["metric"] for requirement in REQUIREMENTS}
    polar = {"range_error", "azimuth_error", "misclassified_segments", "misclassified_length"}
    assert omitted == polar | {"ospa2", "tgospa"}


def check_requirement(truth, tracks, **requirement):
    """The judgement of each of `tracks`, by tracker name."""
    checks = summarize_scene(truth, tracks, metrics=FAMILIES, requirements={"r": requirement})["requirements"]
    return {check["tracker"]: check for check in checks}


def get_statuses(checks):
    return {name: check["status"] for name, check in checks.items()}


def add_offset(tracks, metres, condition):
    return tracks.with_columns(x=pl.col("x") + metres * condition)


TRUTH = build_lanes(30, 40)
IS_OUTLIER = TIME % 10 == 5


def test_outliers_beyond_the_gate_fail_an_error_requirement():
    outliers = add_offset(TRUTH, 3000, IS_OUTLIER)
    tracks = {
        "outliers": outliers,
        "outliers after gaps": outliers.filter(TIME % 10 != 4),
        "outliers with exact duplicates": pl.concat([outliers, TRUTH.with_columns(pl.col("id") + "b")]),
        "ordinary misses": delay_starts(add_offset(TRUTH, 5, True), 3).filter(~IS_OUTLIER),
    }
    checks = check_requirement(TRUTH, tracks, metric="position_error", at_most=300, share=0.9)
    assert get_statuses(checks) == dict.fromkeys(tracks, "fail") | {"ordinary misses": "pass"}


@pytest.mark.parametrize(("limit", "value"), [(8.1, 0), (8.2, 1)])
def test_a_missing_row_counts_as_twice_the_limit(limit, value):
    """(36 x 6^2 + 4 x (2 L)^2) / 39 is L^2 at L = 7.51; with 5 rows missing, at 8.14."""
    tracks = {f"{count} missing": delay_starts(add_offset(TRUTH, 6, True), count) for count in (4, 5)}
    checks = check_requirement(TRUTH, tracks, metric="position_error", at_most=limit, share=0.5)
    assert [check["value"] for check in checks.values()] == [1, value]


def test_short_false_tracks_do_not_raise_a_required_rating():
    truth = build_lanes(30, 100)
    honest = pl.concat([truth, build_false_tracks(truth, 3, 20)])
    tracks = {"honest": honest, "padded": pl.concat([honest, build_false_tracks(truth, 40, 2, "short")])}
    for name, frame in tracks.items():  # alone, with no other tracker to compare it with
        result = summarize_scene(truth, {name: frame}, requirements={"r": {"metric": "rating", "at_least": 0.8}})
        assert (result["trackers"][name]["rating"]["mean"] > 0.8) == (name == "padded")
        assert result["requirements"][0]["status"] == "fail"


def test_the_agreement_must_meet_a_bound_on_the_rating():
    truth = build_lanes(30, 100)
    stray = TRUTH.with_columns(TIME + 40, y=pl.col("y") + 500)  # continues each track, far from any truth
    settings = {"weights": {"maintenance": 0, "error": 0, "false_tracks": 0, "omitted_tracks": 0}}
    requirements = {"r": {"metric": "rating", "at_least": 0.7}}
    tracks = {"exact": truth, "lost": pl.concat([TRUTH, stray])}
    exact, lost = summarize_scene(truth, tracks, requirements=requirements, **settings)["requirements"]
    assert (exact["status"], lost["status"], lost["value"]) == ("pass", "fail", 1)
    assert "agreement must meet the same bound" in lost["detail"]


def test_deleting_the_rows_before_a_gap_does_not_hide_it():
    gap = TRUTH.filter(~TIME.is_between(1, 15))
    tracks = {"gap": gap, "late": gap.filter(TIME > 0), "prompt": delay_starts(TRUTH, 6)}
    checks = check_requirement(TRUTH, tracks, metric="missed_history", at_most=5, share=0.9)
    assert get_statuses(checks) == {"gap": "fail", "late": "fail", "prompt": "pass"}


def test_deleting_a_truths_last_rows_does_not_hide_an_overshoot():
    truth = TRUTH.filter((TIME < 25) | (LANE == 0))
    tracks = {
        "exact": truth.filter(TIME != 24),
        "overshoots": TRUTH,
        "after a gap": TRUTH.filter(TIME != 24),
        "after a long gap": TRUTH.filter(~TIME.is_between(17, 24)),
    }
    checks = check_requirement(truth, tracks, metric="overshoot", at_most=3, share=0.9)
    assert get_statuses(checks) == dict.fromkeys(tracks, "fail") | {"exact": "pass"}
    assert {check["n"] for check in checks.values()} == {29}


def test_deleting_the_row_before_an_outbreak_does_not_hide_it():
    diverging = add_offset(TRUTH, 500, TIME.is_between(20, 22))
    tracks = {"diverges": diverging, "after a gap": diverging.filter(TIME != 19), "exact": TRUTH}
    checks = check_requirement(TRUTH, tracks, metric="divergence_length", at_most=2, share=0.9)
    assert get_statuses(checks) == dict.fromkeys(tracks, "fail") | {"exact": "pass"}


@pytest.mark.parametrize(
    "requirement",
    [
        {"metric": "association_changes", "at_most": 0, "share": 0.9},
        {"metric": "id_switches", "at_most": 10},
        {"metric": "agreement", "at_least": 0.6},
        {"metric": "idf1", "at_least": 0.6},
    ],
)
def test_deleting_a_truths_second_track_does_not_hide_the_change(requirement):
    broken = TRUTH.with_columns(pl.col("id") + (TIME >= 20).cast(pl.String))
    tracks = {"broken": broken, "first half": broken.filter(TIME < 20), "exact": TRUTH}
    statuses = get_statuses(check_requirement(TRUTH, tracks, **requirement))
    assert [name for name, status in statuses.items() if status == "pass"] == ["exact"]


def test_a_result_stored_without_errors_by_truth_is_judged_from_its_samples():
    tracks = {
        "exact": delay_starts(TRUTH, 2),
        "outliers": add_offset(TRUTH, 3000, IS_OUTLIER),
        "short": delay_starts(TRUTH, 20),
    }
    requirements = {
        metric: {"metric": metric, "at_most": 4, "share": 0.8}
        for metric in ("position_error", "speed_error", "heading_error")
    }
    result = assess_scene(TRUTH, tracks, requirements=requirements)
    columns = ["dataset", "tracker", "id", "start", "end", "rows", "covered", "held", "redundant", "track"]
    sources = result.merged.sources | {"truths": lambda: result.table("truths").select(columns)}
    stored = trackassess.Result(MergedResults(result.merged.jobs, sources), result.config, result.families)
    statuses = [check["status"] for check in stored.summary()["requirements"]]
    assert statuses == ["pass", "fail", "fail"] * 3
