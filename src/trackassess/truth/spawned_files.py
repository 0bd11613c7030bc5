"""Render the parts of one spawned file."""

from functools import cached_property, partial
from pathlib import PurePath

import polars as pl

from trackassess.config import Config
from trackassess.config.source import FilterValue
from trackassess.core.errors import AssessError
from trackassess.core.table import Table
from trackassess.io.conventions import mark_conventions
from trackassess.io.local_frame import apply_origin_offset
from trackassess.io.raw import ROW_COLUMN
from trackassess.io.rewriting import TableRewriter
from trackassess.io.source_file import SourceFile
from trackassess.truth.benchmark_rows import create_file_annotation
from trackassess.truth.coordinates import add_missing_columns
from trackassess.truth.inputs import tag_distractors_as_fading
from trackassess.truth.output import RenderedFile, mark_converted, render_file
from trackassess.truth.rewriting import UnrepresentableError, require_same_rows

STEP = pl.col("step")


class SpawnedFile:
    """One input of a spawn.

    Args:
        source_file: The input.
        table: Its table, as read.
        row_steps: The `step` of each `row` of `table`, or None if every part gets all rows.
        step_seconds: The length of a step.
        recording: The name of the recording, for rows that have none.
    """

    def __init__(
        self,
        source_file: SourceFile,
        table: Table,
        row_steps: pl.DataFrame | None,
        step_seconds: float,
        recording: str,
    ) -> None:
        self._file, self._table, self._row_steps = source_file, table, row_steps
        self._step_seconds, self._recording = step_seconds, recording
        frame = add_missing_columns(table.frame, {"dataset": pl.String(), "recording": pl.String()})
        default = pl.concat_str(pl.lit(recording), "dataset", separator="/", ignore_nulls=True)
        self._labels = frame.select("row", "dataset", pl.col("recording").fill_null(default))

    def render_part(self, path: PurePath, index: int, part_count: int, config: Config) -> RenderedFile:
        """Render part `index` (from 0) of `part_count`, to be written to `path` and read under `config`."""
        labels = self._labels.with_columns(pl.col("dataset") + f"/{index + 1}")
        labels = labels if labels["dataset"].count() else labels.drop("dataset")
        rows = None
        if self._row_steps is not None:
            rows = self._record_steps.filter(STEP % part_count == index)["row"]
            labels = labels.filter(pl.col("row").is_in(rows.implode()))
        rewrite, convert = (
            partial(self._rewrite, labels, rows, config),
            partial(self._convert, labels, config),
        )
        return render_file(path, self._file, rewrite, convert)

    def _convert(self, labels: pl.DataFrame, config: Config) -> pl.DataFrame:
        source = self._file.source
        table = tag_distractors_as_fading(apply_origin_offset(self._table, source, self._file.config))
        frame = mark_conventions(table, source, self._file.config).frame.drop("dataset", "recording", strict=False)
        frame = frame.join(labels.unique("row"), on="row", maintain_order="left")
        return mark_converted(frame, self._table, source, config)

    def _rewrite(
        self, labels: pl.DataFrame, rows: pl.Series | None, config: Config, file: SourceFile
    ) -> tuple[bytes, list[str]]:
        kept = set(file.data_rows if rows is None else rows)
        has_recording = "recording" in self._table.frame.columns
        if file.is_benchmark:
            recording = None if has_recording or file.role == "detections" else self._recording
            last_line = create_file_annotation(file, recording)
            return TableRewriter(file, rows=kept, last_line=last_line).encode_rows(), []
        if not (has_recording or file.raw.header_rows):
            raise UnrepresentableError("it has no header to which to add the column recording")
        source = file.source
        if "dataset" in source.where:  # the parts rename their data set, so this filter is applied now
            kept &= set(labels["row"])
            source = source.model_copy(update={"where": get_remaining_filters(source.where)})
        rewriter = TableRewriter(file, [] if has_recording else ["recording"], kept)
        for values in labels.iter_rows(named=True):
            rewriter.update_row(values.pop("row"), values)
        expected = self._table.frame.drop("dataset", "recording", strict=False).join(
            labels, on="row", maintain_order="left"
        )
        try:
            content = rewriter.encode_rows()
            actual = SourceFile(file.file, file.role, source, config).read_content(content)
        except (AssessError, UnicodeEncodeError) as error:
            raise UnrepresentableError(f"it would not be readable ({error})") from None
        require_same_rows(actual.frame, expected)
        return content, []

    @cached_property
    def _record_steps(self) -> pl.DataFrame:
        """The `step` of each `row`, including the text records that the reader drops or filters."""
        assert self._row_steps is not None
        if not self._file.is_text:
            return self._row_steps
        raw = self._file.raw
        keys = [raw.labels[name] for name in ("time", "date", "dataset") if name in raw.labels]
        count = pl.col(keys[0]).cast(pl.String).str.strip_chars().str.replace(",", ".")
        seconds = count.cast(pl.Float64, strict=False).fill_nan(None) * raw.scales.get("time", 0.0)
        records = raw.frame.select(row=ROW_COLUMN, key=pl.struct(keys), seconds=seconds)
        records = records.join(self._row_steps, on="row", how="left")
        records = records.with_columns(STEP.fill_null(STEP.max().over("key"))).sort("seconds")
        known = records.drop_nulls(["step", "seconds"]).select(known_seconds="seconds", known_step="step")
        records = records.join_asof(known, left_on="seconds", right_on="known_seconds", strategy="nearest")
        offset = ((pl.col("seconds") - pl.col("known_seconds")) / self._step_seconds).round()
        steps = STEP.fill_null(pl.col("known_step") + offset.cast(pl.Int64, strict=False))
        # A record whose time is unknown follows the one before it.
        return records.sort("row").select("row", steps.forward_fill().backward_fill().fill_null(0))


def get_remaining_filters(where: dict[str, FilterValue]) -> dict[str, FilterValue]:
    """Return the filters in `where` that still apply to a part, which has renamed its data set."""
    return {key: value for key, value in where.items() if key != "dataset"}
