"""A tracker cannot choose its steps, and a copy of the truth has no fault at any step length."""

import numpy as np
import polars as pl
import pytest

import trackassess
from tests.support import concat_rows, make_object_rows, run_tat, run_tat_json
from trackassess import InputError
from trackassess.gate import check

REQUIREMENTS = {"update": {"metric": "missed_history", "at_most": 3, "share": 0.5}}


def compute_summary(truth, tracks, step_seconds=None, metrics="rating,clear,hota", **settings):
    config = {"sensor": {"sigma": 10, "step_seconds": step_seconds}, **settings}
    tracks = tracks if isinstance(tracks, dict) else {"a": tracks}
    return trackassess.assess(truth, tracks, config, metrics).summary()


def get_steps(summary):
    (dataset,) = summary["datasets"].values()
    return dataset["steps"], dataset["step_seconds"]


def get_mota(summary):
    return summary["trackers"]["a"]["standard"]["mota"]


def make_flights(times, count=8):
    return concat_rows(*(make_object_rows(f"F{k}", times, x=lambda t: 20 * t, y=1000 * k) for k in range(count)))


def test_a_tracker_that_skips_scans_is_an_error_until_the_step_is_given(tmp_path):
    make_object_rows("T", range(31)).write_csv(tmp_path / "truth.csv")
    make_object_rows("1", range(0, 31, 10)).write_csv(tmp_path / "a.csv")
    command = ("assess", "truth.csv", "a.csv", "--sigma", 10, "--metrics", "clear")
    message = " ".join(run_tat(*command, cwd=tmp_path, status=2).stderr.split())
    assert all(part in message for part in ("multiples of 10 s", "every 1 s", "--step-seconds"))
    assert get_mota(run_tat_json(*command, "--step-seconds", 1, cwd=tmp_path)) == pytest.approx(4 / 31)


def test_every_third_scan_fails_a_requirement_at_the_sensor_period():

    truth, tracks = make_flights(range(0, 200, 4)), make_flights(range(0, 200, 12))
    with pytest.raises(InputError, match=r"multiples of 12 s.*every 4 s"):
        compute_summary(truth, tracks, requirements=REQUIREMENTS)
    config = {"sensor": {"sigma": 10, "step_seconds": 4}, "requirements": REQUIREMENTS}
    result = trackassess.assess(truth, {"skips": tracks, "full": truth}, config)
    statuses = {each["tracker"]: each["status"] for each in check(result, None)["checks"]}
    assert statuses == {"skips": "fail", "full": "pass"}


def test_tracks_with_different_phases_and_multiples_are_ambiguous_too():
    tracks = concat_rows(make_object_rows("1", [0, 6, 18]), make_object_rows("2", [1, 10, 13], y=1000))
    with pytest.raises(InputError, match="multiples of 3 s"):
        compute_summary(make_flights(range(20), 2), tracks)


@pytest.mark.parametrize("uneven", [False, True])
def test_shared_scans_are_the_steps_however_few_the_tracker_reports_in(uneven):
    times = np.cumsum(np.random.default_rng(0).uniform(0.7, 1.3, 31)) if uneven else np.arange(31)
    summary = compute_summary(make_object_rows("T", times), make_object_rows("1", times[[0, 10, 20, 29]]))
    assert get_steps(summary)[0] == 31
    assert get_mota(summary) == pytest.approx(4 / 31)
    assert any("is scored on the truth's scans" in notice for notice in summary["notices"])


def test_one_row_tracks_between_scans_do_not_give_a_tracker_its_own_clock():
    false_tracks = [make_object_rows(f"false{k}", [k + 0.5], x=9000) for k in range(20)]
    with pytest.raises(InputError, match="multiples of 10 s"):
        compute_summary(
            make_object_rows("T", range(31)), concat_rows(make_object_rows("1", range(0, 31, 10)), *false_tracks)
        )


def test_a_copy_of_an_irregular_truth_is_never_ambiguous():
    truth = concat_rows(
        make_object_rows("A", [0, 2]), make_object_rows("B", [1], y=500), make_object_rows("C", [10, 15], y=1000)
    )
    assert get_steps(compute_summary(truth, truth))[1] == 2  # the lower median of the intervals, 2 and 5 s


def test_a_declared_step_decides_where_both_files_are_slower():
    truth = make_object_rows("T", range(0, 31, 10))
    summary = compute_summary(truth, truth, step_seconds=1)
    assert get_steps(summary) == (31, 1)
    assert get_mota(summary) == pytest.approx(4 / 31)


@pytest.mark.parametrize(("period", "offset"), [(0.5, 0), (2.5, 0), (4, 0.3)])
def test_a_sensor_with_its_own_clock_sets_the_step(period, offset):
    summary = compute_summary(make_object_rows("T", range(41)), make_object_rows("1", np.arange(offset, 40.1, period)))
    assert get_steps(summary)[1] == period


def test_a_requirement_needs_a_declared_step_if_the_tracker_is_much_slower_than_the_truth(tmp_path):
    truth, slow = make_flights(range(60)), make_flights(np.arange(0.3, 59, 4))
    expected = r"requirements\.update.*every 4 s and the truth every 1 s.*--step-seconds"
    with pytest.raises(InputError, match=expected):
        compute_summary(truth, slow, requirements=REQUIREMENTS)
    trackassess.assess(truth, {"a": slow}, {"sensor": {"sigma": 10}}, out=tmp_path / "result")
    with pytest.raises(InputError, match=expected):
        trackassess.rate(tmp_path / "result", config={"requirements": REQUIREMENTS})
    assert get_steps(compute_summary(truth, slow, 4, requirements=REQUIREMENTS))[1] == 4
    similar = make_flights(np.arange(0.3, 59, 1.4))
    assert get_steps(compute_summary(truth, similar, requirements=REQUIREMENTS))[1] == pytest.approx(1.4)


def make_random_truth(random, period):
    """Curved paths that start and end at any scan; some are shorter than a step, and some have a hole."""
    paths = []
    for number in range(14):
        scans = random.integers(0, 50) + np.arange(random.choice([1, 2, 5, 30, 60]))
        if len(scans) > 20 and random.random() < 0.5:
            scans = np.delete(scans, range(8, 8 + random.integers(1, 12)))
        velocity = random.normal(0, 15, (2, 1)) + random.normal(0, 2, (2, len(scans))).cumsum(axis=1)
        position = random.uniform(0, 3000, (2, 1)) + velocity.cumsum(axis=1) * period
        columns = dict(zip(("x", "y", "vx", "vy"), [*position.tolist(), *velocity.tolist()], strict=True))
        paths.append(make_object_rows(f"T{number}", scans * period, **columns))
    return concat_rows(*paths)


@pytest.mark.parametrize("seed", range(24))
def test_a_copy_of_the_truth_has_no_fault_at_any_step_from_its_period_up(seed):
    random = np.random.default_rng(seed)
    period = float(random.choice([0.1, 1, 4]))
    truth = make_random_truth(random, period)
    ratio = (1, 1.03, 2, 4, random.uniform(1, 2), random.uniform(2, 25))[seed % 6]
    config = {"sensor": {"sigma": 10, "step_seconds": period * ratio}}
    metrics = "rating,clear,identity,hota,gospa,ospa,ospa2,tgospa,siap"
    result = trackassess.assess(truth, {"a": truth}, config, metrics)
    tracker = result.summary()["trackers"]["a"]

    assert tracker["rows"] == {"covered": 1, "held": 1, "stray": 0, "redundant": 0, "agreement": 1}
    faults = result.samples["value"] - (result.samples["metric"] == "number_associated")
    assert faults.abs().max() < 1e-6
    assert tracker["rating"]["mean"] == pytest.approx(1)
    expected = dict.fromkeys(("mota", "idf1", "hota", "siap_completeness", "siap_ambiguity"), 1)
    expected |= dict.fromkeys(("motp", "gospa", "ospa", "ospa2", "tgospa", "siap_position_accuracy"), 0)
    assert {name: tracker["standard"][name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("step_seconds", [1.3, 2.5, 4])
def test_a_copy_of_the_truth_has_no_fault_at_a_declared_start_and_end_between_its_rows(step_seconds):
    truth = make_random_truth(np.random.default_rng(0), 1)
    standard = compute_summary(truth, truth, step_seconds, start=30.5, end=60.3)["trackers"]["a"]["standard"]
    assert (standard["misses"], standard["false_positives"]) == (0, 0)


def test_a_copy_at_a_long_step_scores_above_a_noisy_tracker_at_that_period():
    truth = concat_rows(*(make_object_rows(f"T{k}", range(k, 30 + 2 * k), y=1000 * k) for k in range(12)))
    noisy = truth.filter(pl.col("time") % 4 == 0).with_columns(pl.col("x") + 9)
    exact, slow = compute_summary(truth, {"exact": truth, "noisy": noisy}, 4)["trackers"].values()
    assert (exact["standard"]["mota"], exact["rows"]["stray"]) == (1, 0)
    assert exact["standard"]["hota"] == 1 > slow["standard"]["hota"]


def test_only_a_final_report_on_an_ending_truth_is_dropped():
    truth = concat_rows(make_object_rows("short", range(7)), make_object_rows("long", range(17), y=1000))
    tracks = concat_rows(
        make_object_rows("ends", range(7)),
        make_object_rows("false", range(7), y=500),
        make_object_rows("overshoots", range(8), x=1),
    )
    tracker = compute_summary(truth, tracks, 4)["trackers"]["a"]
    assert tracker["dropped"]["ends with its truth before the next step"] == 1
    assert tracker["counts"]["stray"] == 3 + 1  # the false track at 0, 4 and 8 s; the overshoot at 8 s


@pytest.mark.parametrize("period", [1, 1.01], ids=["shared_scans", "own_clock"])
def test_damaged_copies_have_the_steps_of_the_original(period):
    truth, original = make_flights(range(80)), make_flights(np.arange(0, 79, period))
    row_index = pl.int_range(pl.len()).over("id")
    copies = {
        "dropped": original.filter(np.random.default_rng(0).random(original.height) > 0.2),
        "late": original.filter(row_index >= 10),
        "early": original.filter(row_index < 40),
        "duplicates": concat_rows(original, original.with_columns(pl.col("id") + "-copy")),
        "false_tracks": concat_rows(
            original, *(make_object_rows(f"false{k}", 5.4 * k + np.arange(3), y=-900) for k in range(12))
        ),
        "latency": original.with_columns(pl.col("time") + 1),
    }
    config = {"sensor": {"sigma": 10}}
    result = trackassess.assess(truth, {"original": original, **copies}, config, "hota")
    assert len({job["steps"] for job in result.merged.jobs}) == 1
    hota = {name: tracker["standard"]["hota"] for name, tracker in result.summary()["trackers"].items()}
    assert hota.pop("original") > max(hota.values())


def make_anchored_ship(rest_seconds=180, drift=0):
    times = [*range(0, 201, 10), *(200 + rest_seconds * k for k in (1, 2))]
    return make_object_rows("ship", times, x=lambda t: 5 * min(t, 200) + drift * max(t - 200, 0) / rest_seconds)


@pytest.mark.parametrize(
    ("rest_seconds", "drift", "settings", "bridged"),
    [
        (180, 0, {}, True),
        (360, 30, {}, True),
        (370, 0, {}, False),
        (180, 45, {}, False),  # the gate is 37 m
        (180, 0, {"max_gap_seconds": 60}, False),
    ],
)
def test_a_hole_of_up_to_six_minutes_at_rest_is_bridged(rest_seconds, drift, settings, bridged):
    ship = make_anchored_ship(rest_seconds, drift)
    times = np.arange(0, ship["time"].max() + 1, 2.5)
    radar = make_object_rows("1", times, x=np.interp(times, ship["time"], ship["x"]).tolist())
    config = {"sensor": {"sigma": 10}, "truth": settings}
    tracker = trackassess.assess(ship, {"a": radar}, config, "rating,clear").summary()["trackers"]["a"]
    false_count = 0 if bridged else 2 * (rest_seconds / 2.5 - 1)
    assert (tracker["standard"]["false_positives"], tracker["counts"]["stray"]) == (false_count, false_count)
    assert tracker["standard"]["misses"] == 0


def test_a_track_row_in_a_hole_is_a_false_positive_on_shared_scans():
    summary = compute_summary(make_object_rows("T", [0, 1, 2, 5, 6, 7]), make_object_rows("1", range(8)))
    assert summary["trackers"]["a"]["standard"]["false_positives"] == 2


def test_only_labelled_frames_are_scored(tmp_path):
    def write_boxes(name, rows):
        lines = (f"{frame},{number},{4 * frame},{100 * number},40,80,1,1,1\n" for frame, number in rows)
        (tmp_path / name).write_text("".join(lines))
        return tmp_path / name

    truth = write_boxes("gt.txt", [(frame, 1) for frame in (1, 11, 21, 31)])
    exact = [(frame, 1) for frame in range(1, 38)]
    tracks = {
        "exact": write_boxes("exact.txt", exact),
        "false": write_boxes("false.txt", exact + [(frame, 2) for frame in range(5, 45)]),
        "resumes": write_boxes("resumes.txt", [row for row in exact if not 2 <= row[0] <= 11]),
        "unlabelled": write_boxes("unlabelled.txt", [row for row in exact if row[0] != 11]),
    }
    summary = trackassess.assess(truth, tracks, None, "rating,clear", format="mot17").summary()
    errors = {
        name: (tracker["standard"]["false_positives"], tracker["standard"]["misses"])
        for name, tracker in summary["trackers"].items()
    }
    assert errors == {"exact": (0, 0), "false": (4, 0), "resumes": (0, 1), "unlabelled": (0, 1)}
    assert summary["trackers"]["exact"]["dropped"] == {"in a frame that the truth does not label": 33}
    assert summary["trackers"]["exact"]["rating"]["mean"] == pytest.approx(1)


@pytest.mark.parametrize("space", ["polar", "boxes"])
def test_a_copy_of_the_truth_has_no_fault_at_a_long_step_in_other_spaces(space):
    truth, sensor = make_random_truth(np.random.default_rng(1), 1), {"step_seconds": 3.7}
    if space == "polar":
        sensor |= {"sigma": {"range": 1, "azimuth": 0.01}, "position": [1500, 1500]}
    else:
        truth = truth.select("time", "id", left="x", top="y", width=5.0, height=9.0)
    tracker = trackassess.assess(truth, {"a": truth}, {"sensor": sensor}, "rating").summary()["trackers"]["a"]
    assert tracker["rows"]["agreement"] == 1
    assert tracker["dropped"]["ends with its truth before the next step"] > 3
