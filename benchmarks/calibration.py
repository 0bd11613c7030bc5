"""How often the 95% intervals cover the true value, and how often equal trackers get a winner.

Each kind of scene is a pool of simulated data sets, assessed once. A study draws from the pool at
random, so the pool's own scores are exactly the true values. Nothing here is timed.
`--seed 1000` generates other pools.
"""

import math
import random
import statistics
import sys
from collections import defaultdict
from itertools import batched, islice

import numpy as np
import polars as pl

import trackassess
from benchmarks.harness import QUICK, print_result
from trackassess import lab
from trackassess.comparison.decision import build_decision_rule, compute_study_scores
from trackassess.comparison.resampling import ALPHA
from trackassess.core.results import MergedResults, get_job_key
from trackassess.example import faulty_tracks, wandering_truth
from trackassess.gate.baseline import find_failure
from trackassess.metrics.rating.scheme import build_rating_scheme

POOL_SIZE, STUDY_COUNT = (8, 5) if QUICK else (200, 400)
STUDY_SIZES = (1, 3, 10)
FIRST_SEED = int(sys.argv[sys.argv.index("--seed") + 1]) if "--seed" in sys.argv else 0
SETTINGS = {"sensor": {"sigma": 10, "step_seconds": 1}}
FAMILIES = ("rating", "clear", "identity", "hota", "gospa")
TRACKERS = ("a", "twin", "worse")  # sorted, as in a result
STUDY_TRACKERS = ("equal_1", "equal_2", "original", "worse")
TABLES = ("samples", "events", "truths", "steps", "standard_blocks", "standard_truths")


def generate_independent_faults(seed, faults=1.0):
    """`a` and `twin` are equal trackers, and `worse` is not."""
    truth = wandering_truth(15, 100, seed, life=80)
    return truth, {
        "a": faulty_tracks(truth, 10**6 + seed, 6.0, faults),
        "twin": faulty_tracks(truth, 2 * 10**6 + seed, 6.0, faults),
        "worse": faulty_tracks(truth, 3 * 10**6 + seed, 7.0, 1.3 * faults),
    }


def generate_rare_faults(seed):
    """About one false track in a data set."""
    return generate_independent_faults(seed, 0.2)


def generate_varying_faults(seed):
    """Some data sets have 4 times the faults of others."""
    return generate_independent_faults(seed, 2 ** random.Random(seed).uniform(-1, 1))


def generate_filter_outputs(seed):
    """Real filters on crossing targets in clutter. The twin follows other detections of the same targets."""
    targets = {"count": 12, "life": 60, "shortest": 10, "area": {"x": [0, 800], "y": [0, 800]}}
    scene = lab.simulate(seed=seed, steps=60, targets=targets, clutter=[{"rate": 10}])
    one, other = (
        lab.simulate(seed=offset + seed, trajectories=scene.truth, clutter=[{"rate": 10}])
        for offset in (10**6, 2 * 10**6)
    )
    runs = {"a": (one, "jpda"), "twin": (other, "jpda"), "worse": (one, "pda")}
    return one.truth, {name: lab.track(run.detections, method, run.settings) for name, (run, method) in runs.items()}


class JobPool:
    """The assessed jobs of `size` data sets from `generate_scene`, from which studies are drawn."""

    def __init__(self, generate_scene, size=POOL_SIZE):
        scenes = [generate_scene(FIRST_SEED + seed) for seed in range(size)]

        def concat_datasets(frames):
            return pl.concat(frame.with_columns(dataset=pl.lit(f"{index:04}")) for index, frame in enumerate(frames))

        tracks = {name: concat_datasets(tracks[name] for _, tracks in scenes) for name in TRACKERS}
        result = trackassess.assess(
            concat_datasets(truth for truth, _ in scenes), tracks, SETTINGS, FAMILIES, details=False
        )
        merged = result.merged
        self.config, self.datasets = result.config, merged.datasets
        study = compute_study_scores(merged, result.scheme, self.config, FAMILIES)
        self.true_values = {metric: score.values for metric, score in study.scores.items()}
        self._metric_ratings = study.ratings.by_metric
        self._scheme = study.ratings.scheme
        self._jobs = {get_job_key(job): job for job in merged.jobs}
        self._tables = {
            name: merged.get_table(name).partition_by("dataset", "tracker", as_dict=True) for name in TABLES
        }

    def compute_conditional_ratings(self, ratings):
        """Return the pool's ratings, but with 1 for each kind of fault that the study of `ratings` never shows.

        A metric such as `divergence_length` rates only the faults that occur. One long divergence in the whole pool
        takes it from 1 to 0, and no study without that divergence can show this.
        """
        values = self._metric_ratings.copy()
        for index, metric in enumerate(ratings.scheme.metrics):
            if metric.fault_only:
                values[ratings.sample_counts[[2, 0, 3], index, 0] == 0, self._scheme.names.index(metric.name)] = 1.0
        return values @ self._scheme.weights

    def score_study(self, datasets, generator):
        """Return the StudyScores of STUDY_TRACKERS on `datasets`, in which a name may repeat.

        `a` and `twin` differ by chance even over the whole pool. So on each data set `generator` assigns them at
        random to `equal_1` and `equal_2`, which are then exactly equal.
        """
        keys = [
            ((f"{index:02}", tracker), (dataset, source))
            for index, dataset in enumerate(datasets)
            for tracker, source in zip(STUDY_TRACKERS, (*generator.sample(TRACKERS[:2], 2), "a", "worse"), strict=True)
        ]

        def build_table(frames):
            labelled = [(label, frames[key]) for label, key in keys if key in frames] or [
                (("", ""), next(iter(frames.values())).clear())
            ]
            labels = pl.DataFrame([label for label, _ in labelled], ("dataset", "tracker"), orient="row")[
                np.repeat(np.arange(len(labelled)), [frame.height for _, frame in labelled])
            ]
            return lambda: pl.concat([frame for _, frame in labelled], rechunk=True).with_columns(labels)

        jobs = [self._jobs[key] | {"dataset": dataset, "tracker": tracker} for (dataset, tracker), key in keys]
        merged = MergedResults(jobs, {name: build_table(frames) for name, frames in self._tables.items()})
        return compute_study_scores(merged, build_rating_scheme(merged, self.config), self.config, FAMILIES)


def measure_calibration(pool, study_size, study_count):
    """Return the rate of each outcome over `study_count` studies of `study_size` data sets.

    The key (kind, metric) holds a coverage, where kind is "difference" or "value". The key (kind, by) holds
    an error rate between equal trackers, where kind is "winner" or "gate".
    """
    generator, outcomes = random.Random(study_size), defaultdict(list)
    rating_config = pool.config.with_overrides({"verdict": {"by": "rating"}})
    # Each data set is drawn equally often, which lowers the variance of the rates.
    draws = pool.datasets * math.ceil(study_size * study_count / len(pool.datasets))
    generator.shuffle(draws)
    for datasets in islice(batched(draws, study_size, strict=False), study_count):
        study = pool.score_study(datasets, generator)
        true_values = pool.true_values | {"conditional rating": pool.compute_conditional_ratings(study.ratings)}
        for metric, score in (study.scores | {"conditional rating": study.scores["rating"]}).items():
            scale = study_size / len(pool.datasets) if score.definition.unit == "count" else 1
            a, _, worse = scale * true_values[metric]
            intervals = {
                "difference": (score.compute_difference(2, 3, ALPHA), a - worse),
                "value": (score.compute_interval(2), a),
            }
            for kind, (interval, expected) in intervals.items():
                if interval.is_bounded:
                    outcomes[kind, metric].append(interval.low <= expected <= interval.high)
        for by, rule in {
            "hota": study.rule,
            "rating": build_decision_rule(study.scores, rating_config),
        }.items():
            wins = (rule.find_advantage(*pair, ALPHA) and not rule.find_veto(*pair, ALPHA) for pair in ((0, 1), (1, 0)))
            outcomes["winner", by].append(any(wins))
            outcomes["gate", by].append(find_failure(rule, ALPHA) is not None)
    return {key: statistics.fmean(values) for key, values in outcomes.items()}


def report_calibration(name, pool):
    rows = {
        "difference": ("coverage of differences", "92 to 98%"),
        "value": ("coverage of values", "92 to 98%"),
        "winner": ("equal trackers get a winner, by", "at most 7%"),
        "gate": ("the gate fails an equal tracker, by", ""),
    }
    for study_size in STUDY_SIZES:
        rates = measure_calibration(pool, study_size, STUDY_COUNT if study_size > 1 else POOL_SIZE)
        for kind, (label, target) in rows.items():
            text = ", ".join(f"{metric} {rate:.1%}" for (each, metric), rate in rates.items() if each == kind)
            print_result(f"{name}, {study_size} data sets: {label}", text, target)


if __name__ == "__main__":
    generators = (
        generate_independent_faults,
        generate_filter_outputs,
        generate_varying_faults,
        generate_rare_faults,
    )
    for generate_scene in generators:
        report_calibration(generate_scene.__name__.removeprefix("generate_"), JobPool(generate_scene))
