// The handles of the selected truth's current row. Only a drag that starts on one edits; any other drag pans.
// The server decides which handles exist and what a drag does.

import { $, createSvgElement, enqueueTask, isSelected, sendEdit, setState, state, subscribe } from "./client.js";
import { getPlotRect, isSamePosition, locatePointer, toPixels } from "./views.js";

const HANDLE_RADIUS_PX = 4.5;
const HIT_RADIUS_PX = 7;

function getHandles() {
  const row = state.rendered.current_row;
  return row && isSelected(row.owner) && !state.drawing && !state.playing ? row.handles : [];
}

function findHandle(event) {
  const { position, pixelSize } = locatePointer($("#plan"), event);
  const measureDistance = ({ x, y }) => Math.hypot((x - position[0]) / pixelSize[0], (y - position[1]) / pixelSize[1]);
  const [nearest] = getHandles().toSorted((a, b) => measureDistance(a) - measureDistance(b));
  return nearest && event.target.matches(".nsewdrag") && measureDistance(nearest) <= HIT_RADIUS_PX ? nearest : null;
}

function createHandle({ name, x, y }) {
  const [cx, cy] = toPixels([x, y]);
  return createSvgElement("circle", { cx, cy, r: HANDLE_RADIUS_PX, "data-name": name });
}

function createPreview({ row, handle, offset }) {
  const [left, right, top, bottom] = row.bounds.map((value, index) => value + handle.edges[index] * offset[index >> 1]);
  const outline = [[left, top], [right, top], [right, bottom], [left, bottom]].map(toPixels);
  const moved = { name: handle.name, x: handle.x + offset[0], y: handle.y + offset[1] };
  const trail = [handle, moved].map(({ x, y }) => toPixels([x, y]));
  return [createSvgElement("path", { d: `M${outline.join("L")}ZM${trail.join("L")}` }), createHandle(moved)];
}

function renderHandles() {
  const [plot, outer] = [getPlotRect($("#plan")), $("#plan").getBoundingClientRect()];
  const inset = [plot.top - outer.top, outer.right - plot.right, outer.bottom - plot.bottom, plot.left - outer.left];
  $("#handles").style.clipPath = `inset(${inset.join("px ")}px)`;
  $("#handles").replaceChildren(...(state.drag?.offset ? createPreview(state.drag) : getHandles().map(createHandle)));
}

function onPointerDown(event) {
  const handle = event.button === 0 && !event.shiftKey && findHandle(event);
  if (!handle) return;
  event.preventDefault(); // suppresses the mousedown event, on which Plotly would start to pan
  setState({ drag: { row: state.rendered.current_row, handle, downEvent: event, offset: null } });
}

// `offset` stays null until the pointer leaves the tolerance of a click.
function onPointerMove(event) {
  const { drag } = state;
  if (!drag || (!drag.offset && isSamePosition(event, drag.downEvent))) return;
  const [from, to] = [drag.downEvent, event].map((each) => locatePointer($("#plan"), each).position);
  setState({ drag: { ...drag, offset: [to[0] - from[0], to[1] - from[1]] } });
}

// A release outside the plot, or at the starting point, cancels the drag.
function onPointerUp(event) {
  if (!state.drag) return;
  const { row, handle, offset } = state.drag;
  const { left, right, top, bottom } = getPlotRect($("#plan"));
  const isInside = event.x >= left && event.x <= right && event.y >= top && event.y <= bottom;
  setState({ drag: null });
  if (!offset?.some(Boolean) || !isInside) return;
  const pixel_size = Math.abs(locatePointer($("#plan"), event).pixelSize[0]);
  const fields = { selection: [row.owner], time: row.time, drag: { handle: handle.name, offset }, pixel_size };
  enqueueTask(() => sendEdit("drag", fields));
}

function updateCursor(event) {
  const name = (state.drag?.handle ?? findHandle(event))?.name;
  $("#plan").style.setProperty("--cursor", !name ? "default" : name === "move" ? "move" : `${name}-resize`);
}

export function initDragging() {
  const plan = $("#plan");
  plan.addEventListener("pointerdown", onPointerDown, true);
  plan.addEventListener("pointermove", updateCursor);
  // Plotly must not pan or zoom under a held handle.
  for (const type of ["touchstart", "wheel"]) {
    plan.addEventListener(type, (event) => state.drag && event.stopPropagation(), { capture: true, passive: true });
  }
  plan.on("plotly_relayouting", () => $("#handles").replaceChildren());
  addEventListener("pointermove", onPointerMove, true);
  addEventListener("pointerup", onPointerUp, true);
  addEventListener("pointercancel", () => setState({ drag: null }), true);
  subscribe(["rendered", "drag", "drawing", "playing"], renderHandles);
}
