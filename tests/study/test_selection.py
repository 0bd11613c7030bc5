"""Scoring a subset of the data sets gives the values of a study that has only those."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trackassess
from tests.metrics.scenes import make_crowd
from tests.support import run_tat_json

CONFIG = {"sensor": {"sigma": 1, "step_seconds": 1}}
NAMES, SUBSET = ["0000", "0001", "0002"], ["0000", "0002"]
PATTERNS = "truth/{dataset}.csv", "runs/{tracker}/{dataset}.csv"


def make_frames(names):
    return [
        pl.concat(make_crowd(int(name))[role].with_columns(dataset=pl.lit(name)) for name in names) for role in (0, 1)
    ]


def assess_frames(names, **options):
    truth, tracks = make_frames(names)
    return trackassess.assess(truth, {"a": tracks}, CONFIG, "clear", **options)


@pytest.fixture(autouse=True)
def write_study(tmp_path, monkeypatch):
    """The tracker has no file for the data set that is not selected."""
    monkeypatch.chdir(tmp_path)
    for role, (directory, names) in enumerate((("truth", NAMES), ("runs/a", SUBSET))):
        (tmp_path / directory).mkdir(parents=True)
        for name in names:
            make_crowd(int(name))[role].write_csv(f"{directory}/{name}.csv")


def test_files_a_dataset_column_and_a_stored_result_give_the_same_subset():
    expected = assess_frames(SUBSET).scores
    assert_frame_equal(trackassess.assess(*PATTERNS, CONFIG, "clear", datasets=SUBSET).scores, expected)
    assess_frames(NAMES, out="all")
    assert_frame_equal(trackassess.rate("all", datasets=SUBSET).scores, expected)
    assert_frame_equal(assess_frames(NAMES, datasets=SUBSET, out="all").scores, expected)  # not the cached jobs


@pytest.mark.parametrize(
    "text", ["\ufeffname\r\n0002\r\n0000\r\n\r\n", "0000\n0002", "0 empty 000000 000154\n0002 empty 000000 000233\n"]
)
def test_a_seqmap_selects_its_sequences(tmp_path, text):
    (tmp_path / "seqmap").write_bytes(text.encode())
    assert list(trackassess.assess(*PATTERNS, CONFIG, "clear", seqmap="seqmap").summary()["datasets"]) == SUBSET


def test_the_commands_take_a_seqmap_and_a_list(tmp_path):
    (tmp_path / "seqmap").write_text("name\n0000\n0002\n")
    options = "--sigma", 1, "--metrics", "mota", "--seqmap", "seqmap", "--out", "out"
    assert list(run_tat_json("assess", *PATTERNS, *options)["datasets"]) == SUBSET
    assert list(run_tat_json("rate", "out", "--datasets", "0002")["datasets"]) == ["0002"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"datasets": ["0000", "00002"]}, "no data set '00002' among the 3 found. Did you mean '0002'"),
        ({"datasets": []}, "datasets names no data set"),
        ({"seqmap": "absent"}, "absent: No such file"),
        ({"seqmap": "absent", "datasets": "0000"}, "not both"),
    ],
)
def test_an_invalid_selection_is_an_error(options, expected_message):
    assess_frames(NAMES, out="all")
    for call in (
        lambda: trackassess.assess(*PATTERNS, CONFIG, "clear", **options),
        lambda: assess_frames(NAMES, **options),
        lambda: trackassess.rate("all", **options),
    ):
        with pytest.raises(trackassess.AssessError, match=expected_message):
            call()


def test_a_subset_does_not_replace_the_result_that_it_comes_from():
    assess_frames(NAMES, out="all")
    with pytest.raises(trackassess.SettingsError, match="would lose the data sets"):
        trackassess.rate("all", datasets=SUBSET, out="all")
    assert list(trackassess.load("all").summary()["datasets"]) == NAMES
