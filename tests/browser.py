"""Pages in the system's Chromium, for the tests of the report and of the editor."""

import os
import shutil
from contextlib import contextmanager

import pytest
lazy from playwright.sync_api import sync_playwright

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}


def find_chromium():
    """Return the browser's path. Without one a test skips, except in CI, where it must be installed."""
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    return path


@contextmanager
def open_page(url, viewport=LAPTOP_VIEWPORT):
    """Yield a loaded page. On exit, fail if the page logged an error, opened a dialog, or requested
    anything outside its own file or server. A file is opened with the network off.

    `page.problems` lists those so far; a test that causes one deliberately may check and clear it.
    """
    path, is_file = find_chromium(), url.startswith("file:")
    allowed_prefix = url.partition("#")[0] if is_file else "/".join(url.split("/")[:3]) + "/"
    problems = []

    def on_request(request):
        if not request.url.startswith((allowed_prefix, "data:", "blob:")):
            problems.append(f"request: {request.url}")

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        page = browser.new_context(viewport=viewport, offline=is_file).new_page()
        page.problems = problems
        page.on("console", lambda entry: entry.type == "error" and problems.append(f"console: {entry.text}"))
        page.on("pageerror", lambda error: problems.append(f"error: {error}"))
        page.on("request", on_request)
        page.on("dialog", on_dialog)
        page.goto(url)
        yield page
    assert not problems, problems
