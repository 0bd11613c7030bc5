"""Jackknife intervals on any function of additive counts, and the independent units that they resample.

Each part of the data is left out for all trackers at once, so its difficulty cancels in a difference.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import Bounds, Difference
from trackassess.numerics.jit import Floats, Ints
from trackassess.numerics.statistics import compute_t_quantile

ALPHA = 0.05
MIN_UNIT_COUNT = 5  # with fewer units, the variance between them is too uncertain to use alone
MAX_GROUP_COUNT = 200  # more groups would narrow an interval by under 1%
MIN_SECONDARY_PARTS = 10  # in fewer time blocks, a start-up transient is indistinguishable from noise
PERMUTATION_COUNT = 2000
ZERO_EVENT_BOUND = 3  # the rule of three: the 95% upper bound on the mean of a count that was observed as 0
ROUNDING_TOLERANCE = 1e-12  # a smaller difference is floating-point error


@dataclass(frozen=True)
class Units:
    """The statistically independent units of a study: its recordings, each of one or more data sets.

    Attributes:
        names: The name of each unit, sorted.
        index_by_dataset: Shape (data sets,): the unit of each data set, in sorted order.
        seed: The seed of every random draw on the units.
    """

    names: list[str]
    index_by_dataset: Ints
    seed: int

    def __len__(self) -> int:
        return len(self.names)

    @property
    def are_too_few(self) -> bool:
        """Whether intervals must also resample parts of units."""
        return len(self) < MIN_UNIT_COUNT

    def sum_by_unit(self, by_dataset: Floats) -> Floats:
        """Sum `by_dataset`, of shape (data sets, ...), to shape (units, ...)."""
        return sum_rows_by_group(by_dataset, self.index_by_dataset, len(self))

    def sum_by_group(self, by_dataset: Floats, max_group_count: int = MAX_GROUP_COUNT) -> Floats:
        """Sum `by_dataset`, of shape (data sets, ...), over at most `max_group_count` random groups of units."""
        if len(self) <= max_group_count:
            return self.sum_by_unit(by_dataset)
        group = np.argsort(draw_uniform(self.seed, len(self))) % max_group_count
        return sum_rows_by_group(by_dataset, group[self.index_by_dataset], max_group_count)


def build_units(merged: MergedResults, seed: int) -> Units:
    """Group the data sets of `merged` into recordings. `seed` fixes every random draw on them."""
    recordings = {job["dataset"]: job["recording"] for job in merged.jobs}
    # A benchmark repeats a video for each detector. Other data sets with one truth are Monte Carlo runs.
    sequences: dict[tuple[float, ...], set[str]] = {}
    for job in merged.jobs:
        checksum = tuple(job.get("truth_sums", ()))
        if any(checksum) and not job["recording"] and job.get("benchmark", job["space"] == "boxes"):
            sequences.setdefault(checksum, set()).add(job["dataset"])
    for names in sequences.values():
        recordings |= dict.fromkeys(names, min(names))
    # A recording may have the name of a data set that does not belong to it.
    keys = [(recordings[name] or name, bool(recordings[name])) for name in merged.datasets]
    indices = {key: index for index, key in enumerate(sorted(set(keys)))}
    return Units([name for name, _ in indices], np.array([indices[key] for key in keys]), seed)


def sum_rows_by_group(values: Floats, group: Ints, group_count: int) -> Floats:
    """Sum `values`, of shape (rows, ...), by each row's `group`, to shape (`group_count`, ...)."""
    sums = np.zeros((group_count, *values.shape[1:]))
    np.add.at(sums, group, values)
    return sums


def draw_uniform(seed: int, *shape: int) -> Floats:
    """Draw an array of `shape` from [0, 1) under `seed`, without the 15 ms import of `numpy.random`."""
    bits = random.Random(seed).randbytes(4 * math.prod(shape))
    return np.frombuffer(bits, dtype="<u4").reshape(shape).astype(np.float64) / 2**32


class Interval(NamedTuple):
    """An estimate and its confidence interval, whose ends are not finite if the data cannot bound it."""

    value: float
    low: float
    high: float

    @property
    def is_bounded(self) -> bool:
        """Whether the value and both ends are finite."""
        return all(map(math.isfinite, self))

    def clip(self, minimum: float, maximum: float) -> Interval:
        """Return the interval with its ends limited to `minimum` and `maximum`."""
        return Interval(self.value, max(self.low, minimum), min(self.high, maximum))

    def ensure_margins(self, below: float, above: float) -> Interval:
        """Return the interval, extended to reach at least `below` under its value and `above` over it."""
        return Interval(self.value, min(self.low, self.value - below), max(self.high, self.value + above))

    def widen(self, below: float, above: float) -> Interval:
        """Return the interval with the independent margins `below` and `above` added in quadrature."""
        value, low, high = self
        return Interval(value, value - math.hypot(value - low, below), value + math.hypot(high - value, above))

    def skew_as_share(self) -> Interval:
        """Return this symmetric interval on a share, extended to its counterpart on the logit scale.

        Near 0 or 1 the sample variance shrinks with the faults seen, so a symmetric interval is too short.
        """
        value, low, high = self
        if not (self.is_bounded and 0 < value < 1):
            return self
        logit, half_width = math.log(value / (1 - value)), (high - value) / (value * (1 - value))
        bounds = ((1 + math.tanh((logit + side * half_width) / 2)) / 2 for side in (-1, 1))
        return Interval(value, min(low, next(bounds)), max(high, next(bounds)))

    def to_bounds(self) -> Bounds:
        """Return the ends in the summary's format."""
        return {"low": self.low, "high": self.high}

    def to_difference(self) -> Difference:
        """Return a difference and its ends in the summary's format."""
        return {"difference": self.value, "low": self.low, "high": self.high}


@dataclass(frozen=True)
class CountPartitions:
    """Counts, or a statistic of them, split in several ways. Each array has shape (parts, trackers, ...).

    Attributes:
        units: The split by independent unit.
        finer: With too few units, finer splits of disjoint sets of counts, whose variances add.
        crossed: With too few units, splits that each cover all counts, such as by time and by truth. Each
            ignores the correlation between its own parts, so the one with the widest interval is used.
            The last is the primary one; the others count only if they have MIN_SECONDARY_PARTS.
    """

    units: Floats
    finer: tuple[Floats, ...] = ()
    crossed: tuple[Floats, ...] = ()

    def has_difference(self, tracker: int, other: int) -> bool:
        """Return whether the counts of `tracker` and `other` differ in any part."""
        partitions = (self.units, *self.finer, *self.crossed)
        return not all(np.array_equal(part[:, tracker], part[:, other], equal_nan=True) for part in partitions)

    def map_arrays(self, transform: Callable[[Floats], Floats]) -> CountPartitions:
        """Return the same partitions with `transform` applied to each array."""
        return CountPartitions(
            transform(self.units), tuple(map(transform, self.finer)), tuple(map(transform, self.crossed))
        )


@dataclass(frozen=True)
class Jackknife:
    """A statistic of each tracker's counts, and its leave-one-out replicates.

    Attributes:
        values: Shape (trackers, ...): the statistic of all the data.
        replicates: The statistic with each part left out.
        counts: The counts that both were computed from.
        contributions: With crossed partitions, the change in each tracker's value if its counts in a part
            were replaced by the trackers' mean counts there.
    """

    values: Floats
    replicates: CountPartitions
    counts: CountPartitions
    contributions: CountPartitions | None = None

    def select_column(self, index: int) -> Jackknife:
        """Return the jackknife of the metric at `index`, where the arrays have a last axis of metrics."""

        def select_metric(values: Floats) -> Floats:
            return values[..., index]

        contributions = self.contributions and self.contributions.map_arrays(select_metric)
        replicates = self.replicates.map_arrays(select_metric)
        return Jackknife(select_metric(self.values), replicates, self.counts, contributions)

    def compute_interval(self, tracker: int, other: int | None = None, alpha: float = ALPHA) -> Interval:
        """Return the value of `tracker`, minus that of `other` if given, at confidence 1 - `alpha`."""

        def compute_contrast(values: Floats) -> Floats:
            return values[..., tracker] - (0 if other is None else values[..., other])

        value, replicates = float(compute_contrast(self.values)), self.replicates.map_arrays(compute_contrast)
        terms = [term for part in replicates.finer if (term := _estimate_variance(part))]
        if crossed := [term for part in _select_partitions(replicates.crossed) if (term := _estimate_variance(part))]:
            terms.append(max(crossed, key=lambda term: _compute_half_width([term], alpha)))
        if between := _estimate_variance(replicates.units):
            if terms:  # the variance between units adds only its excess over the variance within them
                excess = between.variance - sum(term.variance for term in terms)
                between = _VarianceTerm(max(excess, 0.0), max(between.degrees_of_freedom, 2))
            terms.append(between)
        half_width = _compute_half_width(terms, alpha) if terms else math.inf
        interval = Interval(value, value - half_width, value + half_width)
        if other is None or not self.contributions or not 0 < abs(value) <= half_width < math.inf:
            return interval
        sign = math.copysign(1, value)
        contributions = self.contributions.map_arrays(lambda part: sign * compute_contrast(part))
        bound = abs(value) * _compute_significant_share(contributions, alpha)
        return interval.clip(*sorted([sign * bound, sign * math.inf])) if bound > 0 else interval


def estimate_by_jackknife(statistic: Callable[[Floats], Floats], counts: CountPartitions) -> Jackknife:
    """Return the jackknife of `statistic`, which reduces the last axis of any sum of `counts`."""
    total = counts.units.sum(axis=0)

    def compute_replicates(parts: Floats, total: Floats = total) -> Floats:
        # Rescaled to the size of the whole, so that a total is comparable with it, as a ratio is.
        return statistic((total - parts) * (len(parts) / max(len(parts) - 1, 1)))

    def compute_contributions(parts: Floats) -> Floats:
        sums = parts.sum(axis=0)
        return statistic(sums) - statistic(sums - parts + parts.mean(axis=1, keepdims=True))

    crossed = tuple(compute_replicates(parts, parts.sum(axis=0)) for parts in counts.crossed)
    finer = tuple(map(compute_replicates, counts.finer))
    replicates = CountPartitions(compute_replicates(counts.units), finer, crossed)
    contributions = counts.map_arrays(compute_contributions) if crossed else None
    return Jackknife(statistic(total), replicates, counts, contributions)


def _select_partitions(partitions: Sequence[Floats]) -> list[Floats]:
    """Of the crossed `partitions` that define the metric, keep the last and those with enough parts."""
    defined = [values for values in partitions if np.isfinite(values).all()]
    return [values for values in defined[:-1] if len(values) >= MIN_SECONDARY_PARTS] + defined[-1:]


def _compute_significant_share(contributions: CountPartitions, alpha: float) -> float:
    """Return the share of a positive difference that exceeds chance in a sign-flip permutation test.

    Student's t misses a difference whose `contributions` have one sign but very unequal sizes, as when
    tracks of all lengths are lost. No recording may contradict the sign, and every partition must agree.
    """
    if (contributions.units < -ROUNDING_TOLERANCE).any():
        return 0.0
    shares = []
    for values in _select_partitions(contributions.crossed):
        if not values.sum() > ROUNDING_TOLERANCE:
            return 0.0
        permuted_sums = np.abs(_draw_signs(len(values)) @ values)
        shares.append(1 - float(np.quantile(permuted_sums, 1 - alpha, method="higher") / values.sum()))
    return min(shares) if min(shares, default=0) > math.sqrt(ROUNDING_TOLERANCE) else 0.0


@cache
def _draw_signs(part_count: int) -> Floats:
    return np.where(draw_uniform(0, PERMUTATION_COUNT, part_count) < 0.5, -1.0, 1.0)


class _VarianceTerm(NamedTuple):
    variance: float
    degrees_of_freedom: int


def _estimate_variance(replicates: Floats) -> _VarianceTerm | None:
    """Return the jackknife variance, or None if there is only one of `replicates` or any is undefined."""
    count = len(replicates)
    if count < 2 or not np.isfinite(replicates).all():
        return None
    return _VarianceTerm((count - 1) * float((replicates - replicates[0]).var()), count - 1)


def _compute_half_width(terms: list[_VarianceTerm], alpha: float) -> float:
    """Return Student's half-width for the sum of `terms`, with Satterthwaite's degrees of freedom."""
    variance = sum(term.variance for term in terms)
    if variance < ROUNDING_TOLERANCE**2:
        return 0.0
    degrees_of_freedom = variance**2 / sum(term.variance**2 / term.degrees_of_freedom for term in terms)
    return compute_t_quantile(alpha, float(f"{degrees_of_freedom:.2g}")) * math.sqrt(variance)
