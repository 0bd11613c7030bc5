"""The table of the `consistency` family, which the terminal and the page share."""

from trackassess.core.summary_schema import Summary
from trackassess.presentation.formatting import format_percent
from trackassess.presentation.summary import rank_trackers

CONSISTENCY_HEADER = ("Outcome", "ANEES", "95% bounds", "Inside 95% ellipse (%)", "Rows")
CONSISTENCY_NOTE = (
    "ANEES is 1 where the covariances describe the errors. It needs tracks with cov_xx and cov_yy. "
    "An overconfident tracker's covariances are too small."
)


def list_consistency_rows(summary: Summary) -> list[list[str]]:
    """Return the name and the cells under `CONSISTENCY_HEADER` of each tracker for which `summary` has the family."""
    rows = []
    for name in rank_trackers(summary) if "consistency" in summary["families"] else ():
        values, basis = summary["trackers"][name]["consistency"], summary["trackers"][name]["consistency_basis"]
        low, high = basis["bounds"]["low"], basis["bounds"]["high"]
        rows.append(
            [
                name,
                basis["outcome"] or ("too few rows" if basis["rows"] else "no matched row with a covariance"),
                "-" if values["anees"] is None else f"{values['anees']:.3g}",
                "-" if low is None else f"{low:.3g} to {high:.3g}",
                format_percent(values["inside_ellipse"]),
                f"{basis['rows']:,}",
            ]
        )
    return rows
