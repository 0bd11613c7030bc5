"""Export charts and tables as files."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

lazy from kaleido import write_fig_from_object_sync
lazy from kaleido.errors import BrowserClosedError, BrowserFailedError, ChromeNotFoundError

from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest
from trackassess.io.output import OutputWriter
from trackassess.presentation.parts import Chart, Section, iter_charts, iter_tables, require_known_name
from trackassess.presentation.style import PlotlyJson
from trackassess.presentation.tables import TABLE_FORMATS
from trackassess.study.result import StudyResult
lazy from trackassess.presentation.trackeval import export_trackeval

IMAGE_FORMATS = ("svg", "png", "pdf")
IMAGE_WIDTHS = {2: 520, 3: 620, 4: 760, 6: 900}  # pixels, by the chart's `column_span`
TRACKEVAL_FORMAT = "trackeval"
_FORMAT_ALIASES = {"markdown": "md", "latex": "tex"}


def parse_formats(formats: Iterable[str] | str) -> list[str]:
    """Return the file suffixes of `formats`, which may be one comma-separated string.

    Raises:
        SettingsError: A format is unknown, or none is given.
    """
    names = [name.strip(" .").lower() for name in (formats.split(",") if isinstance(formats, str) else formats)]
    known = [*IMAGE_FORMATS, *TABLE_FORMATS, TRACKEVAL_FORMAT]
    suffixes = list(dict.fromkeys(_FORMAT_ALIASES.get(name, name) for name in names if name))
    for suffix in suffixes or [""]:
        if suffix not in known:
            raise SettingsError(f"There is no export format '{suffix}'. {suggest_nearest(suffix, known)}")
    return suffixes


def export_sections(
    sections: list[Section],
    directory: Path,
    formats: Iterable[str] | str,
    names: Iterable[str] | None = None,
    result: StudyResult | None = None,
) -> list[Path]:
    """Write charts and tables as files, and return their paths.

    Args:
        sections: The sections that hold them.
        directory: The output directory.
        formats: As for `parse_formats`.
        names: The charts and tables to write. By default, those that the page shows when it opens.
        result: The assessment behind `sections`, which the format "trackeval" needs.
    """
    charts, tables = list(iter_charts(sections, shown_only=names is None)), list(iter_tables(sections))
    selected = known = [chart.name for chart in charts] + [table.name for table in tables]
    if names is not None:
        names = [names] if isinstance(names, str) else names
        selected = [require_known_name(name, known, "figure or table") for name in names]
    suffixes = parse_formats(formats)
    images = {
        f"{chart.name}.{suffix}": chart
        for chart in charts
        for suffix in suffixes
        if chart.name in selected and suffix in IMAGE_FORMATS
    }
    texts = {
        f"{table.name}.{suffix}": TABLE_FORMATS[suffix].write(table)
        for table in tables
        for suffix in suffixes
        if table.name in selected and suffix in TABLE_FORMATS
    }
    file_names = [*images, *texts]
    if TRACKEVAL_FORMAT in suffixes and result is None:
        raise SettingsError("The export format 'trackeval' needs an assessment, not a probe or a sweep.")
    if not file_names and TRACKEVAL_FORMAT not in suffixes:
        raise SettingsError("There is nothing to export: figures take svg, png or pdf, and tables csv, md or tex.")
    output = OutputWriter("report --export", directory, file_names)
    trackeval_paths = export_trackeval(result, directory) if result and TRACKEVAL_FORMAT in suffixes else []
    for file_name, content in ((_render_images(images) if images else {}) | texts).items():
        output.write(file_name, content)
    return [directory / file_name for file_name in file_names] + trackeval_paths


def _render_images(charts: dict[str, Chart]) -> dict[str, bytes]:
    """Render `charts`, keyed by file name, in one browser: it takes longer to start than to draw."""
    try:
        write_figures = write_fig_from_object_sync
    except ImportError:
        raise SettingsError('SVG, PNG and PDF need the export extra: pip install ".[export]"') from None
    with TemporaryDirectory() as directory:
        jobs = [_build_render_job(chart, Path(directory, name)) for name, chart in charts.items()]
        try:
            # By default kaleido's page fetches MathJax from the network.
            write_figures(jobs, kopts={"mathjax": False}, cancel_on_error=True)
        except ChromeNotFoundError:
            raise SettingsError("SVG, PNG and PDF need Chrome or Chromium. Install one, or set BROWSER_PATH.") from None
        except (BrowserFailedError, BrowserClosedError) as error:
            raise SettingsError(
                "Chrome did not start, or exited early, so SVG, PNG and PDF cannot be rendered. "
                "Check that it runs from a shell, or set BROWSER_PATH to another Chrome or Chromium."
            ) from error
        return {name: Path(directory, name).read_bytes() for name in charts}


def _build_render_job(chart: Chart, path: Path) -> PlotlyJson:
    figure = chart.build_standalone_figure()
    options = {
        "format": path.suffix[1:],
        "width": IMAGE_WIDTHS[chart.column_span],
        "height": figure["layout"]["height"],
        "scale": 2 if path.suffix == ".png" else 1,
    }
    return {"fig": figure, "path": path, "opts": options}
