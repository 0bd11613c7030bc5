"""The next step for each cause of lost rows, and the scores of a copy of the inputs after that step."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.alignment.rows import AlignedRows
from trackassess.alignment.scene import Scene
from trackassess.association.state_machine import Association
from trackassess.config import Config
from trackassess.core.diagnosis_schema import Diagnosis, DiagnosisScores, LossCause, LossKind
from trackassess.core.table import Table
from trackassess.diagnostics.losses import Losses, classify_losses
from trackassess.diagnostics.toml_text import format_sections
from trackassess.numerics.jit import Ints

type CopyScorer = Callable[[Table, Table, Config], DiagnosisScores | None]  # takes the truth and the tracks
type Sections = dict[str, dict[str, object]]

MAX_LISTED_IDS = 20
MIN_SCORED_SHARE = 0.02  # of the lost rows of one kind; a smaller cause is not worth an assessment
SETTING_CAUSES = ("stationary_truths", "blind_areas", "fixed_returns")
_REPORT_COMMAND = "tat report DIR"


class CauseDefinition(NamedTuple):
    """The fixed texts of one cause."""

    kind: LossKind
    label: str
    next_step: str
    command: str | None = None
    flatters: bool = False


CAUSES = {
    "stationary_truths": CauseDefinition(
        "missed",
        "truths that never move and are never seen",
        "If they are beacons or test transmitters, exclude them from the truth.",
        flatters=True,
    ),
    "blind_areas": CauseDefinition(
        "missed",
        "areas where the tracker never reports",
        "If the sensor cannot see there, set its coverage.",
        flatters=True,
    ),
    "late_starts": CauseDefinition(
        "missed",
        "late starts",
        "Confirm tracks sooner; the report's worst cases of establishment_delay show where. "
        "The scores assume an exact report in each such row.",
        _REPORT_COMMAND,
    ),
    "drop_outs": CauseDefinition(
        "missed",
        "drop-outs",
        "Let tracks coast for longer; the report's worst cases of missed_history show where. "
        "The scores assume an exact report in each such row.",
        _REPORT_COMMAND,
    ),
    "other_missed": CauseDefinition(
        "missed", "the rest: truths that are never tracked", "See the report's omitted tracks.", _REPORT_COMMAND
    ),
    "fixed_returns": CauseDefinition(
        "stray", "fixed returns", "If the sensor's clutter map would mask them, blank them.", flatters=True
    ),
    "unknown_objects": CauseDefinition(
        "stray",
        "long, smooth false tracks",
        "They are probably objects that the truth lacks. Review them, and add the real ones to the truth. "
        "The scores assume that all are real.",
        "tat truth edit TRUTH TRACKS",
        flatters=True,
    ),
    "off_target": CauseDefinition(
        "stray",
        "tracks that are off their truth",
        "Check the bias and the sigma. The scores assume that each such row is deleted.",
        "tat assess TRUTH TRACKS --metrics rating,bias",
    ),
    "other_stray": CauseDefinition(
        "stray", "the rest: short or erratic tracks", "See the report's false tracks and overshoots.", _REPORT_COMMAND
    ),
}


def build_diagnosis(scene: Scene, association: Association, score_copy: CopyScorer | None) -> Diagnosis:
    """Return the causes of the rows that `association` loses in `scene`, each with its next step.

    Args:
        scene: A scene of points, with at least one truth row and one track row. It is not modified.
        association: The association of `scene`.
        score_copy: Assesses changed copies of the inputs. With None, there are no scores.
    """
    losses = classify_losses(scene, association)
    truth, tracks, config = scene.truth.trajectories.table, scene.tracks.trajectories.table, scene.config
    rows_by_cause = {name: rows for name, rows in (losses.missed | losses.stray).items() if len(rows)}
    totals = {"missed": sum(map(len, losses.missed.values())), "stray": sum(map(len, losses.stray.values()))}

    def score_settings(names: Collection[str]) -> DiagnosisScores | None:
        sections = _suggest_settings(scene, losses, names)
        if not (score_copy and sections):
            return None
        excluded_ids = _list_stationary_ids(scene, losses) if "truth" in sections else []
        remaining_truth = replace(truth, frame=truth.frame.filter(~pl.col("id").is_in(excluded_ids)))
        return score_copy(remaining_truth, tracks, config.with_overrides(sections))

    def score_cause(name: str) -> DiagnosisScores | None:
        if name in SETTING_CAUSES:
            return score_settings([name])
        if score_copy and (tables := _edit_tables(scene, association, name, rows_by_cause[name])):
            return score_copy(*tables, config)
        return None

    positions = {
        "stationary_truths": list(losses.stationary_truths.values())[:MAX_LISTED_IDS],
        "fixed_returns": [square.centre for square in losses.fixed_returns],
    }
    causes = []
    for name, rows in rows_by_cause.items():
        definition = CAUSES[name]
        share = len(rows) / totals[definition.kind]
        causes.append(
            LossCause(
                name=name,
                kind=definition.kind,
                label=definition.label,
                rows=len(rows),
                share=share,
                ids=_list_frequent_ids(scene.truth if definition.kind == "missed" else scene.tracks, rows),
                positions=[[position.real, position.imag] for position in positions.get(name, [])],
                next_step=definition.next_step,
                setting=format_sections(_suggest_settings(scene, losses, [name])) or None,
                command=definition.command,
                flatters=definition.flatters,
                scores=score_cause(name) if share >= MIN_SCORED_SHARE else None,
            )
        )
    combined = [cause["name"] for cause in causes if cause["setting"]]
    return Diagnosis(
        datasets=1,
        missed_rows=totals["missed"],
        stray_rows=totals["stray"],
        causes=causes,
        scores=score_copy(truth, tracks, config) if score_copy else None,
        combined_setting=format_sections(_suggest_settings(scene, losses, combined)) or None,
        combined_scores=score_settings(combined) if len(combined) > 1 else None,
    )


def _list_frequent_ids(aligned: AlignedRows, rows: Ints) -> list[str]:
    indices, counts = np.unique_counts(aligned.object_index[rows])
    return aligned.ids.gather(indices[np.argsort(-counts, kind="stable")[:MAX_LISTED_IDS]]).to_list()


def _list_stationary_ids(scene: Scene, losses: Losses) -> list[str]:
    """List the stationary truths that `where` can select. It cannot tell apart the uses of an id: 7, 7#2."""
    ids = scene.truth.ids
    reused = {text.rpartition("#")[0] for text in ids.filter(ids.str.contains(r"#\d+$"))}
    stationary = ids.gather(sorted(losses.stationary_truths))
    return [text for text in stationary if not reused & {text, text.rpartition("#")[0] or text}]


def _suggest_settings(scene: Scene, losses: Losses, names: Collection[str]) -> Sections:
    """Return the settings for the causes `names`. Each includes what the user has stated under its key."""
    config = scene.config
    sections: Sections = {}
    if "stationary_truths" in names and (ids := _list_stationary_ids(scene, losses)):
        label = config.truth.columns.get("id", "id")
        stated = config.truth.filters.get(label)
        condition: object = {"not": [*(stated.values if stated else ()), *ids]}
        if stated and not stated.is_exclusion:
            condition = [value for value in stated.values if value not in ids]
        sections["truth"] = {"where": {**config.truth.where, label: condition}}
    squares = losses.blind_areas.squares if "blind_areas" in names else []
    squares = squares + losses.fixed_returns if "fixed_returns" in names else squares
    stated_coverage = config.dump_explicit().get("sensor", {}).get("coverage") or {}
    coverage = dict(stated_coverage)
    if "blind_areas" in names and losses.blind_areas.outline and not coverage.get("polygons"):
        coverage["polygons"] = [losses.blind_areas.outline]
    if squares:
        coverage["blanked"] = [*coverage.get("blanked", []), *(square.list_corners() for square in squares)]
    return sections | {"sensor": {"coverage": coverage}} if coverage != stated_coverage else sections


def _edit_tables(scene: Scene, association: Association, name: str, rows: Ints) -> tuple[Table, Table] | None:
    """Return copies of the truth and the tracks without the cause `name`, whose aligned rows are `rows`."""
    truth, tracks = scene.truth, scene.tracks
    truth_table, track_table = truth.trajectories.table, tracks.trajectories.table
    if name == "unknown_objects":
        ids = tracks.ids.gather(tracks.object_index[rows]) + " (added)"
        return _append_rows(scene, truth, tracks, rows, ids), track_table
    if name == "off_target":
        is_kept = np.ones(track_table.frame.height, dtype=np.bool_)
        is_kept[tracks.trajectories.table_row[tracks.get_source_rows(rows)]] = False
        return truth_table, replace(track_table, frame=track_table.frame.filter(is_kept))
    if name in ("late_starts", "drop_outs"):
        covered = np.flatnonzero(association.measured & (association.reporting >= 0))
        adjacent = covered[np.searchsorted(covered, rows) - (name == "drop_outs")]
        ids = tracks.ids.gather(tracks.object_index[association.reporting[adjacent]])
        return truth_table, _append_rows(scene, tracks, truth, rows, ids)
    return None


def _append_rows(scene: Scene, target: AlignedRows, source: AlignedRows, rows: Ints, ids: pl.Series) -> Table:
    """Return the table of `target` in Cartesian coordinates, with the `rows` of `source` added under `ids`."""
    trajectories, axes = target.trajectories, scene.space.axes
    names = [*axes, *(f"v{axis}" for axis in axes)]
    own_values = [*trajectories.position, *(trajectories.velocity if trajectories.velocity.size else ())]
    own_columns = dict(zip(names, own_values, strict=False))
    added_values = [*source.states.position, *(source.states.velocity if source.states.velocity.size else ())]
    added_columns = {name: values[rows] for name, values in zip(own_columns, added_values, strict=False)}
    lag = source.lag[rows] if len(source.lag) else 0.0
    added = pl.DataFrame({"time": scene.timeline.times[source.step[rows]] + lag, "id": ids, **added_columns})
    frame = trajectories.table.frame[trajectories.table_row].drop("range", "azimuth", "azimuth_rate", strict=False)
    frame = pl.concat([frame.with_columns(**own_columns), added], how="diagonal_relaxed")
    frame = frame.with_columns(pl.col(own_columns).fill_nan(None), pl.col("row").fill_null(0))
    return replace(trajectories.table, frame=frame.unique(["id", "time"], keep="last", maintain_order=True))
