"""Apache Parquet."""

import polars as pl

from trackassess.core.errors import InputError
from trackassess.io.opening import OpenedFile, check_row_count
from trackassess.io.raw import ReadOptions, truncate_text


def read_parquet(file: OpenedFile, _options: ReadOptions) -> pl.DataFrame:
    """Return the rows of the Parquet `file`, with their stored types."""
    try:
        scan = pl.scan_parquet(file.content, glob=False, hive_partitioning=False)
        check_row_count(scan.select(pl.len()).collect().item(), file.name)
        return scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{file.name}: is not a valid Parquet file: {truncate_text(error, 200)}") from None
