"""The registry of formats, and readers from outside the package."""

import subprocess
import sys
from functools import partial

import polars as pl
import pytest

import trackassess
from tests.io.reading import get_error_message, get_rows, read_source, write_file
from trackassess.io import formats
from trackassess.report import write_report

SETTINGS = {"sensor": {"sigma": 10}}
TRUTH = "time,id,x,y\n" + "".join(f"{time},a,{10 * time},0\n" for time in range(20))
LOG = "TRACKLOG\n" + "".join(f"{time} 7 {time / 100} 0\n" for time in range(15))
NOTE = "Read as a track log."


class LogReader:
    def __init__(self, unit="km"):
        self.unit = unit

    def detect(self, file):
        return file.head.startswith(b"TRACKLOG")

    def read(self, file, options):
        rows = [line.split() for line in file.read_text().splitlines()[1:]]
        frame = pl.DataFrame(rows, ["t", "track_id", f"east ({self.unit})", f"north ({self.unit})"], orient="row")
        return trackassess.RawTable(frame, file.name, options.format, notes=[NOTE])


@pytest.fixture(autouse=True)
def register_log_reader():
    trackassess.register_reader("tracklog", LogReader(), suffixes=["TRK"])
    yield
    formats.set_external_formats(())


@pytest.fixture
def assess_logs(tmp_path):
    tracks = {name: write_file(tmp_path, LOG, f"{name}.log") for name in ("vendor", "other")}
    return partial(trackassess.assess, write_file(tmp_path, TRUTH), tracks, SETTINGS)


def run_python(program, *arguments):
    process = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout + process.stderr


def get_coverage(result):
    return result.summary()["trackers"]["vendor"]["rows"]["covered"]


def test_external_format_reaches_the_screen_the_summary_and_the_report(tmp_path):
    truth, log = write_file(tmp_path, TRUTH), write_file(tmp_path, LOG, "vendor.log")
    program = (
        "import trackassess, trackassess.cli.app; from tests.io.test_registry import LogReader;"
        "trackassess.register_reader('tracklog', LogReader()); trackassess.cli.app.main()"
    )
    screen = run_python(program, "assess", truth, log, "--sigma", 10, "--out", tmp_path / "result")
    assert "vendor" in screen and NOTE in screen
    result = trackassess.load(tmp_path / "result")
    assert get_coverage(result) == 0.75 and NOTE in str(result.summary())
    write_report(tmp_path / "result")
    assert NOTE in (tmp_path / "result/report.html").read_text()


def test_external_reader_reaches_worker_processes(assess_logs):
    class LocalReader(LogReader):  # not importable, like a class in a notebook
        pass

    trackassess.register_reader("tracklog", LocalReader())
    assert get_coverage(assess_logs("rating", jobs=2)) == 0.75


def test_changed_reader_invalidates_stored_jobs(tmp_path, assess_logs):
    assert get_coverage(assess_logs("rating", out=tmp_path / "result")) == 0.75
    trackassess.register_reader("tracklog", LogReader("m"))
    assert get_coverage(assess_logs("rating", out=tmp_path / "result")) < 0.75


def test_format_is_selected_by_setting_then_content_then_suffix(tmp_path):
    unsigned_log = LOG.replace("TRACKLOG", "unknown")
    for content, name, source in (
        (LOG, "a.csv", {}),
        (unsigned_log, "a.trk", {}),
        (unsigned_log, "a.csv", {"format": "TrackLog"}),
    ):
        table = read_source(write_file(tmp_path, content, name), **source)
        assert (table.format, get_rows(table)[1]) == ("tracklog", (1, "7", 10, 0))
    assert read_source(write_file(tmp_path, TRUTH, "a.trk"), format="csv").format == "csv"
    assert read_source(write_file(tmp_path, '{"sensor": 1}\n' + TRUTH)).format == "csv"


def test_errors_list_the_registered_formats(tmp_path):
    assert "tracklog" in get_error_message(write_file(tmp_path, TRUTH), format="tracklg")
    assert "tracklog, csv, parquet" in get_error_message(write_file(tmp_path, b"\x01\x02"))


@pytest.mark.parametrize(
    ("name", "reader", "expected"),
    [("tsv", LogReader(), "built-in"), ("My Log", LogReader(), "lower-case"), ("log", LogReader, "an instance")],
)
def test_invalid_registration_is_rejected(name, reader, expected):
    with pytest.raises(trackassess.AssessError, match=expected):
        trackassess.register_reader(name, reader)


def test_invalid_return_type_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(LogReader, "read", lambda *_: [])
    assert "must return a polars DataFrame" in get_error_message(write_file(tmp_path, LOG))


def test_reading_csv_imports_no_other_format(tmp_path):
    program = """
import sys
from trackassess.io.formats import describe_formats
assert describe_formats() and "polars" not in sys.modules
from trackassess.config import load_config
from trackassess.io import read_table
for path in sys.argv[1:]:
    read_table(path, "truth", load_config(None).truth, load_config(None))
print(*(name for name in sys.modules if name.startswith("trackassess.io.formats.")))
"""
    paths = [write_file(tmp_path, TRUTH, name) for name in ("a.csv", "a.txt")]
    assert run_python(program, *paths).split() == ["trackassess.io.formats.delimited"]
