"""The editor in Chromium, from key to rendered figures, on a million rows each of truth and tracks."""

import statistics
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.harness import QUICK, print_result
from benchmarks.scenes import SIGMA, generate_points
from tests.browser import open_page
from tests.editor.support import EditorDriver, run_server

TARGETS, STEPS = (10, 200) if QUICK else (100, 10_000)
ARGUMENTS = ("truth.csv", "tracks.csv", "--sigma", SIGMA)
REPEATS = 2 if QUICK else 8

MEASURE_KEY_LATENCY = """(key) => new Promise((resolve) => {
    const start = performance.now();
    const observer = new MutationObserver(() => {
        if (document.body.hasAttribute("data-busy")) return;
        observer.disconnect();
        resolve(performance.now() - start);
    });
    observer.observe(document.body, { attributeFilter: ["data-busy"] });
    document.body.dispatchEvent(new KeyboardEvent("keydown", { bubbles: true, ...key }));
})"""


def report_latency(operation, milliseconds, target="200 ms"):
    print_result(
        operation,
        f"median {statistics.median(milliseconds):.0f} ms, worst {max(milliseconds):.0f} ms",
        target,
    )


def measure_interactions(editor, longest_ids):
    def measure_key(key, **modifiers):
        return editor.page.evaluate(MEASURE_KEY_LATENCY, {"key": key, **modifiers})

    report_latency("a step", [measure_key("ArrowRight") for _ in range(3 * REPEATS)])
    for operation, wait in (
        ("an edit", editor.wait_until_synced),
        ("an edit while the last is rated and written", editor.wait_until_rendered),
    ):
        latencies = []
        for truth_id in longest_ids[:REPEATS]:
            editor.page.fill("#find input", truth_id)
            editor.press("Enter", "Escape")
            editor.page.select_option("#length", "60")
            editor.press("Shift+ArrowLeft")
            wait()
            latencies.append(measure_key("s"))
            wait()
            latencies.append(measure_key("z", ctrlKey=True))
        report_latency(operation, latencies)
    editor.wait_until_synced()
    start = time.perf_counter()
    editor.press("Control+y")
    editor.page.wait_for_selector("#ratings:not(.stale)")
    print_result("the rating after an edit", f"{time.perf_counter() - start:.2f} s")
    editor.wait_until_synced()
    editor.press("o")
    report_latency("a step with the whole recording in sight", [measure_key("ArrowLeft") for _ in range(REPEATS)])


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        truth, tracks = generate_points(TARGETS, STEPS)
        truth.write_csv(directory / "truth.csv")
        tracks.write_csv(directory / "tracks.csv")
        longest_ids = truth["id"].value_counts(sort=True)["id"].cast(str).to_list()
        # The first server fills numba's cache, and gives the browser its initial page.
        with run_server(*ARGUMENTS, "--out", "warm.csv", cwd=directory) as warm, open_page(warm.url) as page:
            EditorDriver(page).wait_until_synced()
            page.goto("about:blank")
            warm.kill()
            start = time.perf_counter()
            with run_server(*ARGUMENTS, "--port", urlsplit(warm.url).port, cwd=directory) as server:
                page.goto(server.url)
                editor = EditorDriver(page)
                open_seconds = time.perf_counter() - start
                editor.wait_until_synced()
                measured = f"{open_seconds:.2f} s; rated after {time.perf_counter() - start:.2f} s"
                print_result(f"opening {truth.height:,} + {tracks.height:,} rows", measured, "5 s")
                measure_interactions(editor, longest_ids)
                page.goto("about:blank")


if __name__ == "__main__":
    main()
