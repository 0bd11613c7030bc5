import polars as pl
import pytest

import trackassess
from tests.study.studies import SETTINGS, write_study
from tests.support import concat_rows, make_object_rows, run_tat, run_tat_json
from trackassess.core.errors import InputError, SettingsError
from trackassess.study.plan import plan_inputs


def get_metric_ratings(summary):
    return {name: tracker["metrics"] for name, tracker in summary["trackers"].items()}


def test_patterns_a_study_file_and_a_dataset_column_agree(tmp_path):
    by_pattern = trackassess.assess(*write_study(tmp_path), SETTINGS).summary()
    assert list(by_pattern["datasets"]) == ["d0", "d1", "d2"]
    assert list(by_pattern["trackers"]) == ["jumpy", "steady"]

    entries = "".join(
        f'[[datasets]]\nname = "{d}"\ntruth = "gt/{d}.csv"\n'
        f'tracks = {{ steady = "runs/steady/{d}.csv", jumpy = "runs/jumpy/{d}.csv" }}\n'
        for d in ("d2", "d0", "d1")
    )
    (tmp_path / "study.toml").write_text("[sensor]\nsigma = 10\n" + entries)
    assert run_tat_json("assess", tmp_path / "study.toml") == by_pattern

    def read_with_dataset_column(subdirectory):
        files = sorted((tmp_path / subdirectory).iterdir())
        return pl.concat(pl.read_csv(file).with_columns(dataset=pl.lit(file.stem)) for file in files)

    frames = {name: read_with_dataset_column(f"runs/{name}") for name in ("steady", "jumpy")}
    assert get_metric_ratings(
        trackassess.assess(read_with_dataset_column("gt"), frames, SETTINGS).summary()
    ) == get_metric_ratings(by_pattern)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a/pda.csv", "b/jpda.csv.gz"], ["pda", "jpda"]),
        (["old/out/tracks.csv", "new/out/tracks.csv"], ["old", "new"]),
        (["mine=a/tracks.csv", "b/tracks2.csv"], ["mine", "tracks2"]),
    ],
)
def test_trackers_are_named_after_the_distinguishing_path_component(paths, names):
    assert list(plan_inputs("truth.csv", paths).recordings[0].tracks) == names


def test_a_missing_run_is_named_and_nothing_is_rated(tmp_path):
    patterns = write_study(tmp_path)
    (tmp_path / "runs/jumpy/d1.csv").unlink()
    with pytest.raises(InputError, match="tracker 'jumpy' on data set 'd1'"):
        trackassess.assess(*patterns, SETTINGS)


def test_runs_with_no_truth_are_reported(tmp_path):
    patterns = write_study(tmp_path)
    (tmp_path / "gt/d2.csv").unlink()
    notices = trackassess.assess(*patterns, SETTINGS).summary()["notices"]
    assert any("d2" in notice and "no truth" in notice for notice in notices)


def test_clutter_weights_the_false_track_rate(tmp_path):
    truth = make_object_rows("a", range(360))  # a tenth of an hour
    truth.write_csv(tmp_path / "truth.csv")
    for name, false_track_count in (("calm", 1), ("rough", 4)):
        false = [make_object_rows(f"g{n}", range(3), x=1e4 * (n + 1)) for n in range(false_track_count)]
        concat_rows(truth, *false).write_csv(tmp_path / f"{name}.csv")
    entry = '[[datasets]]\nname = "{0}"\ntruth = "truth.csv"\ntracks = {{ t = "{0}.csv" }}\nclutter = {1}\n'
    (tmp_path / "study.toml").write_text(entry.format("calm", 1) + entry.format("rough", 0.5))
    metrics = trackassess.assess(tmp_path / "study.toml", config=SETTINGS).summary()["trackers"]["t"]["metrics"]
    assert metrics["false_track_rate"]["value"] == pytest.approx((1 + 0.5 * 4) / (0.1 + 0.5 * 0.1))


def test_trackers_of_different_periods_are_refused_with_both():
    truth = make_object_rows("a", range(40))
    with pytest.raises(InputError, match=r"'quick' reports every 1 s and 'slow' every 4 s"):
        trackassess.assess(truth, {"quick": truth, "slow": make_object_rows("a", [0.5, 4.5, 8.5])}, SETTINGS)


def test_empty_tracker_changes_neither_steps_nor_criteria():
    def make_moving_rows(times):
        return make_object_rows("a", times, x=lambda time: 10 * time, vx=10, vy=0)

    truth, tracks = (
        make_moving_rows([tenth / 10 for tenth in range(400)]),
        make_moving_rows([second + 0.05 for second in range(39)]),
    )
    alone, both = (
        trackassess.assess(truth, {"t": tracks, **other}, SETTINGS).summary()
        for other in ({}, {"empty": tracks.clear()})
    )
    assert (both["criteria"], both["datasets"]["data"]["steps"]) == (alone["criteria"], 40)


def test_with_no_truth_all_trackers_have_the_same_duration():
    tracks = {"long": make_object_rows("g", range(360)), "brief": make_object_rows("g", range(100, 103))}
    tracks["none"] = empty_rows = tracks["long"].clear()
    summary = trackassess.assess(empty_rows, tracks, SETTINGS).summary()
    rates = {name: metrics["false_track_rate"]["value"] for name, metrics in get_metric_ratings(summary).items()}
    assert rates == pytest.approx({"long": 10, "brief": 10, "none": 0})  # one in a tenth of an hour
    assert any("only false tracks are rated" in notice for notice in summary["notices"])
    assert any("360 s" in notice and "declare" in notice for notice in summary["notices"])


def test_unequal_durations_produce_a_notice():
    truth = make_object_rows("a", [*range(10), *range(100, 110)])
    summary = trackassess.assess(
        truth, {"coasts": make_object_rows("p", range(110)), "rests": truth}, SETTINGS
    ).summary()
    assert any("110 s for coasts but 20 s for rests" in notice for notice in summary["notices"])


def test_reader_notice_names_the_trackers(tmp_path):
    settings = SETTINGS | {"tracks": {"time_offset": 0.001}}
    (notice,) = trackassess.assess(*write_study(tmp_path), settings).summary()["notices"]
    assert notice == "jumpy, steady: Times are moved by +0.001 s."


def test_sigma_override_replaces_that_of_the_study_file(tmp_path):
    write_study(tmp_path, dataset_count=1)
    entry = '[[datasets]]\ntruth = "gt/d0.csv"\ntracks = "runs/steady/d0.csv"\n'
    (tmp_path / "study.toml").write_text("[sensor]\nsigma = { range = 10, azimuth = 1 }\n" + entry)
    result = trackassess.assess(tmp_path / "study.toml", config={"sensor": {"sigma": {"x": 6, "y": 8}}})
    assert result.summary()["criteria"]["position_error"]["baseline"] == 15


def test_mixed_output_kinds_produce_a_notice():
    truth = make_object_rows("a", range(10))
    settings = SETTINGS | {"trackers": {"smoother": {"output": "revised-history"}}}
    summary = trackassess.assess(truth, {"filter": truth, "smoother": truth}, settings).summary()
    assert any("revised-history output (smoother)" in notice for notice in summary["notices"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sensor": {"sigmma": 10}}, "Did you mean 'sigma'"),
        (SETTINGS | {"criteria": {"overshoot": {"goal": 9, "baseline": 3}}}, "goal"),
        (SETTINGS | {"association": {"associate": 12, "diverge": 5}}, "diverge"),
        ({}, "sigma"),
        ({"sigma": 10}, r"such as \[sensor\]"),
        ({"sensor": {"sigma": True}}, "sensor.sigma: give a number, not true"),
        (SETTINGS | {"weights": {"overshoot": False}}, "weights.overshoot: give a number"),
        (SETTINGS | {"start": "10"}, "start: give seconds"),
        (SETTINGS | {"criteria": {"overshoot": 3}}, "criteria.overshoot: Input should be a table"),
        ({"sensor": {"sigma": 1e-300}}, "too small"),
        (SETTINGS | {"association": {"associate": 1e308}}, "too large"),
    ],
)
def test_bad_settings_are_named(settings, message):
    truth = make_object_rows("a", range(10))
    with pytest.raises(SettingsError, match=message):
        trackassess.assess(truth, {"t": truth}, settings)


def test_the_command_prints_one_screen_and_exits_2_on_bad_input(tmp_path):
    write_study(tmp_path, dataset_count=1)
    files = ["gt/d0.csv", "runs/steady/d0.csv", "runs/jumpy/d0.csv"]
    screen = run_tat("assess", *files, "--sigma", 10, cwd=tmp_path).stdout
    assert screen.index("steady") < screen.index("jumpy")
    assert "Why: " in screen and len(screen.splitlines()) <= 25
    assert max(map(len, screen.splitlines())) <= 110

    lines = (tmp_path / files[1]).read_text().splitlines()
    cells = lines[6].split(",")
    lines[6] = ",".join([*cells[:2], "north", *cells[3:]])
    (tmp_path / files[1]).write_text("\n".join(lines))
    message = run_tat("assess", *files, "--sigma", 10, cwd=tmp_path, status=2).stderr
    assert all(part in message for part in (files[1], "7", "north"))


def test_metrics_are_explained():
    assert "Goal 3, baseline 8" in " ".join(run_tat("metrics", "overshoot").stdout.split())
    assert "Did you mean 'overshoot'" in run_tat("metrics", "overshot", status=2).stderr
