"""Find truths and tracks by the names that the page shows."""

import polars as pl

from trackassess.editor.layers import ID, TIME, Layers, summarize_selection
from trackassess.editor.messages import DETECTIONS, TRUTH, ObjectRef, SearchRequest, SearchResult, SelectionState


def find_object(layers: Layers, search: SearchRequest) -> SearchResult:
    """Return the match of `search.text` in `layers` that is `search.offset` matches from the selected one."""
    matches = _find_matches(layers, " ".join(search.text.lower().split()))
    if not matches:
        return SearchResult(None, 0, 0)
    selected = {(each.layer, each.id) for each in search.selection}
    start = next((index for index, match in enumerate(matches) if match in selected), -1 if search.offset > 0 else 0)
    index = (start + search.offset) % len(matches)
    key, object_id = matches[index]
    (summary,) = summarize_selection(layers, SelectionState(selection=[ObjectRef(layer=key, id=object_id)]))
    return SearchResult(summary, index, len(matches))


def _find_matches(layers: Layers, query: str) -> list[tuple[str, str]]:
    """Return the layer key and the id of each match, by layer and start time. Exact matches exclude partial ones."""
    if not query:
        return []
    objects = pl.concat(
        layer.table.frame.group_by("id")
        .agg(TIME.min())
        .sort("time", "id")
        .select(layer=pl.lit(key), id=ID, title=pl.lit(layer.title + " ") + ID)
        for key, layer in layers.items()
        if key != DETECTIONS
    )
    object_id, title = (
        pl.col(name).str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars() for name in ("id", "title")
    )
    is_named_track = (pl.col("layer") != TRUTH) & (pl.lit("track ") + object_id == query)
    matches = objects.filter((object_id == query) | (title == query) | is_named_track)
    if matches.is_empty():
        matches = objects.filter(object_id.str.contains(query, literal=True) | title.str.starts_with(query))
    return matches.select("layer", "id").rows()
