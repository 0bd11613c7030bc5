"""Translation of the user's actions and verdicts into the edits of the log."""

from collections.abc import Callable
from itertools import chain, count

from trackassess.alignment.timeline import TIME_TOLERANCE_STEPS
from trackassess.config.base import validate_settings
from trackassess.config.sensor import Coverage, Polygon, has_area
from trackassess.config.surveillance import Zone
from trackassess.core.errors import InputError
from trackassess.editor.dragging import translate_drag
from trackassess.editor.messages import TRACKS_PREFIX, TRUTH, EditRequest, ObjectRef, Verdict
from trackassess.editor.review import ReviewQueue, find_queued_item
from trackassess.truth import edits
from trackassess.truth.coordinates import convert_to_plane
from trackassess.truth.workbench import Workbench

Edits = list[edits.Edit]


def translate_action(request: EditRequest, workbench: Workbench) -> Edits:
    """Return the edits that `request` stands for in `workbench`. Raises `InputError` if it does not apply."""
    if request.action not in _TRANSLATORS:
        raise InputError(f"There is no action '{request.action}'.")
    return _TRANSLATORS[request.action](request, workbench)


def translate_verdict(request: EditRequest, queues: list[ReviewQueue], workbench: Workbench) -> tuple[Edits, str]:
    """Translate a verdict on a review item.

    Args:
        request: Holds the key of the `item`, and the `verdict`.
        queues: The review queues of the current revision.
        workbench: The truth to edit.

    Returns:
        The edits, and a message for the user.

    Raises:
        InputError: If the item is in none of `queues`.
    """
    queued = find_queued_item(queues, [request.item or ""])
    if not (queued and request.verdict):
        raise InputError("That item is no longer in the review queue.")
    kind, item = queued.queue, queued.item
    outcomes: dict[Verdict, tuple[Edits, str]]
    if kind == "false":
        source = item.layer.removeprefix(TRACKS_PREFIX)
        new_id = _choose_copy_id(source, item.id, workbench)
        copy = edits.Copy(source=source, id=item.id, start=item.start, end=item.end, new_id=new_id)
        fade = [copy.model_copy(update={"tag": "fading"}), _mark_doubt_reviewed(new_id)]
        outcomes = {
            "accept": ([copy], "is now in the truth"),
            "unsure": (fade, "is now a fading truth, and counts neither way"),
            "reject": ([], "stays a false track"),
        }
    else:
        restore = edits.SetTag(id=item.id, tag="standard", only="fading")
        fade = [edits.SetTag(id=item.id, tag="fading"), _mark_doubt_reviewed(item.id)]
        outcomes = {
            "accept": ([restore] if kind == "doubtful" else [], "counts as real"),
            "unsure": ([] if kind == "doubtful" else fade, "is fading, and counts neither way"),
            "reject": ([edits.Delete(id=item.id)], "is deleted"),
        }
    verdict_edits, outcome = outcomes[request.verdict]
    return [*verdict_edits, edits.MarkReviewed(key=item.key)], f"{item.title} {outcome}."


def _mark_doubt_reviewed(truth_id: str) -> edits.Edit:
    """Keep a truth that the user has tagged fading out of the doubtful queue."""
    return edits.MarkReviewed(key=f"doubtful/{truth_id}")


def _choose_copy_id(tracker: str, track_id: str, workbench: Workbench) -> str:
    stem, used_ids = f"{tracker}-{track_id}", workbench.used_ids
    return next(each for each in chain([stem], (f"{stem}-{n}" for n in count(2))) if each not in used_ids)


def _get_truth_ids(request: EditRequest) -> list[str]:
    if ids := [each.id for each in request.selection if each.layer == TRUTH]:
        return ids
    raise InputError("Select a truth first.")


def _get_tolerance(workbench: Workbench) -> float:
    """Return the rounding error to allow, in seconds: the page's time is a sum of steps."""
    return TIME_TOLERANCE_STEPS * workbench.inputs.step


def _build_span_edit(request: EditRequest, workbench: Workbench, **values: str | None) -> edits.Edit:
    """Build an edit from `values`, limited to the marked span if there is one."""
    tolerance = _get_tolerance(workbench)
    span = {"start": request.span[0] - tolerance, "end": request.span[1] + tolerance} if request.span else {}
    return edits.parse_edit({**values, **span})


def _find_current_time(truth_id: str, request: EditRequest, workbench: Workbench) -> float:
    """Return the time of the row that the page marks as the truth's current one."""
    times = workbench.get_rows(truth_id)["time"]
    earlier = times.filter(times <= request.time + _get_tolerance(workbench))
    if earlier.is_empty() or request.time > times[-1] + workbench.inputs.step:
        raise InputError(f"Truth {truth_id} does not exist at this time. Click on it to move the time there.")
    return float(earlier[-1])


def _make_cut_translator(op: str, time_field: str) -> Callable[[EditRequest, Workbench], Edits]:
    """Make a translator to edits of type `op` whose `time_field` is each truth's current time."""
    return lambda request, workbench: [
        edits.parse_edit({"op": op, "id": each, time_field: _find_current_time(each, request, workbench)})
        for each in _get_truth_ids(request)
    ]


def _build_copy(source: ObjectRef, request: EditRequest, workbench: Workbench) -> tuple[edits.Edit, str | None]:
    """Return the edit, and the new id if the source is a track."""
    tracker = None if source.layer == TRUTH else source.layer.removeprefix(TRACKS_PREFIX)
    new_id = tracker and _choose_copy_id(tracker, source.id, workbench)
    return _build_span_edit(request, workbench, op="copy", id=source.id, source=tracker, new_id=new_id), new_id


def _translate_copy(request: EditRequest, workbench: Workbench) -> Edits:
    if not request.selection:
        raise InputError("Select a track first.")
    return [_build_copy(each, request, workbench)[0] for each in request.selection]


def _translate_join(request: EditRequest, workbench: Workbench) -> Edits:
    """Join the truths, then copy each selected track and join it at the times that the truths lack."""
    ids = _get_truth_ids(request)
    copies = [_build_copy(each, request, workbench) for each in request.selection if each.layer != TRUTH]
    overlap = "first" if request.action == "join_keep_first" else "refuse"
    result = [edits.parse_edit({"op": "join", "ids": ids, "overlap": overlap})] if ids[1:] or not copies else []
    if copies:
        copy_edits, new_ids = zip(*copies, strict=True)
        result += [*copy_edits, edits.Join(ids=[ids[0], *new_ids], overlap="first")]
    return result


def _translate_delete(request: EditRequest, workbench: Workbench) -> Edits:
    return [_build_span_edit(request, workbench, op="delete", id=each) for each in _get_truth_ids(request)]


def _translate_tag(request: EditRequest, workbench: Workbench) -> Edits:
    ids = _get_truth_ids(request)
    tags = [_build_span_edit(request, workbench, op="tag", id=each, tag=request.tag) for each in ids]
    return tags + [_mark_doubt_reviewed(each) for each in ids if request.tag == "fading"]


def _translate_project(request: EditRequest, workbench: Workbench) -> Edits:
    ids = _get_truth_ids(request)
    for truth_id in ids:
        times = workbench.get_rows(truth_id)["time"]
        if len(times) and times[0] <= request.time <= times[-1]:
            raise InputError(f"Truth {truth_id} exists at this time. Move the time past its end, or before its start.")
    return [edits.Project(id=each, time=request.time) for each in ids]


def _translate_move(request: EditRequest, workbench: Workbench) -> Edits:
    ids, points = _get_truth_ids(request), request.points
    if len(ids) != 1 or len(points) != 1:
        raise InputError("Select one truth, and click one position.")
    time = _find_current_time(ids[0], request, workbench)
    return [edits.Move(id=ids[0], time=time, x=points[0].x, y=points[0].y)]


def _translate_drag(request: EditRequest, workbench: Workbench) -> Edits:
    ids = _get_truth_ids(request)
    if len(ids) != 1 or not request.drag:
        raise InputError("Select one truth, and drag one of its handles.")
    row = workbench.get_rows(ids[0]).filter(time=_find_current_time(ids[0], request, workbench))
    return [translate_drag(request.drag, convert_to_plane(row, workbench.config), request.pixel_size)]


def _translate_start(request: EditRequest, workbench: Workbench) -> Edits:
    return [edits.parse_edit({"op": "start", "points": sorted(request.points, key=lambda point: point.time)})]


def _get_polygons(workbench: Workbench, blanked: bool) -> list[Polygon]:
    coverage = workbench.coverage or Coverage()
    return coverage.blanked if blanked else coverage.polygons


def _replace_polygons(workbench: Workbench, blanked: bool, polygons: list[Polygon]) -> Edits:
    values = dict(workbench.coverage or {}) | {"blanked" if blanked else "polygons": polygons}
    values = {key: value for key, value in values.items() if value}
    return [edits.SetCoverage(coverage=validate_settings(Coverage, values, "coverage") if values else None)]


def _get_drawn_polygon(request: EditRequest) -> Polygon:
    corners = [(point.x, point.y) for point in request.points]
    if not has_area(corners, request.pixel_size):
        raise InputError("The polygon has no area. It needs three or more corners that are not on one line.")
    return corners


def _translate_add_area(request: EditRequest, workbench: Workbench) -> Edits:
    blanked = request.action == "blank"
    return _replace_polygons(workbench, blanked, [*_get_polygons(workbench, blanked), _get_drawn_polygon(request)])


def _translate_add_zone(request: EditRequest, workbench: Workbench) -> Edits:
    """Add the drawn polygon to the zone `request.zone`, which is created if necessary."""
    if not (name := request.zone.strip()):
        raise InputError("Type a name for the zone, then press Enter.")
    zone = workbench.zones.get(name, Zone())
    return [
        edits.SetZone(
            name=name, zone=zone.model_copy(update={"polygons": [*zone.polygons, _get_drawn_polygon(request)]})
        )
    ]


def _translate_remove_zone(request: EditRequest, workbench: Workbench) -> Edits:
    if request.zone not in workbench.zones:
        raise InputError(f"There is no zone '{request.zone}'.")
    if names := [name for name, item in workbench.config.requirements.items() if item.zone == request.zone]:
        raise InputError(
            f"The requirement '{names[0]}' needs the zone '{request.zone}'. Remove it from the settings first."
        )
    return [edits.SetZone(name=request.zone, zone=None)]


def _translate_remove_area(request: EditRequest, workbench: Workbench) -> Edits:
    area = request.area
    if not area or area.index >= len(polygons := _get_polygons(workbench, area.blanked)):
        raise InputError("There is no such area.")
    return _replace_polygons(workbench, area.blanked, polygons[: area.index] + polygons[area.index + 1 :])


_TRANSLATORS: dict[str, Callable[[EditRequest, Workbench], Edits]] = {
    "split": _make_cut_translator("split", "time"),
    "cut_before": _make_cut_translator("truncate", "start"),
    "cut_after": _make_cut_translator("truncate", "end"),
    "copy": _translate_copy,
    "join": _translate_join,
    "join_keep_first": _translate_join,
    "delete": _translate_delete,
    "tag": _translate_tag,
    "project": _translate_project,
    "move": _translate_move,
    "drag": _translate_drag,
    "start": _translate_start,
    "coverage": _translate_add_area,
    "blank": _translate_add_area,
    "remove_area": _translate_remove_area,
    "zone": _translate_add_zone,
    "remove_zone": _translate_remove_zone,
}
