"""The exported summary and detailed files equal those that TrackEval writes for the same input."""

import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trackassess
from tests.metrics.scenes import make_crowd
from tests.support import ROOT, get_external_path
from trackassess.report import write_report

STEP_COUNT = 25
FAMILIES = "hota,clear,identity"


def write_boxes(rows, path, suffix):
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        f"{time + 1},{name + 1},{100 + 10 * x:.2f},{100 + 10 * y:.2f},60,80,{suffix}\n"
        for time, name, x, y in rows.select("time", "id", "x", "y").iter_rows()
    )
    path.write_text("".join(lines))


def write_benchmark(root):
    """Write three sequences. The tracker `silent` has no row in the first."""
    for seed in range(3):
        truth, tracks = make_crowd(seed, steps=STEP_COUNT)
        write_boxes(truth, root / f"gt/S{seed}/gt/gt.txt", "1,1,1")
        (root / f"gt/S{seed}/seqinfo.ini").write_text(f"[Sequence]\nframeRate=30\nseqLength={STEP_COUNT + seed}\n")
        write_boxes(tracks, root / f"trackers/noisy/S{seed}.txt", "1,-1,-1,-1")
        write_boxes(tracks if seed else tracks.clear(), root / f"trackers/silent/S{seed}.txt", "1,-1,-1,-1")


def run_trackeval(root, output_directory):
    import trackeval

    quiet = {"PRINT_CONFIG": False}
    dataset = trackeval.datasets.MotChallenge2DBox(
        quiet
        | {"GT_FOLDER": str(root / "gt"), "TRACKERS_FOLDER": str(root / "trackers"), "TRACKER_SUB_FOLDER": ""}
        | {"OUTPUT_FOLDER": str(output_directory), "SKIP_SPLIT_FOL": True}
        | {"SEQ_INFO": dict.fromkeys(path.name for path in (root / "gt").iterdir())}
    )
    metrics = [trackeval.metrics.HOTA(), trackeval.metrics.CLEAR(dict(quiet)), trackeval.metrics.Identity(dict(quiet))]
    options = quiet | {"PRINT_RESULTS": False, "PLOT_CURVES": False, "TIME_PROGRESS": False, "LOG_ON_ERROR": None}
    trackeval.Evaluator(options).evaluate([dataset], metrics)


def assess_benchmark(root, metrics=FAMILIES, **options):
    paths = root / "gt/{dataset}/gt/gt.txt", root / "trackers/{tracker}/{dataset}.txt"
    return trackassess.assess(*paths, metrics=metrics, format="mot17", **options)


def assert_same_files(root, tmp_path):
    run_trackeval(root, tmp_path / "expected")
    assess_benchmark(root, out=tmp_path / "result")
    write_report(tmp_path / "result", "trackeval")
    trackers = [path.name for path in (root / "trackers").iterdir()]
    assert len(trackers) > 1
    for tracker in trackers:
        actual, expected = tmp_path / "result/export/trackeval" / tracker, tmp_path / "expected" / tracker
        assert (actual / "pedestrian_summary.txt").read_bytes() == (expected / "pedestrian_summary.txt").read_bytes()
        frames = (pl.read_csv(directory / "pedestrian_detailed.csv") for directory in (actual, expected))
        assert_frame_equal(*frames, check_dtypes=False, rel_tol=1e-9, abs_tol=1e-12)


def test_generated_scenes(tmp_path):
    write_benchmark(tmp_path)
    assert_same_files(tmp_path, tmp_path)


def test_mot17(tmp_path):
    assert_same_files(get_external_path("real/mot17"), tmp_path)


def test_each_class_has_the_files_of_a_run_on_that_class_alone(tmp_path):
    frames = [
        make_crowd(seed)[role].select(
            "time",
            pl.col("id") + 1000 * seed,
            left=10 * pl.col("x"),
            top=10 * pl.col("y"),
            width=60,
            height=80,
            **{"class": pl.lit(name)},
        )
        for role in (0, 1)
        for seed, name in enumerate(("car", "bus"))
    ]
    truth, tracks = pl.concat(frames[:2]), pl.concat(frames[2:])
    both = trackassess.assess(truth, tracks, {"class": "all"}, FAMILIES)
    texts = {path.name: path.read_text() for path in both.plot.export(tmp_path / "both", "trackeval")}
    assert len(texts) == 4
    for name in ("car", "bus"):
        alone = trackassess.assess(truth, tracks, {"class": name}, FAMILIES)
        assert alone.plot.export(tmp_path / name, "trackeval")[0].read_text() == texts[f"{name}_summary.txt"]
        by_dataset = both.scores.filter(pl.col("class") == name, dataset="data", metric="hota")
        assert by_dataset["value"].item() == pytest.approx(alone.summary()["trackers"]["tracker"]["standard"]["hota"])


def test_a_new_result_removes_the_exported_files(tmp_path):
    write_benchmark(tmp_path)
    assess_benchmark(tmp_path, out=tmp_path / "result").plot.export(tmp_path / "result/export", "trackeval")
    assert len(list(tmp_path.rglob("pedestrian_*"))) == 4
    assess_benchmark(tmp_path, out=tmp_path / "result", datasets="S1")
    assert list(tmp_path.rglob("pedestrian_*")) == []


def test_a_tracker_name_cannot_leave_the_output_directory(tmp_path):
    truth, tracks = make_crowd(0)
    result = trackassess.assess(truth, {"..": tracks, "../a": tracks}, {"standard": {"cutoff": 3}}, "hota")
    paths = result.plot.export(tmp_path, "trackeval")
    assert {path.resolve().parent.parent for path in paths} == {tmp_path.resolve() / "trackeval"}
    assert len(set(paths)) == 4


def test_the_export_needs_a_family_of_trackeval(tmp_path):
    result = trackassess.assess(*make_crowd(0), {"standard": {"cutoff": 3}}, "gospa")
    with pytest.raises(trackassess.SettingsError, match="needs one of the families hota, clear, identity"):
        result.plot.export(tmp_path, "trackeval")


def test_a_result_of_the_first_release_exports_all_but_the_id_counts(tmp_path):
    result = trackassess.load(shutil.copytree(ROOT / "tests/stored/format-1/boxes", tmp_path / "boxes"))
    summary = pl.read_csv(result.plot.export(tmp_path / "export", "trackeval")[0], separator=" ")
    assert summary.columns[-2:] == ["Dets", "GT_Dets"]
    assert summary["MOTA"].item() == pytest.approx(100 * result.summary()["trackers"]["sort"]["standard"]["mota"], 1e-4)
