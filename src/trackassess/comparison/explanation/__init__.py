"""Split a tracker's loss, and the gap between two trackers, by kind of error, truth, time and regime."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from trackassess.comparison.explanation.hota import HotaLoss
from trackassess.comparison.explanation.locations import MAX_LISTED, TrackerLoss, locate_loss
from trackassess.comparison.explanation.rating import RatingLoss
from trackassess.comparison.explanation.sampling import RowSample, select_all_rows, select_bounded_rows
from trackassess.core.errors import InputError, SettingsError
from trackassess.core.explanation_schema import Breakdown, Explanation, Gap, Locations, Loss, Shortfall
from trackassess.core.results import MergedResults
from trackassess.metrics.candidate_tables import PAIR_TABLE
from trackassess.metrics.rating.scheme import RatingScheme

RATING_NOTICE = (
    "The rating counts early ends as drop-outs, and duplicates as fragmentation. It has no value at a time, so the "
    "times give missed and surplus rows, as a percentage of all truth rows."
)
MISSING_TABLES_NOTICE = (
    f"This result lacks HOTA's row tables, such as '{PAIR_TABLE}'. Assess again with 'hota' among the metrics, and "
    "with --out or details=True."
)


class Explainer:
    """Explains the trackers of `merged`, and caches the work on each.

    Args:
        merged: The results of all jobs.
        deciding: The name of the deciding score.
        scheme: The rating's criteria; None if there is no rating.
        rating_losses: By tracker and by metric of `scheme`, the fraction of the rating that is lost.

    Attributes:
        by: The score that is explained by default, "hota" or "rating"; None if `merged` can explain neither.
    """

    def __init__(
        self,
        merged: MergedResults,
        deciding: str | None,
        scheme: RatingScheme | None,
        rating_losses: Mapping[str, Mapping[str, float]],
    ) -> None:
        self._merged, self._deciding, self._scheme, self._rating_losses = merged, deciding, scheme, rating_losses
        self._losses: dict[tuple[str, RowSample | None], TrackerLoss] = {}
        self.by = self._select_score(deciding)

    def explain(self, names: Sequence[str]) -> Explanation:
        """Explain the loss of each of the trackers `names`, and the gap between the first two.

        Raises:
            SettingsError: A name is unknown or repeated.
            InputError: There are neither HOTA's row tables nor a rating.
        """
        for name in names:
            if name not in self._merged.trackers:
                known = ", ".join(self._merged.trackers)
                raise SettingsError(f"This result has no tracker '{name}'. It has: {known}.")
        if len(set(names)) < len(names):
            raise SettingsError(f"Name two different trackers, not '{names[0]}' twice.")
        by, sample = self._resolve_basis(self.by)
        losses = [self._get_loss(name, sample) for name in names]
        trackers = {
            name: Loss(score=1 - loss.total, **_break_down(loss, None, locate_loss(self._merged, loss, None)))
            for name, loss in zip(names, losses, strict=True)
        }
        gap = None
        if len(names) > 1:
            a, b = names[:2]
            gap = Gap(a=a, b=b, **_break_down(losses[1], losses[0], self.locate_gap(a, b)))
        notices = [RATING_NOTICE] * (by == "rating")
        if by == "rating" != self._deciding:
            notices.insert(0, f"This explains the rating, not '{self._deciding}'. {MISSING_TABLES_NOTICE}")
        elif by != self._deciding:
            notices.append(f"The deciding score is '{self._deciding}', which cannot be split. This explains HOTA.")
        if sample and sample.description:
            notices.append(f"This explains only {sample.description}, since the row tables have no more.")
        return {"by": by, "trackers": trackers, "gap": gap, "notices": notices}

    def locate_gap(self, a: str, b: str) -> Locations:
        """Return the truths, times and regimes with most of the score of `a` less that of `b`."""
        _, sample = self._resolve_basis(self.by)
        return locate_loss(self._merged, self._get_loss(b, sample), self._get_loss(a, sample))

    def explain_shortfall(
        self,
        tracker: str,
        reference: str | None,
        by: str | None = None,
        *,
        is_brief: bool = False,
        max_count: int = MAX_LISTED,
    ) -> Shortfall:
        """Explain why `tracker` is behind. In a large study, the kinds of error are estimated from a sample.

        Args:
            tracker: The tracker's name.
            reference: The name of the tracker to compare it with; None for a perfect score.
            by: The score to explain where possible. By default, the deciding score.
            is_brief: Whether to find the truths and regimes in that sample too, and no times, which is faster.
            max_count: The length of each list of locations.

        Raises:
            InputError: There are neither HOTA's row tables nor a rating.
        """
        by, all_rows = self._resolve_basis(self._select_score(by) if by else self.by)
        sample = all_rows and select_bounded_rows(all_rows)

        def get_losses(rows: RowSample | None) -> tuple[TrackerLoss, TrackerLoss | None]:
            return self._get_loss(tracker, rows), None if reference is None else self._get_loss(reference, rows)

        locations = locate_loss(self._merged, *get_losses(sample if is_brief else all_rows), max_count, not is_brief)
        return Shortfall(
            by=by,
            tracker=tracker,
            reference=reference,
            sample=sample.description if sample else None,
            **_break_down(*get_losses(sample), locations),
        )

    def _select_score(self, requested: str | None) -> str | None:
        if PAIR_TABLE in self._merged.sources and not (requested == "rating" and self._scheme):
            return "hota"
        return "rating" if self._scheme else None

    def _resolve_basis(self, by: str | None) -> tuple[str, RowSample | None]:
        """Return `by` and the rows to explain it from, which are None for the rating."""
        if by is None:
            raise InputError(MISSING_TABLES_NOTICE)
        return by, self._all_rows if by == "hota" else None

    @cached_property
    def _all_rows(self) -> RowSample:
        return select_all_rows(self._merged)

    def _get_loss(self, tracker: str, sample: RowSample | None) -> TrackerLoss:
        """Return the loss of `tracker` in HOTA on `sample`, or in the rating if `sample` is None."""
        if (tracker, sample) not in self._losses:
            if sample:
                self._losses[tracker, sample] = HotaLoss(self._merged, tracker, sample)
            else:
                assert self._scheme
                losses = self._rating_losses[tracker]
                self._losses[tracker, sample] = RatingLoss(self._merged, tracker, self._scheme, losses)
        return self._losses[tracker, sample]


def _break_down(loss: TrackerLoss, reference: TrackerLoss | None, locations: Locations) -> Breakdown:
    """Return `loss` less `reference` by kind of error, with its `locations`."""
    total, parts = loss.total, loss.split_by_kind(reference)
    if reference:
        reference_parts = reference.split_by_kind(loss)
        total, parts = total - reference.total, {kind: value - reference_parts[kind] for kind, value in parts.items()}
    parts = {kind: round(value, 12) + 0.0 for kind, value in parts.items()}
    return Breakdown(total=total, parts=parts, interaction=total - sum(parts.values()), **locations)
