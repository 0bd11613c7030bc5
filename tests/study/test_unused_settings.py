"""A reading setting must apply to one of the files that it covers."""

import pytest

import trackassess
from tests.io.reading import write_file
from trackassess.config import load_config
from trackassess.core.errors import SettingsError
from trackassess.diagnostics.inspection import convert_table

SECONDS = "time,id,x,y\n1709640000,a,0,0\n1709640001,a,5,0\n"
LOCAL_TIMES = "time,id,x,y\n2024-03-05 13:00:00,a,0,0\n2024-03-05 13:00:01,a,5,0\n"
OSLO = {"time_zone": "Europe/Oslo"}


def compute_motas(directory, texts, **config):
    paths = {name: write_file(directory, text, f"{name}.csv") for name, text in texts.items()}
    truth = write_file(directory, SECONDS, "truth.csv")
    result = trackassess.assess(truth, paths, config={"standard": {"cutoff": 1}, **config}, metrics=["clear"])
    return [tracker["standard"]["mota"] for tracker in result.summary()["trackers"].values()]


@pytest.mark.parametrize(
    "settings",
    [
        *({"units": {"speed": "knots"}}, {"units": {"velocity": "knots"}}, {"sheet": "a"}, {"edition": "0.23"}),
        *(OSLO, {"day_first": True}, {"step_seconds": 2}, {"one_object": True}, {"clock": "mm:ss"}),
    ],
)
def test_setting_without_effect_is_rejected(tmp_path, settings):
    with pytest.raises(SettingsError, match=rf"\[truth\]: {next(iter(settings))}\S* has no effect on .*truth.csv"):
        compute_motas(tmp_path, {"a": SECONDS}, truth=settings)


def test_general_setting_may_apply_to_another_file(tmp_path):
    texts = {"a": SECONDS, "b": LOCAL_TIMES}
    assert compute_motas(tmp_path, texts, tracks=OSLO) == [1, 1]
    with pytest.raises(SettingsError, match=r"\[trackers.a\]: time_zone has no effect"):
        compute_motas(tmp_path, texts, trackers={"a": OSLO, "b": OSLO})


def test_converted_file_is_read_under_its_original_settings(tmp_path):
    config = load_config({"tracks": OSLO})
    converted = convert_table(str(write_file(tmp_path, LOCAL_TIMES)), "tracks", config)
    assert compute_motas(tmp_path, {"b": converted.frame.drop("row").write_csv()}, tracks=OSLO) == [1]
    with pytest.raises(SettingsError, match="time_zone has no effect"):
        convert_table(str(write_file(tmp_path, SECONDS)), "tracks", config)
