"""The order of the sections of a result's report."""

from collections.abc import Callable, Iterable

from trackassess.presentation.context import build_context_section, build_time_section
from trackassess.presentation.diagnosis_sections import build_diagnosis_section, build_errors_section
from trackassess.presentation.explanation import build_why_section
from trackassess.presentation.parts import Section
from trackassess.presentation.provenance import build_provenance_section
from trackassess.presentation.ratings import build_losses_section, build_metrics_section, build_ratings_section
from trackassess.presentation.scores import build_scores_section
from trackassess.presentation.standard import build_standard_section
from trackassess.presentation.surveillance import build_compliance_section
from trackassess.presentation.verdict import build_robustness_section, build_thresholds_section, build_verdict_section
from trackassess.presentation.view_model import ResultView

type SectionBuilder = Callable[[ResultView], Section | None]  # None if the result has no data for the section

# The page has the drill-down between these two groups.
MAIN_SECTIONS: tuple[SectionBuilder, ...] = (
    build_verdict_section,
    build_compliance_section,
    build_why_section,
    build_losses_section,
    build_diagnosis_section,
    build_ratings_section,
    build_metrics_section,
)
DETAIL_SECTIONS: tuple[SectionBuilder, ...] = (
    build_errors_section,
    build_time_section,
    build_context_section,
    build_scores_section,
    build_standard_section,
    build_robustness_section,
    build_thresholds_section,
    build_provenance_section,
)


def build_sections(view: ResultView, builders: Iterable[SectionBuilder]) -> list[Section]:
    """Return the sections that `builders` make of `view`."""
    return [section for builder in builders if (section := builder(view))]
