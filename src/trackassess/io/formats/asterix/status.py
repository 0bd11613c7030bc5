"""The default treatment of the status flags of ASTERIX records. A flag that `where` names is left to that filter."""

import polars as pl

from trackassess.core.table import Role
from trackassess.io.raw import RawTable, ReadOptions

_DROP_REASONS = {
    "simulated": "simulated target",
    "test": "test target",
    "ghost": "ghost track",
    "tentative": "tentative track",
    "field_monitor": "field monitor",
    "extrapolated": "extrapolated position",
}
STATUS_FLAGS = tuple(_DROP_REASONS)
# A plot is a detection even while its track is tentative, and a coasted position is part of a tracker's output.
_KEPT_FLAGS: dict[Role, tuple[str, ...]] = {
    "truth": ("field_monitor", "extrapolated"),
    "tracks": ("extrapolated",),
    "detections": ("tentative",),
}
_FIELD_MONITOR_TAG = "fading"  # the default of `truth.ignore`


def derive_status_flags(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the decoded records `frame` with a Boolean column for each of `STATUS_FLAGS`, false where absent."""
    flags = {name: (pl.col(name) > 0).fill_null(False) if name in frame else pl.lit(False) for name in STATUS_FLAGS}
    if "detection_type" in frame:  # I048/020 TYP
        is_extrapolated = flags["extrapolated"] = (pl.col("detection_type") == 0).fill_null(False)
        # A track without one detection is a ghost, unless the sensor never sets TYP.
        is_undetected = is_extrapolated.all().over("sac", "sic", "track") & pl.col("track").is_not_null()
        flags["ghost"] |= is_undetected & ~is_extrapolated.all().over("sac", "sic")
    return frame.with_columns(**flags)


def apply_status_defaults(raw: RawTable, options: ReadOptions) -> None:
    """Drop the flagged records of `raw` that do not count in `options.role`, and tag a truth's field monitors."""
    selected_flags = {label.strip().lower() for label in options.source.where}
    for flag, reason in _DROP_REASONS.items():
        if flag not in selected_flags and flag not in _KEPT_FLAGS[options.role]:
            raw.drop_rows(pl.col(flag), reason)
    monitor_count = raw.frame["field_monitor"].sum()
    if options.role == "truth" and monitor_count and "field_monitor" not in selected_flags:
        raw.frame = raw.frame.with_columns(tag=pl.when("field_monitor").then(pl.lit(_FIELD_MONITOR_TAG)))
        raw.notes.append(
            f"{monitor_count:,} rows are from field monitors. They are tagged {_FIELD_MONITOR_TAG}, "
            "which truth.ignore lists by default."
        )
