"""The amota family, and AB3DMOT's protocol in the format kitti3d."""

import polars as pl
import pytest

import trackassess
from tests.metrics.kitti_scenes import write_kitti_scene
from tests.report.scenes import read_page_data, unpack_json
from tests.support import get_external_path
from trackassess.report import write_report

NAMES = ("samota", "amota", "amotp", "mota", "motp", "false_positives", "misses", "id_switches")
# From eval-ab-3d-mot 2.3.0, through benchmarks/box_3d_peers.py, on the scenes of `write_scenes`.
PEER_VALUES = {
    "merged": [0.7157729, 0.3569231, 0.5773025, 0.7868132, 0.6256888, 30, 40, 27],
    "0002": [0.6138104, 0.3361842, 0.5836828, 0.7850877, 0.6214776, 15, 19, 15],
}


def write_scenes(directory):
    for seed in (1, 2):
        write_kitti_scene(directory, f"000{seed}", 6, 50, seed, has_van_tracks=True)
    return str(directory / "label/{dataset}.txt"), {"it": str(directory / "it/data_0/{dataset}.txt")}


def assess_tracker(truth, tracks, config=None, **options):
    return trackassess.assess(truth, tracks, config, metrics="amota", **options).summary()["trackers"]["it"]


def test_kitti3d_equals_the_peer_merged_and_by_sequence(tmp_path):
    scores = assess_tracker(*write_scenes(tmp_path), format="kitti3d")
    for dataset, expected in PEER_VALUES.items():
        values = scores["standard_by_dataset"].get(dataset, scores["standard"])
        assert [values[name] for name in NAMES] == pytest.approx(expected, abs=1e-6)


def test_kitti3d_gives_the_peers_values_on_recordings():
    paths = (str(get_external_path("real/kitti3d") / name / "{dataset}.txt") for name in ("gt", "AB3DMOT"))
    values = assess_tracker(next(paths), {"it": next(paths)}, format="kitti3d")["standard"]
    assert [values[name] for name in NAMES[:3]] == pytest.approx([0.7274, 0.3674, 0.6672], abs=5e-5)
    assert [values[name] for name in NAMES[3:]] == pytest.approx([0.803249, 0.723566, 52, 57, 0], abs=5e-7)


def test_each_class_equals_a_run_on_that_class(tmp_path):
    inputs = write_scenes(tmp_path)
    for path in tmp_path.rglob("*.txt"):
        lines = path.read_text().splitlines()
        path.write_text(
            "\n".join(lines + [line.replace(" Car ", "99999 Pedestrian ") for line in lines[::2] if " Car " in line])
        )
    by_class = assess_tracker(*inputs, {"class": "all"}, format="kitti3d")["standard_by_class"]
    assert list(by_class) == ["car", "pedestrian"]
    for name, values in by_class.items():
        assert values == pytest.approx(assess_tracker(*inputs, {"class": name}, format="kitti3d")["standard"])


def test_depth_error_is_seen_only_in_3d(tmp_path):
    truth, tracks = write_kitti_scene(tmp_path, "0000", 3, 30, 0)
    rows = [line.split() for line in truth.read_text().splitlines() if " Car " in line]

    def write_tracks(depth_error):
        tracks.write_text(
            "\n".join(" ".join([*row[:15], str(float(row[15]) + depth_error), row[16], "1"]) for row in rows)
        )
        return {"it": tracks}

    assert assess_tracker(truth, write_tracks(0), format="kitti3d")["standard"]["samota"] == 1
    assert assess_tracker(truth, write_tracks(50), format="kitti3d")["standard"]["matches"] == 0
    summary = trackassess.assess(truth, {"it": tracks}, metrics="clear", format="kitti").summary()
    assert summary["trackers"]["it"]["standard"]["mota"] == 1
    assert any("image boxes" in notice and "kitti3d" in notice for notice in summary["notices"])


def test_kitti3d_rejects_placeholder_boxes_and_scores_an_empty_file(tmp_path):
    truth, tracks = write_kitti_scene(tmp_path, "0000", 3, 30, 0)
    tracks.write_text("0 1 Car 0 0 0 10 10 90 90 -1 -1 -1 -1000 -1000 -1000 -10 1\n")
    with pytest.raises(trackassess.InputError, match="use --format kitti"):
        assess_tracker(truth, {"it": tracks}, format="kitti3d")
    tracks.write_text("0 1 Car 0 0 0 -1 -1 -1 -1 1.5 1.7 4 0 1.6 90 0 1\n")  # a ghost with no image box
    assert assess_tracker(truth, {"it": tracks}, format="kitti3d")["standard"]["false_positives"] == 1
    tracks.write_text("")
    values = assess_tracker(truth, {"it": tracks}, format="kitti3d")["standard"]
    assert [values[name] for name in NAMES[:4]] == [0, 0, 0, 0]


def create_rows(offsets, is_image):
    rows = pl.DataFrame({"time": range(20)}).join(pl.DataFrame({"x": offsets, "id": range(len(offsets))}), how="cross")
    return rows.rename({"x": "left"}).with_columns(top=0, width=4, height=4) if is_image else rows.with_columns(y=0)


@pytest.mark.parametrize(("is_image", "amotp"), [(False, (1 + 1 + 1 + 2) / 4), (True, 0.6 * 3 / 4)])
def test_worked_case_for_points_and_image_boxes(is_image, amotp):
    """Four truths. In order of score, the tracks are true, true, false and true; so MOTA is 1/4, 1/2, 1/2 and 0."""
    truth = create_rows([10, 20, 30, 40], is_image)
    tracks = create_rows([11, 21, 90, 31], is_image).with_columns(confidence=5 - pl.col("id") + pl.col("time") % 3)
    config = {"standard": {"cutoff": 0.5 if is_image else 2}}
    values = assess_tracker(truth, {"it": tracks}, config)["standard"]
    samota = (20 + sum(20 / level for level in range(21, 31))) / 40
    assert [values[name] for name in NAMES[:3]] == pytest.approx([samota, 1.25 / 4, amotp])
    scores = assess_tracker(truth, {"it": tracks.drop("confidence")}, config)
    assert scores["standard"]["samota"] is None
    assert "confidence" in scores["standard_reasons"]["samota"]


def test_report_draws_footprints_of_a_stored_result(tmp_path):
    truth, tracks = write_kitti_scene(tmp_path, "0000", 3, 30, 0)
    output_directory = tmp_path / "result"
    result = trackassess.assess(truth, {"it": tracks}, metrics="rating,amota", format="kitti3d", out=output_directory)
    stored = trackassess.load(output_directory)
    assert stored.summary()["trackers"]["it"]["standard"] == result.summary()["trackers"]["it"]["standard"]
    cases = read_page_data(write_report(output_directory))["drill"]["cases"]
    traces = [trace for case in cases for trace in unpack_json(case["closeups"][0])[0]["data"]]
    assert {trace["x"].index(None) for trace in traces if trace["meta"] == "box"} == {5}  # closed quadrilaterals
