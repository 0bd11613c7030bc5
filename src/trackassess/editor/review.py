"""The rating of the edited truth, as `tat assess` computes it, and the review queues derived from it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
import polars as pl

from trackassess.alignment.scene import Scene, align_scene
from trackassess.association.state_machine import STATE_NAMES, Association, associate_tracks
from trackassess.core.results import StackResult
from trackassess.core.table import Table
from trackassess.editor.layers import ID, TIME, Layer, Layers, build_tracker_layers
from trackassess.editor.messages import (
    TRACKS_PREFIX,
    TRUTH,
    QueuedItem,
    QueueKind,
    QueueSummary,
    ReviewItem,
    TrackerRating,
    Verdict,
)
from trackassess.metrics.rating.family import compute_ratings, measure_rating
from trackassess.metrics.rating.scheme import build_rating_scheme
from trackassess.study.inputs import JobTables
from trackassess.study.merging import check_comparable, merge_job_results
from trackassess.study.metadata import build_job_metadata
from trackassess.study.plan import InputSource, Recording
from trackassess.study.stacking import JobLabel
from trackassess.truth.state import build_review_queue

MAX_LISTED_ITEMS = 200
# An item is stationary if it stays within this many sigmas for at least this many rows.
STATIONARY_SIGMAS, STATIONARY_ROWS = 4, 20
_ITEM_SCHEMA = pl.Schema(
    dict.fromkeys(("key", "layer", "id", "title", "detail"), pl.String())
    | dict.fromkeys(("start", "end", "x", "y"), pl.Float64())
    | {"rows": pl.Int64(), "is_segment": pl.Boolean()}
)
_LABELS: dict[QueueKind, tuple[str, str, dict[Verdict, str]]] = {
    "doubtful": (
        "Doubtful",
        "Truths tagged fading, which count neither way. Most doubtful first.",
        {"accept": "Real", "unsure": "Leave fading", "reject": "Delete"},
    ),
    "false": (
        "False tracks",
        "Tracks that match no truth, longest first. Does the truth lack them?",
        {"accept": "Real: copy it", "unsure": "Unsure", "reject": "False"},
    ),
    "omitted": (
        "Omitted",
        "Truths that no tracker follows, longest first. Could the sensor see them?",
        {"accept": "A real miss", "unsure": "Unsure", "reject": "Delete"},
    ),
}


@dataclass(frozen=True)
class ReviewQueue:
    """The items of one kind that await a verdict, in review order."""

    kind: QueueKind
    items: pl.DataFrame = field(default_factory=_ITEM_SCHEMA.to_frame)

    def exclude(self, keys: Collection[str]) -> Self:
        """Return this queue without the items that have one of `keys`."""
        excluded = pl.Series(list(keys), dtype=pl.String).implode()
        return replace(self, items=self.items.filter(~pl.col("key").is_in(excluded)))

    def find_item(self, key: str) -> ReviewItem | None:
        """Return the item that has `key`, if any."""
        return next(iter(_convert_items(self.items.filter(key=key))), None)

    def summarize(self) -> QueueSummary:
        """Return the labels, the item count and the first `MAX_LISTED_ITEMS` items."""
        items = _convert_items(self.items.head(MAX_LISTED_ITEMS))
        return QueueSummary(self.kind, *_LABELS[self.kind], self.items.height, items)


def find_queued_item(queues: Iterable[ReviewQueue], keys: Collection[str]) -> QueuedItem | None:
    """Return the first item in `queues` that has one of `keys`."""
    return next(
        (QueuedItem(queue.kind, item) for queue in queues for key in keys if (item := queue.find_item(key))), None
    )


def _convert_items(items: pl.DataFrame) -> list[ReviewItem]:
    return [ReviewItem(*row) for row in items.select(each.name for each in fields(ReviewItem)).rows()]


@dataclass(frozen=True)
class Rating:
    """The assessment of one revision of the truth. The default stands for no assessment."""

    trackers: list[TrackerRating] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    layers: Layers = field(default_factory=dict)  # of the trackers, with each row's association
    queues: tuple[ReviewQueue, ...] = (ReviewQueue("false"), ReviewQueue("omitted"))


def rate_truth(truth: Layer, tracks: dict[str, Table], step: float, previous: Rating) -> Rating:
    """Rate each tracker against the truth.

    Args:
        truth: The current truth, with the settings to rate under.
        tracks: Each tracker's table, by name.
        step: The sensor's period, in seconds.
        previous: The rating from which to measure each tracker's change.
    """
    config, recording = truth.config, Recording(truth.table.name, InputSource(truth.table), {})
    scene, job_results, annotated = None, [], {}
    for name, table in tracks.items():
        settings = config.get_tracker_settings(name)
        scene = align_scene(truth.table, table, config, track_repeats=settings.repeats, previous=scene)
        association = associate_tracks(scene)
        tables = JobTables(recording.name, name, truth.table, table, None)
        result = StackResult(build_job_metadata([JobLabel(recording.name, recording)], tables, scene))
        result.update(measure_rating(scene, association, settings.max_gap_steps))
        job_results.append(result)
        annotated[name] = replace(table, frame=table.frame.with_columns(_tabulate_association(scene, association)))
    merged = merge_job_results(job_results)
    check_comparable(merged)

    ratings, previous_means = [], {each.layer: each.mean for each in previous.trackers}
    for name, summary in compute_ratings(merged, build_rating_scheme(merged, config)).items():
        key, counts = TRACKS_PREFIX + name, summary["counts"]
        mean, previous_mean = summary["rating"]["mean"] if counts["truths"] else None, previous_means.get(key)
        change = 0.0 if mean is None or previous_mean is None else mean - previous_mean
        totals = counts["omitted"], counts["truths"], counts["false_tracks"]
        ratings.append(TrackerRating(key, mean, change, summary["rows"]["agreement"], *totals))
    sources = [name for name in tracks if name in merged.jobs[0]["truth_sources"]]
    notes = _build_notes(ratings, sources, has_coverage=config.sensor.coverage is not None)

    layers = build_tracker_layers(annotated, config)
    false_tracks = merged.get_table("samples").filter(metric="false_track_length")
    false_tracks = false_tracks.select("tracker", "id", "start", "end")
    false_key = pl.format("false/{}/{}/{}", "tracker", "id", "first")
    false_items = pl.concat(
        _build_items(false_tracks.filter(tracker=layer.name), layer, false_key, step) for layer in layers.values()
    )
    omitted = merged.get_table("truths").filter(pl.col("covered").sum().over("id") == 0)
    omitted = omitted.select("id", "start", "end").unique("id", keep="first")
    order = -pl.col("rows"), "start", "key"
    queues = (
        ReviewQueue("false", false_items.sort(order)),
        ReviewQueue("omitted", _build_items(omitted, truth, "omitted/" + ID).sort(order)),
    )
    return Rating(ratings, notes, layers, queues)


def build_doubtful_queue(truth: Layer) -> ReviewQueue:
    """Build the queue of the fading truths in `truth`, most doubtful first."""
    spans = build_review_queue(truth.table.frame)
    items = _build_items(spans.drop("rows"), truth, "doubtful/" + ID)
    return ReviewQueue("doubtful", items.with_columns(detail=spans["reason"] + "; " + pl.col("detail")))


def _build_notes(ratings: list[TrackerRating], sources: list[str], has_coverage: bool) -> list[str]:
    notes = [f"Some truth came from {', '.join(sources)}, and truth flatters its source."] if sources else []
    if not any(each.truths for each in ratings):
        notes.append(f"No truth counts{' inside the coverage' if has_coverage else ''}, so there is no rating.")
    elif not has_coverage and all(2 * each.omitted > each.truths for each in ratings):
        notes.append(
            "Most truths are never tracked. If the sensor cannot detect them, open the Overview and draw the coverage."
        )
    return notes


def _tabulate_association(scene: Scene, association: Association) -> pl.DataFrame:
    """Return each track row's state and its truth's position. A row that no step uses has a null state."""
    tracks = scene.tracks
    row_count = tracks.trajectories.table.frame.height
    row_index = tracks.trajectories.table_row[tracks.get_source_rows(np.arange(len(tracks)))]
    codes = np.full(row_count, len(STATE_NAMES), dtype=np.uint8)
    misclassified = np.zeros(row_count, dtype=np.bool_)
    codes[row_index], misclassified[row_index] = association.state, association.misclassified
    matched = np.flatnonzero(association.match >= 0).astype(np.int32)
    truth = scene.interpolate_truth(matched, association.match[matched])
    positions = np.full((2, row_count), np.nan)
    positions[:, row_index[matched]] = scene.space.compute_centres(truth.states.position)[:, truth.column]
    states = pl.Series([*STATE_NAMES, None], dtype=pl.Enum(STATE_NAMES)).gather(codes)
    return pl.DataFrame(
        {"state": states, "misclassified": misclassified, "truth_x": positions[0], "truth_y": positions[1]}
    )


def _format_thousands(count: pl.Expr) -> pl.Expr:
    """Format the integers `count` with a comma between groups of three digits."""
    return count.cast(pl.String).str.reverse().str.replace_all(r"(\d{3})\B", "${1},").str.reverse()


def _build_items(spans: pl.DataFrame, layer: Layer, key: pl.Expr, step: float = 0.0) -> pl.DataFrame:
    """Add a position and a description to each of `spans` (`id`, `start`, `end`).

    The row count is of the rows of `layer` on which a verdict acts: all of a truth, or a track's in the span.
    If `start` and `end` are times of steps, a row of `layer` may precede its step by up to `step` seconds.
    """
    spans = spans.with_row_index("item").with_columns(earliest=pl.col("start") - 0.98 * step)
    rows = layer.select_rows(ID.is_in(spans["id"].implode())).select("id", "time", "x", "y")
    statistics = (
        rows.sort("time")
        .join_asof(spans.sort("earliest"), left_on="time", right_on="earliest", by="id", check_sortedness=False)
        .filter(pl.col("end") + step / 20 >= TIME)
        .group_by("item")
        .agg(
            pl.first("x", "y"),
            first=TIME.min(),
            last=TIME.max(),
            extent=pl.sum_horizontal((pl.max(axis) - pl.min(axis)) ** 2 for axis in "xy").sqrt(),
            span_rows=pl.len(),
        )
    )
    extent, total_count = pl.col("extent"), pl.col("total_rows")
    row_count = total_count if layer.key == TRUTH else pl.col("span_rows").fill_null(total_count)
    motion = (
        pl.when(extent <= STATIONARY_SIGMAS * layer.sigma, row_count >= STATIONARY_ROWS)
        .then(pl.lit("stationary"))
        .when(layer.unit == "m", extent >= 10_000)
        .then(pl.format("moves {} km", (extent / 1000).round().cast(pl.Int64)))
        .otherwise(pl.format(f"moves {{}} {layer.unit}", extent.round().cast(pl.Int64)))
    )
    count_text = (
        pl.when(row_count < total_count)
        .then(pl.format("{} of {} rows", _format_thousands(row_count), _format_thousands(total_count)))
        .when(row_count > 1)
        .then(_format_thousands(row_count) + " rows")
        .otherwise(pl.lit("1 row"))
    )
    items = spans.join(statistics, on="item", how="left", maintain_order="left")
    items = items.join(rows.group_by("id").len("total_rows"), on="id", how="left", maintain_order="left")
    items = items.with_columns(
        rows=row_count,
        key=key,
        layer=pl.lit(layer.key),
        title=pl.lit(layer.title + " ") + ID,
        detail=pl.concat_str(count_text, pl.when(row_count > 1).then(motion), separator=", ", ignore_nulls=True),
        is_segment=row_count < total_count,
        start=pl.coalesce("first", "start"),
        end=pl.coalesce("last", "end"),
    )
    return items.select(pl.col(name).cast(dtype) for name, dtype in _ITEM_SCHEMA.items())
