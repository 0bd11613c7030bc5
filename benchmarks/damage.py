"""Whether the verdict and the gate prefer a tracker to a damaged copy of itself, under default settings.

Ten kinds of damage are applied to three trackers: an airport surface radar, BoT-SORT on MOT17-02 and a
simulated one. The two public recordings are skipped where they are absent. Nothing here is timed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl

import trackassess
from benchmarks.harness import QUICK, print_result
from benchmarks.scenes import SIGMA, generate_points
from trackassess import gate

RECORDINGS_DIRECTORY = Path(__file__).parents[2] / "shared" / "real"
MOT_COLUMNS = ["time", "id", "x", "y", "width", "height", "confidence", "world_x", "world_y", "world_z"]
POINT_SETTINGS = {"sensor": {"sigma": SIGMA}}

AFFECTED_FRACTION = 0.2  # of the rows or of the tracks
TRUNCATED_FRACTION = 0.25  # of each track's rows
NOISE, BIAS, DUPLICATE_OFFSET, GHOST_OFFSET = 1.0, 1.5, 0.5, 30.0  # in multiples of `Subject.error_scale`
# A row's position in its track, from 0 to below 1.
TRACK_PROGRESS = ((pl.col("time").rank("ordinal") - 1) / pl.len()).over("id")


@dataclass(frozen=True)
class Subject:
    """A tracker's output, and how to assess it."""

    tracks: pl.DataFrame  # with the columns time, id (an integer), x and y
    assess: Callable[[dict[str, pl.DataFrame]], trackassess.Result]  # takes tracks by tracker name
    error_scale: tuple[pl.Expr, pl.Expr] = (pl.lit(SIGMA), pl.lit(SIGMA))  # in x and in y
    latency: float = 2  # in the unit of `time`


class Outcome(NamedTuple):
    winner: str | None  # "original", "damaged" or None
    gate_passed: bool  # for the damaged copy, with the original as its baseline


def shift_tracks(subject, tracks, x_offset, y_offset):
    """Move `tracks` by offsets given in multiples of `subject.error_scale`."""
    x_scale, y_scale = subject.error_scale
    return tracks.with_columns(x=pl.col("x") + x_scale * x_offset, y=pl.col("y") + y_scale * y_offset)


def sample_track_ids(tracks, random):
    """An expression that selects the rows of a random `AFFECTED_FRACTION` of the tracks."""
    ids = tracks["id"].unique().sort().to_numpy()
    return pl.col("id").is_in(random.choice(ids, round(AFFECTED_FRACTION * len(ids)), replace=False).tolist())


def add_noise(subject, random):
    offsets = random.normal(0, NOISE, (2, subject.tracks.height))
    return shift_tracks(subject, subject.tracks, *map(pl.Series, offsets))


def add_bias(subject, random):
    return shift_tracks(subject, subject.tracks, BIAS, 0.0)


def add_latency(subject, random):
    delayed = subject.tracks.with_columns(pl.col("time") + subject.latency)
    return delayed.filter(pl.col("time") <= subject.tracks["time"].max())


def drop_rows(subject, random):
    return subject.tracks.filter(random.random(subject.tracks.height) >= AFFECTED_FRACTION)


def change_ids(subject, random):
    """Each track takes a new id at its midpoint."""
    return subject.tracks.with_columns(id=2 * pl.col("id") + (TRACK_PROGRESS >= 0.5))


def delay_starts(subject, random):
    return subject.tracks.filter(TRACK_PROGRESS >= TRUNCATED_FRACTION)


def truncate_ends(subject, random):
    return subject.tracks.filter(TRACK_PROGRESS < 1 - TRUNCATED_FRACTION)


def drop_tracks(subject, random):
    return subject.tracks.filter(~sample_track_ids(subject.tracks, random))


def add_copies(subject, random, offset):
    """Add copies of some tracks under new ids, displaced by `offset` in x and in y."""
    tracks = subject.tracks
    copies = tracks.filter(sample_track_ids(tracks, random)).with_columns(pl.col("id") + tracks["id"].max() + 1)
    return pl.concat([tracks, shift_tracks(subject, copies, offset, offset)])


# Each takes a Subject and a numpy Generator, and returns the damaged tracks.
DAMAGE_FUNCTIONS = {
    "noise": add_noise,
    "bias": add_bias,
    "latency": add_latency,
    "dropped rows": drop_rows,
    "new ids": change_ids,
    "late starts": delay_starts,
    "early ends": truncate_ends,
    "lost tracks": drop_tracks,
    "duplicates": partial(add_copies, offset=DUPLICATE_OFFSET),
    "ghosts": partial(add_copies, offset=GHOST_OFFSET),
}


def create_point_subject(truth, tracks):
    return Subject(tracks, partial(trackassess.assess, truth, config=POINT_SETTINGS, details=False))


def load_airport_subject(directory):
    tracks = pl.read_csv(directory / "radar.csv", schema_overrides=dict.fromkeys("xy", pl.Float64))
    return create_point_subject(directory / "truth.csv", tracks)


def load_mot17_subject(directory):
    def assess_as_text(tracks_by_name):
        with TemporaryDirectory() as temporary_directory:
            paths = {name: Path(temporary_directory, f"{name}.txt") for name in tracks_by_name}
            for name, path in paths.items():
                tracks_by_name[name].write_csv(path, include_header=False)
            truth_path = directory / "gt/MOT17-02-DPM/gt/gt.txt"
            return trackassess.assess(truth_path, paths, format="mot17", details=False)

    tracks_path = directory / "trackers/Botsort_baseline/MOT17-02-DPM.txt"
    tracks = pl.read_csv(tracks_path, has_header=False, new_columns=MOT_COLUMNS)
    return Subject(tracks, assess_as_text, (pl.col("width") / 10, pl.col("height") / 10), latency=10)


def load_subjects() -> Iterator[tuple[str, Subject]]:
    yield "simulated", create_point_subject(*(generate_points(10, 40) if QUICK else generate_points(40, 600)))
    for name, load in () if QUICK else (("airport", load_airport_subject), ("mot17", load_mot17_subject)):
        if (RECORDINGS_DIRECTORY / name).exists():
            yield name, load(RECORDINGS_DIRECTORY / name)
        else:
            print_result(name, "skipped: the recording is absent")


def evaluate_damage(subject: Subject) -> Iterator[tuple[str, Outcome]]:
    """The outcome of each kind of damage to `subject`."""
    baseline = subject.assess({"tracker": subject.tracks})
    for seed, (kind, apply_damage) in enumerate(DAMAGE_FUNCTIONS.items()):
        damaged = apply_damage(subject, np.random.default_rng(seed))
        winner = subject.assess({"original": subject.tracks, "damaged": damaged}).summary()["winner"]
        yield kind, Outcome(winner, gate.check(subject.assess({"tracker": damaged}), baseline)["passed"])


def main():
    outcomes = []
    for name, subject in load_subjects():
        for kind, outcome in evaluate_damage(subject):
            outcomes.append(outcome)
            gate_status = "passes" if outcome.gate_passed else "fails"
            print_result(f"{name}: {kind}", f"winner: {outcome.winner or 'none'}; the copy {gate_status} the gate")
    losses = [outcome for outcome in outcomes if outcome.winner == "original"]
    win_count = sum(outcome.winner == "damaged" for outcome in outcomes)
    failure_count = sum(not outcome.gate_passed for outcome in losses)
    print_result("The original wins", f"{len(losses)} of {len(outcomes)}", "at least 27 of 30")
    print_result("The damaged copy wins", f"{win_count} of {len(outcomes)}", "never")
    print_result("The gate fails a copy that loses", f"{failure_count} of {len(losses)}", "always")


if __name__ == "__main__":
    main()
