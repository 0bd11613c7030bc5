"""One row of the tidy table of scores, and the interface through which a metric family adds its own."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable

from trackassess.core.summary_schema import Summary


class ScoreRow(NamedTuple):
    """One tracker's value of one metric, with its 95% interval. A `dataset` or `object_class` of None means all."""

    tracker: str
    metric: str
    value: float | None
    low: float | None = None
    high: float | None = None
    dataset: str | None = None
    object_class: str | None = None


@runtime_checkable
class ScoreSource(Protocol):
    """A `TableFamily` whose values are not stored under its own name in each tracker's summary."""

    def iter_scores(self, summary: Summary) -> Iterable[ScoreRow]:
        """Yield this family's rows of `Result.scores` from `summary`."""
