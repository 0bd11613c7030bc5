"""One overwrite rule holds for every file that a command writes."""

import shutil

import pytest

import trackassess
from tests.support import ROOT, run_tat
from trackassess import lab
from trackassess.core.errors import SettingsError
from trackassess.gate.junit import write_junit
from trackassess.io.output import GENERATOR_META_TAG, WRITE_LOG_NAME, OutputWriter
from trackassess.report import write_report

SAMPLES = ROOT / "tests/stored/format-1"
TRUTH, TRACKS = SAMPLES / "inputs/monday/truth.csv", SAMPLES / "inputs/monday/jumpy.csv"
GATE = {"checks": [{"tracker": "a", "kind": "requirement", "name": "n", "status": "pass", "message": "ok"}]}


def assess_into(directory, sigma=10):
    return trackassess.assess(TRUTH, {"ours": TRACKS}, {"sensor": {"sigma": sigma}}, "rating", out=directory)


def append_edit(path):
    edited = path.read_bytes() + b"my edit\n"
    path.write_bytes(edited)
    return edited


def list_names(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


def test_only_an_unchanged_file_of_the_same_command_and_name_is_replaced(tmp_path):
    for content in ("first", b"second\r\n"):
        OutputWriter("simulate", tmp_path, ["a.txt"]).write("a.txt", content)
    assert (tmp_path / "a.txt").read_bytes() == b"second\r\n"
    shutil.copy(tmp_path / "a.txt", tmp_path / "copy.txt")
    for command, name in (("track", "a.txt"), ("simulate", "copy.txt")):
        with pytest.raises(SettingsError, match=f"{name} exists"):
            OutputWriter(command, tmp_path, [name])


def test_file_created_while_the_command_runs_is_preserved(tmp_path):
    output = OutputWriter("simulate", tmp_path, ["a.txt"])
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(SettingsError, match=r"a\.txt exists"):
        output.write("a.txt", "ours")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["report.html", "export/ratings.md"])
def test_edited_report_or_export_survives_a_new_report_and_a_new_result(tmp_path, name, caplog):
    assess_into(tmp_path)
    write_report(tmp_path, "md")
    edited = append_edit(tmp_path / name)
    with pytest.raises(SettingsError, match=f"{name} exists"):
        write_report(tmp_path, "md")
    assess_into(tmp_path, sigma=20)
    assert (tmp_path / name).read_bytes() == edited
    assert [*tmp_path.glob("*.html"), *tmp_path.glob("export/[!.]*")] == [tmp_path / name]
    assert f"{name} is your own file" in caplog.text


def test_new_probe_removes_the_stale_report_and_exports(tmp_path):
    directory = shutil.copytree(SAMPLES / "probe", tmp_path / "probe")
    write_report(directory, "md")
    assert list_names(directory / "export")
    lab.probe(["pda"], out=directory, targets=5, repeats=2, densities=[0.01])
    assert (list_names(directory), list_names(directory / "export")) == (["export", "probe.json"], [])


@pytest.mark.parametrize("command", ["report", "assess"])
def test_unhashed_report_and_export_are_backed_up_before_replacement(tmp_path, command):
    directory = shutil.copytree(SAMPLES / "boxes", tmp_path / "result")
    (directory / "report.html").write_text(f"<head>{GENERATOR_META_TAG}</head>")
    edited = {name: append_edit(directory / name) for name in ("report.html", "export/ratings.md")}
    if command == "report":
        write_report(directory, "md")
        assert all(b"my edit" not in (directory / name).read_bytes() for name in edited)
    else:
        assess_into(directory)
        assert not (directory / "report.html").exists() and not list_names(directory / "export")
    assert {path.read_bytes() for path in directory.glob("**/.tat-backup/*")} >= set(edited.values())


def test_junit_report_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / "gate.xml"
    path.write_text('<testsuites name="trackassess" tests="0" />')  # unhashed, as from release 0.1.0
    for _ in range(2):
        write_junit(GATE, path)
    edited = append_edit(path)
    with pytest.raises(SettingsError, match=r"gate\.xml exists"):
        write_junit(GATE, path)
    assert path.read_bytes() == edited and b'tests="1"' in edited


def test_new_result_removes_a_stale_junit_report_beside_it(tmp_path):
    assess_into(tmp_path)
    write_junit(GATE, tmp_path / "gate.xml")
    assess_into(tmp_path, sigma=20)
    assert not (tmp_path / "gate.xml").exists()


def test_converted_table_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / "converted.csv"
    for source in (TRACKS, TRUTH):
        run_tat("convert", source, "--out", path)
    edited = append_edit(path)
    assert "is not as `tat convert` wrote it" in run_tat("convert", TRUTH, "--out", path, status=2).stderr
    assert path.read_bytes() == edited
    run_tat("convert", TRUTH, "--out", path, "--force")
    assert path.read_bytes() + b"my edit\n" == edited


def test_truncated_write_log_line_does_not_corrupt_the_next_entry(tmp_path):
    (tmp_path / WRITE_LOG_NAME).write_text('{"command":"simu')
    for content in ("first", "second"):
        OutputWriter("simulate", tmp_path).write("a.txt", content)
    assert (tmp_path / "a.txt").read_text() == "second"


def test_stale_file_that_is_an_input_is_preserved(tmp_path):
    for name in ("a.txt", "b.txt"):
        OutputWriter("simulate", tmp_path).write(name, "ours")
    OutputWriter("simulate", tmp_path, inputs=[tmp_path / "a.txt"]).remove_stale_files()
    assert list_names(tmp_path) == ["a.txt"]
