"""The results of a probe and of a sweep: what `probe` and `sweep` return, and their JSON files store."""

from typing import Literal, TypedDict

from trackassess.core.results import Json
from trackassess.numerics.statistics import Estimate

type SweepMeasure = Literal["rating", "agreement", "covered"]
type SensorParameter = Literal["sigma", "step_seconds", "detection_probability", "clutter"]
type SweepParameter = Literal[
    "density", "mobility", "relative_mobility", "sigma", "step_seconds", "detection_probability", "clutter"
]
type LabResult = ProbeResult | SweepResult

LAB_FORMAT = 1
SENSOR_PARAMETERS: tuple[SensorParameter, ...] = ("sigma", "step_seconds", "detection_probability", "clutter")


class ProbeEstimate(Estimate):
    """A measured value, and the ideal tracker's value if there is one."""

    expected: float | None


class ErrorPoint(TypedDict):
    """Root-mean-square errors after `steps` scans of coasting or filtering."""

    steps: int
    held: float  # fraction of the targets that have a track
    position: ProbeEstimate  # metres
    velocity: ProbeEstimate  # m/s


class AssociationPoint(TypedDict):
    """The fractions of target rows that are correctly associated, and that have a track, at one density."""

    density: float
    correct: ProbeEstimate
    covered: float | None
    method: Literal["detection", "identity"]


class Specification(TypedDict):
    """One tracker's results. A failed run contributes no points."""

    prediction: list[ErrorPoint]
    estimation: list[ErrorPoint]
    association: list[AssociationPoint]


class RunFailure(TypedDict):
    """A run in which a tracker crashed, timed out or returned unusable tracks."""

    tracker: str
    run: str
    cause: str


class _CommonFields(TypedDict):
    format: int
    settings: Json  # in the form of the settings file
    runs: int
    failures: list[RunFailure]


class ProbeResult(_CommonFields):
    """The content of probe.json."""

    kind: Literal["probe"]
    trackers: dict[str, Specification]


class SweepScores(TypedDict):
    """One tracker's mean scores over the `runs` that succeeded in one equivalence class."""

    runs: int
    rating: Estimate
    agreement: Estimate
    covered: Estimate


class SweepCell(TypedDict):
    """One equivalence class: the parameters that were run, its other members, and each tracker's scores."""

    density: float
    mobility: float
    sigma: float
    step_seconds: float
    detection_probability: float
    clutter: float
    relative_mobility: float
    equivalent: list[dict[str, float]]
    trackers: dict[str, SweepScores]


class SweepResult(_CommonFields):
    """The content of sweep.json."""

    kind: Literal["sweep"]
    trackers: list[str]
    measures: dict[SweepMeasure, str]  # their titles
    parameter_sets: int
    classes: int
    runs_saved: int
    cells: list[SweepCell]


def list_varied_sensor_parameters(sweep: SweepResult) -> list[SensorParameter]:
    """Return the sensor parameters that differ among the cells of `sweep`."""
    return [key for key in SENSOR_PARAMETERS if len({cell[key] for cell in sweep["cells"]}) > 1]
