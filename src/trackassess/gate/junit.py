"""The gate's checks as JUnit XML, which CI servers show as tests."""

from pathlib import Path
from xml.etree import ElementTree

from trackassess.core.summary_schema import ACCEPTED_STATUSES, NOT_ASSESSABLE, GateCheck, GateResult
from trackassess.io.output import OutputWriter
lazy from trackassess.gate.regressions import describe_regressions

ROOT_SUITE_NAME = "trackassess"


def check_junit_destination(path: Path) -> OutputWriter:
    """Return the writer for a JUnit report at `path`, or raise if the user created or edited that file."""
    return OutputWriter("assess --junit", path.parent, [path.name])


def write_junit(gate: GateResult, path: Path) -> None:
    """Write `gate` to `path`, with a test suite for each tracker and a test case for each check."""
    output = check_junit_destination(path)
    root = ElementTree.Element("testsuites", _build_suite_attributes(ROOT_SUITE_NAME, gate["checks"]))
    for tracker in sorted({check["tracker"] for check in gate["checks"]}):
        checks = [check for check in gate["checks"] if check["tracker"] == tracker]
        suite = ElementTree.SubElement(root, "testsuite", _build_suite_attributes(tracker, checks))
        for check in checks:
            names = {"classname": _sanitize_text(f"{tracker}.{check['kind']}"), "name": _sanitize_text(check["name"])}
            case = ElementTree.SubElement(suite, "testcase", names)
            if check["status"] == "pass":
                ElementTree.SubElement(case, "system-out").text = _sanitize_text(check["message"])
            elif check["status"] == NOT_ASSESSABLE:
                ElementTree.SubElement(case, "skipped", {"message": _sanitize_text(check["message"])})
            else:
                cause = {"type": check["status"], "message": _sanitize_text(check["message"])}
                lines = map(_sanitize_text, [check["message"], *describe_regressions(check)])
                ElementTree.SubElement(case, "failure", cause).text = "\n".join(lines)
    ElementTree.indent(root)
    with output.stage_file(path.name) as temporary_path:
        ElementTree.ElementTree(root).write(temporary_path, encoding="utf-8", xml_declaration=True)


def _build_suite_attributes(name: str, checks: list[GateCheck]) -> dict[str, str]:
    failures = sum(check["status"] not in ACCEPTED_STATUSES for check in checks)
    return {"name": _sanitize_text(name), "tests": str(len(checks)), "failures": str(failures), "errors": "0"}


def _sanitize_text(text: str) -> str:
    """Replace the control characters in `text`, which XML cannot hold even escaped."""
    return "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in text)
