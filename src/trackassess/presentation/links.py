"""URL fragments that open a view of the report. The page's script parses them."""

from urllib.parse import urlencode

COMPARISON_SECTION = "same-truth"


def build_comparison_link(dataset: str, truth: str, a: str, b: str, time: float | None = None) -> str:
    """Return the URL fragment of the report's view of two trackers on one truth.

    Args:
        dataset: The data set's name.
        truth: The truth's id.
        a: One tracker's name.
        b: The other tracker's name.
        time: A time to mark, in seconds.

    Examples:
        >>> build_comparison_link("d01", "7", "jpda", "pda & co", 120)
        '#same-truth?dataset=d01&truth=7&a=jpda&b=pda+%26+co&time=120'
    """
    parameters = {"dataset": dataset, "truth": truth, "a": a, "b": b, "time": time}
    return f"#{COMPARISON_SECTION}?{urlencode({key: value for key, value in parameters.items() if value is not None})}"
