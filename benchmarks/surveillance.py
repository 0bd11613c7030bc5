"""How often the per-report bounds cover the true value, and the family's CPU time beside the rating's.

A pool of truths is assessed once, so its own figures are exactly the true values. Each study draws truths from
it at random. Truths differ in length, noise and fault rates, and their drop-outs come in bursts.
"""

import time
from collections import Counter

import numpy as np
import polars as pl

import trackassess
from benchmarks.harness import QUICK, print_result
from benchmarks.scenes import generate_points
from trackassess.config.surveillance import SurveillanceSettings
from trackassess.metrics.surveillance.estimates import ZoneSample, select_sample

POOL_SIZE, STUDY_COUNT = (40, 5) if QUICK else (3000, 1000)
STUDY_SIZES = (10, 30, 100)
SETTINGS = {"sensor": {"sigma": 10, "step_seconds": 1}}
PARAMETERS = SurveillanceSettings(false_distance=100)


def generate_pool(seed=0):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(60, 300, POOL_SIZE)
    number = np.repeat(np.arange(POOL_SIZE), lengths)
    seconds = np.concatenate([np.arange(length, dtype=float) for length in lengths])

    def draw_faults(mean_rate):
        return generator.random(len(number)) < generator.gamma(3, mean_rate / 3, POOL_SIZE)[number]

    truth = pl.DataFrame({"time": seconds, "id": number, "x": 10 * seconds, "y": 2000.0 * number, "squawk": "1000"})
    noise = generator.normal(size=(2, len(number))) * generator.uniform(3, 7, POOL_SIZE)[number]
    is_dropped = draw_faults(0.03) | (np.convolve(draw_faults(0.01), np.ones(4), "same") > 0)
    tracks = truth.with_columns(
        x=truth["x"] + noise[0],
        y=truth["y"] + noise[1] + 150 * draw_faults(0.01),
        squawk=np.where(draw_faults(0.03), "7777", "1000"),
        address="id",
    )
    return truth.with_columns(address="id"), tracks.filter(~is_dropped)


def estimate_figures(sample):
    return {
        "update_probability": sample.estimate_update_probability(PARAMETERS),
        "long_gap_rate": sample.estimate_long_gap_rate(PARAMETERS),
        "position_rms": sample.position_rms,
        "position_p95": sample.estimate_error_quantile(0.95),
        "report_error": sample.estimate_share_within(12),
        "false_report_rate": sample.estimate_false_report_rate(PARAMETERS),
        "identity_correct": sample.estimate_outcome_share("squawk", "correct"),
    }


def measure_coverage():
    truth, tracks = generate_pool()
    result = trackassess.assess(truth, {"radar": tracks}, SETTINGS, metrics=["surveillance"])
    pool, generator = select_sample(result.merged, "radar", None), np.random.default_rng(1)
    expected = estimate_figures(pool)
    for size in STUDY_SIZES:
        covered = Counter()
        for _ in range(STUDY_COUNT):
            sample = ZoneSample(pool.rows[generator.integers(pool.rows.height, size=size)], np.ones(size))
            for name, estimate in estimate_figures(sample).items():
                covered[name] += estimate.low <= expected[name].value <= (estimate.high or np.inf)
        for name, count in covered.items():
            print_result(f"{name}, {size} truths: coverage", f"{count / STUDY_COUNT:.1%}", "92 to 98%")


def measure_cost():
    truth, tracks = generate_points(*((20, 100) if QUICK else (1000, 1000)))

    def measure_cpu_seconds(*metrics):
        start = time.process_time()
        trackassess.assess(truth, {"radar": tracks}, SETTINGS, metrics=metrics, details=False)
        return time.process_time() - start

    rating, both = (
        min(measure_cpu_seconds(*names) for _ in range(4)) for names in (["rating"], ["rating", "surveillance"])
    )
    print_result(
        f"CPU time added to the rating's {rating:.2f} s, {truth.height:,} rows", f"{both / rating - 1:.2f}x", "0.6x"
    )


if __name__ == "__main__":
    measure_coverage()
    measure_cost()
