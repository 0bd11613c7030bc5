"""The coverage of the bias family's intervals on seeded scenes, and its cost relative to the rating."""

import time

import numpy as np
import polars as pl

import trackassess
from benchmarks.harness import QUICK, print_result

SETTINGS = {"sensor": {"sigma": 10}}
KNOWN_BIAS = {"x": 6, "y": -4, "time": 0.3, "along_track": -5, "range": 4, "range_gain": 0.001, "azimuth": 0.1}


def generate_scene(seed, bias, truth_count=30, step_count=60, noise=5.0, outlier_share=0.02):
    """Return a truth and tracks with the terms `bias`, for objects that turn at various speeds about the sensor.

    The error has a white part of `noise` metres, a part of half that size which is constant for each truth,
    and outliers of 60 m, all to the east, in `outlier_share` of the rows.
    """
    rng = np.random.default_rng(seed)
    shape, times = (truth_count, 1), np.arange(float(step_count))

    def draw_noise(size):
        return rng.normal(size=size) + 1j * rng.normal(size=size)

    start = 800 * truth_count**0.5 * draw_noise(shape) / 2
    initial_velocity = rng.uniform(5, 40, shape) * np.exp(2j * np.pi * rng.random(shape))
    turn_rate = rng.uniform(0.005, 0.03, shape) * rng.choice([-1, 1], shape)

    def compute_positions(at):
        return start + initial_velocity * (np.exp(1j * turn_rate * at) - 1) / (1j * turn_rate)

    position, term = compute_positions(times), dict.fromkeys(KNOWN_BIAS, 0) | bias
    direction = np.exp(1j * (np.angle(initial_velocity) + turn_rate * times))
    reported = compute_positions(times - term["time"]) + term["along_track"] * direction
    reported += position * ((1 + term["range_gain"]) * np.exp(-1j * np.radians(term["azimuth"])) - 1)
    reported += term["range"] * position / np.abs(position) + term["x"] + 1j * term["y"]
    reported += noise * (draw_noise(position.shape) + draw_noise(shape) / 2)
    reported += 60 * (rng.random(position.shape) < outlier_share)
    keys = {"time": np.tile(times, truth_count), "id": np.arange(truth_count).repeat(step_count)}
    return tuple(pl.DataFrame({**keys, "x": z.real.ravel(), "y": z.imag.ravel()}) for z in (position, reported))


def measure_coverage(scene_count, **options):
    """Return, by term, the share of `scene_count` scenes whose interval holds the known bias."""
    hits = {term: [] for term in KNOWN_BIAS}
    for seed in range(scene_count):
        truth, tracks = generate_scene(seed, KNOWN_BIAS, **options)
        intervals = trackassess.assess(truth, {"a": tracks}, SETTINGS, metrics="bias").summary()["trackers"]["a"]
        for term, expected in KNOWN_BIAS.items():
            if bounds := intervals["intervals"].get(f"bias_{term}"):
                hits[term].append(bounds["low"] <= expected <= bounds["high"])
    return {term: np.mean(values) for term, values in hits.items()}


def measure_cost(truth_count, step_count):
    """Return the processor seconds of the rating, and those that the bias family adds to it."""
    truth, tracks = generate_scene(0, KNOWN_BIAS, truth_count, step_count)

    def time_families(*names):
        start_time = time.process_time()
        trackassess.assess(truth, {"a": tracks}, SETTINGS, metrics=names).summary()
        return time.process_time() - start_time

    time_families("rating", "bias")  # loads the compiled code
    rating, both = (min(time_families(*names) for _ in range(2)) for names in (["rating"], ["rating", "bias"]))
    return rating, both - rating


if __name__ == "__main__":
    for truth_count in (10, 30, 100):
        coverage = measure_coverage(3 if QUICK else 400, truth_count=truth_count, step_count=30)
        shares = " ".join(f"{share:.1%}" for share in coverage.values())
        print_result(f"Coverage of each term's interval, {truth_count} truths", shares, "92% to 98%")
    rating_seconds, bias_seconds = measure_cost(*((10, 100) if QUICK else (2000, 500)))
    print_result("Bias over rating, 1M rows", f"{bias_seconds:.2f} s / {rating_seconds:.2f} s", "at most 0.4")
