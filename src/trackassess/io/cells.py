"""Parse columns of cells as numbers or text, in the notations that people and spreadsheets use."""

import polars as pl

from trackassess.config.source import RowFilter
from trackassess.core.errors import InputError
from trackassess.io.raw import SOURCE_SECTIONS, RawTable

MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "nat", "-", "--", "\\n", "<na>")
FORMULA_PATTERN = r"'*[=+\-@]"  # a spreadsheet evaluates a cell with this prefix, unless an apostrophe precedes it
MAX_PYTHON_CELLS = 64  # Python checks this many cells in less time than polars takes to plan a query

_SPACE_GROUPED_NUMBER = r"^[-+]?\d{1,3}([\s'\u2019]\d{3})+([.,]\d*)?$"
_AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 and 1.234
_NUMBER_BY_DECIMAL_MARK = {
    ".": r"^[-+]?(\d*\.\d*([eE][-+]?\d+)?|[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?)$",
    ",": r"^[-+]?(\d*,\d*([eE][-+]?\d+)?|[1-9]\d{0,2}(\.\d{3})+(,\d*)?)$",
}


def is_blank(cells: pl.Series) -> pl.Series:
    """Return a mask of the `cells` that are null, NaN or one of `MISSING_VALUES`."""
    if cells.dtype == pl.String:
        return cells.str.strip_chars().str.to_lowercase().is_in(MISSING_VALUES).fill_null(True)
    return cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()


def parse_text(cells: pl.Series, raw: RawTable) -> pl.Series:
    """Return the column `cells` of `raw` as String: stripped, in NFC, and null where empty.

    An integral float loses its decimal point, and delimited text loses the apostrophe that escapes a formula.

    Raises:
        InputError: If the type of `cells` has no text form.
    """
    if cells.dtype.is_float():
        integers = cells.cast(pl.Int64, strict=False)
        if integers.cast(cells.dtype).equals(cells):
            return integers.cast(pl.String)
        cells = cells.fill_nan(None)
        return integers.cast(pl.String).zip_with((integers == cells).fill_null(False), cells.cast(pl.String))
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    try:
        cells = cells.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise InputError(f"{raw.name}: {cells.name} holds {cells.dtype}, and not text.") from None
    if _is_normalized(cells.unique()):
        return cells
    cells = cells.str.strip_chars().str.normalize("NFC").replace("", None)
    is_delimited = raw.format in ("csv", "ais", "adsb", "opensky")
    return cells.str.replace(f"^'({FORMULA_PATTERN})", "$1") if is_delimited else cells


def parse_ids(cells: pl.Series, raw: RawTable) -> pl.Series:
    """Return the id column `cells` of `raw` as `parse_text` does. Where both 1 and 1.0 occur, they are one id."""
    if cells.dtype != pl.String:
        return parse_text(cells, raw)
    if not _is_normalized(distinct := cells.unique()):
        cells = parse_text(cells, raw)
        distinct = cells.unique()
    if not distinct.str.ends_with(".0").any() or distinct.str.contains(r"\.\d*[1-9]").any():
        return cells
    floats = distinct.filter(distinct.str.contains(r"^-?\d+\.0$"))
    floats = floats.filter(floats.str.strip_suffix(".0").is_in(distinct.implode()))
    if floats.len():
        raw.notes.append(f"Ids such as {floats.sort()[0]} also occur without the decimal, and are read as the same id.")
    return cells.replace(floats, floats.str.strip_suffix(".0"))


def parse_identity(texts: pl.Series) -> pl.Series:
    """Return the identity column `texts` without padding, and null where blank. A squawk has four digits."""
    distinct = texts.unique().drop_nulls()
    codes = distinct.str.strip_chars_end(" @_").str.replace(r"^(\d+)\.0$", "$1")
    if texts.name == "squawk":  # a numeric column has lost the leading zeros
        codes = codes.str.zfill(4).zip_with(codes.str.contains(r"^\d+$"), codes)
    codes = codes.set(is_blank(codes), None)
    return texts if codes.equals(distinct) else texts.replace(distinct, codes)


def match_filter(cells: pl.Series, row_filter: RowFilter, raw: RawTable) -> pl.Series:
    """Return a mask of the rows of `raw` whose `cells` pass `row_filter`."""
    texts = parse_text(cells, raw)
    accepted = [text for text in texts.unique().drop_nulls() if row_filter.accepts(text)]
    return texts.is_in(pl.Series(accepted, dtype=pl.String).implode()).fill_null(row_filter.accepts(None))


def parse_numbers(raw: RawTable, columns: list[str], decimal_mark: str | None) -> None:
    """Convert columns to Float64 in place. Blank cells become null or NaN.

    Args:
        raw: The table.
        columns: The names of the columns to convert.
        decimal_mark: The file's decimal mark, or None to detect it from the cells of all `columns`.

    Raises:
        InputError: If a cell is not a number, or if its decimal mark is ambiguous.
    """
    texts = {}
    for name in columns:
        cells = raw.frame[name]
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            texts[name] = cells.cast(pl.String).str.strip_chars()
        elif not (cells.dtype.is_numeric() or cells.dtype == pl.Null):
            raw.reject_rows(cells.is_not_null(), name, "which is not a number.")
            raw.set_column(name, pl.Series([None] * cells.len(), dtype=pl.Float64))
        elif cells.dtype != pl.Float64:
            raw.set_column(name, cells.cast(pl.Float64))
    expects_comma = (decimal_mark or raw.default_decimal) == ","
    if expects_comma and (parsed := _parse_simple_decimal_commas(texts)):
        raw.frame = raw.frame.with_columns(**parsed)
        return
    marks: dict[str, set[str]] = {}
    has_comma = any(cells.str.contains(",", literal=True).any() for cells in texts.values())
    if has_comma or expects_comma:
        texts = {name: _remove_group_spaces(cells) for name, cells in texts.items()}
        marks = {name: {decimal_mark} if decimal_mark else detect_decimal_marks(cells) for name, cells in texts.items()}
    file_marks = set().union(*marks.values()) or ({raw.default_decimal} if raw.default_decimal and has_comma else set())
    for name, cells in texts.items():
        if marks:
            cells = _convert_to_decimal_points(raw, cells, marks[name] or file_marks)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            numbers = _remove_group_spaces(cells).cast(pl.Float64, strict=False)
            raw.reject_rows(numbers.is_null() & ~is_blank(cells), name, "which is not a number.")
        raw.set_column(name, numbers)


def detect_decimal_marks(cells: pl.Series) -> set[str]:
    """Return the decimal marks that the text in `cells` shows unambiguously."""
    if cells.name in ("lat", "lon"):  # too small to have a thousands separator
        return {mark for mark in ".," if cells.str.contains(mark, literal=True).any()}
    unambiguous = cells.filter(~cells.str.contains(_AMBIGUOUS_NUMBER))
    return {mark for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items() if unambiguous.str.contains(pattern).any()}


def _is_normalized(texts: pl.Series) -> bool:
    """Whether all `texts` are non-empty ASCII, without padding or a leading apostrophe."""
    if texts.len() <= MAX_PYTHON_CELLS:
        return all(text is None or (text.isascii() and text == text.strip(" '").strip() != "") for text in texts)
    return not texts.str.contains(r"^[\s']|\s$|^$|[^\x00-\x7f]").any()


def _parse_simple_decimal_commas(texts: dict[str, pl.Series]) -> dict[str, pl.Series] | None:
    """The fast path for decimal commas. Return None if a cell has a point or is not a number."""
    numbers = {}
    for name, cells in texts.items():
        numbers[name] = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if numbers[name].null_count() > cells.null_count() or cells.str.contains(".", literal=True).any():
            return None
    return numbers


def _remove_group_spaces(cells: pl.Series) -> pl.Series:
    """Remove the spaces and apostrophes that separate thousands, and replace the Unicode minus sign."""
    if not cells.str.contains(r"[\s'\u2019\u2212]").any():
        return cells
    cells = cells.str.replace_all("\u2212", "-", literal=True)
    is_grouped = cells.str.contains(_SPACE_GROUPED_NUMBER).fill_null(False)
    return cells.str.replace_all(r"[\s'\u2019]", "").zip_with(is_grouped, cells)


def _convert_to_decimal_points(raw: RawTable, cells: pl.Series, marks: set[str]) -> pl.Series:
    """Rewrite `cells` with decimal points and no thousands separators. An ambiguous cell needs one of `marks`."""
    fits_comma, fits_point = (cells.str.contains(_NUMBER_BY_DECIMAL_MARK[mark]).fill_null(False) for mark in ",.")
    if len(marks) != 1:
        cause = f'in which the mark may be a decimal or a thousands one. Set decimal = "," or "." {SOURCE_SECTIONS}.'
        raw.reject_rows(fits_comma & fits_point, cells.name, cause)
    from_comma = cells.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    from_point = cells.str.replace_all(",", "", literal=True).zip_with(fits_point, cells)
    return from_comma.zip_with(fits_comma & (~fits_point | (marks == {","})), from_point)
