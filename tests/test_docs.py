"""Each page's examples run, in order, in a directory that holds a small study under example/."""

import contextlib
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import trackassess
from tests.support import ROOT
from trackassess import lab
from trackassess.config import load_config
from trackassess.core.definitions import RATING_METRICS

DOCS = ROOT / "docs"
README, TUTORIAL = ROOT / "README.md", DOCS / "tutorial.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME_COMMENT = re.compile(r"# (\S+\.(?:toml|py))\n")


def write_example(directory):
    """Run the tutorial's script that writes example/, in `directory`."""
    (script,) = (text for _, text in CODE_BLOCK.findall(TUTORIAL.read_text()) if text.startswith("# make_example.py"))
    with contextlib.chdir(directory):
        exec(script, {})


def run_examples(page, directory):
    """Run the code blocks of `page` in `directory`, and return the standard output of its commands."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run_command(*command):
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, timeout=900)
        assert process.returncode == 0, f"{command[-1]}\n{process.stderr}"
        return process.stdout

    output = program = ""  # a page's Python blocks build on one another, and run after its commands
    for language, text in CODE_BLOCK.findall(page.read_text()):
        assert language in ("sh", "python", "toml", "json", "text"), text
        if name := FILE_NAME_COMMENT.match(text):
            (directory / name[1]).write_text(text)
        elif language == "sh":
            output += run_command("bash", "-euo", "pipefail", "-c", text)
        elif language == "python":
            program += text
        elif language == "toml":
            load_config(tomllib.loads(text))
    if program:
        run_command(sys.executable, "-c", program)
    return output


@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    write_example(tmp_path)
    run_examples(page, tmp_path)


def test_the_tutorial_runs_in_an_empty_directory_and_prints_the_documented_output(tmp_path):
    output = " ".join(run_examples(TUTORIAL, tmp_path).split())
    assert "exit status 1" in output
    for page in (TUTORIAL, README):
        blocks = [text for language, text in CODE_BLOCK.findall(page.read_text()) if language == "text"]
        samples = [text for text in blocks if not text.startswith(("pip ", "tat "))]
        assert samples
        for sample in samples:
            assert " ".join(sample.split()) in output


def test_the_readmes_link_targets_exist():
    """`make docs` checks the links of the other pages."""
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^):]+)\)", README.read_text())):
        headings = re.findall(r"^#+ (.*)", (ROOT / target).read_text(), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)]


def test_the_navigation_lists_every_page():
    listed = re.findall(r'"([\w/-]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert sorted(listed) == sorted(page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md"))


@pytest.mark.parametrize("module", [trackassess, lab], ids=lambda module: module.__name__)
def test_the_api_reference_has_every_exported_name(module):
    text = "".join(page.read_text() for page in DOCS.glob("reference/api-*.md"))
    expected = {f"{module.__name__}.{name}" for name in module.__all__ if name != "__version__"}
    assert expected - set(re.findall(r"^::: (.*)", text, re.MULTILINE)) == set()


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in README.read_text()] == []


def test_the_method_page_has_each_metrics_defaults():
    rows = [line.split("|") for line in (ROOT / "docs/method.md").read_text().splitlines()]
    documented = {
        row[1].strip(" `"): [float(cell.split()[0]) for cell in row[4:7]]
        for row in rows
        if len(row) == 8 and "`" in row[1]
    }
    assert documented == {
        name: [metric.goal, metric.baseline, metric.weight] for name, metric in RATING_METRICS.items()
    }
