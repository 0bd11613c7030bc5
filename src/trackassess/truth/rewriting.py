"""Write edited truth into the user's own text table, and verify that it reads back as edited."""

import numpy as np
import polars as pl

from trackassess.config import Config
from trackassess.core.columns import select_column_names
from trackassess.core.errors import AssessError
from trackassess.core.table import Table
from trackassess.diagnostics.sampling import make_ids_distinct
from trackassess.io.formats.benchmark import ANNOTATION
from trackassess.io.local_frame import transform_to_local_frame
from trackassess.io.ordering import RepeatPolicy, order_rows
from trackassess.io.rewriting import TableRewriter
from trackassess.io.source_file import SourceFile
from trackassess.truth import benchmark_rows
from trackassess.truth.coordinates import add_missing_columns, convert_to_file_coordinates
from trackassess.truth.inputs import EXCUSED_SUFFIX, tag_distractors_as_fading

TOLERANCE = 1e-6  # of a second, metre or pixel, or a degree of direction; the resolution of a timestamp
DEGREE_TOLERANCE = 1e-9  # of latitude and longitude


class UnrepresentableError(Exception):
    """The file's own format cannot hold the rows. The message says why."""


def rewrite_truth(
    source_file: SourceFile, before: pl.DataFrame, after: pl.DataFrame, config: Config
) -> tuple[bytes, list[str]]:
    """Return the text table `source_file` with the edits in it, and notices for the user.

    Args:
        source_file: The truth's file.
        before: Its placed rows, without repeats, as they were before the edits.
        after: The placed rows after the edits. `row` is null in a new row.
        config: The settings, which must fix the centre of the plane if the file is geodetic.

    Raises:
        UnrepresentableError: If the result would not read back as `after`.
    """
    before, after = (_normalize_rows(frame) for frame in (add_missing_columns(before, after.schema), after))
    old, new = (convert_to_file_coordinates(frame, source_file, config) for frame in (before, after))
    if "lat" in source_file.raw.labels:
        new = _restore_directions(before, after, old, new)
    if source_file.is_benchmark:
        return _rewrite_benchmark(source_file, old, new, config)
    mapped = [name for name in new.columns if name in source_file.raw.labels]
    appendable = select_column_names(lambda spec: spec.is_appendable)
    appended = [name for name in appendable if name not in mapped and _is_needed(name, old, new)]
    if appended and not source_file.raw.header_rows:
        raise UnrepresentableError(f"it has no header to which to add the column {appended[0]}")
    columns = list(dict.fromkeys(["row", "id", *mapped, *appended]))
    old = old.select(columns).with_columns(pl.lit(None, old.schema[n]).alias(n) for n in appended if n != "tag")
    new = new.select(columns)
    if "class" in mapped and config.object_class:
        new = new.with_columns(pl.col("class").fill_null(config.object_class))
    rewriter = TableRewriter(source_file, appended)
    try:
        return _encode_verified(rewriter, source_file, old, new, new, config), []
    except UnrepresentableError:
        if not source_file.source.reuse_seconds:
            raise
    # An edit can change how the reuses of an id are counted, so write ids such as 7#2 in full.
    old = old.with_columns(pl.when(~pl.col("id").str.contains("#")).then("id"))
    return _encode_verified(rewriter, source_file, old, new, new, config), []


def require_same_rows(actual: pl.DataFrame, expected: pl.DataFrame) -> None:
    """Compare the rows read back, `actual`, with `expected`, in any order.

    Raises:
        UnrepresentableError: If the row count or a value in one of the columns of `expected` differs.
    """
    if actual.height != expected.height:
        raise UnrepresentableError(f"it would read back with {actual.height:,} rows, not {expected.height:,}")
    keys = [name for name in ("dataset", "id", "time") if name in expected.columns]
    actual = add_missing_columns(actual, expected.schema).sort(keys, maintain_order=True)
    for values in expected.drop("row").sort(keys, maintain_order=True):
        is_equal = values.eq_missing(actual[values.name])
        if values.dtype.is_float():
            error = values - actual[values.name]
            if values.name in select_column_names(lambda spec: spec.is_angle):
                error = (error + 180) % 360 - 180
            tolerance = DEGREE_TOLERANCE if values.name in ("lat", "lon") else TOLERANCE
            is_equal |= (error.abs() <= tolerance).fill_null(False)
        if not is_equal.all():
            raise UnrepresentableError(f"its {values.name} would read back with other values")


def select_distinct_rows(table: Table, repeats: RepeatPolicy) -> pl.DataFrame:
    """Return the rows of `table` in file order, with those of one id and time resolved by `repeats`."""
    return table.frame[np.sort(order_rows(make_ids_distinct(table) if has_datasets(table) else table, repeats).rows)]


def has_datasets(table: Table) -> bool:
    """Whether a row of `table` names its data set."""
    return "dataset" in table.frame.columns and table.frame["dataset"].count() > 0


def _rewrite_benchmark(
    source_file: SourceFile, before: pl.DataFrame, after: pl.DataFrame, config: Config
) -> tuple[bytes, list[str]]:
    new_ids = benchmark_rows.assign_numeric_ids(source_file, before, after)
    after = after.with_columns(pl.col("id").replace(new_ids))
    old, new = benchmark_rows.convert_tags(source_file, before, after)
    expected = after.select("row", "time", "id", "left", "top", "width", "height", "tag")
    last_line = benchmark_rows.create_file_annotation(source_file)
    rewriter = TableRewriter(source_file, last_line=last_line)
    content = _encode_verified(rewriter, source_file, old, new, expected, config)
    name, notices = source_file.file.name, []
    if last_line:
        notices.append(
            f"The output ends in the comment {last_line}, which stands in for seqinfo.ini. "
            "Set sensor.frame_rate to leave it out."
        )
    if new_ids:
        renamed = ", ".join(f"'{old_id}' as {new_id}" for old_id, new_id in list(new_ids.items())[:10])
        notices.append(f"{name} needs a distinct number for each object, so the output has {renamed}.")
    is_annotated = new[ANNOTATION].is_not_null()
    if count := is_annotated.sum():
        notices.append(
            f"{source_file.format} text has no column for a tag or for doubt, so {count:,} rows end in a "
            "comment (# {...}). Remove those before another program reads the output."
        )
    if "sources" in after.columns and after["sources"].filter(~is_annotated).count():
        notices.append(
            f"{source_file.format} text has no column for sources, so `tat assess` cannot warn that "
            "truths were copied from a tracker. A .parquet output keeps that column."
        )
    return content, notices


def _encode_verified(
    rewriter: TableRewriter,
    source_file: SourceFile,
    before: pl.DataFrame,
    after: pl.DataFrame,
    expected: pl.DataFrame,
    config: Config,
) -> bytes:
    """Apply the changes from `before` to `after`, and require that the result reads back as `expected`."""
    try:
        content = rewriter.encode_changes(before, after)
        table = source_file.read_content(content)
        table = tag_distractors_as_fading(transform_to_local_frame(table, source_file.source, table, config))
        rows = select_distinct_rows(table, source_file.source.repeats)
    except (AssessError, UnicodeEncodeError) as error:
        raise UnrepresentableError(f"it would not be readable ({error})") from None
    actual = convert_to_file_coordinates(_normalize_rows(rows), source_file, config)
    if source_file.is_benchmark:
        number = pl.col("id").str.strip_suffix(EXCUSED_SUFFIX)
        actual, expected = actual.with_columns(number), expected.with_columns(number)
    require_same_rows(actual, expected)
    return content


def _normalize_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` as a reader would give it: empty text is null, and no tag is `standard`."""
    frame = frame.with_columns(pl.col("^(sources|doubt_reason)$").cast(pl.String).replace("", None))
    return add_missing_columns(frame, {"tag": pl.String()}).with_columns(
        pl.col("tag").fill_null("standard"), pl.col("row").cast(pl.UInt32)
    )


def _is_needed(name: str, before: pl.DataFrame, after: pl.DataFrame) -> bool:
    """Whether `after` has values of the column `name` that differ from what its absence implies."""
    implied = {"tag": {"standard"}, "id": set(before["id"].unique())}.get(name, set())
    return name in after.columns and not set(after[name].drop_nulls().unique()) <= implied


def _restore_directions(
    before: pl.DataFrame, after: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame
) -> pl.DataFrame:
    """Keep the course of a moved point as typed, although grid north differs a little at its new position.

    `old` and `new` are `before` and `after` in geodetic coordinates.
    """
    indexes = after.select("row").join(
        before.select("row").with_row_index(), on="row", how="left", maintain_order="left"
    )["index"]
    return new.with_columns(
        old[name].gather(indexes).zip_with((before[name].gather(indexes) == after[name]).fill_null(False), new[name])
        for name in select_column_names(lambda spec: spec.rotation)
        if name in after.columns
    )
