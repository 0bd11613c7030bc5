"""A grid of scene parameters, and its equivalence classes (context paper, section 4)."""

import math
from functools import cache
from itertools import product
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator
lazy from scipy.spatial import KDTree

from trackassess.config.base import NonNegative, SettingsSection
from trackassess.context.models import gaussian_mobility
from trackassess.lab.settings import Count, Magnitude, Mobility, Probability, Seed

EQUIVALENCE_TOLERANCE = 0.01  # relative for densities and probabilities; in nats for mobility
MAX_SCENES = 1_000_000
DEFAULT_DENSITIES, DEFAULT_MOBILITIES = [0.001, 0.01, 0.1], [0.0, 2.0, 4.0]

OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
NonEmpty = Field(min_length=1)


@cache
def _compute_isotropic_mobility(standard_deviation: float) -> float:
    """Return eq. 8, in nats, for this `standard_deviation` in metres in each of two axes."""
    return gaussian_mobility([[standard_deviation**2, 0], [0, standard_deviation**2]])


class SceneParameters(NamedTuple):
    """One point of a grid."""

    density: float  # normalised (eq. 11)
    mobility: float  # nats
    sigma: float  # metres
    step_seconds: float
    detection_probability: float
    clutter: float  # normalised like the density

    @property
    def relative_mobility(self) -> float:
        """The mobility minus the entropy of the measurement noise, which is free of the length unit."""
        return self.mobility - _compute_isotropic_mobility(self.sigma)

    @property
    def invariants(self) -> list[float]:
        """The coordinates of the equivalence class, scaled for `EQUIVALENCE_TOLERANCE`."""
        ratios = (self.density, self.detection_probability, self.clutter + 1e-300)
        return [self.relative_mobility, *map(math.log, ratios)]

    def __str__(self) -> str:
        return ", ".join(f"{name} {value:.4g}" for name, value in self._asdict().items())

    def to_dict(self) -> dict[str, float]:
        """Return the fields and `relative_mobility`, as sweep.json stores them."""
        return {**self._asdict(), "relative_mobility": self.relative_mobility}


class Grid(SettingsSection):
    """The settings of a sweep. Every combination of the lists is a parameter set."""

    density: Annotated[list[Probability], OneOrMore] = Field(default_factory=list)
    # The side in metres of the square per target; an alternative to `density`.
    spacing: Annotated[list[Magnitude], OneOrMore] = Field(default_factory=list)
    mobility: Annotated[list[Mobility], OneOrMore] = Field(default_factory=list)
    # In m/s^2; an alternative to `mobility`.
    acceleration: Annotated[list[Magnitude], OneOrMore] = Field(default_factory=list)
    sigma: Annotated[list[Magnitude], OneOrMore, NonEmpty] = Field(default=[10.0])
    step_seconds: Annotated[list[Magnitude], OneOrMore, NonEmpty] = Field(default=[1.0])
    detection_probability: Annotated[list[Probability], OneOrMore, NonEmpty] = Field(default=[0.9])
    clutter: Annotated[list[NonNegative], OneOrMore, NonEmpty] = Field(default=[0.0002])
    targets: Count = 40
    steps: Annotated[int, Field(ge=5)] = 60
    repeats: Count = 5
    seed: Seed = 0
    keep_equivalent: bool = False

    @model_validator(mode="after")
    def _check_scene_count(self) -> Self:
        densities = self.density + self.spacing or DEFAULT_DENSITIES
        mobilities = self.mobility + self.acceleration or DEFAULT_MOBILITIES
        axes = densities, mobilities, self.sigma, self.step_seconds, self.detection_probability, self.clutter
        if (scene_count := math.prod(map(len, axes)) * self.repeats) > MAX_SCENES:
            raise ValueError(f"{scene_count:,} scenes are beyond the limit of {MAX_SCENES:,}.")
        return self

    def dump_with_defaults(self) -> dict[str, Any]:
        """Return `model_dump()`, with the default densities and mobilities where they apply."""
        return self.model_dump() | {
            "density": self.density or ([] if self.spacing else list(DEFAULT_DENSITIES)),
            "mobility": self.mobility or ([] if self.acceleration else list(DEFAULT_MOBILITIES)),
        }

    def find_equivalence_classes(self) -> list[list[SceneParameters]]:
        """Return the parameter sets of each class. The first set of a class is its representative."""

        points = self._list_parameter_sets()
        tree, unassigned = KDTree([point.invariants for point in points]), set(range(len(points)))
        classes = []
        for index, invariants in enumerate(tree.data):
            if index in unassigned:
                members = {index}
                if not self.keep_equivalent:
                    members.update(tree.query_ball_point(invariants, EQUIVALENCE_TOLERANCE, math.inf))
                classes.append([points[member] for member in sorted(members & unassigned)])
                unassigned -= members
        return sorted(classes, key=lambda members: (members[0].density, members[0].relative_mobility))

    def build_scenario(self, parameters: SceneParameters, repeat: int) -> dict[str, object]:
        """Return the argument of `simulate` for `parameters`.

        The seed depends on the index `repeat` alone, so all classes use common random numbers.
        """
        values = parameters._asdict()
        return {
            "seed": self.seed * 1_000_003 + repeat,
            "steps": self.steps,
            "targets": {"count": self.targets},
            "sensor": {key: values[key] for key in ("sigma", "step_seconds", "detection_probability")},
            "context": {key: values[key] for key in ("density", "mobility", "clutter")},
        }

    def _list_parameter_sets(self) -> list[SceneParameters]:
        points: list[SceneParameters] = []
        for sensor in product(self.sigma, self.step_seconds, self.detection_probability, self.clutter):
            sigma, step_seconds = sensor[:2]
            densities = self.density + [(sigma / spacing) ** 2 for spacing in self.spacing]
            mobilities = self.mobility + [
                _compute_isotropic_mobility(acceleration * step_seconds**2) for acceleration in self.acceleration
            ]
            contexts = product(densities or DEFAULT_DENSITIES, mobilities or DEFAULT_MOBILITIES)
            points += [SceneParameters(*context, *sensor) for context in contexts]
        return points
