"""The result of an assessment, without its figures. `trackassess.Result` adds those."""

import pickle
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import polars as pl

from trackassess.config import Config
from trackassess.core.arguments import check_argument_types
from trackassess.core.errors import SettingsError
from trackassess.core.explanation_schema import Explanation
from trackassess.core.results import MergedResults
from trackassess.core.summary_schema import Rating, Summary, TrackerSummary
from trackassess.metrics.rating.counts import compute_points_lost
from trackassess.metrics.rating.scheme import RatingScheme, build_rating_scheme, find_unrated_reason
from trackassess.study.manifest import Provenance, create_provenance
from trackassess.study.summary import build_summary
lazy from trackassess.comparison.explanation import Explainer
lazy from trackassess.comparison.regimes import compute_curves
lazy from trackassess.study.scores import tabulate_scores


@dataclass(repr=False)
class StudyResult:
    """The summary and the tables of a study.

    Attributes:
        merged: The metadata and the tables of its jobs.
        config: The settings that it is rated under.
        families: The names of the metric families that ran.
        provenance: The version, the command and, once it is stored, the hashes of the inputs.
    """

    merged: MergedResults
    config: Config
    families: tuple[str, ...]
    provenance: Provenance = field(default_factory=create_provenance)

    @cached_property
    def scheme(self) -> RatingScheme | None:
        """The criteria and weights in force, or None if there is no rating."""
        is_rated = "rating" in self.families and not find_unrated_reason(self.merged)
        return build_rating_scheme(self.merged, self.config) if is_rated else None

    @cached_property
    def _summary(self) -> Summary:
        is_rerated = self.provenance["changed_after_assessment"]
        summary = build_summary(self.merged, self.config, self.families, self.scheme, is_rerated)
        summary["notices"] += self.provenance["notices"]
        return summary

    def summary(self) -> Summary:
        """Return what `tat assess --json` prints, as a dict."""
        return cast(Summary, pickle.loads(pickle.dumps(self._summary)))  # a tenth of the time of `copy.deepcopy`

    @check_argument_types
    def table(self, name: str) -> pl.DataFrame:
        """Return the table that is stored as `name`.parquet, or raise `SettingsError` if there is none."""
        if name not in self.merged.sources:
            hint = " It needs the family 'clear', and details=True in a large study." * (name == "matches")
            raise SettingsError(
                f"This result has no table '{name}'.{hint} It has: {', '.join(sorted(self.merged.sources))}."
            )
        return self.merged.get_table(name)

    @property
    def scores(self) -> pl.DataFrame:
        """A row for each value of each family: tracker, dataset, class, metric, value, low and high.

        A null `dataset` or `class` means all of them. `low` and `high` bound the 95% interval, where there is one.
        """
        return self._scores.clone()

    @cached_property
    def _scores(self) -> pl.DataFrame:
        return tabulate_scores(self._summary, self.merged, self.scheme, self.config)

    @property
    def samples(self) -> pl.DataFrame:
        """A row for each sample of each rated metric."""
        return self.table("samples")

    @property
    def events(self) -> pl.DataFrame:
        """A row for each event, such as a swap or a false track."""
        return self.table("events")

    @property
    def associations(self) -> pl.DataFrame:
        """Each track row, with its association state."""
        return self.table("associations")

    @property
    def ratings(self) -> pl.DataFrame:
        """A row for each tracker, highest rating first."""
        rows = [
            {"tracker": name, **rating, "p_best": tracker["p_best"], **tracker["rows"]}
            for name, tracker in self._get_rated_trackers().items()
            if (rating := tracker["rating"])
        ]
        return pl.DataFrame(rows).sort("mean", descending=True, maintain_order=True)

    @property
    def metrics(self) -> pl.DataFrame:
        """A row for each tracker and rated metric. With no rating, for each other metric, with only its `value`."""
        if not self.scheme:
            totals = self.scores.filter(pl.col("dataset").is_null(), pl.col("class").is_null())
            ratings = {name: pl.lit(None, pl.Float64) for name in (*Rating.__annotations__, "weight")}
            return totals.select("tracker", "metric", pl.lit(None, pl.Int64).alias("n"), "value", **ratings)
        rows = [
            {"tracker": name, "metric": metric, "n": None, "value": None, **rating}
            for name, tracker in self._get_rated_trackers().items()
            for metric, rating in tracker["metrics"].items()
        ]
        return pl.DataFrame(rows, schema_overrides={"n": pl.Int64, "value": pl.Float64})

    @check_argument_types
    def curves(self, against: str) -> pl.DataFrame:
        """Return each metric and the rating, by tracker, against "time", "density" or "mobility".

        A row has the position `at`, the `value`, and its 95% interval from `lower` to `upper`. Against time, a
        metric that has a value at a single step has a row for every step, with its mean over the `runs`.
        Other rows are bins from `low` to `high`.
        """
        return compute_curves(self.merged, self.scheme, self.config, against, self.families)

    @check_argument_types
    def explain(self, a: str | None = None, b: str | None = None) -> Explanation:
        """Split the deciding score's loss by kind of error, truth, time and regime, as `tat explain --json` does.

        Args:
            a: A tracker's name. By default all trackers are explained, with the gap between the best two.
            b: Another tracker's name. The gap is the score of `a` less that of `b`.

        Raises:
            SettingsError: There is no such tracker.
            InputError: The result has neither HOTA's row tables nor a rating.

        Examples:
            >>> truth = pl.DataFrame({"time": range(10), "id": "a", "x": 0, "y": 0})
            >>> result = trackassess.assess(truth, {"full": truth, "late": truth.tail(6)}, {"sensor": {"sigma": 1}})
            >>> round(result.explain("full", "late")["gap"]["parts"]["late_starts"], 3)
            0.4
        """
        names = [name for name in (a, b) if name is not None]
        return create_explainer(self).explain(
            names or self._summary.get("verdict", {}).get("ranking") or self.merged.trackers
        )

    def _get_rated_trackers(self) -> dict[str, TrackerSummary]:
        if not self.scheme:
            reason = find_unrated_reason(self.merged) or "'rating' is not among its metrics"
            raise SettingsError(f"This result has no rating: {reason}.")
        return self._summary["trackers"]

    def __repr__(self) -> str:
        return f"<Result of {', '.join(self.merged.trackers)} on {len(self.merged.datasets)} data set(s)>"


def create_explainer(result: StudyResult) -> Explainer:
    """Return the `Explainer` of the deciding score of `result`."""
    summary = result._summary
    rating_losses = {
        name: {metric: points / 100 for metric, points in compute_points_lost(tracker["metrics"]).items()}
        for name, tracker in (summary["trackers"].items() if result.scheme else ())
    }
    return Explainer(result.merged, summary.get("verdict", {}).get("by"), result.scheme, rating_losses)
