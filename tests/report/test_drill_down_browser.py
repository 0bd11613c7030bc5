"""The drill-down, the view of two trackers on one truth, and saved images, on one shared page in Chromium."""

import itertools
import math
import xml.etree.ElementTree as ET
from urllib.parse import parse_qs

import polars as pl
import pytest

import trackassess
from tests.report.scenes import open_report
from tests.support import concat_rows, make_object_rows, run_tat
from trackassess.presentation.links import build_comparison_link
from trackassess.report import write_report

FAULTY, ACCURATE = (f"kalman-filter-2027-{variant}-gate-16-with-smoothing" for variant in ("faulty", "better"))
DATASET, SWAP_TIMES = "harbour & <b>", list(range(30, 360, 30))
HEADING_ERRORS = {10: 2.7, 25: 154}  # degrees, by time; the largest position error is at 10 s


def make_truth():
    lanes = {"A": (360, 1000), "B": (360, 1500), "C": (40, 3000), "D": (40, 5000)}
    return concat_rows(
        *(
            make_object_rows(name, range(row_count), x=lambda t: 10 * t, y=y, vx=10.0, vy=0.0)
            for name, (row_count, y) in lanes.items()
        )
    )


def make_faulty_tracks():
    """Track 1 swaps 11 times, track 2 has one large heading error and one large speed error, and 3 points backwards."""

    def build_velocity(get_degrees, get_speed=lambda t: 10):
        return {
            "vx": lambda t: get_speed(t) * math.cos(math.radians(get_degrees(t))),
            "vy": lambda t: get_speed(t) * math.sin(math.radians(get_degrees(t))),
        }

    velocity = build_velocity(lambda t: HEADING_ERRORS.get(t, 0), lambda t: 30 if t == 33 else 10)
    tracks = concat_rows(
        make_object_rows("1", range(360), lambda t: 10 * t, lambda t: 1004 + 500 * (t // 30 % 2), vx=10.0, vy=0.0),
        make_object_rows("2", range(40), lambda t: 10 * t, lambda t: 3020 if t == 10 else 3001, **velocity),
        make_object_rows("3", range(5, 11), lambda t: 10 * t, 5001, **build_velocity(lambda t: 174)),
    )
    return tracks.with_columns(cov_xx=900.0, cov_xy=600.0, cov_yy=2500.0)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("result")
    truth = make_truth()
    frames = truth, make_faulty_tracks(), truth.with_columns(pl.col("y") + 3)
    truth, faulty, accurate = (frame.with_columns(dataset=pl.lit(DATASET)) for frame in frames)
    trackassess.assess(truth, {FAULTY: faulty, ACCURATE: accurate}, {"sensor": {"sigma": 10}}, out=directory)
    return write_report(directory)


@pytest.fixture(scope="module")
def page(report):
    with open_report(report, viewport={"width": 1366, "height": 768}) as page:
        yield page


def get_traces(page, selector, role):
    return page.eval_on_selector(selector, "(plot, role) => plot.data.filter(trace => trace.meta === role)", role)


def get_legend_texts(page, selector):
    return page.locator(f"{selector} .legendtext").all_text_contents()


def open_case(page, metric, track):
    page.select_option("#drill-tracker", FAULTY)
    page.select_option("#drill-metric", metric)
    page.click(f'#cases button:has-text("track {track}")')
    page.wait_for_selector('#closeup:not([aria-busy="true"]):has(#plan .legend)')
    assert page.inner_text("#case-caption").startswith(f"Track {track} of {FAULTY}")


def get_marked_times(page):
    return page.eval_on_selector("#range-time", "plot => plot.layout.shapes.map(shape => shape.x0)")


def save_image(page, selector, image_format):
    page.hover(selector)
    with page.expect_download() as download:
        page.locator(selector).locator(f'[data-title="Save as {image_format}"]').click()
    return download.value.path()


def boxes_overlap(first, second):
    return all(
        first[start] < second[start] + second[size] and second[start] < first[start] + first[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


@pytest.mark.parametrize(
    ("metric", "time", "expected"),
    [("heading_error", 25, "154 deg"), ("speed_error", 33, "20 m/s"), ("position_error", 10, "20 m")],
)
def test_the_ring_marks_the_largest_error_of_the_selected_metric(page, metric, time, expected):
    open_case(page, metric, "2")
    assert [ring["x"] for ring in get_traces(page, "#plan", "event")] == [[10 * time]]
    assert get_marked_times(page) == [time]
    assert f"largest error, {expected} at {time} s" in page.inner_text("#case-caption")


def test_a_value_above_every_error_is_explained(page):
    open_case(page, "heading_error", "3")
    assert page.inner_text('#cases [aria-pressed="true"] b') == "191 deg"
    caption = page.inner_text("#case-caption")
    assert all(text in caption for text in ("174 deg", "6 squared errors divided by 5", "exceeds every single error"))


def test_every_swap_is_listed_and_can_be_shown(page):
    open_case(page, "track_swaps", "1")
    swaps = page.locator("#case-events button", has_text="Track 1 swaps").all()
    assert len(swaps) == len(SWAP_TIMES) == 11
    for number, (button, time) in enumerate(zip(swaps, SWAP_TIMES, strict=True), 1):
        button.click()
        page.wait_for_selector('#closeup:not([aria-busy="true"])')
        (ring,) = get_traces(page, "#plan", "event")
        assert dict(zip(ring["text"], ring["x"], strict=True))[f"#{number}"] == 10 * time
        assert time in get_marked_times(page) and f"(#{number})" in button.inner_text()


def test_the_covariance_ellipse_is_inside_the_plan_view_and_in_its_legend(page):
    open_case(page, "heading_error", "3")
    index = page.eval_on_selector("#plan", "plot => plot.data.findIndex(trace => trace.meta === 'ellipse')")
    outline = page.locator("#plan .scatterlayer .trace").nth(index).locator(".js-line").bounding_box()
    area = page.locator("#plan .nsewdrag").bounding_box()
    for start, size in (("x", "width"), ("y", "height")):
        assert area[start] < outline[start] and outline[start] + outline[size] < area[start] + area[size]
    assert outline["height"] / outline["width"] == pytest.approx(50 / 30, rel=0.05)
    assert {"95% ellipse", "marked moment"} <= set(get_legend_texts(page, "#plan"))


def test_a_saved_image_has_the_shared_legend(page):
    selector = '[data-figure="heading_error"]'
    assert get_legend_texts(page, selector) == []
    svg = save_image(page, selector, "SVG").read_text(encoding="utf-8")
    assert svg.count('class="legendtext"') == 2 and "faulty" in svg and "better" in svg
    png = save_image(page, selector, "PNG").read_bytes()
    assert png.startswith(b"\x89PNG") and f'width="{int.from_bytes(png[16:20]) // 2}"' in svg[:200]


@pytest.mark.parametrize("selector", ["#plan", '[data-figure="plan_1"]', "#truth-plan", "#errors .plot >> nth=0"])
def test_a_saved_plan_names_its_dataset(page, selector):
    open_case(page, "track_swaps", "1")
    assert f"data set {DATASET}" in "".join(ET.parse(save_image(page, selector, "SVG")).getroot().itertext())


def test_long_names_that_differ_in_the_middle_have_distinct_labels(page):
    selectors = ['[data-figure="ranking"]', '[data-figure="losses"]', '[data-figure="hota"]']
    groups = [page.locator(f"{selector} .ytick text").all_text_contents() for selector in selectors]
    groups += [page.locator("#truth-errors .y2tick text").all_text_contents(), get_legend_texts(page, "#truth-errors")]
    open_case(page, "track_swaps", "1")
    assert any("-fau" in label for label in get_legend_texts(page, "#plan"))
    for labels in groups:
        assert [sum(part in label for label in labels) for part in ("-fau", "-bet")] == [1, 1], labels


def test_the_toolbar_covers_no_part_of_any_figure(page):
    plots = [plot for plot in page.locator(".js-plotly-plot").all() if plot.is_visible()]
    assert len(plots) > 20
    figures = [plot.bounding_box() for plot in plots]
    toolbars = [plot.locator(".modebar").bounding_box() for plot in plots]
    assert not any(itertools.starmap(boxes_overlap, itertools.product(toolbars, figures)))


def test_every_truth_that_explain_names_opens_with_both_trackers(page, report):
    result = trackassess.load(report.parent)
    gap = result.explain(ACCURATE, FAULTY)["gap"]
    truths = {part["truth"] for key in ("truths", "times", "regimes") for part in gap[key]} - {None}
    assert {"A", "B", "D"} <= truths
    for truth in sorted(truths):
        page.evaluate("link => { location.hash = link }", build_comparison_link(DATASET, truth, FAULTY, ACCURATE, 20))
        page.wait_for_selector(f'#truth-caption:has-text("Truth {truth} in {DATASET}: {FAULTY} reports")')
        page.wait_for_selector('#truth-charts:not([aria-busy="true"])')
        assert 0 <= page.locator("#same-truth").bounding_box()["y"] < 100
        for selector, role in (("#truth-plan", "track"), ("#truth-errors", "error")):
            traces = get_traces(page, selector, role)
            assert len({trace["line"]["color"] for trace in traces}) == 2
            assert {trace["name"] for trace in traces} <= set(get_legend_texts(page, selector))
        assert page.eval_on_selector("#truth-errors", "plot => plot.layout.shapes[0].x0") == 20
        if truth == "D":
            curves = {trace["legendgroup"]: trace for trace in get_traces(page, "#truth-errors", "error")}
            assert (curves[FAULTY]["x"], curves[FAULTY]["y"]) == (list(range(5, 11)), [1] * 6)
            assert curves[ACCURATE]["y"] == [3] * 40


def test_every_link_in_the_verdicts_reasons_opens_its_truth(page):
    links = page.locator('a[href^="#same-truth?"]').all()
    assert links
    for link in links:
        (truth,) = parse_qs(link.get_attribute("href").partition("?")[2])["truth"]
        link.click()
        page.wait_for_selector(f'#truth-caption:has-text("Truth {truth} in")')
        assert 0 <= page.locator("#same-truth").bounding_box()["y"] < 100


def test_a_link_to_an_unknown_truth_shows_a_message_and_no_figure(page):
    page.evaluate("link => { location.hash = link }", build_comparison_link(DATASET, "<img src=x>", FAULTY, ACCURATE))
    page.wait_for_selector('#truth-caption:has-text("has no view of")')
    assert "<img src=x>" in page.inner_text("#truth-caption") and not page.is_visible("#truth-plan")
    page.click('#gap-truths button:has-text("truth D")')
    page.wait_for_selector('#truth-caption:has-text("Truth D in")')
    assert page.evaluate("location.hash") == build_comparison_link(DATASET, "D", FAULTY, ACCURATE)


def test_menus_and_figures_agree_after_back(page):
    def assert_menus_match_figures():
        script = "selector => [...selector.querySelectorAll('.option')].findIndex(option => !option.hidden)"
        menu_index = page.eval_on_selector("#scene select", "select => select.selectedIndex")
        assert menu_index == page.eval_on_selector("#scene .chart-selector", script)
        shown = [trace["legendgroup"] for trace in get_traces(page, "#plan", "track") if "legendgroup" in trace]
        assert shown == [page.input_value("#drill-tracker")]

    open_case(page, "position_error", "2")
    page.click('nav a[href="#scene"]')
    page.select_option("#scene select", index=1)
    page.select_option("#drill-tracker", ACCURATE)
    page.go_back()
    page.wait_for_selector('#closeup:not([aria-busy="true"])')
    assert_menus_match_figures()

    open_case(page, "position_error", "2")
    page.goto("about:blank")
    page.go_back()
    page.wait_for_selector("body[data-ready]", timeout=120_000)
    assert_menus_match_figures()


def test_the_page_of_a_probe_names_its_only_tracker(page, tmp_path):
    run_tat("probe", "--tracker", "pda", "--targets", 4, "--repeats", 2, "--density", 0.01, "--out", tmp_path)
    probe_page = page.context.new_page()
    probe_page.goto((tmp_path / "report.html").as_uri())
    assert probe_page.title() == probe_page.inner_text("h1") == "Probe of pda"
    assert probe_page.locator(".shared-legend").all_inner_texts() == ["pda"] * 3
    probe_page.close()
