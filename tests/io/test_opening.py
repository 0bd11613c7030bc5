import gzip
import threading
import tracemalloc
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import polars as pl
import pytest

from tests.io.reading import get_error_message, get_rows, read_source, write_file
from tests.io.test_delimited import CLEAN, ROWS, VARIANTS
from trackassess import limits
from trackassess.io import opening


class Handler(SimpleHTTPRequestHandler):
    """Sends whole files only, as simple servers do."""

    def copyfile(self, source, target):
        target.write(source.read(-1 if "cut" not in self.path else len(CLEAN) - 9))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as http_server:
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{http_server.server_port}"
        http_server.shutdown()


def test_any_fsspec_protocol_is_read():
    fsspec.filesystem("memory").pipe("/a.csv.gz", VARIANTS["gzip"])
    assert get_rows(read_source("memory://a.csv.gz")) == ROWS
    assert "no such file" in get_error_message("memory://none.csv")
    assert "cannot be fetched" in get_error_message("nothing://a.csv")


def test_large_file_is_read_without_range_requests(tmp_path, server):
    write_file(tmp_path, CLEAN + "3,a,1,2\n" * 1_000_000)
    assert read_source(f"http://{server}/a.csv").frame.height == 1_000_003


def test_truncated_download_is_rejected(tmp_path, server):
    write_file(tmp_path, CLEAN, "cut.csv")
    assert "cannot be fetched" in get_error_message(f"http://{server}/cut.csv")


def test_url_credentials_are_redacted(tmp_path, server):
    write_file(tmp_path, CLEAN)
    assert read_source(f"http://me:secret@{server}/a.csv?key=secret").name == f"http://{server}/a.csv"
    assert "secret" not in get_error_message(f"http://me:secret@{server}/none.csv?key=secret")


def test_byte_limit_is_enforced(tmp_path, server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 40)
    for codec in ("gzip", "bzip2", "xz", "zstd", "zip"):
        assert "beyond the limit of 40" in get_error_message(write_file(tmp_path, VARIANTS[codec]))
    write_file(tmp_path, CLEAN)
    assert "beyond the limit of 40" in get_error_message(f"http://{server}/a.csv")


def test_decompression_bomb_is_not_buffered(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_UNMEASURED_BYTES", 1 << 20)
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 100 << 20)
    path = write_file(tmp_path, gzip.compress(b"0" * (1 << 20)) * 200)
    tracemalloc.start()
    try:
        assert "beyond the limit" in get_error_message(path)
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_measured_stream_is_read_completely(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_UNMEASURED_BYTES", 10)
    monkeypatch.setattr(opening, "CHUNK_BYTES", 7)
    for codec in ("gzip", "bzip2", "xz", "zstd"):
        assert get_rows(read_source(write_file(tmp_path, VARIANTS[codec]))) == ROWS


def test_row_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    pl.read_csv(CLEAN.encode()).write_parquet(tmp_path / "a.parquet")
    assert "rows: 3 is beyond" in get_error_message(tmp_path / "a.parquet")
    monkeypatch.delattr(pl, "read_csv")  # a text is refused before it is parsed
    for variant in ("clean", "gzip"):
        assert "rows: 3 is beyond" in get_error_message(write_file(tmp_path, VARIANTS[variant]))


@pytest.mark.parametrize(("codec", "suffix"), [("gzip", ".gz"), ("bzip2", ".bz2"), ("xz", ".xz"), ("zstd", ".ZST")])
def test_suffix_excludes_the_compression(tmp_path, codec, suffix):
    assert opening.open_file(str(write_file(tmp_path, VARIANTS[codec], f"a.tsv{suffix}"))).suffix == ".tsv"
