"""An editing session: it opens the files, handles the page's requests, and rates and writes in threads."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import TypeVar

from trackassess.config import Config
from trackassess.config.sensor import Coverage
from trackassess.core.errors import AssessError, InputError
from trackassess.core.progress import report_progress
from trackassess.core.table import Table
from trackassess.editor import messages
from trackassess.editor.actions import translate_action, translate_verdict
from trackassess.editor.axes import get_frame_clock
from trackassess.editor.figures import build_figures
from trackassess.editor.layers import Layer, Layers, Viewport, build_tracker_layers, compute_extent
from trackassess.editor.messages import DETECTIONS, TRUTH, AreaRef, ObjectRef, SelectionState
from trackassess.editor.review import Rating, ReviewQueue, build_doubtful_queue, find_queued_item, rate_truth
from trackassess.editor.search import find_object
from trackassess.editor.tooltips import build_tooltip
from trackassess.io.opening import strip_compression_suffix
from trackassess.io.ordering import order_rows
from trackassess.presentation.style import MUTED_COLOUR, TEXT_COLOUR
from trackassess.study.inputs import JobTables
from trackassess.study.job import require_sigma
from trackassess.truth.editing import OverlapError
from trackassess.truth.log import get_log_path
from trackassess.truth.output import get_output_suffix
from trackassess.truth.state import compute_period
from trackassess.truth.workbench import Workbench

# Background work is delayed so that the redraw after an edit has the CPU. Writing a large truth is
# slow and not urgent, so its delay also covers the rating.
DEBOUNCE_SECONDS, WRITE_DELAY_SECONDS_PER_ROW = 0.2, 1.5e-6
INITIAL_STEPS = 30  # the page opens this far into the recording, so that objects have a history

T = TypeVar("T")


class StaleRevisionError(AssessError):
    """An edit request from a tab that has not shown the latest revision."""


@dataclass(frozen=True)
class TaskResult[T]:
    value: T | None = None
    error: str | None = None
    version: int = 0  # the task's position in submission order, from 1


class DebouncedWorker[T]:
    """Runs the latest submitted task in a thread, once `delay` seconds pass with no submission."""

    def __init__(self, delay: float) -> None:
        self.result: TaskResult[T] = TaskResult()
        self.version = 0  # the number of submissions
        self._delay, self._deadline = delay, 0.0
        self._task: Callable[[], T]
        self._condition = threading.Condition()

    def submit(self, task: Callable[[], T]) -> None:
        """Schedule `task`, replacing any task that has not started."""
        with self._condition:
            is_idle = self.result.version == self.version
            self._task, self._deadline = task, time.monotonic() + self._delay
            self.version += 1
            if is_idle:
                threading.Thread(target=self._run_tasks, daemon=True).start()

    def wait(self) -> None:
        """Block until `result` is that of the latest task."""
        with self._condition:
            self._condition.wait_for(lambda: self.result.version == self.version)

    def _run_tasks(self) -> None:
        is_idle = False
        while not is_idle:
            while (remaining := self._deadline - time.monotonic()) > 0:
                time.sleep(remaining)
            with self._condition:
                task, version = self._task, self.version
            try:
                result = TaskResult(task(), None, version)
            except (AssessError, OSError) as error:
                result = TaskResult(None, str(error), version)
            except BaseException as error:  # a polars panic is not an Exception, and `wait` must return
                logging.exception("A background task failed.")
                result = TaskResult(None, f"Internal error: {error!r}", version)
            with self._condition:
                self.result, is_idle = result, version == self.version
                self._condition.notify_all()


class Session:
    """The state behind the page. Request handlers may be called from any thread.

    Args:
        workbench: The truth and its edit log. `close` closes it.
        detections: The sensor's detections, if any.
        output_path: The file to which the edited truth is written.
    """

    def __init__(self, workbench: Workbench, detections: Table | None, output_path: Path) -> None:
        self.workbench, self._output_path = workbench, output_path
        tracks, config = workbench.inputs.tracks, workbench.config
        self._input_layers = build_tracker_layers(tracks, config)
        if detections:
            self._input_layers[DETECTIONS] = Layer(DETECTIONS, "detections", MUTED_COLOUR, detections, config)
        # Playback uses the sensor's period, even if the truth has a longer one.
        periods = (compute_period(order_rows(table, "last")) for table in tracks.values())
        self._step = config.sensor.step_seconds or next(filter(None, periods), workbench.inputs.step)
        self._lock = threading.RLock()
        write_delay = DEBOUNCE_SECONDS + WRITE_DELAY_SECONDS_PER_ROW * workbench.frame.height
        self._rater = DebouncedWorker[Rating](DEBOUNCE_SECONDS)
        self._writer = DebouncedWorker[list[Path]](write_delay)
        self._on_truth_changed()
        self.recording = self._describe_recording()

    def get_status(self) -> messages.Status:
        """Return the current revision with its rating, coverage areas and review queues."""
        with self._lock:
            workbench, rated, written = self.workbench, self._rater.result, self._writer.result
            rating, coverage = rated.value or Rating(), workbench.coverage or Coverage()
            error = rated.error if workbench.inputs.tracks else "Name the trackers' files too, to rate them."
            is_stale, notes = rated.version < self._rater.version, [error] if error else rating.notes
            return messages.Status(
                revision=workbench.revision,
                last_edit=workbench.last_description,
                can_undo=workbench.can_undo,
                can_redo=workbench.can_redo,
                pending=is_stale or written.version < self._writer.version,
                write_error=written.error and f"Edits are safe in the log, but: {written.error}",
                rating=messages.RatingStatus(is_stale, rated.version, rating.trackers, notes),
                areas=[
                    AreaRef(blanked=blanked, index=index)
                    for blanked, polygons in ((False, coverage.polygons), (True, coverage.blanked))
                    for index in range(len(polygons))
                ],
                zones=list(workbench.zones),
                queues=[queue.summarize() for queue in self._get_queues()],
            )

    def render_figures(self, view: messages.ViewState) -> messages.FiguresResponse:
        """Return the plan and range-time figures of `view`."""
        queue = next((each for each in self._get_queues() if each.kind == view.queue), ReviewQueue("false"))
        return build_figures(Viewport(self._get_layers(), self._step, view), queue.items)

    def find_hits(self, click: messages.ClickRequest) -> list[messages.Hit]:
        """Return the objects near `click`, nearest first."""
        return Viewport(self._get_layers(), self._step, click).find_hits(click)

    def compute_extent(self, state: SelectionState) -> messages.Bounds | None:
        """Return the bounds of the selection in `state`, or else of all visible rows."""
        return compute_extent(self._get_layers(), state)

    def build_tooltip(self, pointer: messages.ClickRequest) -> messages.Tooltip:
        """Describe the rows near `pointer`."""
        return build_tooltip(Viewport(self._get_layers(), self._step, pointer), pointer)

    def find_object(self, search: messages.SearchRequest) -> messages.SearchResult:
        """Return the next or the previous truth or track that matches `search.text`."""
        return find_object(self._get_layers(), search)

    def apply_edit(self, request: messages.EditRequest) -> messages.EditResponse:
        """Apply `request`, and sync it to the log before returning.

        Raises:
            StaleRevisionError: If `request.revision` is not the current revision.
            InputError: If the action does not apply.
        """
        with self._lock:
            workbench, previous_regions, message = self.workbench, (self.workbench.coverage, self.workbench.zones), None
            if request.revision != workbench.revision:
                raise StaleRevisionError("Not applied: another tab has changed the truth.")
            previous_reviewed = workbench.reviewed
            if request.action in ("undo", "redo"):
                change = workbench.undo() if request.action == "undo" else workbench.redo()
            elif request.action == "review":
                self._wait_for_queues([request.item or ""])  # the previous edit may have removed the item
                edits, message = translate_verdict(request, self._get_queues(), workbench)
                change = workbench.do(edits)
            else:
                try:
                    change = workbench.do(translate_action(request, workbench))
                except OverlapError as error:
                    advice = "Press K to keep the rows of the one that you selected first, or truncate one."
                    raise InputError(f"Truths {error.description} {advice}") from None
            if change.ids or previous_regions != (workbench.coverage, workbench.zones):
                self._on_truth_changed()
            keeps_tracks = not request.action.startswith("join")
            selection = [ObjectRef(layer=TRUTH, id=truth_id) for truth_id in change.created] or [
                each for each in request.selection if (each.id in workbench if each.layer == TRUTH else keeps_tracks)
            ]
            restored = self._find_item(previous_reviewed - workbench.reviewed) if request.action == "undo" else None
            return messages.EditResponse(message or change.text, selection, self.get_status(), restored)

    def wait(self) -> None:
        """Block until the rating and the output file are up to date."""
        self._writer.wait()
        self._rater.wait()

    def close(self) -> list[Path]:
        """Release the log. Return the paths of the edited truth and its settings, or none with no edit."""
        self._writer.wait()
        with self._lock, self.workbench:
            paths = self.workbench.write(self._output_path) if self.workbench.revision else []
        self._rater.wait()
        return paths

    def _on_truth_changed(self) -> None:
        """Replace `_truth`, which readers use without the lock, and schedule the background tasks."""
        workbench = self.workbench
        self._truth = Layer(TRUTH, "truth", TEXT_COLOUR, workbench.table, workbench.config)
        self._doubtful_queue = build_doubtful_queue(self._truth)
        if workbench.inputs.tracks:
            self._rater.submit(partial(self._rate_truth, self._truth))
        if workbench.revision:
            self._writer.submit(self._write_output)

    def _write_output(self) -> list[Path]:
        with self._lock:
            write = self.workbench.prepare_write(self._output_path)
        return write()

    def _rate_truth(self, truth: Layer) -> Rating:
        return rate_truth(truth, self.workbench.inputs.tracks, self._step, self._get_rating())

    def _get_rating(self) -> Rating:
        return self._rater.result.value or Rating()

    def _get_queues(self) -> list[ReviewQueue]:
        queues = self._doubtful_queue, *self._get_rating().queues
        return [queue.exclude(self.workbench.reviewed) for queue in queues]

    def _wait_for_queues(self, keys: Collection[str]) -> None:
        """Block until the queues of the item `keys` are up to date. Only the doubtful queue needs no rating."""
        if not all(key.startswith("doubtful/") for key in keys):
            self._rater.wait()

    def _find_item(self, keys: Collection[str]) -> messages.QueuedItem | None:
        self._wait_for_queues(keys)
        return find_queued_item(self._get_queues(), keys)

    def _get_layers(self) -> Layers:
        return {TRUTH: self._truth} | self._input_layers | self._get_rating().layers

    def _describe_recording(self) -> messages.RecordingInfo:
        layers = self._get_layers()
        times = [layer.table.frame["time"].to_numpy() for layer in layers.values() if layer.table.frame.height]
        if not times:
            raise InputError("There is nothing to edit or to copy from: the files have no rows.")
        # The truth may extend far beyond the sensor's reports, so those define the initial bounds.
        sensor_bounds = compute_extent(layers, SelectionState(hidden=[TRUTH]))
        return messages.RecordingInfo(
            truth_name=Path(self.workbench.inputs.truth.name).name,
            output_name=self._output_path.name,
            layers=[messages.LayerInfo(key, layer.name, layer.colour) for key, layer in layers.items()],
            span=(min(each.min() for each in times).item(), max(each.max() for each in times).item()),
            initial_time=times[0][times[0] <= times[0].min() + INITIAL_STEPS * self._step].max().item(),
            step=self._step,
            dated=layers[TRUTH].table.dated,
            frame_clock=get_frame_clock(layers[TRUTH]),
            bounds=sensor_bounds or compute_extent(layers, SelectionState()),
        )


def open_session(
    truth: str,
    tracks: Sequence[str],
    detections: str | None,
    config: Config,
    config_file: Path | None,
    output_path: Path | None,
) -> Session:
    """Read the inputs and lock the edit log, resuming from it if it exists.

    Args:
        truth: The path of the truth.
        tracks: Each tracker's path, or NAME=PATH.
        detections: The path of the detections, if any.
        config: The settings.
        config_file: The file that `config` was read from, if any. It is protected from being overwritten.
        output_path: The file for the edited truth. By default TRUTH-edited in the working directory.

    Raises:
        AssessError: If an input is invalid, or if rating or writing would fail after an edit.
    """
    is_default_output = output_path is None
    output_path = output_path or Path(f"{PurePath(strip_compression_suffix(truth)).stem}-edited.csv")
    report_progress("Reading the files")
    log = get_log_path(output_path)
    if config_file and log.exists() and config_file.resolve() == output_path.with_suffix(".toml").resolve():
        # This file is the editor's own output. Its coverage and zones result from the log, which is replayed.
        logged = Workbench.read_settings(log)
        sensor = config.sensor.model_copy(update={"coverage": logged.sensor.coverage})
        config = config.model_copy(update={"sensor": sensor} | ({"zones": logged.zones} if config.zones else {}))
        config_file = None
    workbench = Workbench.open(truth, tracks, config, log)
    try:
        inputs = workbench.inputs
        for name, table in inputs.tracks.items():
            require_sigma(JobTables(truth, name, inputs.truth, table, None), config)
        detection_table = inputs.read_detections(detections) if detections else None
        inputs.paths += [config_file] if config_file else []
        if is_default_output and not output_path.exists() and inputs.source_file and inputs.source_file.is_text:
            output_path = output_path.with_suffix(get_output_suffix(inputs.source_file))
        workbench.check_output(output_path)
        return Session(workbench, detection_table, output_path)
    except BaseException:
        workbench.close()
        raise
