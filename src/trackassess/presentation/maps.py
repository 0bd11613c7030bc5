"""Maps of one tracker's update probability, position error and stray rows on one data set."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.config.position import GeodeticPosition
from trackassess.geometry.plane import wrap_periodic
from trackassess.numerics.jit import Floats
from trackassess.presentation.parts import Chart
from trackassess.presentation.style import PlotlyJson, build_axis, build_figure, round_for_json
lazy from trackassess.geometry.geodesy import project_to_geodetic

CELL_COUNT = 90  # along the longer side of a map
MARGIN = 0.08  # of that side
SEQUENTIAL_COLOURS = [[0, "#bcd7ea"], [0.5, "#e69f00"], [1, "#8c1d04"]]
PROBABILITY_COLOURS = [[0, "#d55e00"], [0.7, "#e8c547"], [1, "#0072b2"]]


class MapGrid(NamedTuple):
    """Cells that are square on the ground: in x and y, or in longitude and latitude if there is an `origin`."""

    edges: tuple[Floats, Floats]
    origin: GeodeticPosition | None

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, origin: GeodeticPosition | None) -> MapGrid:
        """Return a grid about `origin` that holds the x and y of `rows`, less the outermost 0.1% on each side."""
        low, high = np.quantile(_compute_coordinates(rows, origin), [0.001, 0.999], axis=1)
        scale = np.array([_compute_longitude_scale(origin), 1.0])
        side = float(((high - low) * scale).max()) or (1e-3 if origin else 1.0)
        widths, margins = side / CELL_COUNT / scale, MARGIN * side / scale
        x_edges, y_edges = (
            np.arange(low[i] - margins[i], high[i] + margins[i] + widths[i], widths[i], dtype=np.float64)
            for i in (0, 1)
        )
        return cls((x_edges, y_edges), origin)

    def sum_by_cell(self, rows: pl.DataFrame, value: pl.Expr | None = None) -> Floats:
        """Return the sum of `value` over `rows` in each cell, shape (y cells, x cells); by default their count."""
        weights = None if value is None else rows.select(value.cast(pl.Float64)).to_series().to_numpy()
        x, y = _compute_coordinates(rows, self.origin)
        return np.asarray(np.histogram2d(x, y, list(self.edges), weights=weights)[0].T)

    def average_by_cell(self, rows: pl.DataFrame, value: pl.Expr) -> Floats:
        """Return the mean of `value` over `rows` in each cell. It is NaN in an empty cell."""
        counts = self.sum_by_cell(rows)
        return self.sum_by_cell(rows, value) / np.where(counts > 0, counts, np.nan)

    def build_chart(self, name: str, title: str, values: Floats, caption: str, **heatmap: object) -> Chart:
        """Return the map `name` of `values` by cell, with `title`, `caption` and Plotly's `heatmap` attributes."""
        x_edges, y_edges = self.edges
        labels = ("Longitude (deg)", "Latitude (deg)") if self.origin else ("East (m)", "North (m)")
        number = ".5f" if self.origin else ",.0f"
        trace: PlotlyJson = {
            "type": "heatmap",
            "x": x_edges.tolist(),
            "y": y_edges.tolist(),
            "z": [round_for_json(row) for row in values.round(2).tolist()],
            "colorscale": SEQUENTIAL_COLOURS,
            "colorbar": {
                "thickness": 10,
                "outlinewidth": 0,
                "exponentformat": "none",
                "title": {"text": title, "side": "right"},
            },
            "hoverongaps": False,
            "hovertemplate": f"%{{x:{number}}}, %{{y:{number}}}: %{{z}}<extra></extra>",
            **heatmap,
        }
        x_axis = build_axis(labels[0], constrain="domain", nticks=4)
        aspect_ratio = 1 / _compute_longitude_scale(self.origin)
        y_axis = build_axis(labels[1], constrain="domain", scaleanchor="x", scaleratio=aspect_ratio)
        return Chart(name, title, build_figure([trace], x_axis, y_axis, 400, showlegend=False), caption, column_span=3)


def build_maps(
    prefix: str, truth_rows: pl.DataFrame, track_rows: pl.DataFrame, residuals: pl.DataFrame, origin: list[float] | None
) -> list[Chart]:
    """Return the three maps, over the area in which the tracker reports.

    Args:
        prefix: The start of the charts' names.
        truth_rows: The `x`, `y` and `is_covered` of the truth rows that count.
        track_rows: The `x`, `y`, `is_stray` and `weight` of the track rows that count. There is at least one.
        residuals: The `x`, `y`, `dx` and `dy` of the residuals.
        origin: The latitude and longitude of x = y = 0, if they are known.
    """
    grid = MapGrid.from_rows(track_rows, GeodeticPosition(lat=origin[0], lon=origin[1]) if origin else None)
    shown_share = grid.sum_by_cell(truth_rows).sum() / max(truth_rows.height, 1)
    outside = f" {1 - shown_share:.0%} of truth rows lie beyond the map." * bool(
        truth_rows.height and shown_share < 0.99
    )
    errors = np.sqrt(grid.average_by_cell(residuals, pl.col("dx") ** 2 + pl.col("dy") ** 2))
    max_error = float(np.nanquantile(errors, 0.95)) if np.isfinite(errors).any() else 0
    stray_counts = grid.sum_by_cell(track_rows, pl.col("is_stray") * pl.col("weight"))
    max_count = max(float(np.quantile(stray_counts[stray_counts > 0], 0.98)), 2) if stray_counts.any() else 2
    return [
        grid.build_chart(
            f"{prefix}_update_probability",
            "Update probability (%)",
            100 * grid.average_by_cell(truth_rows, pl.col("is_covered")),
            f"The share of truth rows that a track reports, step by step.{outside}",
            **{"colorscale": PROBABILITY_COLOURS, "zmin": 0, "zmax": 100},
        ),
        grid.build_chart(
            f"{prefix}_error",
            "RMS position error (m)",
            errors,
            "Horizontal, over a sample of the associated and divergent rows.",
            **{"zmin": 0, "zmax": max_error or 1},
        ),
        grid.build_chart(
            f"{prefix}_stray_rows",
            "Stray track rows",
            np.where(stray_counts > 0, stray_counts, np.nan),
            "Rows that are associated with no truth. An isolated cell with many suggests a fixed return.",
            **{"zmin": 0, "zmax": max_count},
        ),
    ]


def _compute_coordinates(rows: pl.DataFrame, origin: GeodeticPosition | None) -> Floats:
    """Return x and y, or longitude and latitude, shape (2, rows). Longitudes are continuous about `origin`."""
    if origin is None or rows.is_empty():
        return rows.select("x", "y").to_numpy().T
    geodetic = project_to_geodetic(rows.select("x", "y"), origin)
    longitude = origin.lon + wrap_periodic(geodetic["lon"].to_numpy() - origin.lon, 360.0)
    return np.stack([longitude, geodetic["lat"].to_numpy()])


def _compute_longitude_scale(origin: GeodeticPosition | None) -> float:
    return max(math.cos(math.radians(origin.lat)), 0.01) if origin else 1.0
