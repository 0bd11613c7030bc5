"""A small scene with one of each truth defect, a `tat truth edit` process, and a driver for its page."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import polars as pl
import uvicorn
from starlette.responses import HTMLResponse

from tests.support import concat_rows, make_object_rows, reset_signal_handlers
from trackassess.editor.server import create_app, open_listener

ARGUMENTS = ("truth.csv", "radar.csv", "--detections", "plots.csv", "--sigma", 5)
MARKUP_ID = "<img src=x onerror=alert(1)>"


def make_eastward_path(object_id, times, y, **columns):
    return make_object_rows(object_id, times, x=lambda time: 20 * time, y=y, vx=20, vy=0, **columns)


def write_scene(directory):
    """Write truth.csv, radar.csv and plots.csv. Times run from 0 to 40 s, in steps of 1 s."""
    truth = concat_rows(
        make_eastward_path("a", range(41), 100, tag="standard"),
        make_eastward_path("b", range(16), 200, tag="standard"),  # b and c are one target
        make_eastward_path("c", range(20, 41), 200, tag="standard"),
        make_eastward_path("d", range(5, 26), 300, tag="fading"),
        make_eastward_path(MARKUP_ID, range(10, 31), 500, tag="standard"),  # never tracked
    )
    tracks = concat_rows(
        make_eastward_path("1", range(41), 103),
        make_eastward_path("2", range(41), 203),
        make_eastward_path("3", range(10, 31), 400),  # 3, 4 and 5 are false
        make_eastward_path("4", range(30, 36), 0),
        make_eastward_path("5", range(3), 0),
    )
    truth.write_csv(directory / "truth.csv")
    tracks.write_csv(directory / "radar.csv")
    tracks.select("time", "x", pl.col("y") - 5).write_csv(directory / "plots.csv")


def read_truth(file):
    return pl.read_csv(file, schema_overrides={"id": pl.String}).sort("id", "time")


def get_spans(truth):
    """Return each id's first time, last time and row count."""
    spans = truth.group_by("id").agg(pl.min("time").alias("first"), pl.max("time"), pl.len())
    return {truth_id: tuple(span) for truth_id, *span in spans.rows()}


class ServerProcess:
    def __init__(self, *arguments, cwd):
        command = [sys.executable, "-m", "trackassess", "truth", "edit", *map(str, arguments), "--no-browser"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=cwd, text=True, preexec_fn=reset_signal_handlers, **pipes)
        self.startup_output = ""
        while not (match := re.search(r"http://\S+", self.startup_output)):
            line = self.process.stdout.readline()
            assert line, self.process.stderr.read()
            self.startup_output += line
        self.url = match[0]

    def stop(self):
        """Send SIGINT, and return the remaining standard output."""
        self.process.send_signal(signal.SIGINT)
        stdout, stderr = self.process.communicate(timeout=120)
        assert self.process.returncode == 0 and "Traceback" not in stderr, stderr
        return stdout

    def kill(self):
        self.process.kill()
        self.process.communicate()


@contextmanager
def run_server(*arguments, cwd):
    server = ServerProcess(*arguments, cwd=cwd)
    try:
        yield server
    finally:
        if server.process.returncode is None:
            server.kill()


class ThreadServer:
    """An in-process server on one port. `set_session` replaces its session and its token, as a restart does."""

    def __init__(self, port):
        self.port, self.app = port, HTMLResponse('<link rel="icon" href="data:,">')

    def set_session(self, session):
        self.app = create_app(session, self.port)

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@contextmanager
def run_thread_server():
    with open_listener(0) as listener:
        server = ThreadServer(listener.getsockname()[1])
        runner = uvicorn.Server(uvicorn.Config(server, log_config=None, lifespan="off", ws="none"))
        thread = threading.Thread(target=runner.run, args=[[listener]])
        thread.start()
        try:
            yield server
        finally:
            runner.should_exit = True
            thread.join()


class EditorDriver:
    def __init__(self, page):
        self.page = page
        page.set_default_timeout(90_000)
        page.wait_for_selector("body[data-ready]")

    def wait_until_rendered(self):
        self.page.wait_for_selector("body:not([data-busy])")

    def wait_until_synced(self):
        """Wait until the page, the rating and the output file are all up to date."""
        self.page.wait_for_selector("body:not([data-busy], [data-pending])")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait_until_rendered()

    def click_button(self, command):
        self.page.click(f"[data-command={command}]")
        self.wait_until_rendered()

    def undo_all(self):
        while self.page.is_enabled("[data-command=undo]"):
            self.press("Control+z")

    def to_pixels(self, x, y, view="plan"):
        return self.page.evaluate(
            """([x, y, id]) => {
                const view = document.getElementById(id);
                const rect = view.querySelector(".nsewdrag").getBoundingClientRect();
                const normalize = (value, { range: [low, high] }) => (value - low) / (high - low);
                return [
                    rect.left + rect.width * normalize(x, view.layout.xaxis),
                    rect.bottom - rect.height * normalize(y, view.layout.yaxis),
                ];
            }""",
            [x, y, view],
        )

    def click(self, x, y, view="plan", shift=False):
        if shift:
            self.page.keyboard.down("Shift")
        self.page.mouse.click(*self.to_pixels(x, y, view))
        self.page.keyboard.up("Shift")
        self.wait_until_rendered()

    def drag(self, start, end, release=True):
        """Drag between two positions in the plan."""
        self.page.mouse.move(*self.to_pixels(*start))
        end_pixels = self.to_pixels(*end)
        self.page.mouse.down()
        self.page.mouse.move(*end_pixels, steps=3)
        if release:
            self.page.mouse.up()
        self.wait_until_rendered()

    def read_tooltip(self, x, y, view="plan"):
        self.page.mouse.move(*self.to_pixels(x, y, view))
        return self.page.wait_for_selector("#tooltip").inner_text()

    def find_object(self, text):
        self.page.fill("#find input", text)
        self.press("Enter")

    def set_time(self, time):
        self.page.locator("#slider").fill(f"{time:g}")
        self.wait_until_rendered()

    def get_text(self, selector):
        return self.page.inner_text(selector)

    def get_traces(self, role, view="plan"):
        script = "([id, role]) => document.getElementById(id).data.filter((trace) => trace.meta === role)"
        return self.page.evaluate(script, [view, role])
