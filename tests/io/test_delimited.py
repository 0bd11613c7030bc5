import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd
from unittest.mock import Mock

import polars as pl
import pytest

from tests.io.reading import fuzz_reader, get_error_message, get_rows, read_source, write_file
from trackassess.io import write_table

CLEAN = "time,id,x,y\n0,007,1234.5,-2\n1.5,7,3,4.25\n2,NA,5,6\n"
ROWS = [(0, "007", 1234.5, -2), (1.5, "7", 3, 4.25), (2, "NA", 5, 6)]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def create_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "windows": CLEAN.replace("\n", "\r\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "# " + CLEAN.replace(",", "   "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "dotted thousands": EUROPEAN.replace("1234", "1.234"),
    "spaced thousands": EUROPEAN.replace("1234", "1\u00a0234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "typeset minus": CLEAN.replace("-", "\u2212"),
    "all quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "separator hint": "sep=;\n" + EUROPEAN,
    "titles": 'Radar "A, time and place\nExported 2024,,,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "separator at the end": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "empty first column": "," + CLEAN.strip().replace("\n", "\n,"),
    "comments": CLEAN.replace("1.5", "# a, b, c, d, e, f\n1.5"),
    "joined files": CLEAN.replace("1.5", "time,id,x,y\n1.5"),
    "total": CLEAN + "Total,,,\n",
    "capitals": CLEAN.replace("time,id,x,y", "TIME,Id,X,Y"),
    "aliases": CLEAN.replace("time,id,x,y", "Timestamp,Track ID,east_m,North (m)"),
    "row of units": CLEAN.replace("y\n", "y\ns,-,m,m\n"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": zstd.compress(CLEAN[:9].encode()) + zstd.compress(CLEAN[9:].encode()),
    "zstd with a skippable frame": b"\x50\x2a\x4d\x18\1\0\0\0x" + zstd.compress(CLEAN.encode()),
    "zip": create_zip(a=CLEAN),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_gives_the_same_table(tmp_path, variant):
    assert get_rows(read_source(write_file(tmp_path, VARIANTS[variant]))) == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\x00\x01\xfe\xff\x07", "or text in another encoding. Expected a table"),
        ("", "is empty"),
        ("time,id,x\n0,a,1\n", "has no column for y. Its columns are: time, id, x."),
        ("time,x,y\n0,1,1\n", "has no column for id"),
        ("time,id,x,y,vx\n0,a,1,1,1\n", "has no column for vy"),
        ("time,id,x,X,y\n0,a,1,2,3\n", "two columns for x"),
        ("time,id,x,x,y\n0,a,1,2,3\n", "two columns for x"),
        ("time,id,x (rods),y\n0,a,1,2\n", "the unit in 'x (rods)' is not known"),
        ("Title\n\ntime,id,x,y\n0,a,1,2\n\n1,a,12 m,2\n", "row 6: x is '12 m', which is not a number"),
        ("time,id,x,y\n0,a,1,2\n1,a,-inf,2\n", "row 3: x is '-inf'"),
        ("time,id,x,y\n0,a,1,2\n,a,1,2\n", "row 3: time is empty"),
        ("time,id,x,y\n0,a,1,2\n1, ,1,2\n", "row 3: id is empty"),
        ("time,id,x,y\n0,a,,2\n", "no other row has a whole position"),
        ("time,id,x,y\n0,a,1,2\n1,a,1,5,2,5\n", "row 3: has 6 cells, but the header has 4"),
        ('time,id,x,y\n0,"a,1,2\n1,a,1,2\n', "row 2: a quote is misplaced"),
        ("time\tid\tx\ty\n0\ta\t1,234\t2\n", "row 2: x is '1,234', in which the mark may be"),
        ("time;id;x;y\n0;a;1.686;2\n", "row 2: x is '1.686', in which the mark may be"),
        ('time,id,x,y\n0,a,1,2\n1,a,1,"', "row 3: a quote is misplaced"),
        ("time,id,lat,lon\n0,a,95,2\n", "row 2: lat is '95.0', outside -90 to 90"),
        ("time,id,range,azimuth\n0,a,-1,2\n", "which is negative"),
        ("time,id,x,y,tag\n0,a,1,2,fadng\n", "row 2: tag is 'fadng'"),
        ("1,1,399,182,121,229,1,-1,-1,-1\n", "add --format mot15"),
        ("0 0 Van 0 0 -1.7 296 161 455 292 2 1.8 4.4 -4.5 1.8 13.4 -2.1\n", "add --format kitti"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be decompressed"),
        (zstd.compress(CLEAN.encode())[:-9], "cannot be decompressed"),
        (create_zip(a=CLEAN, b=CLEAN), "holds 2 files"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_error_names_the_file_and_the_cause(tmp_path, content, expected):
    message = get_error_message(write_file(tmp_path, content))
    assert message.startswith(str(tmp_path / "a.csv"))
    assert expected in message


def test_missing_file_and_directory_are_rejected(tmp_path):
    assert "No such file" in get_error_message(tmp_path / "none.csv")
    assert "directory" in get_error_message(tmp_path)


@pytest.mark.parametrize(("decimal", "x"), [(",", 1.234), (".", 1234)])
def test_setting_or_other_cell_resolves_an_ambiguous_decimal_mark(tmp_path, decimal, x):
    text = "time\tid\tx\ty\n0\ta\t1,234\t2"
    assert get_rows(read_source(write_file(tmp_path, text), decimal=decimal), "x") == [(x,)]
    assert get_rows(read_source(write_file(tmp_path, f"{text}{decimal}5")), "x", "y") == [(x, 2.5)]


def test_a_stated_decimal_comma_makes_a_point_mark_thousands(tmp_path):
    assert get_rows(read_source(write_file(tmp_path, "time;id;x;y\n0;a;1.234;2\n"), decimal=","), "x") == [(1234,)]


def test_decimal_point_is_inferred_in_semicolon_separated_text(tmp_path):
    assert get_rows(read_source(write_file(tmp_path, "time;id;x;y\n0;a;1.686;0.125\n")), "x") == [(1.686,)]
    assert get_rows(read_source(write_file(tmp_path, "time;id;x;y\n0.5;a;1.686;2\n")), "x") == [(1.686,)]
    assert get_rows(read_source(write_file(tmp_path, "time;id;lat;lon\n0;a;51.686;2.125\n")), "lat") == [(51.686,)]


def test_every_dropped_row_is_counted(tmp_path):
    text = "time,id,x,y,vx,vy\n0,a,1,2,NaN,n/a\n\n1,a,,2,0,0\n2,a,nan,2,0,0\n# end\n"
    table = read_source(write_file(tmp_path, text))
    assert get_rows(table, "row", "vx", "vy") == [(2, None, None)]
    assert table.dropped == {"empty row": 1, "no position": 2, "comment": 1}


def test_nan_in_an_optional_number_is_null(tmp_path):
    table = read_source(write_file(tmp_path, "time,id,x,y,confidence\n0,a,1,2,NaN\n1,a,1,2,5\n"))
    assert table.frame["confidence"].to_list() == [None, 5]


def test_header_only_file_is_an_empty_table(tmp_path):
    for text in ("time,id,x,y", "time;id;x;y\r\n\r\n"):
        frame = read_source(write_file(tmp_path, text)).frame
        assert frame.is_empty()
        assert frame.drop("row").dtypes == [pl.Float64, pl.String, pl.Float64, pl.Float64]


def test_invalid_cell_beyond_the_head_is_reported(tmp_path):
    path = write_file(tmp_path, CLEAN + "3,a,1,2\n" * 20_000 + "4,a,1,two\n", "run [1]*.csv")
    assert "row 20005: y is 'two'" in get_error_message(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_stated_and_never_guessed(tmp_path, encoding):
    path = write_file(tmp_path, ("time,id,x,y\n" + "0,a,1,2\n" * 9000 + "0,é,1,2\n").encode(encoding))
    assert f'"{encoding}"' in get_error_message(path)
    assert read_source(path, encoding=encoding).frame["id"][-1] == "é"


def test_the_head_of_a_file_may_end_within_a_character(tmp_path):
    for padding in ("", " "):
        path = write_file(tmp_path, f"time,id,x,y{padding}\n0,{'é' * 40_000},1,2\n")
        assert get_rows(read_source(path), "x") == [(1,)]


def test_headerless_columns_are_mapped_by_number(tmp_path):
    path = write_file(tmp_path, CLEAN.partition("\n")[2])
    assert get_rows(read_source(path, columns={"time": 1, "id": 2, "x": 3, "y": 4})) == ROWS


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_written_table_round_trips(tmp_path, suffix):
    ids = ["007", "NA", "=1+1", "'=x", "-1", 'a,"b"\nc', "#1", "@é"]
    x = [0.1 + 0.2, 1e-300, -1e15, 1.234, 5.0, 1 / 3, 0.0, 7.0]
    frame = pl.DataFrame({"time": 1.6e9 + 1 / 7, "id": ids, "x": x, "y": 2.0, "confidence": [None, *x[1:]]})
    write_table(frame, tmp_path / f"a.{suffix}")
    assert read_source(tmp_path / f"a.{suffix}").frame.drop("row").equals(frame)
    if suffix == "csv":
        assert ",'=1+1," in (tmp_path / "a.csv").read_text()


@pytest.mark.parametrize("variant", ["titles", "decimal commas", "row of units", "aligned", "old mac", "zip"])
def test_mutated_text_is_read_or_rejected(tmp_path, variant):
    data = VARIANTS[variant]
    tokens = [token.encode() for token in (*',;\t"\n\r #-.(e', "time", "x", "inf", "12:30", "\0", "٣")]
    fuzz_reader(tmp_path, f"{variant}.csv", data.encode() if isinstance(data, str) else data, 150, tokens)


@pytest.mark.parametrize("end", ['3,a,1,"', '3,a,1,"\r', '"'])
def test_truncation_after_a_quote_prints_no_polars_panic(tmp_path, capfd, end):
    assert "row 5: a quote is misplaced" in get_error_message(write_file(tmp_path, CLEAN + end))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("typical_cell", ["2", "2,5"])
def test_thousands_point_beyond_the_head_is_not_a_decimal(tmp_path, typical_cell):
    text = "time;id;x;y\n" + "".join(f"{time};a;1;{typical_cell}\n" for time in range(10_000)) + "10000;a;1.234;2\n"
    if typical_cell == "2":
        assert "the mark may be" in get_error_message(write_file(tmp_path, text))
    else:
        assert get_rows(read_source(write_file(tmp_path, text)))[-2:] == [(9999, "a", 1, 2.5), (10000, "a", 1234, 2)]


def test_clean_file_is_parsed_by_one_polars_call(tmp_path, monkeypatch):
    read_csv = Mock(wraps=pl.read_csv)
    monkeypatch.setattr(pl, "read_csv", read_csv)
    path = write_file(tmp_path, CLEAN + "3,a,1,2\n" * 20_000)
    assert read_source(path).frame.height == 20_003
    assert [call.args for call in read_csv.call_args_list] == [(str(path),)]
