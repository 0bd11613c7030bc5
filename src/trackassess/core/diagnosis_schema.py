"""The diagnosis of a tracker's missed truth rows and stray track rows, as the summary holds it."""

from typing import Literal, TypedDict

type LossKind = Literal["missed", "stray"]


class DiagnosisScores(TypedDict):
    """One tracker's scores on one data set, as fractions. `covered` and `stray` are per truth row."""

    hota: float | None
    rating: float | None
    covered: float | None
    stray: float | None


class LossCause(TypedDict):
    """One cause, with its share of all the rows of its `kind`."""

    name: str
    kind: LossKind
    label: str
    rows: int
    share: float
    ids: list[str]  # the truths or the tracks with the most such rows
    positions: list[list[float]]  # x and y of the stationary truths, or of the fixed returns
    next_step: str
    setting: str | None  # TOML
    command: str | None
    flatters: bool  # whether the next step is drawn from this tracker's output
    scores: DiagnosisScores | None  # measured on a copy after the next step


class Diagnosis(TypedDict):
    """The causes of the losses in the data sets where much is lost."""

    datasets: int  # the number of data sets whose rows are summed
    missed_rows: int
    stray_rows: int
    causes: list[LossCause]
    scores: DiagnosisScores | None  # with no change
    combined_setting: str | None  # the settings of all causes, as TOML
    combined_scores: DiagnosisScores | None
