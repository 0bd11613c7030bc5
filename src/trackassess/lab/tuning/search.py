"""Propose the parameters of each trial: every point of a grid, or Optuna's search."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
lazy import optuna

from trackassess import limits
from trackassess.config.tuning import ParameterDomain, ParameterRange, ParameterValue, TuneSettings
from trackassess.core.errors import SettingsError

type Parameters = dict[str, ParameterValue]

DEFAULT_TRIAL_COUNT = 50
MAX_TRIAL_COUNT = 5000
ROUND_COUNT = 12  # batches of a search; the trials of one batch run in parallel
IMPORTANCE_BIN_COUNT = 5


@dataclass
class Proposal:
    """The parameters of one trial.

    Attributes:
        parameters: The value of each tuned parameter.
        fold: The fold whose search proposed them, or None if no score had a part in that.
        objective: Set by the caller before the next batch: the score on the data outside `fold`, higher being
            better. It is NaN for a trial that failed.
        violation_count: Set likewise: the number of requirements that the trial surely fails on those data.
    """

    parameters: Parameters
    fold: int | None = None
    objective: float = math.nan
    violation_count: int = 0


def is_grid(settings: TuneSettings, trial_count: int | None) -> bool:
    """Return whether every parameter of `settings` is a list, and `trial_count` allows all combinations."""
    sizes = [len(domain) for domain in settings.parameters.values() if isinstance(domain, list)]
    return len(sizes) == len(settings.parameters) and math.prod(sizes) <= (trial_count or math.inf)


def iter_batches(settings: TuneSettings, trial_count: int | None, fold_count: int) -> Iterator[list[Proposal]]:
    """Yield batches of proposals. The caller sets each proposal's `objective` before it takes the next batch.

    Each fold has a search of its own, which is never told a score from that fold. So the fold is still
    held out, although the search adapts to the scores.

    Args:
        settings: The parameters' domains, and the seed.
        trial_count: The number of trials. By default, the whole grid, or DEFAULT_TRIAL_COUNT.
        fold_count: The number of folds.
    """
    advice = "Give fewer values, or a number of --trials."
    if is_grid(settings, trial_count):
        choices = [domain for domain in settings.parameters.values() if isinstance(domain, list)]
        limits.check_limit(math.prod(map(len, choices)), MAX_TRIAL_COUNT, "Trials in the grid", advice)
        yield [Proposal(dict(zip(settings.parameters, values, strict=True))) for values in product(*choices)]
        return
    trial_count = trial_count or DEFAULT_TRIAL_COUNT
    limits.check_limit(trial_count, MAX_TRIAL_COUNT, "--trials", "Run fewer.")
    studies = [_create_study(settings.seed + fold, trial_count // fold_count) for fold in range(fold_count)]
    distributions = {name: _build_distribution(domain) for name, domain in settings.parameters.items()}
    # The batch size does not depend on the number of workers, so neither does the result.
    batch_size = fold_count * math.ceil(trial_count / fold_count / ROUND_COUNT)
    for first in range(0, trial_count, batch_size):
        folds = [index % fold_count for index in range(first, min(first + batch_size, trial_count))]
        trials = [studies[fold].ask(distributions) for fold in folds]
        batch = [
            Proposal(_round_parameters(trial.params, settings), fold) for trial, fold in zip(trials, folds, strict=True)
        ]
        yield batch
        for fold, trial, proposal in zip(folds, trials, batch, strict=True):
            trial.set_constraint("requirements", proposal.violation_count)
            # A failed trial counts as the worst, so that the search avoids its neighbourhood.
            studies[fold].tell(trial, -math.inf if math.isnan(proposal.objective) else proposal.objective)


def _create_study(seed: int, trial_count: int) -> optuna.Study:
    try:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
    except ImportError:
        raise SettingsError(
            'A search over a range needs Optuna: pip install ".[tune]". A list for each parameter needs nothing.'
        ) from None
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(10, max(3, trial_count // 3)))
    return optuna.create_study(direction="maximize", sampler=sampler)


def _build_distribution(domain: ParameterDomain) -> optuna.distributions.BaseDistribution:
    if isinstance(domain, list):
        return optuna.distributions.CategoricalDistribution(domain)
    if domain.integer:
        return optuna.distributions.IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return optuna.distributions.FloatDistribution(domain.low, domain.high, log=domain.log)


def _round_parameters(parameters: Parameters, settings: TuneSettings) -> Parameters:
    """Keep four significant digits of each range's width, or of the value where that is finer."""
    rounded = dict(parameters)
    for name, domain in settings.parameters.items():
        if isinstance(domain, ParameterRange) and isinstance(value := parameters[name], float):
            scale = min(domain.high - domain.low, abs(value) or math.inf)
            rounded[name] = min(max(round(value, 3 - math.floor(math.log10(scale))), domain.low), domain.high)
    return rounded


def compute_importances(
    domains: Mapping[str, ParameterDomain], parameters: Sequence[Parameters], scores: Sequence[float]
) -> dict[str, float | None]:
    """Return the share of the scores' variance that each parameter explains alone (epsilon squared).

    Args:
        domains: Each parameter's domain. A range is cut into bins of equal counts.
        parameters: The parameters of each trial that has a score.
        scores: Those trials' scores.

    Returns:
        For each parameter a share from 0 to 1, or None if the scores do not vary or there are too few.
    """
    deviations = np.array(scores) - np.mean(scores) if scores else np.empty(0)
    count, total = len(deviations), float(deviations @ deviations)
    importances: dict[str, float | None] = dict.fromkeys(domains)
    for name, domain in domains.items() if count > 1 and total > 1e-20 else ():
        values = [trial[name] for trial in parameters]
        if isinstance(domain, list):
            groups = np.unique([domain.index(value) for value in values], return_inverse=True)[1]
        else:
            ranks = np.searchsorted(np.sort(values), values)
            groups = np.unique(ranks * min(IMPORTANCE_BIN_COUNT, max(count // 3, 2)) // count, return_inverse=True)[1]
        sizes = np.bincount(groups)
        between = float((np.bincount(groups, deviations) ** 2 / sizes).sum())
        # Chance alone explains some variance, in proportion to the number of groups.
        by_chance = (len(sizes) - 1) * (total - between) / (count - len(sizes)) if count > len(sizes) else 0.0
        importances[name] = min(max((between - by_chance) / total, 0.0), 1.0)
    return importances
