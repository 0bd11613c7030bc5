"""Ordinary files and frames of boxes, in and near the benchmarks' formats."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import trackassess
from trackassess.core.errors import AssessError

FRAMES = range(1, 21)
MOT_LABELS = ["frame", "id", "left", "top", "width", "height", "confidence", "class", "visibility"]


def make_rows(frames=FRAMES, classes=(1, 1, 1), transform=lambda *box: box):
    return [
        [frame, index + 1, *transform(100 + 200 * index + 4 * frame, 50 + 30 * index, 40, 80), 1, class_number, 1]
        for frame in frames
        for index, class_number in enumerate(classes)
    ]


def make_static_rows(object_id, left, size, flag, class_number):
    return [[frame, object_id, left, 500, size, size, flag, class_number, 1] for frame in FRAMES]


def write_rows(path, rows, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.fixture
def assess_rows(tmp_path):
    def assess_boxes(truth, tracks, format="mot17", seqinfo=None, **config):
        separator = " " if format == "kitti" else ","
        truth_path = write_rows(tmp_path / "sequence/gt/gt.txt", truth, separator)
        if seqinfo:
            (tmp_path / "sequence/seqinfo.ini").write_text(seqinfo)
        tracks_path = write_rows(tmp_path / "it.txt", tracks, separator)
        return trackassess.assess(truth_path, tracks_path, config, "clear", format).summary()["trackers"]["it"]

    return assess_boxes


def test_world_coordinates_are_points(assess_rows):
    def make_points(offset):
        return [[frame, 1, -1, -1, -1, -1, 1, frame + offset, 5, 0] for frame in FRAMES]

    scores = assess_rows(make_points(0), make_points(0.5), "mot15", standard={"cutoff": 1})["standard"]
    assert (scores["mota"], scores["motp"]) == (1, 0.5)
    assert assess_rows(make_points(0), [], "mot15", standard={"cutoff": 1})["standard"]["misses"] == 20


@pytest.mark.parametrize("seqinfo", ["[Sequence]\nseqLength=20\n", "[Sequence]\nframeRate=\n", "name=s\n"])
def test_seqinfo_needs_no_frame_rate(assess_rows, seqinfo):
    assert assess_rows(make_rows(), make_rows(), seqinfo=seqinfo)["standard"]["mota"] == 1


def test_frames_outside_the_sequence_are_an_error(assess_rows):
    with pytest.raises(AssessError, match=r"row 1: frame 0 is outside.*from 0"):
        assess_rows(make_rows(), make_rows(range(20)))
    assert assess_rows(make_rows(range(20)), make_rows(range(20)))["standard"]["mota"] == 1
    assert assess_rows(make_rows(), make_rows(range(1, 22)))["standard"]["false_positives"] == 3
    with pytest.raises(AssessError, match=r"frame 21 is outside.*seqLength"):
        assess_rows(make_rows(), make_rows(range(1, 22)), seqinfo="[Sequence]\nseqLength=20\nframeRate=1\n")
    assert assess_rows(make_rows(), make_rows(range(1, 22)), end=20)["standard"]["mota"] == 1


def test_unconfirmed_rows_are_dropped_and_counted(assess_rows):
    tracks = [[frame, -1 if frame < 3 else object_id, *cells] for frame, object_id, *cells in make_rows()]
    actual = assess_rows(make_rows(), tracks)
    assert (actual["standard"]["mota"], actual["standard"]["id_switches"]) == (pytest.approx(0.9), 0)
    assert actual["dropped"] == {"unconfirmed (id -1)": 6}


def test_only_labelled_frames_are_scored(assess_rows):
    assert assess_rows(make_rows(range(1, 62, 10)), make_rows(range(1, 62)))["standard"]["mota"] == 1


def test_class_0_is_the_pedestrian_of_coco(assess_rows):
    tracks = make_rows(classes=(0, 0, 0)) + make_static_rows(8, 900, 40, 1, 1) + make_static_rows(9, 1200, 40, 1, 2)
    assert assess_rows(make_rows(), tracks)["standard"]["mota"] == 1


@pytest.mark.parametrize("classes", [(1, 2, 3), (1, 2, 19), (0, 1, 2)])
def test_own_classes_are_scored_by_number(assess_rows, classes):
    truth = make_rows(classes=classes)
    by_class = assess_rows(truth, truth, **{"class": "all"})["standard_by_class"]
    assert {name: scores["mota"] for name, scores in by_class.items()} == dict.fromkeys(map(str, classes), 1)
    for number in classes:
        for tracks in (truth, make_rows(classes=(-1, -1, -1))):
            scores = assess_rows(truth, tracks, **{"class": number})["standard"]
            assert (scores["matches"], scores["mota"]) == (20, 1)


@pytest.mark.parametrize("config", [{}, {"class": 4}, {"class": "car"}, {"class": "all"}])
def test_visdrone_excuses_boxes_in_ignored_regions(assess_rows, config):
    cars = make_rows(classes=(4, 4, 4))
    regions = make_static_rows(0, 850, 250, 0, 0) + make_static_rows(0, 1500, 250, 0, 0)
    tracks = cars + make_static_rows(8, 900, 40, 1, 4) + make_static_rows(9, 1200, 40, 1, 4)
    scores = assess_rows(cars + regions, tracks, "visdrone", **config)["standard_by_class"]["car"]
    assert (scores["matches"], scores["misses"], scores["false_positives"]) == (60, 0, 20)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda x, y, w, h: (x, y, x + w, y + h), "corners"),
        (lambda x, y, w, h: (x + w / 2, y + h / 2, w, h), "centres"),
        (lambda x, y, w, h: (y, x, h, w), "swapped"),
        (lambda x, y, w, h: (x / 3, y / 2, w / 3, h / 2), "about 3 and y by about 2"),
        (lambda x, y, w, h: (x / 1920, y / 1080, w / 1920, h / 1080), "normalized"),
        (lambda x, y, w, h: (0, 0, 90, 90), "placeholder boxes"),
    ],
)
def test_another_layout_or_scale_is_an_error(assess_rows, transform, message):
    with pytest.raises(AssessError, match=message):
        assess_rows(make_rows(), make_rows(transform=transform))
    with pytest.raises(AssessError):
        assess_rows(make_rows(transform=transform), make_rows())


def test_a_poor_tracker_is_scored(assess_rows):
    tracks = make_rows(transform=lambda x, y, w, h: (x + 25, y, w, h))
    assert assess_rows(make_rows(), tracks)["standard"]["mota"] == -1


@pytest.mark.parametrize("suffix", [[], [7]])
def test_yolo_labels_are_an_error(assess_rows, suffix):
    with pytest.raises(AssessError, match="YOLO labels"):
        assess_rows(make_rows(), [[" ".join(map(str, [0, 0.0625, 0.08, 0.02, 0.07, *suffix]))]])


def test_a_study_may_have_side_files_and_an_empty_truth_file(tmp_path):
    for name, truth in (("a", make_rows()), ("b", [])):
        write_rows(tmp_path / f"gt/{name}.txt", truth)
        write_rows(tmp_path / f"it/{name}.txt", make_rows())
    for side_file in ("it/pedestrian_summary.txt", "eval/pedestrian_summary.txt", "gt/seqmap.txt"):
        write_rows(tmp_path / side_file, [["name"], ["a"]])
    result = trackassess.assess(
        tmp_path / "gt/{dataset}.txt", tmp_path / "{tracker}/{dataset}.txt", None, "clear", "mot17"
    )
    scores = result.summary()["trackers"]["it"]["standard"]
    assert (scores["matches"], scores["false_positives"]) == (60, 60)


@pytest.mark.parametrize("settings", [{"where": {"id": 1}}, {"columns": {"id": "3"}}, {"sheet": "a"}])
def test_a_reading_setting_without_effect_is_an_error(tmp_path, settings):
    path = write_rows(tmp_path / "gt.txt", make_rows())
    with pytest.raises(AssessError, match="has no effect"):
        trackassess.assess(path, path, {"tracks": settings}, "clear", "mot17")


FRAME_VARIANTS = {
    "polars, positional": lambda rows: pl.DataFrame(rows, orient="row"),
    "polars, named": lambda rows: pl.DataFrame(rows, MOT_LABELS, orient="row"),
    "polars, reordered": lambda rows: pl.DataFrame(rows, MOT_LABELS, orient="row").select(MOT_LABELS[::-1]).lazy(),
    "polars, time": lambda rows: pl.DataFrame(rows, ["time", *MOT_LABELS[1:]], orient="row"),
    "pandas, positional": pd.DataFrame,
    "pandas, py-motmetrics": lambda rows: pd.DataFrame(
        rows, columns=["FrameId", "Id", "X", "Y", "Width", "Height", "Confidence", "ClassId", "Visibility"]
    ).set_index(["FrameId", "Id"]),
    "pandas, unknown names": lambda rows: pd.DataFrame(rows, columns=list("abcdefgij")),
    "numpy": lambda rows: np.array(rows, dtype=float),
}


@pytest.mark.parametrize("variant", FRAME_VARIANTS)
def test_a_format_applies_to_frames(assess_rows, variant):
    truth = make_rows() + make_static_rows(8, 900, 40, 0, 7) + make_static_rows(9, 1200, 40, 0, 3)
    tracks = make_rows(classes=(-1, -1)) + make_static_rows(8, 900, 40, 1, -1)
    actual = trackassess.assess(*map(FRAME_VARIANTS[variant], (truth, tracks)), None, "clear", "mot17").summary()
    assert actual["trackers"]["tracker"]["standard"] == assess_rows(truth, tracks)["standard"]
    assert actual["trackers"]["tracker"]["standard"]["mota"] == pytest.approx(2 / 3)


def test_a_frame_that_lost_its_first_row_to_the_header_is_an_error(tmp_path):
    frame = pd.read_csv(write_rows(tmp_path / "gt.txt", make_rows()))
    with pytest.raises(AssessError, match="header=None"):
        trackassess.assess(frame, frame, None, "clear", "mot17")


@pytest.mark.parametrize("format", ["mot17", "csv"])
def test_a_format_without_effect_is_an_error(format):
    frame = pl.DataFrame(make_rows(), MOT_LABELS, orient="row").select(pl.exclude("frame"), time=pl.col("frame") / 30)
    with pytest.raises(AssessError, match="has no effect"):
        trackassess.assess(frame, frame, None, "clear", format)
