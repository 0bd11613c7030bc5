"""Search for one simple correction that would put the tracks on the truth.

A correction is scored by its misfit: the lower quartile, over a sample of track rows, of the distance
to the nearest truth at the row's time. Up to three rows in four may therefore be false.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from trackassess.core.columns import LENGTH_UNITS, TIME_UNITS
from trackassess.core.text import round_significant
from trackassess.diagnostics.sampling import PlanarTrajectories, Points, RowSample, SamplePairs
from trackassess.numerics.jit import Floats

MAX_SAMPLE_ROWS = 600
MAX_SAMPLE_PAIRS = 200_000
MAX_MISFIT_RATIO = 0.5  # of a correction's misfit to the uncorrected one
MAX_RANDOM_RATIO = 0.3  # of a correction's misfit to that of uniformly random points
AMBIGUOUS_MESSAGE = "These fit about equally well, so the data cannot tell which it is."

type FaultKind = Literal["position_offset", "time_offset", "azimuth_offset", "axes", "unit", "time_unit"]
type Transform = Callable[[Points], Points]

_UNIT_NAMES = {"km": "kilometres", "nm": "nautical miles", "ft": "feet", "mi": "miles"}
_UNIT_NAMES |= {"ms": "milliseconds", "us": "microseconds", "min": "minutes", "h": "hours"}
_AXIS_MESSAGES = {
    "swapped": "The axes look swapped: one file has x north and y east, or counts azimuth anticlockwise from "
    'east. For x and y, set columns = { x = "y", y = "x", vx = "vy", vy = "vx" } for that file.',
    "x reversed": "The x axes of the two files look reversed: x must point east.",
    "y reversed": "The y axes of the two files look reversed: y must point north.",
    "radians": 'The tracks\' azimuth looks to be in radians. If so, set units = { azimuth = "radians" } '
    "under [tracks].",
}


class Correction(TypedDict, total=False):
    """A fault as plain data. Offsets are to be added to the tracks; units are keyed by the file's role."""

    position_offset: list[float] | None
    time_offset: float | None
    azimuth_offset: float
    axes: str
    unit: dict[str, str]
    time_unit: dict[str, str]


class Fault(NamedTuple):
    """One candidate explanation of a mismatch."""

    kind: FaultKind
    correction: Correction
    corrected_sample: RowSample
    misfit: float
    transform: Transform = lambda position: position


class FaultSearch:
    """Fits each kind of fault to a sample of track rows.

    Args:
        truth: The truth's trajectories.
        tracks: One tracker's trajectories.
        sensor_position: The centre of rotations and scalings, as x + iy.
    """

    def __init__(self, truth: PlanarTrajectories, tracks: PlanarTrajectories, sensor_position: complex) -> None:
        self.truth, self.tracks, self.sensor_position = truth, tracks, sensor_position
        truths_per_row = len(truth.build_pairs(truth.sample_rows(5)).sample_index) / 5
        self.sample = tracks.sample_rows(int(np.clip(MAX_SAMPLE_PAIRS / truths_per_row, 20, MAX_SAMPLE_ROWS)))
        self.pairs = truth.build_pairs(self.sample)
        self.misfit = _compute_misfit(self.pairs)
        self.random_misfit = self._compute_random_misfit()
        self.tolerance = 1e-9 * float(np.abs(self.sample.position).max())

    @property
    def is_aligned(self) -> bool:
        """Whether the tracks lie on the truth with no correction."""
        return self.misfit < MAX_RANDOM_RATIO * self.random_misfit

    def find_faults(self) -> list[Fault]:
        """Return the fault that fits best, and the best of each other kind that fits about as well."""
        if self.misfit <= self.tolerance:
            return []
        candidates = [*self._fit_position_offsets(), *self._fit_time_offsets(), self._fit_rotation()]
        if not self.is_aligned or self.random_misfit == np.inf:
            candidates += self._iter_convention_faults()
        max_misfit = min(MAX_MISFIT_RATIO * self.misfit, MAX_RANDOM_RATIO * self.random_misfit)
        ranked = sorted((fault for fault in candidates if fault.misfit < max_misfit), key=lambda f: f.misfit)
        best: dict[FaultKind, Fault] = {}
        for fault in ranked:
            if fault.misfit <= 1.3 * ranked[0].misfit + self.tolerance:
                best.setdefault(fault.kind, fault)
        # A wrong unit or axis convention has no free parameter, so it outranks a fitted offset.
        conventions = [fault for fault in best.values() if fault.kind in ("unit", "time_unit", "axes")]
        return conventions[:1] or list(best.values())

    def _compute_random_misfit(self) -> float:
        rows = self.truth.sample_rows(self.pairs.sample_size)
        low, high = np.quantile([rows.position.real, rows.position.imag], [0.1, 0.9], axis=1, keepdims=True)
        x, y = np.random.default_rng(0).uniform(low, high, (2, len(rows.position)))
        return _compute_misfit(self.truth.build_pairs(RowSample(rows.time, x + 1j * y))) or np.inf

    def _evaluate_transform(self, kind: FaultKind, correction: Correction, transform: Transform) -> Fault:
        position = transform(self.sample.position)
        misfit = _compute_misfit(self.pairs.shift_rows(position - self.sample.position))
        return Fault(kind, correction, RowSample(self.sample.time, position), misfit, transform)

    def _evaluate_times(self, kind: FaultKind, correction: Correction, time: Floats) -> Fault:
        sample = RowSample(time, self.sample.position)
        return Fault(kind, correction, sample, _compute_misfit(self.truth.build_pairs(sample)))

    def _iter_convention_faults(self) -> Iterator[Fault]:
        time, sensor = self.sample.time, self.sensor_position
        for unit in ("km", "nm", "ft", "mi"):
            for role, factor in (("tracks", LENGTH_UNITS[unit]), ("truth", 1 / LENGTH_UNITS[unit])):
                for centre in {0, sensor}:
                    yield self._evaluate_transform("unit", {"unit": {role: unit}}, _make_scaling(factor, centre))
        for unit in ("ms", "us", "min", "h"):
            yield self._evaluate_times("time_unit", {"time_unit": {"tracks": unit}}, time * TIME_UNITS[unit])
            yield self._evaluate_times("time_unit", {"time_unit": {"truth": unit}}, time / TIME_UNITS[unit])
        transforms: dict[str, Transform] = {
            "swapped": lambda position: sensor + 1j * (position - sensor).conj(),
            "y reversed": lambda position: position.conj(),
            "x reversed": lambda position: -position.conj(),
            "radians": lambda position: sensor + _convert_azimuth_from_radians(position - sensor),
        }
        for name, transform in transforms.items():
            yield self._evaluate_transform("axes", {"axes": name}, transform)

    def _fit_position_offsets(self) -> Iterator[Fault]:
        """Correct pairs share one residual, so the offset is a mode of the residuals."""
        pairs = self.pairs
        if not len(pairs.residual):
            return
        scale = self.random_misfit if self.random_misfit < np.inf else self.misfit
        initial_offsets = [0j]
        for cell_size in (scale, scale / 4, scale / 16) if 0 < scale < np.inf else ():
            cells = _compute_cell_keys(pairs.residual, cell_size)
            keys, counts = np.unique_counts(cells)
            modes = keys[np.argsort(-counts)[:2]]
            initial_offsets += [_compute_median(pairs.residual[cells == key]) for key in modes]
        for offset in initial_offsets:
            for _ in range(4):
                distance, nearest = pairs.find_nearest_pairs(offset)
                inliers = nearest[distance <= 3 * _compute_quantile(distance, 0.25) + self.tolerance]
                offset = _compute_median(pairs.residual[inliers])
            # Some offset maps any one short track onto some truth, so the inliers must span two truths.
            has_one_object = min(self.truth.object_count, self.tracks.object_count) == 1
            if has_one_object or np.ptp(pairs.object_index[inliers]):
                decimals = max(0, 2 - math.floor(math.log10(abs(offset) or 1)))
                rounded = [round(part, decimals) + 0.0 for part in (offset.real, offset.imag)]
                yield self._evaluate_transform("position_offset", {"position_offset": rounded}, partial(np.add, offset))

    def _fit_time_offsets(self) -> Iterator[Fault]:
        truth, tracks, (time, position) = self.truth, self.tracks, self.sample
        end_offsets = truth.time.min() - tracks.time.min(), truth.time.max() - tracks.time.max()
        initial_offsets = sorted(
            {*end_offsets, *self._find_modal_delays()},
            key=lambda offset: self._evaluate_times("time_offset", {}, time + offset).misfit,
        )
        for offset in {0.0, *map(float, initial_offsets[:2])}:
            for _ in range(3):
                pairs = truth.build_pairs(RowSample(time + offset, position))
                offset += _fit_displacement(pairs, -pairs.velocity)
            rounded = round(offset, 2) if abs(offset) > 0.1 else round_significant(offset, 2)
            yield self._evaluate_times("time_offset", {"time_offset": rounded}, time + offset)

    def _find_modal_delays(self) -> list[float]:
        """Return the three most frequent delays after which a truth passes a sampled row's position."""
        truth = self.truth
        if truth.period is None:
            return []
        segment_length = float(np.quantile(truth.segment_lengths, 0.75))
        cell_size = max(2 * segment_length, self.random_misfit / 20 if self.random_misfit < np.inf else 0)
        if not cell_size:
            return []
        sample_cells = _compute_cell_keys(self.sample.position, cell_size)
        truth_cells = _compute_cell_keys(truth.position, cell_size)
        truth_rows = np.flatnonzero(np.isin(truth_cells, sample_cells))
        truth_rows = truth_rows[:: len(truth_rows) // 50_000 + 1]
        sample_rows, matches = np.nonzero(sample_cells[:, None] == truth_cells[truth_rows])
        delays = truth.time[truth_rows[matches]] - self.sample.time[sample_rows]
        bins, bin_index = np.unique_inverse(np.rint(delays / (2 * truth.period)))
        # Each sampled row has total weight 1, so that a stationary object does not dominate.
        weights = np.bincount(bin_index, 1 / np.bincount(sample_rows)[sample_rows])
        return [float(delay) for delay in bins[np.argsort(-weights)[:3]] * 2 * truth.period]

    def _fit_rotation(self) -> Fault:
        angle, sensor = 0.0, self.sensor_position
        for _ in range(4):
            position = _make_scaling(np.exp(1j * angle), sensor)(self.sample.position)
            pairs = self.pairs.shift_rows(position - self.sample.position)
            angle += _fit_displacement(pairs, 1j * (position[pairs.sample_index] - sensor))
        correction: Correction = {"azimuth_offset": round_significant(math.degrees(angle), 3)}
        return self._evaluate_transform("azimuth_offset", correction, _make_scaling(np.exp(1j * angle), sensor))


def _compute_misfit(pairs: SamplePairs) -> float:
    """Rows with no truth at their time are skipped. If nearly all are, the misfit is infinite."""
    distances, size = pairs.compute_nearest_distances(), pairs.sample_size
    return _compute_quantile(distances, 0.25) if len(distances) >= max(size / 10, min(size, 3)) else np.inf


def _fit_displacement(pairs: SamplePairs, direction: Points) -> float:
    """Return the multiple of each pair's `direction` that best explains the inliers' residuals."""
    nearest = pairs.find_nearest_pairs()[1]
    nearest = nearest[np.abs(direction[nearest]) > 0]
    if not len(nearest):
        return 0.0
    distance = np.abs(pairs.residual[nearest])
    inliers = nearest[distance <= 2 * _compute_quantile(distance, 0.5)]
    projection = (pairs.residual[inliers] * direction[inliers].conj()).real.sum()
    return float(projection / (np.abs(direction[inliers]) ** 2).sum())


def _make_scaling(factor: complex, centre: complex) -> Transform:
    return lambda position: centre + (position - centre) * factor


def _convert_azimuth_from_radians(position: Points) -> Points:
    """Undo reading an azimuth in radians as one in degrees."""
    corrected: Points = np.abs(position) * 1j * np.exp(-1j * np.degrees(np.arctan2(position.real, position.imag)))
    return corrected


def _compute_cell_keys(position: Points, cell_size: float) -> Floats:
    keys: Floats = np.rint(position.real / cell_size) * 2**26 + np.rint(position.imag / cell_size)
    return keys


def _compute_median(position: Points) -> complex:
    return complex(_compute_quantile(position.real, 0.5), _compute_quantile(position.imag, 0.5))


def _compute_quantile(values: Floats, probability: float) -> float:
    """Equal to np.quantile, which is ten times slower on the few values of each of thousands of jobs."""
    ranked, index = np.sort(values), probability * (len(values) - 1)
    return float(ranked[int(index)] + index % 1 * (ranked[math.ceil(index)] - ranked[int(index)]))


def describe_correction(correction: Correction, length_unit: str) -> str:
    """Return a message that names one fault's cause and the setting that corrects it.

    Args:
        correction: A `Fault.correction`, which has one key.
        length_unit: The unit of positions, as it is printed.
    """
    match correction:
        case {"position_offset": [float(x), float(y)]}:
            offset = f"{x:.15g}, {y:.15g}"
            return (
                f"Likely position bias: the tracks fit the truth when moved by ({offset}) {length_unit}. "
                f"If their origin differs from the truth's, add it under [tracks]: origin = [{offset}]."
            )
        case {"time_offset": float(seconds)}:
            is_time_zone = 1700 < abs(seconds) < 15 * 3600 and abs(math.remainder(seconds, 1800)) < 2
            return (
                f"Likely clock offset: the tracks fit the truth when {seconds:+.15g} s is added to their times"
                f"{', as if in another time zone' if is_time_zone else ''}. If the clock is wrong, "
                f"and the tracker not late, add it under [tracks]: time_offset = {seconds:.15g}."
            )
        case {"azimuth_offset": float(degrees)}:
            return f"Likely azimuth bias: the tracks fit the truth when {degrees:+g} degrees is added to their azimuth."
        case {"axes": str(name)}:
            return _AXIS_MESSAGES[name]
    setting, base_unit = ("position", "metres") if "unit" in correction else ("time", "seconds")
    ((role, unit),) = (correction.get("unit") or correction["time_unit"]).items()
    subject, other = ("tracks'", "truth's") if role == "tracks" else ("truth's", "tracks'")
    return (
        f"Likely unit mix-up: the {subject} {setting}s look to be in {_UNIT_NAMES[unit]} ({unit}), "
        f'if the {other} are in {base_unit}. Set units = {{ {setting} = "{unit}" }} under [{role}].'
    )
