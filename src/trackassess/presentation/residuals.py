"""Charts of one tracker's residuals against range, azimuth and time."""

from typing import Any

import numpy as np
import polars as pl

from trackassess.geometry.plane import compute_bearing, wrap_periodic
from trackassess.numerics.jit import Floats
from trackassess.presentation.parts import Chart
from trackassess.presentation.style import (
    PALETTE,
    PlotlyJson,
    apply_opacity,
    build_axis,
    build_figure,
    build_time_axis,
    convert_time_axis_values,
    round_for_json,
)

BIN_COUNT, MIN_BIN_ROWS = 30, 5


def build_residual_charts(prefix: str, residuals: pl.DataFrame, is_dated: bool) -> list[Chart]:
    """Return the charts of the non-empty `residuals`, named from `prefix`. `is_dated` selects a date-time axis."""
    offset, velocity, error = (
        residuals[x].to_numpy().astype(np.float64) + 1j * residuals[y].to_numpy()
        for x, y in (("east", "north"), ("vx", "vy"), ("dx", "dy"))
    )
    polar = error * np.exp(-1j * np.angle(offset))
    travel = np.where(velocity != 0, error * np.exp(-1j * np.angle(velocity)), complex(np.nan, np.nan))
    polar_components = {"Away from the sensor": polar.real, "Clockwise about it": -polar.imag}
    travel_components = {"Ahead of the truth": travel.real, "To its right": -travel.imag}
    azimuths = compute_bearing(offset.real, offset.imag)
    signed_azimuths = wrap_periodic(azimuths, 360.0)
    if np.ptp(signed_azimuths) < np.ptp(azimuths) - 1:  # the sector contains north, so 0 to 360 would split it
        azimuths = signed_azimuths
    axes = (
        ("range", np.abs(offset), build_axis("Range (m)"), polar_components),
        ("azimuth", azimuths, build_axis("Azimuth from north (deg)"), polar_components),
        ("time", residuals["time"].to_numpy(), build_time_axis(is_dated), travel_components),
    )
    charts = []
    for name, values, axis, components in axes:
        traces = [
            trace
            for (label, component), colour in zip(components.items(), PALETTE, strict=False)
            for trace in _build_band(label, colour, values, component, is_dated if name == "time" else None)
        ]
        figure = build_figure(traces, axis, build_axis("Track minus truth (m)", zeroline=True), 400)
        caption = "Lines are medians and bands are quartiles, in bins with equal numbers of rows."
        charts.append(Chart(f"{prefix}_residuals_by_{name}", f"Residuals against {name}", figure, caption, 3))
    return charts


def _build_band(label: str, colour: str, values: Floats, component: Floats, is_dated: bool | None) -> list[PlotlyJson]:
    """Return the traces of the quartiles and the median of `component`. `is_dated` is None except for times."""
    order = np.argsort(values, kind="stable")
    order = order[np.isfinite(component[order])]
    if not len(order):
        return []
    bins = np.array_split(order, max(min(BIN_COUNT, len(order) // MIN_BIN_ROWS), 1))
    centres = np.array([np.median(values[rows]) for rows in bins])
    x: list[Any] = round_for_json(centres) if is_dated is None else convert_time_axis_values(centres, is_dated)
    quartiles = np.array([np.quantile(component[rows], [0.25, 0.5, 0.75]) for rows in bins])
    low, median, high = map(round_for_json, quartiles.T)
    common = {"type": "scatter", "name": label, "legendgroup": label}
    band = {"fill": "toself", "fillcolor": apply_opacity(colour, 0.15), "hoverinfo": "skip", "showlegend": False}
    return [
        {**common, **band, "x": x + x[::-1], "y": high + low[::-1], "mode": "none"},
        {**common, "x": x, "y": median, "mode": "lines+markers", "line": {"color": colour}, "marker": {"size": 4}},
    ]
