"""Draft truth for one data set from the consensus of several trackers."""

from collections.abc import Mapping

import polars as pl

from trackassess.config import Config
from trackassess.core.errors import InputError
from trackassess.core.table import Table
from trackassess.truth.drafting.alignment import align_reports, subtract_external_truth
from trackassess.truth.drafting.duplicates import drop_duplicate_tracks
from trackassess.truth.drafting.smoothing import fit_paths, stitch_fragments
from trackassess.truth.drafting.support import estimate_detection_model, refine_with_detections
from trackassess.truth.drafting.tagging import MISFIT_REASON, build_truth_table, tag_rows
from trackassess.truth.drafting.voting import build_consensus_rows

QUORUM = 3  # the number of trackers from which a brief track of only one is dropped


def draft_consensus(
    trackers: Mapping[str, Table], detections: Table | None, external_truth: Table | None, config: Config
) -> tuple[pl.DataFrame, list[str]]:
    """Vote, smooth, stitch and tag the trackers' tracks.

    Args:
        trackers: Each tracker's tracks, by name. At least one must have rows.
        detections: The trackers' input, which refines the positions and the ends of each truth.
        external_truth: Partial truth from another source, such as ADS-B or GPS.
        config: The settings; `sensor.sigma` is required for points.

    Returns:
        The drafted rows that `external_truth` lacks, in x and y or as boxes; and notices for the user.

    Raises:
        InputError: No track spans a step.
    """
    reports, sensor = align_reports(list(trackers.values()), detections, config)
    if reports.is_empty():
        raise InputError("No track lasts from one step to the next. Is step_seconds under [sensor] too long?")
    fit = stitch_fragments(fit_paths(build_consensus_rows(drop_duplicate_tracks(reports, sensor), sensor), sensor))
    notices = []
    if detections is not None:
        if model := estimate_detection_model(detections, fit, config):
            fit = refine_with_detections(fit, model)
        else:
            notices.append(f"Too few detections of {detections.name} match a track, so they were not used.")
    rows = tag_rows(fit, source_count=len(trackers) + (external_truth is not None))
    if 3 * rows["doubt_reason"].str.contains(MISFIT_REASON).sum() > rows.height:
        notices.append("Much of the draft fails the quadratic fit. Is sigma too small?")
    if external_truth is None:
        rows, reserved_ids = rows.with_columns(external_id=pl.lit(None, pl.String)), []
    else:
        rows = subtract_external_truth(rows, external_truth, sensor, config)
        reserved_ids = external_truth.frame["id"].unique().to_list()
    is_outvoted = rows["is_spurious"] & rows["external_id"].is_null()
    if len(trackers) >= QUORUM and is_outvoted.any():
        rows = rows.filter(~is_outvoted)
        notices.append(
            "Brief tracks that only one tracker has are left out, so they count as false. "
            "`tat truth edit` lists them under False tracks."
        )
    return build_truth_table(rows, list(trackers), reserved_ids, sensor), notices
