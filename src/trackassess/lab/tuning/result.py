"""The result of a tuning run, as `lab.tune` returns it and `tune.json` stores it."""

from typing import TypedDict

from trackassess.core.summary_schema import Bounds, Direction
from trackassess.lab.tuning.search import Parameters


class Estimate(Bounds):
    """A value with its 95% interval."""

    value: float | None


class TrialSummary(TypedDict):
    """One trial's scores on all the data. They are null if the tracker failed."""

    parameters: Parameters  # empty for the starting parameters
    score: float | None
    missed: float | None  # truth rows with no match, per truth row
    false: float | None  # track rows with no match, per truth row
    unmet_requirements: list[str]
    failure: str | None


class FoldSummary(TypedDict):
    """The parameters that were chosen without some data, and then scored on them."""

    held_out: list[str]  # the data sets
    parameters: Parameters


class HeldOutSummary(Estimate):
    """The deciding score on data that had no part in the choice of parameters."""

    start: Estimate | None  # that of the starting parameters on the same data; null if they failed
    gain: Estimate | None  # the paired difference from them; positive if tuning helped
    significant: bool  # whether the gain's interval lies above 0
    split: str  # "recordings" or "time blocks"
    folds: list[FoldSummary]


class TuningResult(TypedDict):
    """The best parameters, how well tuning does on held-out data, and every trial."""

    format: int
    kind: str
    tracker: str
    by: str
    label: str
    unit: str
    better: Direction
    search: str  # "grid" or "optuna"
    step_seconds: float
    best: Parameters
    best_score: float  # on the data that chose the parameters, so biased in their favour
    meets_requirements: bool
    held_out: HeldOutSummary
    sentence: str
    importance: dict[str, float | None]
    log_parameters: list[str]
    trials: list[TrialSummary]
    notices: list[str]
