"""Small scenes with known faults, and helpers that read or open a report."""

import base64
import gzip
import json
import re
from contextlib import contextmanager

from tests.browser import open_page
from tests.support import concat_rows, make_object_rows
from trackassess.example import faulty_tracks, wandering_truth

SETTINGS = {"sensor": {"sigma": 10}}


def make_swap_scene(first_truth="A", second_truth="B", swapping_track="7", false_track="99"):
    """Two truths 500 m apart. One track moves from the first to the second at 20 s; another is false."""
    truth = concat_rows(
        make_object_rows(first_truth, range(40), x=lambda t: 10 * t, y=1000),
        make_object_rows(second_truth, range(40), x=lambda t: 10 * t, y=1500),
    )
    tracks = concat_rows(
        make_object_rows(swapping_track, range(40), x=lambda t: 10 * t + 3, y=lambda t: 1004 if t < 20 else 1504),
        make_object_rows(false_track, range(5, 17), x=3000, y=lambda t: 3000 + t),
    )
    return truth, tracks


def make_random_scene(tracker_count=2, target_count=6, step_count=80):
    """Each tracker is worse than the one before."""
    truth = wandering_truth(target_count, step_count, seed=1, life=40)
    return truth, {f"t{n:02}": faulty_tracks(truth, n, noise=4 + n, faults=1 + 2 * n) for n in range(tracker_count)}


def unpack_json(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def read_page_data(report):
    return unpack_json(re.search(r'<script id="data"[^>]*>([^<]*)', report.read_text(encoding="utf-8"))[1])


def read_page_markup(report):
    """The page's markup, without its scripts."""
    return report.read_text(encoding="utf-8").partition('<script id="data"')[0]


@contextmanager
def open_report(report, **options):
    with open_page(report.as_uri(), **options) as page:
        page.wait_for_selector("body[data-ready]", timeout=120_000)
        yield page
