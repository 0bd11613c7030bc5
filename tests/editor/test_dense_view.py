"""A dated recording with too many rows to mark each."""

import polars as pl

from tests.browser import open_page
from tests.editor.support import EditorDriver, make_eastward_path, run_server
from tests.support import concat_rows

GET_PATH_WIDTHS = """(view) => {
    const rect = document.querySelector(`#${view} .nsewdrag`).getBoundingClientRect();
    const paths = [...document.querySelectorAll(`#${view} .shapelayer path`)];
    return paths.map((path) => path.getBoundingClientRect().width / rect.width);
}"""


def test_a_dense_view_uses_clickable_shapes_that_are_removed_on_zooming_in(tmp_path):
    truth = concat_rows(*(make_eastward_path(str(number), range(200), 100 * number) for number in range(12)))
    dated = truth.with_columns(time=pl.from_epoch(pl.col("time").cast(int) + 1_700_000_000))
    dated.write_csv(tmp_path / "truth.csv")
    with run_server("truth.csv", cwd=tmp_path) as server, open_page(server.url) as page:
        editor = EditorDriver(page)
        editor.press("o")
        assert not editor.get_traces("truth")
        for view in ("plan", "range"):
            assert 0.6 < max(page.evaluate(GET_PATH_WIDTHS, view)) < 1
        editor.click(2000, 300)
        assert "Truth 3" in editor.get_text("#selected") and editor.get_text("#clock") == "2023-11-14 22:15:00"
        editor.press("o")
        assert editor.get_traces("truth") and page.evaluate(GET_PATH_WIDTHS, "plan") == []
