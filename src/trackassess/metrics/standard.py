"""Run every `MetricFamily` on shared candidate pairs, and write the `standard` sections of the summary."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from trackassess.alignment.scene import Scene, find_class_errors, has_classes
from trackassess.config import Config
from trackassess.core.definitions import MetricDefinition
from trackassess.core.errors import SettingsError
from trackassess.core.job_schema import StandardMetadata
from trackassess.core.parallel import map_parallel
from trackassess.core.results import MergedResults, StackResult
from trackassess.core.stacks import MAX_DIAGNOSED_DATASETS, StackedTable
from trackassess.core.summary_schema import MetricDescription, StandardSummary, SummaryPart, TrackerSummary
from trackassess.metrics.batch import Batch, Counts, PartitionedCounts, build_batch
from trackassess.metrics.classes import (
    CLASS_TABLES,
    average_over_classes,
    list_scored_classes,
    select_class,
    split_batch_by_class,
)
from trackassess.metrics.counts import (
    BLOCK_TABLE,
    COMMON_COUNTS,
    STEP_TABLE,
    TRUTH_TABLE,
    CountLayout,
    build_count_layout,
    finalize_counts,
    get_column_prefix,
    is_defined,
)
from trackassess.metrics.family import (
    Family,
    Job,
    MetricFamily,
    RowTableFamily,
    StackingFamily,
    TableFamily,
    divide,
    is_counting_family,
)
from trackassess.numerics.grouping import expand_offsets, sum_by_group, sum_segments
from trackassess.numerics.jit import Floats, Ints
lazy from trackassess.diagnostics.alignment import diagnose_mismatch

MIN_PAIRS_PER_ROW = 0.1  # of the side with fewer rows; with fewer pairs within the cutoff, a diagnosis is made
INFINITE_ORDER_REASON = "it is not defined for an infinite order"
# Points match across classes, so a wrong class lowers no other metric. This is reported beside any family.
CLASS_ERROR = MetricDefinition(
    "class_error",
    "Class error",
    "fraction",
    "lower",
    "clear",
    "The share of CLEAR's matches in which the track does not give its truth's class.",
    "the tracks have no classes, or match no truth that has one",
    headline=True,
)


@dataclass(frozen=True)
class StandardFamilies:
    """The `StackingFamily` that stores and summarizes the counts of `families`."""

    families: tuple[MetricFamily, ...]
    name, label, needs_association = "standard", "Standard metrics", False

    @property
    def definitions(self) -> list[MetricDefinition]:
        """The metrics of all `families`."""
        return [definition for family in self.families for definition in family.definitions]

    def measure_stack(self, job: Job) -> StackResult:
        """Count the data sets of `job`. The rating makes its own diagnosis."""
        return self.measure_scene(job.scene, diagnose=not job.has_family("rating"), details=job.details)

    def measure_scene(self, scene: Scene, diagnose: bool = False, details: bool = False) -> StackResult:
        """Count all data sets of `scene` at once.

        Args:
            scene: One data set or a stack.
            diagnose: Whether to record the likely causes where few tracks are near a truth.
            details: Whether to offer the tables that are as large as the input.
        """
        batch = build_batch(scene, any(getattr(family, "needs_wide_search", False) for family in self.families))
        counts = _compute_counts(batch, self.families)
        tables = {STEP_TABLE: StackedTable(_build_step_table(batch, self.families, counts.by_step), batch.step_offsets)}
        result: StackResult = StackResult(
            [{"standard": metadata} for metadata in _build_metadata(batch, diagnose)],
            tables | _build_count_tables(batch, counts),
        )
        for family in self.families:
            if details and isinstance(family, RowTableFamily):
                result.row_tables |= family.defer_row_tables(batch)
        if scene.matches_within_class:
            self._add_class_counts(batch, result)
        return result

    def _add_class_counts(self, batch: Batch, result: StackResult) -> None:
        """Add the counts of each class to the `result` of `batch`. Boxes are never stacked, so it is one data set."""
        (metadata,), tables_by_class, id_counts = result.metadata, {}, {}
        for name, part in split_batch_by_class(batch):
            (id_counts[name],) = _count_ids(part)
            tables_by_class[name] = (
                result.tables if part is batch else _build_count_tables(part, _compute_counts(part, self.families))
            )
        metadata["standard"]["classes"], metadata["standard"]["id_counts_by_class"] = list(id_counts), id_counts
        for table_name in CLASS_TABLES.keys() & result.tables.keys() if id_counts else ():
            rows = pl.concat(
                tables[table_name].rows.select(pl.repeat(name, pl.len()).alias("class"), pl.all())
                for name, tables in tables_by_class.items()
            )
            result.tables[CLASS_TABLES[table_name]] = StackedTable.from_frame(rows)

    def summarize(self, merged: MergedResults, config: Config) -> SummaryPart:
        """Return each tracker's values, overall and by data set, from the counts in `merged` under `config`."""
        settings, metadata = config.standard, merged.jobs[0]["standard"]
        layout = build_count_layout(merged, [family.name for family in self.families], settings)
        job_counts = layout.sum_by_job(merged)
        tracker_of_job = np.array([job["tracker"] for job in merged.jobs], dtype=object)
        class_counts = np.array(
            [[job["standard"].get(key, 0) for key in ("class_errors", "classified_matches")] for job in merged.jobs]
        )
        definitions = layout.definitions | ({CLASS_ERROR.name: CLASS_ERROR} if class_counts.any() else {})
        counts_by_class = {name: layout.sum_by_job(select_class(merged, name)) for name in list_scored_classes(merged)}

        trackers: dict[str, TrackerSummary] = {}
        for tracker in merged.trackers:
            jobs, is_selected = merged.get_tracker_jobs(tracker), tracker_of_job == tracker
            columns = layout.finalize(_prepend_total(job_counts[is_selected]))
            columns[CLASS_ERROR.name] = divide(*_prepend_total(class_counts[is_selected]).T)
            overall, *by_dataset = _convert_to_rows(columns, definitions)
            trackers[tracker] = {
                "standard": overall,
                "standard_reasons": {
                    name: definition.null_reason if is_defined(definition, settings) else INFINITE_ORDER_REASON
                    for name, definition in definitions.items()
                    if overall[name] is None
                },
                "standard_by_dataset": {job["dataset"]: row for job, row in zip(jobs, by_dataset, strict=True)},
                "standard_excused": sum(job["standard"]["excused"] for job in jobs),
            }
            if class_names := list_scored_classes(merged, tracker):
                totals = np.array([counts_by_class[name][is_selected].sum(axis=0) for name in class_names])
                trackers[tracker] |= _summarize_classes(class_names, totals, layout)
        section: StandardSummary = {
            "cutoff": metadata["cutoff"],
            "order": settings.model_dump(mode="json")["order"],
            "switch_penalty": metadata["cutoff"] if settings.switch_penalty is None else settings.switch_penalty,
            "distance": metadata["distance"],
            "metrics": {
                name: MetricDescription(
                    label=item.label, better=item.better, family=item.family, headline=item.headline, unit=item.unit
                )
                for name, item in definitions.items()
            },
        }
        return {"trackers": trackers, "standard": section, "notices": _build_diagnosis_notices(merged)}


def group_families(families: Sequence[Family]) -> list[TableFamily | StackingFamily]:
    """Return the table families among `families`, followed by one `StandardFamilies` for all the others."""
    counting = tuple(family for family in families if is_counting_family(family))
    table_families = [family for family in families if not is_counting_family(family)]
    return [*table_families, StandardFamilies(counting)] if counting else table_families


def _compute_counts(batch: Batch, families: Sequence[MetricFamily]) -> PartitionedCounts:
    """Return the counts of all `families` and the common ones, by stored column name."""
    # Families that share a function share its counts. Later families are slower, so their threads start first.
    distinct = list({(family.compute_counts, get_column_prefix(family)): family for family in families}.values())
    if len(distinct) > 1:
        _ = batch.candidates.links, batch.pairs.links  # indexed once, for every subset that a thread takes
    row_count = len(batch.truths) + len(batch.tracks)
    parts = map_parallel(lambda family: _run_family(family, batch), distinct[::-1], row_count)[::-1]
    common = np.ones(batch.step_count), *(rows.rows_per_step.astype(float) for rows in (batch.truths, batch.tracks))
    return PartitionedCounts(
        dict(zip(COMMON_COUNTS, common, strict=True)) | _merge_counts(part.by_step for part in parts),
        _merge_counts(part.by_truth for part in parts),
        _merge_counts(part.by_block for part in parts),
    )


def _merge_counts(parts: Iterable[Counts]) -> dict[str, Floats]:
    return {name: values for part in parts for name, values in part.items()}


def _run_family(family: MetricFamily, batch: Batch) -> PartitionedCounts:
    """Return the validated counts of `family`, by stored column name."""
    counts, prefix = family.compute_counts(batch), get_column_prefix(family)
    if not isinstance(counts, PartitionedCounts):
        counts = PartitionedCounts(counts)
    if not counts.by_truth and any(definition.per_truth for definition in family.definitions):
        raise SettingsError(
            f"{family.name}: a metric is declared per_truth, but compute_counts has no counts by truth."
        )

    def validate_counts(arrays: Counts, length: int, axis_name: str) -> Counts:
        arrays = {name: np.asarray(values, dtype=np.float64) for name, values in arrays.items()}
        for name, values in arrays.items():
            location = f"{family.name}: the count '{name}'"
            if name in COMMON_COUNTS:
                raise SettingsError(f"{location} has a reserved name. {', '.join(COMMON_COUNTS)} are always counted.")
            if values.ndim not in (1, 2) or len(values) != length:
                raise SettingsError(f"{location} has shape {values.shape}, but there are {length} {axis_name}.")
            if not np.isfinite(values.sum()):
                raise SettingsError(f"{location} holds NaN or infinity.")
        return {prefix + name: values for name, values in arrays.items()}

    return PartitionedCounts(
        validate_counts(counts.by_step, batch.step_count, "steps"),
        validate_counts(counts.by_truth, batch.truths.object_count, "truths"),
        validate_counts(counts.by_block, int(batch.block_offsets[-1]), "blocks"),
    )


def _build_count_tables(batch: Batch, counts: PartitionedCounts) -> dict[str, StackedTable]:
    """Return the table of `counts` by time block and, if some are by truth, the table of those."""
    tables = {BLOCK_TABLE: StackedTable(_build_block_table(batch, counts), batch.block_offsets)}
    if counts.by_truth:
        offsets = np.searchsorted(batch.truths.present_objects, batch.truths.object_offsets)
        tables[TRUTH_TABLE] = StackedTable(_build_truth_table(batch, counts.by_truth, offsets), offsets)
    return tables


def _build_step_table(batch: Batch, families: Sequence[MetricFamily], counts: Counts) -> pl.DataFrame:
    """Return the row counts, and the metrics that have a value at a single step."""
    names = {item.name for family in families for item in family.definitions if not item.whole_sequence}
    stepwise = [family for family in families if any(item.name in names for item in family.definitions)]
    values = finalize_counts(counts, stepwise, batch.settings)
    row_counts = {name: counts[name].astype(np.int32) for name in ("truths", "tracks")}
    columns = {"time": batch.times, **row_counts, **{name: values[name] for name in values if name in names}}
    return pl.DataFrame(columns, nan_to_null=True)


def _build_block_table(batch: Batch, counts: PartitionedCounts) -> pl.DataFrame:
    """Return each time block's index in its data set, its start time and its counts."""
    offsets, block_count = batch.block_offsets, int(batch.block_offsets[-1])
    dataset = expand_offsets(offsets)
    blocks = np.arange(block_count, dtype=np.int32)
    span_start = np.array(batch.scene.timeline.firsts)
    start = np.maximum(np.searchsorted(batch.block_of_step, blocks), span_start[dataset])
    start_time = np.where(start < batch.step_offsets[dataset + 1], np.append(batch.times, np.nan)[start], np.nan)

    def sum_by_block(values: Floats) -> Floats:
        if values.ndim == 2:
            return np.column_stack([sum_by_block(column) for column in values.T])
        return sum_by_group(batch.block_of_step, values, block_count)

    sums = {name: sum_by_block(values) for name, values in counts.by_step.items()}
    columns = {"block": blocks - offsets[dataset], "time": start_time, **sums, **counts.by_block}
    return pl.DataFrame(columns, nan_to_null=True)


def _build_truth_table(batch: Batch, counts: Counts, offsets: Ints) -> pl.DataFrame:
    """Return a row for each truth that counts, with `counts` and the rows of the tracks assigned to it.

    A track is assigned to the truth that it is near most often. A hash of its first position assigns any other
    track, so that a false track which two trackers share falls to the same truth in both. Data set k has the
    rows `offsets[k]:offsets[k + 1]`.
    """
    truths, tracks, links = batch.truths, batch.tracks, batch.pairs.links
    truth_of_track = np.full(tracks.object_count, truths.object_count)  # past the end, in a data set with no truth
    if len(truths) and len(tracks):
        first_rows = tracks.get_source_rows(tracks.row_offsets[tracks.present_objects])
        x, y = tracks.source.states.position[:2, first_rows]
        dataset = batch.dataset_of_step[tracks.first_steps]
        hashes = 1000 * np.sin(x + math.sqrt(2) * y + (tracks.first_steps - batch.step_offsets[dataset])) % 1
        truth_count = np.diff(offsets)[dataset]
        chosen = offsets[dataset] + np.minimum((hashes * truth_count).astype(np.intp), truth_count - 1)
        truth_of_track[tracks.present_objects[truth_count > 0]] = truths.present_objects[chosen[truth_count > 0]]
        overlaps = links.sum_pairs()
        by_overlap = np.argsort(-overlaps, kind="stable")[: np.count_nonzero(overlaps)]
        linked_tracks, first = np.unique(links.track[by_overlap], return_index=True)
        truth_of_track[linked_tracks] = links.truth[by_overlap[first]]
    track_rows = sum_by_group(truth_of_track, tracks.rows_per_object.astype(float), truths.object_count)
    columns = {"truths": truths.rows_per_object.astype(float), "tracks": track_rows, **counts}
    present = truths.present_objects
    return pl.DataFrame(
        {"id": truths.ids.gather(present), **{name: values[present] for name, values in columns.items()}}
    )


def _count_ids(batch: Batch) -> list[list[int]]:
    """Return, for each data set of `batch`, the numbers of truths and of tracks that have a row."""
    offsets = [np.searchsorted(rows.present_objects, rows.object_offsets) for rows in (batch.truths, batch.tracks)]
    counts: list[list[int]] = np.diff(offsets).T.tolist()
    return counts


def _build_metadata(batch: Batch, diagnose: bool) -> list[StandardMetadata]:
    """Return the metadata of each data set in `batch`."""
    truth_counts, track_counts = (np.diff(rows.dataset_offsets) for rows in (batch.truths, batch.tracks))
    excused_counts, scene = np.diff(batch.tracks.source.dataset_offsets) - track_counts, batch.scene
    cutoff, unit = batch.cutoff, batch.distance_unit
    items = [
        StandardMetadata(cutoff=cutoff, distance=unit, excused=excused_count)
        for excused_count in excused_counts.tolist()
    ]
    for item, id_counts in zip(items, _count_ids(batch), strict=True):
        item["truth_ids"], item["track_ids"] = id_counts
    if not batch.space.has_extents and has_classes(scene):
        errors = find_class_errors(scene, *batch.get_source_rows(batch.matches))
        offsets = np.searchsorted(batch.matches.step, batch.step_offsets)
        sums = (sum_segments(mask, offsets).tolist() for mask in (errors > 0, np.isfinite(errors)))
        for item, error_count, match_count in zip(items, *sums, strict=True):
            item["class_errors"], item["classified_matches"] = error_count, match_count
    if diagnose:
        pair_counts = np.diff(np.searchsorted(batch.pairs.step, batch.step_offsets))
        for item in items:
            item["diagnosis"] = []
        for rank, index in enumerate(
            np.flatnonzero(pair_counts < MIN_PAIRS_PER_ROW * np.minimum(truth_counts, track_counts))
        ):
            items[index]["diagnosis"] = [
                f"{'little' if pair_counts[index] else 'nothing'} associated within the cutoff."
            ]
            if rank < MAX_DIAGNOSED_DATASETS:
                items[index]["diagnosis"] += diagnose_mismatch(*scene.select_tables(int(index)), scene.config)
    return items


def _build_diagnosis_notices(merged: MergedResults) -> list[str]:
    """Return a notice for each tracker, about the first of its data sets that has a diagnosis."""
    notices = []
    for tracker in merged.trackers:
        if jobs := [job for job in merged.get_tracker_jobs(tracker) if job["standard"].get("diagnosis")]:
            others = [f"As little associated on {len(jobs) - 1:,} more of its data sets."] * (len(jobs) > 1)
            label = f"{tracker} on {jobs[0]['dataset']}:" if len(merged.datasets) > 1 else f"{tracker}:"
            notices.append(" ".join([label, *jobs[0]["standard"]["diagnosis"], *others]))
    return notices


def _summarize_classes(class_names: Sequence[str], totals: Floats, layout: CountLayout) -> TrackerSummary:
    """Return one tracker's values by class from `totals`, of shape (classes, layout.width), and their average."""
    values, has_truth = layout.finalize(totals), layout.unpack(totals)["truths"] > 0
    rows = _convert_to_rows(values, layout.definitions)
    summary: TrackerSummary = {"standard_by_class": dict(zip(class_names, rows, strict=True))}
    if has_truth.any():
        averages = average_over_classes(
            {name: column[has_truth] for name, column in values.items()}, layout.definitions
        )
        summary["standard_class_average"] = _convert_to_rows(averages, layout.definitions)[0]
    return summary


def _prepend_total(counts: Floats) -> Floats:
    return np.vstack([counts.sum(axis=0), counts])


def _convert_to_rows(columns: Counts, definitions: Mapping[str, MetricDefinition]) -> list[dict[str, float | None]]:
    """Transpose the `columns` that have `definitions`, with None for NaN and integers for counts."""
    cells = (
        [
            None if math.isnan(value) else round(value) if definition.unit == "count" else value
            for value in columns[name].tolist()
        ]
        for name, definition in definitions.items()
    )
    return [dict(zip(definitions, row, strict=True)) for row in zip(*cells, strict=True)]
