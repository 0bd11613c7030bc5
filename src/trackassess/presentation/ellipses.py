"""The 95% ellipses of tracks' position covariances, for a plan view."""

import numpy as np
import polars as pl

from trackassess.core.columns import HORIZONTAL_COVARIANCE_COLUMNS
from trackassess.numerics.statistics import compute_chi_square_quantile
from trackassess.presentation.style import PlotlyJson, apply_opacity
from trackassess.presentation.views import ViewSettings

OUTLINE_POINT_COUNT = 37


def build_ellipse_traces(tracks: pl.DataFrame, settings: ViewSettings, colour: str) -> list[PlotlyJson]:
    """Return one trace in `colour` for the rows of `tracks` with a positive definite covariance, or no trace.

    The outlines are in the unit of `settings`.
    """
    rows = tracks.select(
        "x", "y", *(name if name in tracks else pl.lit(None).alias(name) for name in HORIZONTAL_COVARIANCE_COLUMNS)
    )
    rows = rows.cast(pl.Float64).with_columns(pl.col("cov_xy").fill_null(0))
    rows = rows.filter(pl.col("cov_xx") > 0, pl.col("cov_xx") * pl.col("cov_yy") > pl.col("cov_xy") ** 2)
    if rows.is_empty():
        return []
    angles = np.linspace(0, 2 * np.pi, OUTLINE_POINT_COUNT)
    cosine, sine = np.sqrt(compute_chi_square_quantile(0.95, 2)) * np.array([np.cos(angles), np.sin(angles)])
    points: dict[str, list[float | None]] = {"x": [], "y": []}
    for x, y, xx, xy, yy in rows.iter_rows():  # the Cholesky factor maps the circle to the ellipse
        points["x"] += [*settings.convert_lengths(x + np.sqrt(xx) * cosine), None]
        points["y"] += [
            *settings.convert_lengths(y + (xy * cosine + np.sqrt(xx * yy - xy**2) * sine) / np.sqrt(xx)),
            None,
        ]
    style = {"mode": "lines", "line": {"color": colour, "width": 1, "dash": "dot"}, "hoverinfo": "skip"}
    style |= {"fill": "toself", "fillcolor": apply_opacity(colour, 0.08)}
    return [{"type": "scatter", "meta": "ellipse", "name": "95% ellipse", **style, **points}]
