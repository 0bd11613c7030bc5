"""How hard a scene was, as easy, moderate or hard. The terminal and the page share this wording.

The papers give no such scale. The thresholds are those of docs/explaining.md.
"""

import math
from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from trackassess.core.summary_schema import ContextSummary
from trackassess.core.text import join_words

LEVELS = ("easy", "moderate", "hard")
# Each pair holds the values from which a scene is moderate, and hard.
NEIGHBOUR_THRESHOLDS = (0.1, 0.5)  # other targets and false alarms in a target's gate
RELATIVE_MOBILITY_THRESHOLDS = (0.0, 2.0)  # nats; at 2, motion in a plane has 2.7 times the noise's deviation
MISSED_SHARE_THRESHOLDS = (0.1, 0.3)
CROWDING_REASONS = (
    "targets are well apart",
    "targets are sometimes near enough to confuse",
    "targets are often near enough to confuse",
)
MOTION_REASONS = (
    "motion is predictable",
    "targets manoeuvre by more than the sensor's noise",
    "targets manoeuvre by far more than the sensor's noise",
)


class DifficultyFactor(NamedTuple):
    """One aspect of a scene. `level` is an index into `LEVELS`, and `measure` is the context paper's figure."""

    name: str
    level: int
    reason: str
    measure: str


def list_difficulty_factors(context: ContextSummary) -> list[DifficultyFactor]:
    """Grade the crowding, the motion and the detection in `context`, as far as each is known."""
    factors = []
    if (neighbours := context["neighbours"]) is not None:
        level, measure = (
            bisect_right(NEIGHBOUR_THRESHOLDS, neighbours),
            f"{_format_rounded(neighbours)} neighbours each",
        )
        measure += "" if context["density"] is None else f", density {_format_rounded(context['density'])}"
        factors.append(DifficultyFactor("Crowding", level, CROWDING_REASONS[level], measure))
    relative_mobility = -math.inf if context["predictable"] == 1 else context["relative_mobility"]
    if relative_mobility is not None:
        level = bisect_right(RELATIVE_MOBILITY_THRESHOLDS, relative_mobility)
        measure = "" if context["mobility"] is None else f"mobility {context['mobility']:.2f} nats"
        factors.append(DifficultyFactor("Motion", level, MOTION_REASONS[level], measure))
    if (probability := context["detection_probability"]) is not None:
        level = bisect_right(MISSED_SHARE_THRESHOLDS, 1 - probability)
        factors.append(DifficultyFactor("Detection", level, f"the sensor detects {probability:.0%} of targets", ""))
    return factors


def describe_difficulty(context: ContextSummary) -> str:
    """Give the level of the hardest factors of `context`, with their reasons. Empty if no factor is known."""
    if not (factors := list_difficulty_factors(context)):
        return ""
    level = max(factor.level for factor in factors)
    return f"{LEVELS[level]}, since {join_words([factor.reason for factor in factors if factor.level == level])}"


def _format_rounded(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-") if value > 1e-7 else f"{value:.2g}"
