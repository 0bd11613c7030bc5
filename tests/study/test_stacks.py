"""Each data set of a stack gets the result that it gets alone."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trackassess
from tests.metrics.scenes import STANDARD_FAMILIES, make_crowd
from trackassess.core.errors import InputError
from trackassess.core.stacks import MAX_DIAGNOSED_DATASETS
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.metrics import registry
from trackassess.study import job, pooling, runner, stacking

FAMILIES = ["rating", "context", "purity", "bias", "consistency", *STANDARD_FAMILIES]
TIME, ID = pl.col("time"), pl.col("id")
SIGMA = {"sensor": {"sigma": 15}}
POLAR_SENSOR = {
    "sigma": {"range": 15, "azimuth": 1, "range_rate": 3},
    "position": [900, 900],
    "coverage": {"range": [100, 1200]},
    "ambiguous_speed": 12,
}


def make_run(seed, targets=3, steps=14):
    truth = wandering_truth(targets + seed % 2, steps + 3 * (seed % 3), seed, life=12)
    tracks = faulty_tracks(truth, seed + 100, faults=3)
    return truth, tracks.with_columns(cov_xx=200.0, cov_xy=10.0, cov_yy=150.0)


def scale_times(factor, offset=0.0):
    return lambda rng, truth, tracks: [rows.with_columns(TIME * factor + offset) for rows in (truth, tracks)]


def jitter_times(rng, rows, width):
    return rows.with_columns(TIME + pl.Series(rng.uniform(-width, width, rows.height)))


def add_column(name, expression):
    return lambda rng, truth, tracks: [rows.with_columns(expression.alias(name)) for rows in (truth, tracks)]


VARIANTS = {
    "plain": lambda rng, truth, tracks: (truth, tracks),
    "tenths": scale_times(0.1, 1.7e9),
    "own start": lambda rng, *tables: scale_times(1, rng.uniform(0, 100))(rng, *tables),
    "slower": scale_times(2),
    "shuffled": lambda rng, *tables: [rows.sample(fraction=1, shuffle=True, seed=1) for rows in tables],
    "late truth": lambda rng, truth, tracks: (truth.filter(TIME.is_between(3, 11)), tracks),
    "pause": lambda rng, *tables: [rows.filter(~TIME.is_between(4, 7)) for rows in tables],
    "scan without truth": lambda rng, truth, tracks: (truth.filter(TIME != 6), tracks),
    "holes": lambda rng, truth, tracks: (truth.filter(rng.random(truth.height) > 0.2), tracks),
    "sparse tracks": lambda rng, truth, tracks: (truth, tracks.filter((TIME % 3 == 0) | (TIME > 10))),
    "delayed tracks": lambda rng, truth, tracks: (truth, tracks.with_columns(TIME + 0.375)),
    "odd times": lambda rng, truth, tracks: (truth, jitter_times(rng, tracks, 0.3)),
    "odd truth": lambda rng, truth, tracks: (jitter_times(rng, truth, 0.3), tracks),
    "rounded times": lambda rng, truth, tracks: (truth, jitter_times(rng, tracks, 1e-4)),
    "no truth": lambda rng, truth, tracks: (truth.clear(), tracks),
    "no tracks": lambda rng, truth, tracks: (truth, tracks.clear()),
    "one row": lambda rng, truth, tracks: (truth, tracks.head(1)),
    "distant": lambda rng, truth, tracks: (truth, tracks.with_columns(pl.col("x") + 3000)),
    "repeats": lambda rng, truth, tracks: (truth, pl.concat([tracks, tracks.head(2)])),
    "no velocity": lambda rng, truth, tracks: (truth, tracks.with_columns(vx=pl.lit(None, pl.Float64))),
    "some velocity": lambda rng, truth, tracks: (truth.with_columns(vx=pl.when(TIME > 2).then("vx")), tracks),
    "classes": add_column("class", pl.when(ID % 2 == 0).then(pl.lit("car")).otherwise(pl.lit("van"))),
    "tags": add_column("tag", pl.when(ID == 1).then(pl.lit("fading")).otherwise(pl.lit("manoeuvring"))),
    "level": add_column("z", pl.lit(100.0)),
    "climbing": add_column("z", TIME**2),
    "lossy": lambda rng, *_: (lambda truth, tracks: (truth, tracks.filter(TIME < 25)))(*make_run(7, 4, 50)),
}


def make_runs(variant_names, seed):
    """Two runs of each variant, in a seeded order."""
    rng = np.random.default_rng(seed)
    names = rng.permutation([*variant_names] * 2)
    runs = [VARIANTS[name](rng, *make_run(100 * seed + index)) for index, name in enumerate(names)]
    return [truth for truth, _ in runs], [tracks for _, tracks in runs]


def label_runs(runs):
    return pl.concat([rows.with_columns(dataset=pl.lit(f"{k:02}")) for k, rows in enumerate(runs)], how="diagonal")


def assert_same_data(actual, expected, path=""):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for key in expected:
            assert_same_data(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same_data(*pair, f"{path}[{index}]")
    else:
        assert actual == expected, path


@pytest.fixture
def stack_sizes(monkeypatch):
    """The number of data sets in each scene that is aligned."""
    sizes, align_scene = [], job.align_scene

    def record_scene(*args, **kwargs):
        scene = align_scene(*args, **kwargs)
        sizes.append(len(scene.datasets))
        return scene

    monkeypatch.setattr(job, "align_scene", record_scene)
    return sizes


def compare_with_single_jobs(monkeypatch, stack_sizes, *args, **kwargs):
    """Assess with stacks and without, compare everything, and return the sizes of the stacks."""
    actual, sizes = trackassess.assess(*args, **kwargs), stack_sizes.copy()
    stack_sizes.clear()
    monkeypatch.setattr(stacking, "MAX_STACKED_DATASET_ROWS", 0)
    expected = trackassess.assess(*args, **kwargs)
    assert set(stack_sizes) == {1}
    assert_same_data(actual.merged.jobs, expected.merged.jobs)
    assert actual.merged.sources.keys() == expected.merged.sources.keys()
    for name in expected.merged.sources:
        assert_frame_equal(actual.table(name), expected.table(name), check_exact=True)
    assert_same_data(actual.summary(), expected.summary())
    return sizes


PLANAR_VARIANTS = [name for name in VARIANTS if name not in ("level", "climbing")]


@pytest.mark.parametrize(
    ("variant_names", "settings"),
    [
        (PLANAR_VARIANTS, SIGMA),
        (PLANAR_VARIANTS, {"sensor": POLAR_SENSOR | {"step_seconds": 1}, "association": {"min_confidence": 45}}),
        (["plain", "late truth", "odd times", "odd truth", "holes"], SIGMA | {"start": 2.5, "end": 9}),
        (["odd times", "odd truth", "delayed tracks"], {"sensor": {"sigma": 15, "step_seconds": 1.5}}),
        (["level", "climbing"], {**SIGMA, "standard": {"cutoff": 60, "switch_penalty": 20}}),
        (["plain", "tags"], {**SIGMA, "standard": {"order": math.inf}, "metrics": {"error": "scatter"}}),
        (["plain"], {"sensor": {"sigma": 15, "clutter_rate": 3}}),
    ],
)
def test_a_stack_equals_its_data_sets_alone(monkeypatch, stack_sizes, variant_names, settings):
    truths, tracks = make_runs(variant_names, len(variant_names))
    tables = (
        label_runs(truths),
        label_runs(tracks).filter(pl.col("dataset").is_in(label_runs(truths)["dataset"].implode())),
    )
    assert max(compare_with_single_jobs(monkeypatch, stack_sizes, *tables, settings, FAMILIES)) > 1


def test_a_stack_of_crowded_runs_changes_no_digit(monkeypatch, stack_sizes, both_forms):
    truth, tracks = map(label_runs, zip(*(make_run(seed, 12, 45) for seed in range(4)), strict=True))
    settings = {"sensor": POLAR_SENSOR | {"coverage": None, "sigma": {"range": 100, "azimuth": 5, "range_rate": 3}}}
    assert compare_with_single_jobs(monkeypatch, stack_sizes, truth, tracks, settings)[0] == 4


@pytest.mark.parametrize(("variant", "metrics"), [("lossy", "rating"), ("distant", "rating"), ("distant", "gospa")])
def test_a_stack_diagnoses_only_the_data_sets_that_the_summary_shows(monkeypatch, variant, metrics):
    runs = [VARIANTS[variant](None, *make_run(seed)) for seed in range(MAX_DIAGNOSED_DATASETS + 3)]
    arguments = *map(label_runs, zip(*runs, strict=True)), SIGMA, metrics
    actual = trackassess.assess(*arguments)
    monkeypatch.setattr(stacking, "MAX_STACKED_DATASET_ROWS", 0)
    expected = trackassess.assess(*arguments)
    assert actual.summary() == expected.summary()
    pairs = zip(actual.merged.jobs, expected.merged.jobs, strict=True)
    assert [first == second for first, second in pairs] == [True] * MAX_DIAGNOSED_DATASETS + [False] * 3


def test_separate_inputs_stack_across_recordings(monkeypatch, stack_sizes):
    truths, tracks = make_runs(["plain", "no truth", "repeats", "holes", "classes"], 1)
    trackers = {"first": tracks, "second": [rows.filter(TIME > 1) for rows in tracks]}
    assert max(compare_with_single_jobs(monkeypatch, stack_sizes, truths, trackers, SIGMA)) >= 4


def test_one_truth_serves_a_stack_of_runs(monkeypatch, stack_sizes):
    truth, _ = make_crowd(0, targets=3, steps=12)
    tracks = label_runs([truth.with_columns(pl.col("x") + offset) for offset in (0.5, 1, 9)])
    settings = {"standard": {"cutoff": 3}}
    assert compare_with_single_jobs(monkeypatch, stack_sizes, truth, tracks, settings, ["gospa", "clear"]) == [3]


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, lambda rows: pd.DataFrame(rows.to_dict(as_series=False))])
def test_a_list_of_frames_is_read_once_and_equals_a_dataset_column(stack_sizes, convert):
    truths, tracks = zip(*map(make_run, range(20)), strict=True)
    actual = trackassess.assess(list(map(convert, truths)), {"a": list(map(convert, tracks))}, SIGMA)
    assert stack_sizes[0] == 20 and {each["inputs"] for each in actual.merged.jobs} == {"data"}
    assert actual.summary() == trackassess.assess(label_runs(truths), {"a": label_runs(tracks)}, SIGMA).summary()


def assess_or_fail(*arguments):
    """Return the summary, or the message of an input error."""
    try:
        return trackassess.assess(*arguments, SIGMA, "hota").summary()
    except InputError as error:
        return str(error)


def format_time_of_day(run, rows):
    clock = pl.datetime(2024, 1, 1, 23, 59, 55) + pl.duration(seconds=TIME + run)
    return rows.with_columns(time=clock.dt.strftime("%H:%M:%S"))


def convert_to_polar(run, rows):
    azimuth = pl.arctan2("x", "y") % (2 * math.pi) * (1 if run == 5 else math.degrees(1))
    return rows.select("time", "id", range=(pl.col("x") ** 2 + pl.col("y") ** 2).sqrt(), azimuth=azimuth)


@pytest.mark.parametrize(
    "convert",
    [
        format_time_of_day,
        convert_to_polar,
        lambda run, rows: rows.with_columns(track_id=ID, id=pl.int_range(pl.len())),  # `id` is a primary key
        lambda run, rows: rows.with_columns(TIME * 1000 + 1.7e12) if run == 4 else rows,  # Unix milliseconds
    ],
)
def test_what_the_reader_infers_from_values_is_inferred_for_each_run(monkeypatch, convert):
    tables = [rows.with_columns(pl.col("x") - rows["x"].mean(), pl.col("y") - rows["y"].mean()) for rows in make_run(1)]
    truths, tracks = ([convert(run, rows) for run in range(pooling.MIN_POOLED_RUNS)] for rows in tables)
    actual = assess_or_fail(truths, {"a": tracks})
    monkeypatch.setattr(pooling, "MIN_POOLED_RUNS", math.inf)
    assert_same_data(actual, assess_or_fail(truths, {"a": tracks}))


@pytest.mark.parametrize("truth_path", ["00.csv", "{dataset}.csv", "all/labelled.csv"])
def test_runs_in_memory_take_the_same_truth_files_however_many_they_are(tmp_path, monkeypatch, truth_path):
    truth, tracks = make_run(1)
    truths = [truth.with_columns(pl.col("x") + run) for run in range(pooling.MIN_POOLED_RUNS)]
    for run, rows in enumerate(truths):
        rows.write_csv(tmp_path / f"{run:02}.csv")
    (tmp_path / "all").mkdir()
    label_runs([*truths, truth]).write_csv(tmp_path / "all/labelled.csv")
    arguments = tmp_path / truth_path, {"a": [tracks] * len(truths)}
    actual = assess_or_fail(*arguments)
    monkeypatch.setattr(pooling, "MIN_POOLED_RUNS", math.inf)
    assert_same_data(actual, assess_or_fail(*arguments))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda rows: pl.concat([rows.head(1).with_columns(x=0.0), rows]), r"of a in run 13: id .* on rows 1 and 2"),
        (lambda rows: rows.with_columns(x=math.inf), r"of a in run 13"),
    ],
)
def test_an_error_in_one_run_names_that_run(damage, message):
    truths, tracks = map(list, zip(*map(make_run, range(20)), strict=True))
    tracks[13] = damage(tracks[13])
    with pytest.raises(InputError, match=message):
        trackassess.assess(truths, {"a": tracks}, SIGMA)


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_runs_of_a_dataset_column_spread_over_workers(tmp_path, monkeypatch, is_stored):

    shards = []

    def run_in_process(function, batches, *_):
        shards.extend(batch.shard for batch in batches)
        return reversed(list(enumerate(map(function, batches))))

    monkeypatch.setattr(runner, "map_unordered", run_in_process)
    truth, tracks = map(label_runs, zip(*map(make_run, range(7)), strict=True))
    tracks.write_csv(path := tmp_path / "a.csv")
    expected, output_directory = trackassess.assess(truth, path, SIGMA), tmp_path / "out" if is_stored else None
    for _ in range(2):  # the second run reuses the stored jobs
        actual = trackassess.assess(truth, path, SIGMA, jobs=3, out=output_directory)
        assert_same_data(actual.summary(), expected.summary())
        assert_frame_equal(actual.associations, expected.associations)
    assert shards == [(0, 3), (1, 3), (2, 3)] * 2
    assert actual.provenance["reused_jobs"] == is_stored


def test_rows_and_pairs_of_a_batch_are_numbered_across_data_sets(monkeypatch):
    monkeypatch.setattr(registry, "_external_families", {})

    class Inspector:
        name, label = "batch_inspector", "Inspector"
        definitions = (trackassess.MetricDefinition("batch_steps", "Steps", "count", "lower", name, "Steps."),)

        def compute_counts(self, batch):
            batches.append(batch)
            return {}

        def finalize(self, counts, settings):
            return {"batch_steps": counts["steps"]}

    batches = []
    trackassess.register_metric(Inspector())
    first = pl.DataFrame({"time": [0, 1], "id": "A", "x": 0.0, "y": 0.0})
    second = pl.DataFrame({"time": [5, 6, 7], "id": "A", "x": 9.0, "y": 0.0})
    tracks = [first.with_columns(y=1.0, confidence=0.2), second.tail(2).with_columns(y=2.0, confidence=0.5)]
    trackassess.assess([first, second], tracks, {"standard": {"cutoff": 3}}, "batch_inspector")
    (batch,) = batches
    assert (batch.step_offsets.tolist(), batch.times.tolist()) == ([0, 2, 5], [0, 1, 5, 6, 7])
    assert (batch.truths.ids.to_list(), batch.truths.object_index.tolist()) == (["A", "A"], [0, 0, 1, 1, 1])
    assert (batch.matches.truth_row.tolist(), batch.matches.distance.tolist()) == ([0, 1, 3, 4], [1, 1, 2, 2])
    assert batch.tracks.get_column("confidence").to_list() == [0.2, 0.2, 0.5, 0.5]
    np.testing.assert_array_equal(batch.tracks.position, [[0, 1], [0, 1], [9, 2], [9, 2]])
