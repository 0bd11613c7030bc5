"""MOTChallenge and KITTI text, and those benchmarks' rules for distractors."""

import pytest

import trackassess
from tests.metrics.scenes import assert_close
from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.io import read_table

TRUTH = "1,1,10.5,10,50,100,1,1,1\n2,1,12.5,10,50,100,1,1,1\n3,1,14.5,10,50,100,1,1,1\n"
TRACKS = "1,7,10.5,10,50,80,0.9,-1,-1,-1\n2,7,12.5,10,50,80,0.9,-1,-1,-1\n3,8,14.5,10,50,80,0.9,-1,-1,-1\n"


@pytest.fixture
def assess(tmp_path):
    def assess_text(truth, tracks, format="mot17", **config):
        paths = tmp_path / "sequence" / "gt" / "gt.txt", tmp_path / "it.txt"
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, (truth, tracks), strict=True):
            path.write_bytes(text.encode())
        return trackassess.assess(paths[0], {"it": paths[1]}, config, "clear", format).summary()

    return assess_text


def get_scores(summary):
    return summary["trackers"]["it"]["standard"]


TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "padded": lambda text: text.replace(",", ", "),
    "spaces": lambda text: text.replace(",", " "),
    "tabs": lambda text: text.replace(",", "\t"),
    "european": lambda text: text.replace(",", ";").replace(".", ","),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,,\n\n"),
    "title and header": lambda text: "Run 4\nframe,id,bb_left,bb_top,bb_width,bb_height,conf,class,v\n" + text,
    "ids as floats": lambda text: text.replace("2,7,", "2,7.0,").replace("2,1,", "2.0,1e0,"),
    "a quoted id": lambda text: text.replace("2,7,", '2,"7",'),
    "a separator at each end": lambda text: text.replace("\n", ",\n"),
    "a title with numbers": lambda text: "Run 4 of 2024\n2024-03-01 10:00\n" + text,
    "more columns": lambda text: text.replace("\n", ",0.1,0.2,0.3\n"),
    "repeated": lambda text: text + text,
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variants_give_the_same_scores(assess, variant):
    actual = get_scores(assess(*map(TEXT_VARIANTS[variant], (TRUTH, TRACKS))))
    assert_close(actual, {"matches": 3, "id_switches": 1, "motp": 0.8, "false_positives": 0})


@pytest.mark.parametrize(
    ("truth", "format", "cause"),
    [
        ("", "mot17", "has no rows"),
        ("\0\1\2\3", "mot17", "binary"),
        (TRUTH + "4,1,10\n", "mot17", "row 4"),
        (TRUTH + "4,1,ten,10,50,100,1,1,1\n", "mot17", "row 4: left is 'ten'"),
        (TRUTH + "4,1,10,10,-5,100,1,1,1\n", "mot17", "negative"),
        (TRUTH + "4.5,1,10,10,5,100,1,1,1\n", "mot17", "whole number"),
        ("1;1;1.686;387;171;345;1;1;1\n", "mot17", "thousands"),
        ("#DIV/0!" + TRUTH[1:], "mot17", "row 1: frame"),
        (TRUTH[1:], "mot17", "row 1: frame"),
        ("1,1\n" + TRUTH, "mot17", "row 1: line"),
        ("1,2,left,top,wide,tall\n" + TRUTH, "mot15", "row 1: left"),
        ("x1,2,10,ten,50,100\n" + TRUTH, "mot15", "row 1: frame"),
        (TRUTH + TRUTH.replace("\n", "", 1), "mot17", "row 4: .* two rows joined"),
        ("1,1,10,5,10,5,50,5,99,5,1,1,1\n" + TRUTH, "mot17", "row 1: .* decimals set off by commas"),
        (TRUTH + '4,1,10,10,5,"', "mot17", "row 4: height"),
        ("id,frame,x,y,w,h\n" + TRUTH, "mot17", "header"),
        (TRACKS, "mot17", "use --format mot15"),
        (TRACKS, "kitti", "MOTChallenge text"),
    ],
)
def test_bad_truth_is_refused_with_its_cause(assess, truth, format, cause):
    with pytest.raises(AssessError, match=cause):
        assess(truth, TRACKS, format)


@pytest.mark.parametrize("format", ["mot17", "kitti"])
def test_an_empty_track_file_misses_everything(assess, format):
    truth = (
        TRUTH + "1,2,300,10,50,100,0,8,1\n"
        if format == "mot17"
        else format_kitti_row(1, "Car", 0) + format_kitti_row(2, "Van", 200)
    )
    assert get_scores(assess(truth, "", format))["recall"] == 0


def test_a_line_taken_for_a_title_is_counted(tmp_path):
    (tmp_path / "it.txt").write_text("Run 4\n" + TRACKS)
    config = load_config({"format": "mot17"})
    assert read_table(tmp_path / "it.txt", "tracks", config.tracks, config).dropped == {"title or header": 1}


def test_the_frame_rate_holds_for_both_files(assess, tmp_path):
    def get_step_seconds(summary):
        assert get_scores(summary)["matches"] == 3
        return next(iter(summary["datasets"].values()))["step_seconds"]

    assert get_step_seconds(assess(TRUTH, TRACKS)) == 1 / 30
    info = tmp_path / "sequence" / "seqinfo.ini"
    info.write_text("[Sequence]\nframeRate=14\n")
    assert get_step_seconds(assess(TRUTH, TRACKS)) == 1 / 14
    assert get_step_seconds(assess(TRUTH, TRACKS, sensor={"frame_rate": 5})) == 1 / 5
    info.write_text("[Sequence]\nframeRate=fast\n")
    summary = assess(TRUTH, TRACKS)
    assert get_step_seconds(summary) == 1 / 30
    assert any("no usable frameRate" in notice for notice in summary["notices"])


@pytest.mark.parametrize(
    ("format", "kind", "false"), [("mot17", 8, 0), ("mot17", 3, 1), ("mot17", 6, 1), ("mot20", 6, 0)]
)
def test_only_a_distractor_excuses_its_box(assess, format, kind, false):
    box = "1,9,300,10,50,100,1,-1,-1,-1\n"
    actual = get_scores(assess(TRUTH + f"1,2,300,10,50,100,0,{kind},1\n", TRACKS + box + box, format))
    assert_close(actual, {"matches": 3, "misses": 0, "false_positives": false})


def format_kitti_row(name, kind, left, height=50, occluded=0):
    return f"0 {name} {kind} 0 {occluded} 0 {left} 0 {left + 60} {height} 1 1 1 0 0 0 0\n"


@pytest.mark.parametrize("gap", [" ", "  ", "\t"])
def test_kitti_rules_excuse_distractors_regions_and_small_boxes(assess, gap):
    truth = [
        (1, "Car", 0),
        (2, "Van", 100),
        (3, "Car", 200, 50, 3),
        (-1, "DontCare", 300),
        (4, "Pedestrian", 400),
    ]
    tracks = [(name, "car", 100 * name) for name in range(5)] + [(5, "car", 500, 20), (6, "Pedestrian", 400)]
    scene = ["".join(format_kitti_row(*row) for row in rows).replace(" ", gap) for rows in (truth, tracks)]
    assert_close(get_scores(assess(*scene, "kitti")), {"matches": 1, "misses": 0, "false_positives": 1})
    assert get_scores(assess(*scene, "kitti", **{"class": "Pedestrian"}))["mota"] == 1
    with pytest.raises(AssessError, match="Did you mean 'car'"):
        assess(*scene, "kitti", **{"class": "cars"})
