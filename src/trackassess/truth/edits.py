"""The edits of section 4.1 as validated data, in the form that the edit log stores.

Times are in seconds. Positions are in the data set's plane: metres, or pixels for boxes.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, JsonValue, StringConstraints, model_validator

from trackassess.config.base import Positive, SettingsSection, validate_settings
from trackassess.config.sensor import Coverage
from trackassess.config.surveillance import Zone
from trackassess.core.errors import SettingsError
from trackassess.core.text import suggest_nearest

Number = Annotated[float, Field(gt=-1e15, lt=1e15)]
NewId = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Tag = Literal["standard", "manoeuvring", "decoupled", "fading"]


class Edit(SettingsSection):
    """Base class of all edits. `op` names the subclass in the log."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    op: str

    @property
    def input_ids(self) -> list[str]:
        """The ids of the truths whose rows the edit reads."""
        return []


class SingleTruthEdit(Edit):
    """An edit of the truth `id`."""

    id: str

    @property
    def input_ids(self) -> list[str]:
        return [self.id]


class SpanEdit(SingleTruthEdit):
    """An edit of the rows from `start` to `end`, inclusive. An omitted bound is the truth's own."""

    start: Number | None = None
    end: Number | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.start is not None and self.end is not None and self.end < self.start:
            raise ValueError(f"the end ({self.end:.15g}) is before the start ({self.start:.15g}).")
        return self


class CreatingEdit(Edit):
    """An edit that creates the truth `new_id`, by default the next unused number."""

    new_id: NewId | None = None


class Copy(SpanEdit, CreatingEdit):
    """Copy the track `id` of the file named `source`, or with no `source` the truth `id`."""

    op: str = "copy"
    source: str | None = None
    tag: Tag | None = None

    @property
    def input_ids(self) -> list[str]:
        return [self.id] if self.source is None else []


class Join(Edit):
    """Merge `ids` into the first. With `overlap="first"`, the earlier id wins where two share a step."""

    op: str = "join"
    ids: Annotated[list[str], Field(min_length=2)]
    overlap: Literal["refuse", "first"] = "refuse"

    @model_validator(mode="after")
    def _check_distinct(self) -> Self:
        if len(set(self.ids)) < len(self.ids):
            raise ValueError("a truth cannot be joined to itself.")
        return self

    @property
    def input_ids(self) -> list[str]:
        return self.ids


class Split(SingleTruthEdit, CreatingEdit):
    """Give the rows from `time` onwards a new id."""

    op: str = "split"
    time: Number


class Delete(SpanEdit):
    """Remove the rows inside the span."""

    op: str = "delete"


class Truncate(SpanEdit):
    """Remove the rows outside the span."""

    op: str = "truncate"


class Project(SingleTruthEdit):
    """Extrapolate at constant velocity, forward or back to `time`."""

    op: str = "project"
    time: Number


class Point(SettingsSection):
    """A position at a time. For a box it is the centre."""

    time: Number
    x: Number
    y: Number


class Start(CreatingEdit):
    """Create a truth by linear interpolation through `points`. `width` and `height` apply to boxes."""

    op: str = "start"
    points: Annotated[list[Point], Field(min_length=1)]
    tag: Tag = "standard"
    width: Positive | None = None
    height: Positive | None = None


class Move(SingleTruthEdit, Point):
    """Move the row nearest to `time` to `x`, `y`. `width` and `height` resize a box about that centre."""

    op: str = "move"
    width: Positive | None = None
    height: Positive | None = None


class SetTag(SpanEdit):
    """Set `tag` on the span's rows; with `only`, just on those that have that tag."""

    op: str = "tag"
    tag: Tag
    only: Tag | None = None


class SetCoverage(Edit):
    """Replace the setting `sensor.coverage`."""

    op: str = "coverage"
    coverage: Coverage | None


class SetZone(Edit):
    """Replace the setting `zones.NAME`, or with None remove it."""

    op: str = "zone"
    name: NewId
    zone: Zone | None


class MarkReviewed(Edit):
    """Remove the item `key` from the editor's review queues."""

    op: str = "reviewed"
    key: str


EDIT_TYPES: dict[str, type[Edit]] = {
    cls.model_fields["op"].default: cls
    for cls in (Copy, Join, Split, Delete, Truncate, Project, Start, Move, SetTag, SetCoverage, SetZone, MarkReviewed)
}


def parse_edit(data: object) -> Edit:
    """Validate `data`, an `Edit` or a mapping with an `op`. Raises `SettingsError` if it is invalid."""
    if isinstance(data, Edit):
        return data
    fields = data if isinstance(data, Mapping) else {}
    op = fields.get("op")
    if not isinstance(op, str) or op not in EDIT_TYPES:
        raise SettingsError(f"An edit needs a known 'op'. {suggest_nearest(str(op), EDIT_TYPES)}")
    return validate_settings(EDIT_TYPES[op], fields, op)


def serialize_edit(edit: Edit) -> dict[str, JsonValue]:
    """Return `edit` as the log stores it: `op`, and each field that differs from its default."""
    return {"op": edit.op, **edit.model_dump(mode="json", exclude_defaults=True)}
