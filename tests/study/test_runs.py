"""Lists and mappings of Monte Carlo runs are assessed as a table with a `dataset` column is."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from stonesoup.types.groundtruth import GroundTruthPath, GroundTruthState
from stonesoup.types.state import State
from stonesoup.types.track import Track

import trackassess

CONFIG = {"standard": {"cutoff": 20}}
TRUTH = pl.DataFrame({"time": range(6), "id": "a", "x": range(6), "y": 0})
RUNS = [TRUTH.with_columns(y=offset) for offset in (1, 2, 3)]


def get_gospa_by_run(truth, tracks, tracker="tracker", **options):
    by_dataset = trackassess.assess(truth, tracks, CONFIG, "gospa", **options).summary()["trackers"][tracker]
    return {name: round(values["gospa"], 9) for name, values in by_dataset["standard_by_dataset"].items()}


def test_runs_give_the_scores_of_a_dataset_column():
    stacked = pl.concat(run.with_columns(dataset=pl.lit(str(index))) for index, run in enumerate(RUNS))
    expected = trackassess.assess(TRUTH, {"a": stacked}, CONFIG, "gospa").scores
    for truth in (TRUTH, [TRUTH] * 3, dict.fromkeys(range(3), TRUTH)):
        for runs in (RUNS, iter(RUNS), [run.lazy() for run in RUNS], dict(reversed(list(enumerate(RUNS))))):
            assert trackassess.assess(truth, {"a": runs}, CONFIG, "gospa").scores.equals(expected)


def test_one_trackers_runs_need_no_name_and_sort_in_order():
    assert list(get_gospa_by_run(TRUTH, RUNS * 4).items())[9:] == [("09", 1), ("10", 2), ("11", 3)]
    assert get_gospa_by_run({"p": TRUTH, "q": RUNS[0]}, {"q": RUNS[2], "p": RUNS[0]}) == {"p": 1, "q": 2}


def test_runs_may_be_files_and_can_be_selected_and_stored(tmp_path):
    paths = [tmp_path / f"{index}.csv" for index in range(3)]
    for run, path in zip(RUNS, paths, strict=True):
        run.write_csv(path)
    assert get_gospa_by_run(TRUTH, {"a": paths}, "a", datasets=["0", "2"], out=tmp_path / "out") == {"0": 1, "2": 3}


@pytest.mark.parametrize("height", [[], [5, 0]], ids=["2-D", "3-D"])
def test_stone_soup_runs_may_be_empty_and_a_list_of_tracks_is_one_run(height):
    def make_object(object_type, state_type, y):
        start = datetime(2030, 1, 1)
        return object_type([state_type([k, 1, y, 0, *height], start + timedelta(seconds=k)) for k in range(6)])

    truth = [make_object(GroundTruthPath, GroundTruthState, 0)]
    runs = [{make_object(Track, State, 1)}, [make_object(Track, State, 2)], set()]
    expected = {"0": 1, "1": 2, "2": pytest.approx(200**0.5)}
    assert get_gospa_by_run(iter(truth), runs) == get_gospa_by_run([truth] * 3, runs) == expected
    assert get_gospa_by_run(truth, runs[1]) == {"data": 2}


@pytest.mark.parametrize(
    ("truth", "tracks", "message"),
    [
        ([TRUTH] * 2, {"a": RUNS}, "2 in the truth .* 3 in the tracks of a"),
        (TRUTH, {"a": RUNS, "b": RUNS[:2]}, "Only one of them has '2'"),
        (TRUTH, {"a": RUNS, "b": TRUTH}, "a single input for the tracks of b"),
        (TRUTH, {"a": {}}, "mapping of runs is empty"),
        (TRUTH, {"a": {1: TRUTH, "1": TRUTH}}, "two runs are called '1'"),
        (TRUTH, {"a": [TRUTH, TRUTH.drop("y")]}, "the tracks of a in run 1"),
    ],
)
def test_invalid_runs_are_rejected(truth, tracks, message):
    with pytest.raises(trackassess.InputError, match=message):
        trackassess.assess(truth, tracks, CONFIG, "gospa")


def test_an_error_names_its_value_of_the_dataset_column():
    rows = pl.DataFrame({"time": range(12), "id": "a", "x": 0.0, "y": 0.0})
    truth = pl.concat(rows.with_columns(dataset=pl.lit(name)) for name in ("monday", "tuesday"))
    tracks = truth.filter((pl.col("dataset") == "monday") | (pl.col("time") % 3 == 0))
    with pytest.raises(trackassess.InputError, match="in data set tuesday: rows come only at multiples of 3 s"):
        trackassess.assess(truth, {"a": tracks}, {"sensor": {"sigma": 1}}, "clear")
