"""Compare a truth with a tracker's output in time and space, and name the likely cause of a mismatch."""

from collections.abc import Callable, Mapping, Sequence
from typing import NotRequired

import numpy as np

from trackassess.alignment.scene import align_scene
from trackassess.association.state_machine import associate_tracks
from trackassess.config import Config
from trackassess.core.columns import LENGTH_UNITS
from trackassess.core.diagnosis_schema import Diagnosis
from trackassess.core.errors import AssessError
from trackassess.core.table import Table
from trackassess.core.text import format_significant, format_timestamp
from trackassess.diagnostics.bias import BiasFit, fit_bias
from trackassess.diagnostics.bias_messages import build_correction, describe_findings
from trackassess.diagnostics.coarse_alignment import MAX_DELAY_STEPS
from trackassess.diagnostics.faults import AMBIGUOUS_MESSAGE, Correction, Fault, FaultSearch, describe_correction
from trackassess.diagnostics.heights import diagnose_heights
from trackassess.diagnostics.outline import is_inside_octagon
from trackassess.diagnostics.residuals import sample_residuals
from trackassess.diagnostics.sampling import PlanarTrajectories, select_first_dataset
from trackassess.geometry.registry import find_space_type

MIN_OUTSIDE_SHARE = 0.1  # of truths outside the tracks' area, at which a coverage is suggested
MAX_ERROR_SIGMAS = 3  # with errors of this many sigmas, about half of the rows fail to associate
RAYLEIGH_QUARTILE, RAYLEIGH_MEDIAN, RAYLEIGH_95 = 0.7585, 1.1774, 2.4477  # of a 2-D error, in sigmas
MAX_BIAS_ROWS = 8000
UNRELATED_MESSAGE = "No one offset, unit or swap of axes brings them together: are they of one recording?"


type LossDiagnoser = Callable[[Table, Table, Config], Diagnosis | None]  # takes the truth and the tracks


class TableComparison(Correction):
    """How one tracker's output lies relative to the truth."""

    truth: str  # the names of the two tables
    tracks: str
    time_overlap: float | None  # share of the truth's span
    space_overlap: float | None  # share of the truth's rows
    sigma: float | None  # estimated error on each axis, in metres
    causes: list[str]
    diagnosis: list[str]  # the causes, then the overlap in time, the overlap in space and the median distance
    losses: NotRequired[Diagnosis]


def diagnose_mismatch(truth: Table, tracks: Table, config: Config, reports_bias: bool = True) -> list[str]:
    """Return the likely cause of a poor match of `truth` and `tracks`, and the facts that bear on it.

    Both tables are in the local frame that `config` defines. Without `reports_bias`, the bias of tracks that
    associate is left to the caller.
    """
    comparison = compare_tables(truth, tracks, config, reports_bias=reports_bias)
    causes = comparison["causes"]
    facts = comparison["diagnosis"][len(causes) :]
    if "time_unit" in comparison:
        return causes + facts[:1]
    if "unit" in comparison:
        return causes + facts[1:2]
    return causes + facts if causes in ([], [UNRELATED_MESSAGE]) else causes


def suggest_sigma(truth: Table, tracks: Table, config: Config) -> float | None:
    """Estimate the error of `tracks` against `truth`, in metres on each axis. None if the data show none.

    Both tables are in the local frame that `config` defines.
    """
    search = _build_search(truth, tracks, config)
    if search is None or find_space_type(truth.coordinates).is_image:
        return None
    return _estimate_sigma(search, [] if search.is_aligned else search.find_faults())


def compare_tables(
    truth: Table, tracks: Table, config: Config, diagnose_losses: LossDiagnoser | None = None, reports_bias: bool = True
) -> TableComparison:
    """Compare `tracks` with `truth`. Where they associate, one fit of all biases replaces the search for a fault.

    Args:
        truth: The truth, in the local frame that `config` defines.
        tracks: One tracker's tracks, in the same frame.
        config: The settings. With no sigma, the estimated one is used.
        diagnose_losses: Sorts the lost rows under causes, for tracks that associate.
        reports_bias: Whether the findings of the bias fit are among the causes.
    """
    result = TableComparison(
        truth=truth.name, tracks=tracks.name, time_overlap=None, space_overlap=None, time_offset=None,
        position_offset=None, sigma=None, causes=[], diagnosis=[],
    )  # fmt: skip
    causes = result["causes"]
    search = _build_search(truth, tracks, config)
    if search is None:
        empty = [table.name for table in (truth, tracks) if table.frame.is_empty()]
        causes.append(f"{empty[0]} has no rows." if empty else "The two files have no data set in common.")
        result["diagnosis"] = causes
        return result
    in_image = find_space_type(truth.coordinates).is_image
    length_unit = "pixels" if in_image else "m"
    fit = None
    if search.is_aligned and find_space_type(truth.coordinates).needs_sigma:
        sigma = config.sensor.sigma or _estimate_sigma(search, [])
        assessed_config = config.model_copy(update={"sensor": config.sensor.model_copy(update={"sigma": sigma})})
        fit = _fit_associated_rows(truth, tracks, assessed_config)
        if fit and diagnose_losses and (losses := diagnose_losses(truth, tracks, assessed_config)):
            result["losses"] = losses
    if fit and reports_bias:
        for finding in fit.findings:
            result.update(build_correction(finding))  # type: ignore[typeddict-item]
        causes += describe_findings(fit)
    found = [] if fit else search.find_faults()
    faults = [fault for fault in found if not (in_image and fault.kind == "azimuth_offset")]
    for fault in faults:
        result.update(fault.correction)  # type: ignore[typeddict-item]
        causes.append(describe_correction(fault.correction, length_unit))
    if len(faults) > 1:
        causes.append(AMBIGUOUS_MESSAGE)
    result["sigma"] = None if in_image else _estimate_sigma(search, faults)
    if not faults and search.is_aligned:
        causes += [] if fit and fit.findings else _check_sigma(result["sigma"], config)
        causes += diagnose_heights(search, config)
    if not in_image and config.sensor.coverage is None and (faults or search.is_aligned):
        causes += _check_coverage(search, faults)

    result["time_overlap"], time_message = _compare_spans(search, truth.dated, tracks.dated)
    result["space_overlap"], space_message = _compare_extents(search, length_unit)
    facts = [time_message, space_message]
    if search.misfit < np.inf:
        distance = format_significant(float(np.median(search.pairs.compute_nearest_distances())), 2)
        facts.append(f"Half of the track rows are within {distance} {length_unit} of a truth.")
        if not faults and not search.is_aligned:
            causes.append(UNRELATED_MESSAGE)
    result["diagnosis"] = causes + facts
    return result


def format_extent(limits: Mapping[str, Sequence[float]]) -> str:
    """Format `limits`, the minimum and maximum of each column, as one phrase."""
    return ", ".join(
        f"{name} {format_significant(low)} to {format_significant(high)}" for name, (low, high) in limits.items()
    )


def _build_search(truth: Table, tracks: Table, config: Config) -> FaultSearch | None:
    """Tables with several data sets are compared on the first that both have."""
    truth, tracks = select_first_dataset(truth, tracks)
    if truth.frame.is_empty() or tracks.frame.is_empty():
        return None
    sensor_position = complex(*config.sensor.origin[:2])
    return FaultSearch(PlanarTrajectories(truth, config), PlanarTrajectories(tracks, config), sensor_position)


def _fit_associated_rows(truth: Table, tracks: Table, config: Config) -> BiasFit | None:
    """Return the bias, or None if the tracks do not associate well enough for the fit."""
    try:
        scene = align_scene(*select_first_dataset(truth, tracks), config, track_repeats="last")
        residuals = sample_residuals(scene, associate_tracks(scene), MAX_BIAS_ROWS).rows
    except AssessError:  # tables that cannot be assessed can still be searched
        return None
    fit = fit_bias(residuals, type(scene.space), scene.space.sigma)
    is_linear = abs(fit.values.get("time", 0)) <= MAX_DELAY_STEPS * scene.timeline.step_seconds
    return fit if fit.row_count and is_linear else None


def _estimate_sigma(search: FaultSearch, faults: list[Fault]) -> float | None:
    fault = faults[0] if faults and not search.is_aligned else None
    pairs = search.truth.build_pairs(fault.corrected_sample) if fault else search.pairs
    distance = pairs.compute_nearest_distances()
    if not len(distance) or not (fault or search.misfit < search.random_misfit):
        return None
    sigma = float(np.quantile(distance, 0.25)) / RAYLEIGH_QUARTILE
    for _ in range(3):  # false tracks lie beyond 5 sigmas
        median, tail = np.quantile(distance[distance <= 5 * sigma], [0.5, 0.95])
        sigma = max(median / RAYLEIGH_MEDIAN, tail / RAYLEIGH_95)
    if fault and (truth_unit := fault.correction.get("unit", {}).get("truth")):
        sigma *= LENGTH_UNITS[truth_unit]
    return float(f"{sigma:.2g}") if sigma > 1e-6 else 1.0  # exact tracks associate under any sigma


def _compare_spans(search: FaultSearch, is_truth_dated: bool, are_tracks_dated: bool) -> tuple[float, str]:
    truth_start, truth_end = float(search.truth.time.min()), float(search.truth.time.max())
    track_start, track_end = float(search.tracks.time.min()), float(search.tracks.time.max())
    overlap = min(truth_end, track_end) - max(truth_start, track_start)
    share = max(overlap, 0) / (truth_end - truth_start) if truth_end > truth_start else float(overlap >= 0)
    truth = " to ".join(format_timestamp(time, is_truth_dated) for time in (truth_start, truth_end))
    tracks = " to ".join(format_timestamp(time, are_tracks_dated) for time in (track_start, track_end))
    conclusion = f"they overlap for {share:.0%} of the truth's span"
    if overlap < 0:
        difference = format_significant(abs(track_start - truth_start))
        conclusion = f"they do not overlap, and their starts are {difference} s apart"
    return share, f"In time, the truth runs from {truth} and the tracks from {tracks}: {conclusion}."


def _compare_extents(search: FaultSearch, length_unit: str) -> tuple[float, str]:
    share = float(is_inside_octagon(search.truth.position, search.tracks.position).mean())
    truth, tracks = (
        format_extent({"x": [points.real.min(), points.real.max()], "y": [points.imag.min(), points.imag.max()]})
        for points in (search.truth.position, search.tracks.position)
    )
    return share, (
        f"In space ({length_unit}), the truth has {truth} and the tracks have {tracks}: "
        f"{share:.0%} of truth rows are in the area of the tracks."
    )


def _check_sigma(estimate: float | None, config: Config) -> list[str]:
    stated = config.sensor.sigma
    if not (estimate and isinstance(stated, float) and estimate > MAX_ERROR_SIGMAS * stated):
        return []
    return [
        f"Likely too small a sigma: it is {stated:g} m, and the tracks follow the truth "
        f"with errors of about {estimate:g} m on each axis."
    ]


def _check_coverage(search: FaultSearch, faults: list[Fault]) -> list[str]:
    """Truths are counted, not rows, because the rating weighs a brief omission like a long one."""
    if faults and faults[0].kind == "unit":
        return []
    truth = search.truth
    reported = faults[0].transform(search.tracks.position) if faults else search.tracks.position
    row_counts = np.bincount(truth.object_index)
    inside_counts = np.bincount(truth.object_index, is_inside_octagon(truth.position, reported))
    outside_count = np.count_nonzero(2 * inside_counts < row_counts)
    if outside_count < MIN_OUTSIDE_SHARE * len(row_counts):
        return []
    return [
        f"{'Even then,' if faults else 'Likely limit of coverage:'} {outside_count:,} of "
        f"{len(row_counts):,} truths lie mostly outside the area in which the tracker ever reports. "
        "If the sensor cannot see there, set coverage under [sensor]; `tat init` drafts one."
    ]
