"""Rank trackers against drafts that each omit one, since a draft favours the trackers that it was made from."""

import math
from dataclasses import replace
from typing import TypedDict

from trackassess import io
from trackassess.comparison.decision import get_requested_score
from trackassess.config import Config
from trackassess.config.evaluation import TruthSettings
from trackassess.config.source import SourceSettings
from trackassess.core.errors import SettingsError
from trackassess.core.summary_schema import Summary, TrackerSummary
from trackassess.metrics.registry import find_standard_definition, sort_family_names
from trackassess.study.job import JobSettings
from trackassess.study.merging import check_comparable
from trackassess.study.plan import InputSource, Plan, Recording
from trackassess.study.result import StudyResult
from trackassess.study.runner import run_jobs
from trackassess.truth.drafts import Drafter
from trackassess.truth.output import dump_method_settings

REQUIRED_FAMILIES = ("rating", "identity", "hota")


class DraftScores(TypedDict):
    """One tracker's scores against one draft. `score` is the value of the deciding metric."""

    score: float | None
    hota: float | None
    rating: float | None
    agreement: float | None
    idf1: float | None


class DraftRanking(TypedDict):
    """The result against the draft that omits the tracker `without`, or none."""

    without: str | None
    ranking: list[str]
    winner: str | None
    trackers: dict[str, DraftScores]


class LeaveOneOutRanking(TypedDict):
    """What `tat truth rank --json` prints. `label` and `unit` describe the deciding metric `by`."""

    format: int
    by: str
    label: str
    unit: str
    ranking: list[str]
    trackers: dict[str, dict[str, DraftScores]]  # each tracker's "in_draft" and "left_out"
    drafts: list[DraftRanking]
    notices: list[str]


def rank_leave_one_out(recordings: list[Recording], config: Config) -> LeaveOneOutRanking:
    """Rank the trackers of `recordings` under `config`.

    Returns:
        The ranking against each draft (`drafts`), and each tracker's scores when it is in the draft and when it
        is left out (`trackers`).
    """
    names = sorted(recordings[0].tracks)
    if len(names) < 2:
        raise SettingsError("To leave one tracker out, there must be at least two.")
    plans: dict[str | None, list[Recording]] = {without: [] for without in (None, *names)}
    notices = []
    for recording in recordings:
        drafter = Drafter(recording, config)
        for without, plan in plans.items():
            draft = drafter.draft(without)
            truth = io.read_table(draft.frame, "truth", SourceSettings(), config, "the draft")
            truth = replace(truth, dated=drafter.truth_table.dated)
            plan.append(replace(recording, truth=InputSource(truth)))
            notices += draft.notices
    summaries = [_assess_against_draft(plan, config) for plan in plans.values()]
    by = get_requested_score(config)
    definition = summaries[0]["standard"]["metrics"].get(by, {"label": by, "unit": "fraction", "better": "higher"})
    drafts: list[DraftRanking] = [
        {
            "without": without,
            "ranking": summary["verdict"]["ranking"],
            "winner": summary["winner"],
            "trackers": {name: _get_scores(tracker, by) for name, tracker in summary["trackers"].items()},
        }
        for without, summary in zip(plans, summaries, strict=True)
    ]
    trackers = {
        name: {"in_draft": drafts[0]["trackers"][name], "left_out": drafts[index]["trackers"][name]}
        for index, name in enumerate(names, 1)
    }

    def get_sort_key(name: str) -> float:
        score = trackers[name]["left_out"]["score"]
        return math.inf if score is None else -score if definition["better"] == "higher" else score

    return {
        "format": 1,
        "by": by,
        "label": definition["label"],
        "unit": definition["unit"],
        "ranking": sorted(names, key=get_sort_key),
        "trackers": trackers,
        "drafts": drafts,
        "notices": list(dict.fromkeys(notices)),
    }


def _assess_against_draft(recordings: list[Recording], config: Config) -> Summary:
    """The summary of `recordings`, whose truth is a draft."""
    config = config.model_copy(update={"truth": TruthSettings(**dump_method_settings(config.truth))})
    deciding = find_standard_definition(get_requested_score(config))
    families = sort_family_names([*REQUIRED_FAMILIES, deciding.family] if deciding else REQUIRED_FAMILIES)
    evidence, _ = run_jobs(Plan(recordings), JobSettings(config, families), None, 1, None)
    check_comparable(evidence)
    return StudyResult(evidence, config, families).summary()


def _get_scores(tracker: TrackerSummary, by: str) -> DraftScores:
    """From a tracker's part of a summary. `score` is the value of the metric `by`."""
    scores = {
        "rating": rating["mean"] if (rating := tracker["rating"]) else None,
        "agreement": tracker["rows"]["agreement"],
        **tracker["standard"],
    }
    return DraftScores(
        score=scores[by],
        hota=scores["hota"],
        rating=scores["rating"],
        agreement=scores["agreement"],
        idf1=scores["idf1"],
    )
