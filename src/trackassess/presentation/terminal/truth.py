"""The output of `tat truth draft` and `tat truth rank`."""

from pathlib import Path
from typing import Literal

import polars as pl

from trackassess.core.table import Table
from trackassess.diagnostics.sampling import make_ids_distinct
from trackassess.presentation.formatting import format_percent, format_value, get_display_unit
from trackassess.presentation.terminal.console import format_table, join_paragraphs
from trackassess.truth.state import build_review_queue
lazy from trackassess.truth.ranking import DraftScores, LeaveOneOutRanking

MAX_QUEUE_ROWS = 5
type ScoreName = Literal["hota", "rating", "agreement", "idf1"]
SCORE_LABELS: tuple[tuple[ScoreName, str], ...] = (
    ("hota", "HOTA"),
    ("rating", "rating"),
    ("agreement", "agreement"),
    ("idf1", "IDF1"),
)


def format_draft(path: Path, frame: pl.DataFrame, show_queue: bool) -> str:
    """Describe the draft `frame` written to `path`. With `show_queue`, list its most doubtful truths."""
    frame = make_ids_distinct(Table(frame, "")).frame
    queue = build_review_queue(frame)
    text = f"{path}: {frame['id'].n_unique():,} truths in {frame.height:,} rows"
    if queue.is_empty():
        return f"{text}."
    text += f"; {queue.height:,} of them ({queue['rows'].sum():,} rows) are tagged fading, for review."
    if not show_queue or "dataset" in frame.columns:
        return text
    entries = queue.head(MAX_QUEUE_ROWS).select("id", "reason", "rows", "doubt").rows()
    rows = [[truth_id, reason, str(row_count), format_percent(doubt)] for truth_id, reason, row_count, doubt in entries]
    return join_paragraphs([text, format_table([["Most doubtful", "why", "rows", "doubt, %"], *rows], range(2))])


def format_leave_one_out_ranking(ranking: LeaveOneOutRanking) -> str:
    """Format each tracker's scores when it is left out, and the result against each draft of `ranking`."""
    names, label = ranking["ranking"], ranking["label"]
    scale, unit = get_display_unit(ranking["unit"])
    other_scores = {key: title for key, title in SCORE_LABELS if key != ranking["by"]}

    def format_score(scores: DraftScores) -> str:
        return format_value(scores["score"], ".1f" if unit == "%" else ".4g", scale)

    heading = label if unit == "%" else f"{label} ({unit})"
    tracker_rows = [["Left out of the draft, %", heading, *other_scores.values(), f"{heading} when in it"]]
    for name in names:
        left_out, in_draft = ranking["trackers"][name]["left_out"], ranking["trackers"][name]["in_draft"]
        percentages = (format_percent(left_out[key]) for key, _ in SCORE_LABELS if key in other_scores)
        tracker_rows.append([name, format_score(left_out), *percentages, format_score(in_draft)])
    draft_rows = [[f"{label} against the draft, {unit}", *names, "winner"]]
    for draft in ranking["drafts"]:
        title = "from all" if draft["without"] is None else f"without {draft['without']}"
        draft_rows.append(
            [title, *(format_score(draft["trackers"][name]) for name in names), draft["winner"] or "none"]
        )
    winners = [draft["without"] for draft in ranking["drafts"][1:] if draft["winner"] == draft["without"]]
    verdict = (
        f"{winners[0]} wins even against the draft that was made without it."
        if len(winners) == 1
        else "No one tracker wins against the draft that was made without it."
    )
    if len(names) == 2:
        verdict += " With two trackers each is judged by the other's output, which says little."
    return join_paragraphs([format_table(tracker_rows), format_table(draft_rows), verdict])
