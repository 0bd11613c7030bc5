"""Write a result as TrackEval's summary and detailed files, with its column names, order and conventions.

Where our summary has null for a zero denominator, TrackEval divides by 1.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from trackassess.core.errors import SettingsError
from trackassess.core.job_schema import JobMetadata
from trackassess.io.output import OutputWriter
from trackassess.io.writing import escape_formulas
from trackassess.metrics.batch import Counts
from trackassess.metrics.classes import list_scored_classes, select_class
from trackassess.metrics.counts import build_count_layout
from trackassess.metrics.hota import ALPHAS, compute_by_alpha
from trackassess.numerics.jit import Floats
from trackassess.study.result import StudyResult
from trackassess.study.store import TRACKEVAL_DIRECTORY

FAMILIES = ("hota", "clear", "identity")
# fmt: off
SUMMARY_SHARES = (
    "HOTA", "DetA", "AssA", "DetRe", "DetPr", "AssRe", "AssPr", "LocA", "OWTA", "HOTA(0)", "LocA(0)", "HOTALocA(0)",
    "MOTA", "MOTP", "MODA", "CLR_Re", "CLR_Pr", "MTR", "PTR", "MLR",
)
SUMMARY_COLUMNS = (
    *SUMMARY_SHARES, "CLR_TP", "CLR_FN", "CLR_FP", "IDSW", "MT", "PT", "ML", "Frag", "sMOTA",
    "IDF1", "IDR", "IDP", "IDTP", "IDFN", "IDFP", "Dets", "GT_Dets", "IDs", "GT_IDs",
)
# fmt: on


class _Columns(NamedTuple):
    """One family's columns. Each array has a row for each sequence, and then the combined row."""

    floats: dict[str, Floats]
    integers: dict[str, Floats]
    by_alpha: dict[str, Floats]  # shape (rows, alphas)


def export_trackeval(result: StudyResult, directory: Path) -> list[Path]:
    """Write `trackeval/TRACKER/CLASS_summary.txt` and `CLASS_detailed.csv` under `directory`; return their paths.

    Raises:
        SettingsError: `result` has none of the families `hota`, `clear` and `identity`.
    """
    files: dict[Path, dict[str, str]] = defaultdict(dict)
    for tracker, class_name, parts in _iter_columns(result):
        texts, prefix = (
            files[directory / TRACKEVAL_DIRECTORY / _encode_file_name(tracker)],
            _encode_file_name(class_name),
        )
        texts[f"{prefix}_summary.txt"] = _format_summary(parts)
        texts[f"{prefix}_detailed.csv"] = _format_detailed(parts, result.merged.datasets)
    writers = {path: OutputWriter("report --export", path, texts) for path, texts in files.items()}
    for path, texts in files.items():
        for name, text in texts.items():
            writers[path].write(name, text)
    return [path / name for path, texts in files.items() for name in texts]


def _encode_file_name(name: str) -> str:
    """Percent-encode `name`, so that it is one component of a path and cannot be ".."."""
    return re.sub(r'^\.|[\x00-\x1f/\\:*?"<>|%]', lambda match: f"%{ord(match[0]):02X}", name) or "%"


def _iter_columns(result: StudyResult) -> Iterator[tuple[str, str, list[_Columns]]]:
    """Yield each tracker and class of `result`, with the columns of each family."""
    merged, families = result.merged, [name for name in FAMILIES if name in result.families]
    if not families:
        raise SettingsError(f"The export format 'trackeval' needs one of the families {', '.join(FAMILIES)}.")
    layout, cutoff = build_count_layout(merged, families, result.config.standard), merged.jobs[0]["standard"]["cutoff"]
    class_names: Sequence[str | None] = list_scored_classes(merged)
    selected_count = len(merged.jobs[0].get("selected_classes", ()))
    for class_name in class_names if class_names and max(len(class_names), selected_count) > 1 else [None]:
        job_counts = layout.sum_by_job(merged if class_name is None else select_class(merged, class_name))
        for tracker in merged.trackers:
            jobs = merged.get_tracker_jobs(tracker)
            counts = layout.unpack(_append_total(job_counts[[job["tracker"] == tracker for job in merged.jobs]]))
            parts = [_compute_hota(counts)] if "hota" in families else []
            if "clear" in families:
                similarity = counts["motp"] if layout.has_extents else counts["matches"] - counts["motp"] / (2 * cutoff)
                frame_counts = np.array([job.get("frame_count") or job["steps"] for job in jobs], dtype=float)
                parts.append(_compute_clear(counts, similarity, frame_counts))
            if "identity" in families:
                parts.append(_compute_identity(counts))
            parts.append(_count_rows_and_ids(counts, jobs, class_name))
            yield tracker, class_name or _get_single_class_name(result), parts


def _get_single_class_name(result: StudyResult) -> str:
    """Return the class of a `result` that has at most one, or "all" if it names none."""
    names = result.merged.jobs[0].get("selected_classes") or list_scored_classes(result.merged)
    return names[0] if len(names) == 1 else "all"


def _append_total(values: Floats) -> Floats:
    return np.concatenate([values, values.sum(axis=0, keepdims=True)])


def _divide(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.maximum(denominator, 1)


def _compute_hota(counts: Counts) -> _Columns:
    values = {name: np.nan_to_num(array) for name, array in compute_by_alpha(counts).items()}
    labels = ("HOTA", "DetA", "AssA", "DetRe", "DetPr", "AssRe", "AssPr", "LocA")
    matches, hota, loca = counts["hota_matches"], values["hota"][:, 0], values["loca"][:, 0]
    by_alpha = {label: values[label.lower()] for label in labels} | {
        "OWTA": np.sqrt(values["detre"] * values["assa"]),
        "HOTA_TP": matches,
        "HOTA_FN": counts["truths"][:, None] - matches,
        "HOTA_FP": counts["tracks"][:, None] - matches,
    }
    return _Columns({"HOTA(0)": hota, "LocA(0)": loca, "HOTALocA(0)": hota * loca}, {}, by_alpha)


def _compute_clear(counts: Counts, similarity: Floats, frame_counts: Floats) -> _Columns:
    """Return CLEAR's columns. `similarity` is the sum over the matches, and `frame_counts` has no combined row."""
    matches, truths, tracks, switches = (counts[name] for name in ("matches", "truths", "tracks", "id_switches"))
    categories = {"MT": counts["mostly_tracked"], "PT": counts["partly_tracked"], "ML": counts["mostly_lost"]}
    false_positives, truth_count = tracks - matches, np.sum(list(categories.values()), axis=0)
    # TrackEval skips a sequence with an empty side: its shares are 0, its MLR is 1, and it counts no frame.
    is_scored = ((truths > 0) & (tracks > 0))[:-1]
    frames, is_scored = _append_total(frame_counts * is_scored), np.append(is_scored, True)
    floats = {
        "MOTA": _divide(matches - false_positives - switches, truths),
        "MOTP": _divide(similarity, matches),
        "MODA": _divide(matches - false_positives, truths),
        "CLR_Re": _divide(matches, truths),
        "CLR_Pr": _divide(matches, tracks),
        **{f"{name}R": _divide(values, truth_count) for name, values in categories.items()},
        "sMOTA": _divide(similarity - false_positives - switches, truths),
        "CLR_F1": _divide(matches, (truths + tracks) / 2),
        "FP_per_frame": _divide(false_positives, frames),
        "MOTAL": _divide(matches - false_positives - np.log10(np.maximum(switches, 1)), truths),
        "MOTP_sum": similarity,
    }
    integers = {"CLR_TP": matches, "CLR_FN": truths - matches, "CLR_FP": false_positives, "IDSW": switches}
    integers |= categories | {"Frag": counts["fragmentations"], "CLR_Frames": frames}
    return _Columns({name: np.where(is_scored, values, name == "MLR") for name, values in floats.items()}, integers, {})


def _compute_identity(counts: Counts) -> _Columns:
    matches, truths, tracks = counts["idtp"], counts["truths"], counts["tracks"]
    denominators = {"IDF1": (truths + tracks) / 2, "IDR": truths, "IDP": tracks}
    floats = {name: _divide(matches, denominator) for name, denominator in denominators.items()}
    return _Columns(floats, {"IDTP": matches, "IDFN": truths - matches, "IDFP": tracks - matches}, {})


def _count_rows_and_ids(counts: Counts, jobs: Sequence[JobMetadata], class_name: str | None) -> _Columns:
    """Return the Count columns. Results of release 0.1.0 did not store the numbers of ids, so they lack those."""
    integers = {"Dets": counts["tracks"], "GT_Dets": counts["truths"]}
    if all("track_ids" in job["standard"] for job in jobs):
        id_counts = [
            [item["truth_ids"], item["track_ids"]]
            if class_name is None
            else item.get("id_counts_by_class", {}).get(class_name, [0, 0])
            for item in (job["standard"] for job in jobs)
        ]
        truth_ids, track_ids = _append_total(np.array(id_counts, dtype=float)).T
        integers |= {"IDs": track_ids, "GT_IDs": truth_ids}
    return _Columns({}, integers, {})


def _format_summary(parts: Sequence[_Columns]) -> str:
    texts: dict[str, str] = {}
    for part in parts:
        texts |= {name: f"{100 * np.mean(values[-1]):.5g}" for name, values in (part.floats | part.by_alpha).items()}
        texts |= {name: str(round(values[-1])) for name, values in part.integers.items()}
    names = [name for name in SUMMARY_COLUMNS if name in texts]
    return _format_rows([names, [texts[name] for name in names]], " ")


def _format_detailed(parts: Sequence[_Columns], datasets: list[str]) -> str:
    columns: dict[str, list[object]] = {
        "seq": escape_formulas(pl.DataFrame({"seq": [*datasets, "COMBINED"]}))["seq"].to_list()
    }
    for part in parts:
        columns |= {name: values.tolist() for name, values in part.floats.items()}
        columns |= {name: values.round().astype(int).tolist() for name, values in part.integers.items()}
        for name, values in part.by_alpha.items():
            columns |= {f"{name}___{int(100 * alpha)}": values[:, index].tolist() for index, alpha in enumerate(ALPHAS)}
            columns[f"{name}___AUC"] = values.mean(axis=1).tolist()
    return _format_rows([columns, *zip(*columns.values(), strict=True)], ",")


def _format_rows(rows: Iterable[Iterable[object]], delimiter: str) -> str:
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter).writerows(rows)
    return output.getvalue()
