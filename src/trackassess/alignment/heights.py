"""Choose the kind of height in which two tables are compared: only like is compared with like."""

from trackassess.config.sensor import SensorSettings
from trackassess.core.table import Table
from trackassess.geometry.spaces import HeightColumn, MeasurementSpace

HEIGHT_LABELS: dict[HeightColumn, str] = {"z": "geometric height", "pressure_alt": "pressure altitude"}
MIN_GEOMETRIC_RATIO = 0.9  # of the share of pairs with a geometric height to that with a pressure altitude


def has_height(table: Table) -> bool:
    """Return whether some row of `table` has a height of any kind."""
    return bool(_list_height_labels(table))


def select_height_column(truth: Table, tracks: Table) -> HeightColumn | None:
    """Return the kind of height that `truth` and `tracks` share, or None. A table with no rows has every kind.

    Geometric height is preferred, unless clearly more rows have a pressure altitude.
    """
    geometric, pressure = (_compute_share(truth, name) * _compute_share(tracks, name) for name in HEIGHT_LABELS)
    if not (geometric or pressure) or not (has_height(truth) or has_height(tracks)):
        return None
    return "z" if geometric >= MIN_GEOMETRIC_RATIO * pressure else "pressure_alt"


def is_compared_in_slant_range(truth: Table, tracks: Table, sensor: SensorSettings) -> bool:
    """Return whether a polar `sensor` compares slant ranges: as it states, unless a table has only the other kind."""
    if sensor.slant_range:
        has_only_ground_range = bool(truth.frame.height) and not (truth.has_slant_range or has_height(truth))
        return not (has_only_ground_range and has_height(tracks))
    # The coverage's range must mean the same for every tracker.
    return _has_unreduced_ranges(truth, tracks) and not (sensor.coverage and sensor.coverage.range)


def _has_unreduced_ranges(truth: Table, tracks: Table) -> bool:
    """Return whether `tracks` have slant ranges and no height, while `truth` has a height."""
    return tracks.has_slant_range and bool(tracks.frame.height) and not has_height(tracks) and has_height(truth)


def describe_horizontal_association(truth: Table, tracks: Table, space: MeasurementSpace) -> list[str]:
    """Return a note on `tracks` if they or `truth` have a height that `space` cannot compare, or else nothing."""
    truth_labels, track_labels = (" and ".join(_list_height_labels(table)) for table in (truth, tracks))
    if space.height_column or not (truth_labels or track_labels):
        return []
    facts = f"The truth has {truth_labels or 'no height'} and the tracks have {track_labels or 'no height'}"
    if space.compares_slant_range:
        return [f"{facts}, so heights are not compared: association is by range and azimuth."]
    note = f"{facts}, so association is horizontal."
    if _has_unreduced_ranges(truth, tracks):
        note += (
            " Their slant ranges are taken as ground ranges. To compare slant ranges, set slant_range = true and "
            "sigma = { range = .., azimuth = .. } under [sensor]."
        )
    return [note]


def _list_height_labels(table: Table) -> list[str]:
    return [label for name, label in HEIGHT_LABELS.items() if table.frame.height and _compute_share(table, name)]


def _compute_share(table: Table, name: str) -> float:
    """Return the share of the rows of `table` that have a value in the column `name`; 1 if it has no rows."""
    if table.frame.is_empty():
        return 1.0
    return table.frame[name].count() / table.frame.height if name in table.frame.columns else 0.0
