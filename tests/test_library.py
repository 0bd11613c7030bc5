"""The public API is visible to `dir`, completion and mypy, and each public name has an example that runs."""

import doctest
import rlcompleter
import subprocess
import sys

import polars as pl
import pytest

import trackassess
from tests.support import ROOT, make_object_rows
from trackassess.io import formats
from trackassess.metrics import registry

PUBLIC_NAMES = [name for name in trackassess.__all__ if not name.startswith("_")]
USER_PROGRAM = """\
from pathlib import Path
import polars as pl
import trackassess
result = trackassess.assess(Path("truth.csv"), {"a": pl.DataFrame(), "b": "b.csv"}, {"sensor": {"sigma": 1}}, "mota")
frame: pl.DataFrame = result.scores
trackassess.assess(1, 2.0)
text: str = result.scores
"""


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_the_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_external_families", {})
    monkeypatch.setattr(formats, "_external_formats", ())
    namespace = {"trackassess": trackassess, "pl": pl}
    example = doctest.DocTestParser().get_doctest(getattr(trackassess, name).__doc__, namespace, name, None, None)
    output = []
    results = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=output.append)
    assert results.attempted, f"{name} has no example"
    assert not results.failed, "".join(output)


def test_dir_lists_the_public_names_before_they_are_imported():
    command = [sys.executable, "-c", "import trackassess; print(*dir(trackassess))"]
    assert set(PUBLIC_NAMES) <= set(subprocess.check_output(command, text=True).split())


def test_completion_offers_each_public_name():
    matches = rlcompleter.Completer({"trackassess": trackassess}).attr_matches("trackassess.")
    assert set(PUBLIC_NAMES) <= {match.removeprefix("trackassess.").rstrip("()") for match in matches}


def test_mypy_sees_every_name_and_rejects_wrong_types():
    program = USER_PROGRAM + "".join(f"trackassess.{name}\n" for name in PUBLIC_NAMES)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file=",
        "--strict",
        f"--cache-dir={ROOT / '.mypy_cache/user'}",
        "--follow-imports=silent",
        "-c",
        program,
    ]
    output = subprocess.run(command, cwd=ROOT / "src", capture_output=True, text=True, timeout=600).stdout
    errors = [(line.split(":")[1], line.split()[-1]) for line in output.splitlines() if ": error:" in line]
    assert errors == [("6", "[arg-type]"), ("6", "[arg-type]"), ("7", "[assignment]")], output


@pytest.mark.parametrize(
    ("metrics", "expected_families"),
    [("mota", ["clear"]), (["IDF1", "assa", "hota"], ["identity", "hota"]), ("track_swaps", ["rating"])],
)
def test_a_metric_selects_its_family(metrics, expected_families):
    rows = make_object_rows("a", range(5))
    assert trackassess.assess(rows, rows, {"sensor": {"sigma": 1}}, metrics).summary()["families"] == expected_families
