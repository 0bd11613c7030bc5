"""Describe the findings of a bias fit, with the settings that would correct them."""

from trackassess.core.text import round_significant
from trackassess.diagnostics.bias import BiasFinding, BiasFit
from trackassess.diagnostics.faults import AMBIGUOUS_MESSAGE, Correction, describe_correction


def build_correction(finding: BiasFinding) -> Correction:
    """Return what to add to the tracks to cancel `finding`. It is empty for a term with no such correction."""
    match finding.values:
        case {"x": x, "y": y}:
            return {"position_offset": [round(-x, 1) + 0.0, round(-y, 1) + 0.0]}
        case {"time": seconds}:
            return {"time_offset": round_significant(-seconds, 3)}
        case {"azimuth": degrees}:
            return {"azimuth_offset": round_significant(-degrees, 3)}
    return {}


def describe_findings(fit: BiasFit) -> list[str]:
    """Return a message for each finding of `fit`."""
    return [*map(_describe_finding, fit.findings), *([AMBIGUOUS_MESSAGE] if fit.is_ambiguous else [])]


def _describe_finding(finding: BiasFinding) -> str:
    match finding.values:
        case {"time": seconds}:
            return (
                f"Likely latency or clock offset: the tracks are {abs(seconds):.3g} s "
                f"{'late' if seconds > 0 else 'early'}. If the clock is wrong, and the tracker is not late, "
                f"add it under [tracks]: time_offset = {round_significant(-seconds, 3):g}."
            )
        case {"along_track": metres}:
            side = "ahead of" if metres > 0 else "behind"
            return (
                f"Likely along-track bias: the tracks lie {abs(metres):.3g} m {side} the truth at any speed, "
                "as when the two follow different points of a body."
            )
        case {"range": metres}:
            return f"Likely range bias: the tracks' ranges are {abs(metres):.3g} m too {_name_excess(metres)}."
        case {"range_gain": gain}:
            return f"Likely range gain bias: the tracks' ranges are {100 * abs(gain):.3g}% too {_name_excess(gain)}."
    return describe_correction(build_correction(finding), "m")


def _name_excess(value: float) -> str:
    return "long" if value > 0 else "short"
