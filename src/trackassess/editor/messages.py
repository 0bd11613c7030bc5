"""The requests and responses that the page and the server exchange as JSON.

Times are in seconds. Positions are in the data set's plane: metres, or pixels for image boxes.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from trackassess.config.base import Positive, SettingsSection
from trackassess.presentation.style import Figure
from trackassess.truth.edits import Number, Point, Tag

Pair = tuple[Number, Number]
Bounds = tuple[Number, Number, Number, Number]  # west, east, south, north
QueueKind = Literal["doubtful", "false", "omitted"]
Verdict = Literal["accept", "unsure", "reject"]
HandleName = Literal["move", "nw", "n", "ne", "e", "se", "s", "sw", "w"]  # the centre, or a side of a box
TRUTH, DETECTIONS = "truth", "detections"  # layer keys
TRACKS_PREFIX = "tracks:"  # followed by a tracker's name, a layer key


class ObjectRef(SettingsSection):
    """A truth or a track, identified by its layer's key and its id."""

    layer: str
    id: str


class SelectionState(SettingsSection):
    """The selected objects, the marked time span, and the keys of the hidden layers."""

    selection: list[ObjectRef] = Field(default_factory=list)
    span: Pair | None = None
    hidden: list[str] = Field(default_factory=list)


class ViewState(SelectionState):
    """The current `time`, the time window `start` to `end`, the plan's `bounds`, and the open `queue`."""

    time: Number
    start: Number
    end: Number
    bounds: Bounds
    queue: QueueKind | None = None
    plot_size: tuple[Positive, Positive] = (800, 400)  # the plan's width and height in screen pixels

    @property
    def pixel_extent(self) -> tuple[float, float]:
        """The width and height of one screen pixel in the plan."""
        west, east, south, north = self.bounds
        return (east - west) / self.plot_size[0], (north - south) / self.plot_size[1]


class ClickRequest(ViewState):
    """A click or a hover at `position` in `view`. `pixel_size` is one screen pixel in the units of each axis."""

    view: Literal["plan", "range"]
    position: Pair
    pixel_size: Pair


class SearchRequest(SelectionState):
    """A name or an id to look up in every layer. `offset` is 1 for the next match, and -1 for the previous one."""

    text: str
    offset: Literal[-1, 1] = 1


class Drag(SettingsSection):
    """The displacement `offset` of the current row's `handle`."""

    handle: HandleName
    offset: Pair


class AreaRef(SettingsSection):
    """A polygon, by its index in the coverage's `blanked` or `polygons`."""

    blanked: bool
    index: Annotated[int, Field(ge=0)]


class EditRequest(SelectionState):
    """A user's action, which `actions` translates into edits."""

    revision: int  # the last revision that the tab has shown
    action: str
    time: Number = 0.0
    points: list[Point] = Field(default_factory=list)
    pixel_size: Number = 0.0  # the precision of `points` and `drag`
    drag: Drag | None = None
    tag: Tag | None = None
    area: AreaRef | None = None
    zone: str = ""  # the name of a zone
    item: str | None = None  # the key of a review item
    verdict: Verdict | None = None


@dataclass(frozen=True)
class LayerInfo:
    key: str
    name: str
    colour: str


@dataclass(frozen=True)
class FrameClock:
    """Frame n of a video is at time `offset + n * frame_seconds`."""

    frame_seconds: float
    offset: float


@dataclass(frozen=True)
class RecordingInfo:
    """The properties that are constant during a session."""

    truth_name: str
    output_name: str
    layers: list[LayerInfo]
    span: Pair
    initial_time: float
    step: float
    dated: bool  # whether times are seconds since the Unix epoch
    frame_clock: FrameClock | None
    bounds: Bounds | None


@dataclass(frozen=True)
class ObjectSummary:
    """The description and time span of a truth or a track."""

    layer: str
    id: str
    title: str
    detail: str
    start: float
    end: float


@dataclass(frozen=True)
class SearchResult:
    match: ObjectSummary | None
    index: int  # of `match`, from 0
    match_count: int


@dataclass(frozen=True)
class ReviewItem(ObjectSummary):
    key: str
    is_segment: bool  # whether the track also has rows outside this span


@dataclass(frozen=True)
class QueueSummary:
    kind: QueueKind
    title: str
    advice: str
    verdicts: dict[Verdict, str]  # button labels
    item_count: int
    items: list[ReviewItem]  # the first of `item_count`


@dataclass(frozen=True)
class TrackerRating:
    """One tracker's scores, from 0 to 1, and counts. A score is None if no truth counts."""

    layer: str
    mean: float | None
    change: float  # of `mean`, since the previous rating
    agreement: float | None
    omitted: int
    truths: int
    false_tracks: int


@dataclass(frozen=True)
class RatingStatus:
    pending: bool
    version: int
    trackers: list[TrackerRating]
    notes: list[str]


@dataclass(frozen=True)
class Status:
    """The state that edits change."""

    revision: int
    last_edit: str
    can_undo: bool
    can_redo: bool
    pending: bool  # whether the rating or the output file is out of date
    write_error: str | None
    rating: RatingStatus
    areas: list[AreaRef]
    zones: list[str]
    queues: list[QueueSummary]


@dataclass(frozen=True)
class Hit:
    """An object near a click, with the time of its nearest row."""

    layer: str
    id: str
    time: float


@dataclass(frozen=True)
class TooltipEntry:
    """One row near the pointer."""

    layer: str
    title: str
    time: float
    state: str
    position: str


@dataclass(frozen=True)
class Tooltip:
    entries: list[TooltipEntry]
    omitted_count: int  # of further objects near the pointer
    position: str  # of the pointer in the plan view


@dataclass(frozen=True)
class LegendEntry:
    key: str
    label: str
    summary: str
    description: str
    icon: dict[str, str]  # the attributes of an SVG path


@dataclass(frozen=True)
class Handle:
    name: HandleName
    x: float
    y: float
    edges: list[bool]  # whether it moves each of the row's `bounds`


@dataclass(frozen=True)
class CurrentRow:
    """The row of the selected object at the current time. The `bounds` of a point have no extent."""

    owner: ObjectRef
    time: float
    position: str
    bounds: Bounds
    handles: list[Handle]


@dataclass(frozen=True)
class FiguresResponse:
    plan: Figure
    range: Figure
    truncation_notice: str
    selected: list[ObjectSummary]
    span_rows: str  # the number of selected rows in the marked span, as text
    current_row: CurrentRow | None
    legend: list[LegendEntry]


@dataclass(frozen=True)
class QueuedItem:
    """A review item and its queue."""

    queue: QueueKind
    item: ReviewItem


@dataclass(frozen=True)
class EditResponse:
    message: str
    selection: list[ObjectRef]
    status: Status
    restored: QueuedItem | None  # the item whose verdict was undone
