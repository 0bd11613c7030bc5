"""The types of what `tat explain --json` prints. Scores and their parts are fractions."""

from typing import TypedDict


class TruthPart(TypedDict):
    """The part of a loss or gap on one truth. `truth` is null for the tracks that follow none."""

    dataset: str
    truth: str | None
    value: float


class TimePart(TruthPart):
    """The part of a loss or gap from `start` to `end`, in seconds. `truth` is the truth with most of it.

    The rating is not defined at a time, so there `value` counts missed and surplus rows per truth row of the study.
    """

    start: float
    end: float


class RegimePart(TruthPart):
    """The part of a loss or gap on the truths in one `range` of an `axis`. `truth` is the one with most of it."""

    axis: str  # "density" or "mobility"
    range: str
    share: float  # of all truth rows


class Locations(TypedDict):
    """Where a loss or gap is largest. Each list is in descending order, in the direction of the total."""

    truths: list[TruthPart]
    times: list[TimePart]
    regimes: list[RegimePart]  # empty without the family `context`


class Breakdown(Locations):
    """A loss or gap. `parts`, by kind of error, and `interaction` sum to `total`."""

    total: float
    parts: dict[str, float]
    interaction: float


class Loss(Breakdown):
    """The difference between a perfect score and a tracker's `score`."""

    score: float


class Gap(Breakdown):
    """The score of tracker `a` less that of tracker `b`. A positive part is in favour of `a`."""

    a: str
    b: str


class Shortfall(Breakdown):
    """By how much `tracker` is behind `reference`, or behind a perfect score if that is null, on the score `by`."""

    by: str
    tracker: str
    reference: str | None
    sample: str | None  # the part of the data that `total` and `parts` are from; null for all of it


class Explanation(TypedDict):
    """The loss of each tracker on the score `by`, and the gap between two trackers."""

    by: str
    trackers: dict[str, Loss]
    gap: Gap | None
    notices: list[str]
