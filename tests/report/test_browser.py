"""The page in Chromium, with the network off. `open_page` fails on any console error, dialog or request."""

import json
import re

import pytest

import trackassess
from tests.report.scenes import SETTINGS, make_random_scene, make_swap_scene, open_report
from tests.support import get_external_path, run_tat
from trackassess.report import write_report

MARKUP_NAMES = [
    "</script><img src=x onerror=alert(1)>",
    '"><svg onload=alert(2)>&amp;',
    '<a href="javascript:alert(3)">%{x}$a$</a>',
    "__proto__",
]


def get_traces(page, element):
    return page.eval_on_selector(element, "plot => plot.data.map(({meta, name, x, y}) => ({meta, name, x, y}))")


def assert_plots_fit_viewport(page):
    """Every figure in view is drawn with titled axes, and nothing is wider than the window."""
    plots = page.eval_on_selector_all(
        ".plot",
        """plots => plots.filter(plot => plot.offsetWidth).map(plot => [
            plot.dataset.figure, plot.querySelector(".xtitle")?.textContent ?? "",
            Math.abs(plot.querySelector("svg").width.baseVal.value - plot.offsetWidth)])""",
    )
    assert len(plots) > 3
    assert [name for name, title, width_error in plots if not re.search(r"\(.+\)$", title) or width_error > 1] == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_demo_report_links_the_verdict_to_single_tracks(tmp_path):
    run_tat("demo", "--out", tmp_path / "demo")
    directory = tmp_path / "demo" / "result"
    result = trackassess.load(directory)
    worst = result.samples.filter(metric="number_associated", tracker="pda")["value"].max()
    with open_report(directory / "report.html") as page:
        assert page.inner_text("#verdict .lead") == result.summary()["verdict"]["headline"]
        first_screen = page.locator("#verdict").bounding_box()
        assert first_screen["y"] + first_screen["height"] <= page.viewport_size["height"]
        assert "density" in page.inner_text("#verdict")
        assert_plots_fit_viewport(page)

        page.click('#losses a[data-metric="number_associated"][data-tracker="pda"]')
        subject = page.inner_text("#cases button:first-child span")
        page.wait_for_selector(f'#case-caption:has-text("{subject} in")')
        assert page.inner_text("#cases button:first-child b") == f"{worst:.0f}"
        assert 0 <= page.locator("#drill-down").bounding_box()["y"] < 100
        for view in ("#plan", "#range-time"):
            assert {"truth", "track", "association", "state", "detection"} <= {
                t["meta"] for t in get_traces(page, view)
            }

        second = page.inner_text("#cases button:nth-child(2) span")
        page.click("#cases button:nth-child(2)")
        page.wait_for_selector(f'#case-caption:has-text("{second} in")')

        page.select_option("#context select", "Row agreement")
        page.wait_for_selector('[data-figure="agreement_against_density"] .scatterlayer .trace')
        assert not page.is_visible('[data-figure="rating_against_density"]')


def test_markup_in_names_is_shown_literally(tmp_path):
    first, second, third, fourth = MARKUP_NAMES
    truth, tracks = make_swap_scene(first, second, third, fourth)
    truth, tracks = (frame.with_columns(dataset=frame["id"].str.head(0) + second) for frame in (truth, tracks))
    settings = SETTINGS | {"requirements": {first: {"metric": "false_track_rate", "at_most": 2}}}
    tracks_by_name = {name: tracks.head(52 - 3 * index) for index, name in enumerate(MARKUP_NAMES)}
    trackassess.assess(truth, tracks_by_name, settings, "all", out=tmp_path, command=["tat", first])
    with open_report(write_report(tmp_path)) as page:
        assert sorted(page.locator("#metrics .shared-legend li").all_inner_texts()) == sorted(MARKUP_NAMES)
        ticks = page.locator('[data-figure="ranking"] .ytick text').all_text_contents()
        assert sorted(tick[:12] for tick in ticks) == sorted(name[:12] for name in MARKUP_NAMES)
        for index, name in enumerate(page.locator("#drill-tracker option").all_text_contents()):
            page.select_option("#drill-metric", "track_swaps")
            page.select_option("#drill-tracker", index=index)
            page.locator("#case-caption", has_text=f"Track {third} of {name}, from").wait_for()
        assert f"swaps from truth {first} to truth {second}" in page.inner_text("#case-events")
        truth_curve = [trace["meta"] for trace in get_traces(page, "#plan")].index("truth")
        page.evaluate("curveNumber => Plotly.Fx.hover('plan', [{curveNumber, pointNumber: 0}])", truth_curve)
        assert second in page.text_content("#plan .hovertext")
        assert page.locator("main img, main [onload], main [onerror], svg a").count() == 0


def test_twelve_trackers_fit_a_small_viewport_and_a_printed_page(tmp_path):
    trackassess.assess(*make_random_scene(12), SETTINGS, out=tmp_path)
    with open_report(write_report(tmp_path), viewport={"width": 1024, "height": 700}) as page:
        assert_plots_fit_viewport(page)
        colours = {}
        for element in ('[data-figure="ranking"]', '[data-figure="missed_history"]'):
            script = "plot => plot.data.filter(t => t.legendgroup).map(t => [t.name, t.line.color])"
            colours[element] = dict(page.eval_on_selector(element, script))
        ranking, distribution = colours.values()
        assert ranking == distribution and len(set(ranking.values())) == 12

        page.click('#metrics .shared-legend button:has-text("t03")')
        curves = page.locator('[data-figure="missed_history"] .scatterlayer .trace')
        assert curves.count() == 11

        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 726, "height": 1030})  # A4 within the margins
        assert_plots_fit_viewport(page)
        assert page.locator("details:not([open])").count() == 0 and not page.is_visible("nav")


def test_the_page_saves_its_tables_and_figures(tmp_path):
    result = trackassess.assess(*make_random_scene(1), SETTINGS, "rating", out=tmp_path, details=False)
    with open_report(write_report(tmp_path)) as page:
        with page.expect_download() as download:
            page.click('[data-table="ratings"][data-suffix="tex"]')
        assert download.value.path().read_text() == result.plot.table("ratings").latex()
        page.hover('[data-figure="ranking"]')
        with page.expect_download() as download:
            page.click('[data-figure="ranking"] [data-title="Save as SVG"]')
        assert "HOTA (%)" in download.value.path().read_text()
        assert page.locator("#cases button").count() > 0 and not page.is_visible("#plan")


def test_a_probe_and_a_sweep_share_one_page(tmp_path):
    arguments = ["--command", "broken=false {detections} {tracks}", "--tracker", "pda", "--out", tmp_path]
    run_tat("probe", *arguments, "--targets", 9, "--repeats", 2, "--density", "0.01,0.1")
    run_tat(
        "sweep",
        *arguments,
        "--targets",
        4,
        "--steps",
        15,
        "--repeats",
        2,
        "--density",
        "0.001,0.01",
        "--mobility",
        1,
    )
    cells = json.loads((tmp_path / "sweep.json").read_text())["cells"]
    with open_report(tmp_path / "report.html") as page:
        assert_plots_fit_viewport(page)
        assert "broken exited with status 1" in page.inner_text("#prediction .notices")
        curve = next(t for t in get_traces(page, '[data-figure="rating_against_density_1"]') if t["name"] == "pda")
        assert curve["x"] == [0.001, 0.01]
        assert curve["y"] == pytest.approx([100 * c["trackers"]["pda"]["rating"]["value"] for c in cells], 1e-5)


def test_image_boxes_are_plotted_with_y_downwards(tmp_path):
    root, sequence = get_external_path("real/mot17"), "MOT17-09-DPM"
    files = (
        root / "gt" / sequence / "gt" / "gt.txt",
        {"MPNTrack": root / "trackers" / "MPNTrack" / f"{sequence}.txt"},
    )
    trackassess.assess(*files, metrics="rating,hota,clear", format="mot17", out=tmp_path)
    with open_report(write_report(tmp_path)) as page:
        assert_plots_fit_viewport(page)
        low, high = page.eval_on_selector("#plan", "plot => plot.layout.yaxis.range")
        assert low > high, "an image's y runs downwards"
