"""The Autoferry sensor fusion data set (NTNU), in JSON or MAT-files. Its vectors are north, east and down."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from trackassess.config.source import SourceSettings
from trackassess.core.errors import InputError
from trackassess.io.raw import RawTable, add_row_numbers

_LIDAR, _RADAR = "1", "2"  # the other sensors are cameras, which measure only bearings


def is_autoferry_truth(keys: Collection[str]) -> bool:
    """Return whether records with `keys` are the data set's ground truth."""
    return set(keys) == {"targetID", "position", "time"}


def is_autoferry_scan(keys: Collection[str]) -> bool:
    """Return whether a record with `keys` is one of the data set's scans."""
    return set(keys) >= {"sensorID", "ownshipPosition", "time", "measurement"}


def convert_to_east_north_up(raw: RawTable) -> None:
    """Convert the columns x, y and z of `raw` from north, east and down."""
    if {"x", "y"} <= set(raw.frame.columns):
        raw.frame = raw.frame.rename({"x": "y", "y": "x"})
        if "z" in raw.frame.columns:
            raw.set_column("z", 0.0 - raw.frame["z"].cast(pl.Float64, strict=False))
        raw.notes.append("Read as Autoferry truth: each position is north, east and down.")


def tabulate_scans(scans: Sequence[Mapping[str, Any]], raw: RawTable, source: SourceSettings) -> None:
    """Fill `raw` with the plots in `scans` of the sensor that `source.where` selects, in the truth's frame."""
    sensor_id = source.where.get("sensorID", _RADAR)
    if sensor_id not in (_LIDAR, _RADAR):
        raise InputError(f"{raw.name}: only sensorID {_LIDAR} (lidar) and {_RADAR} (radar) give positions.")
    plots = [np.empty((0, 3))]
    for row, scan in enumerate(scans, 1):
        try:
            values = np.array([] if scan["measurement"] is None else scan["measurement"], dtype=np.float64)
            scan_sensor_id = str(int(scan["sensorID"]))
            if scan_sensor_id != sensor_id:
                raw.count_dropped("another sensor", values.size // (2 if scan_sensor_id in (_LIDAR, _RADAR) else 1))
                continue
            north, east = values.reshape(2, -1) + np.reshape(scan["ownshipPosition"], (2, 1))
            plots.append(np.column_stack([np.full(len(east), float(scan["time"])), east, north]))
        except KeyError, TypeError, ValueError, OverflowError:
            raise InputError(f"{raw.name}, row {row}: is not a scan of the Autoferry data set.") from None
    frame = pl.DataFrame(np.concatenate(plots), schema=["time", "x", "y"], orient="row")
    raw.frame = add_row_numbers(frame.with_columns(pl.repeat(sensor_id, frame.height).alias("sensorID")))
    raw.notes.append(f"Read as Autoferry plots of sensor {sensor_id}; choose with where = {{ sensorID = 1 }}.")
