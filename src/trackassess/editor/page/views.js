// The timeline, the plan and range-time views, and drawings in the plan view.
// The server builds the figures and resolves clicks.

import {
  $, createSvgElement, enqueueTask, getMarkedSpan, isSameObject, isSelected, postJson, runBusy, sendEdit,
  setState, state, subscribe,
} from "./client.js";

// Timeline

const WINDOW_STEPS = [20, 60, 200, 600, 2000]; // the window lengths on offer
const SCROLL_MARGIN = 0.05; // the window recentres when the time is within this fraction of an edge
const PLAYBACK_INTERVAL_MS = 100;

export const isWholeRecordingVisible = () =>
  state.start <= state.recording.span[0] && state.end >= state.recording.span[1];

export const getDefaultWindowLength = () => WINDOW_STEPS[1] * state.recording.step;

function getFrameNumber(seconds) {
  const { offset, frame_seconds } = state.recording.frame_clock;
  return Math.round((seconds - offset) / frame_seconds);
}

export function formatTime(seconds) {
  const { dated, step, frame_clock } = state.recording;
  if (frame_clock) return `frame ${getFrameNumber(seconds)}`;
  if (!dated) return `${seconds.toFixed(step < 1 ? 2 : 1)} s`;
  return new Date(seconds * 1000).toISOString().slice(0, step < 1 ? 23 : 19).replace("T", " ");
}

export function formatSpan(span) {
  const [start, end] = span.map(formatTime);
  if (start === end) return start;
  if (state.recording.frame_clock) return `frames ${span.map(getFrameNumber).join(" to ")}`;
  const date = state.recording.dated ? start.slice(0, "YYYY-MM-DD ".length) : "";
  return `${start} to ${end.replace(date, "")}`;
}

function formatDuration(seconds) {
  const { frame_clock } = state.recording;
  if (frame_clock) return `${Math.round(seconds / frame_clock.frame_seconds)} frames`;
  const [divisor, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${Number((seconds / divisor).toPrecision(2))} ${unit}`;
}

// Return { time, start, end } for a window of `length` seconds, limited to the recording's length.
export function centreWindow(time, length) {
  const [first, last] = state.recording.span;
  const margin = Math.max(state.recording.step, (last - first) * 0.01);
  if (length >= last - first + 2 * margin) return { time, start: first - margin, end: last + margin };
  return { time, start: time - length / 2, end: time + length / 2 };
}

export function advanceTime(stepCount) {
  const { span, step } = state.recording;
  const time = Math.min(Math.max(state.time + stepCount * step, span[0]), span[1]);
  const length = state.end - state.start;
  const isInside = time >= state.start + SCROLL_MARGIN * length && time <= state.end - SCROLL_MARGIN * length;
  setState(isInside || isWholeRecordingVisible() ? { time } : centreWindow(time, length));
}

const seekTime = (time) => advanceTime(Math.round((time - state.time) / state.recording.step));

const zoomTime = (factor) =>
  setState(centreWindow(state.time, Math.max((state.end - state.start) * factor, 4 * state.recording.step)));

// Playback waits for each frame, and crosses any window in at most about 200 frames.
function advancePlayback() {
  if (!state.playing || state.busyCount) return;
  advanceTime(Math.max(1, Math.round((state.end - state.start) / state.recording.step / 200)));
  if (state.time >= state.recording.span[1]) setState({ playing: false });
}

function renderTimeline() {
  const { span, step } = state.recording;
  $("#slider").value = state.time;
  $("#clock").value = formatTime(state.time);
  const length = isWholeRecordingVisible() ? Infinity : Number((state.end - state.start).toPrecision(4));
  if ($("#length").value === String(length)) return;
  const presets = WINDOW_STEPS.map((stepCount) => Number((stepCount * step).toPrecision(4)));
  const lengths = [...new Set([...presets.filter((each) => each < span[1] - span[0]), length, Infinity])];
  const createOption = (value) =>
    new Option(value === Infinity ? "all" : formatDuration(value), value, false, value === length);
  $("#length").replaceChildren(...lengths.sort((a, b) => a - b).map(createOption));
}

export function initTimeline() {
  const { span } = state.recording;
  Object.assign($("#slider"), { min: span[0], max: span[1] });
  $("#slider").oninput = ({ target }) => seekTime(target.value);
  // The list keeps the focus while it is operated by keyboard, or the next digit would tag a truth.
  let isTyping = false;
  $("#length").onkeydown = () => (isTyping = true);
  $("#length").onpointerdown = () => (isTyping = false);
  $("#length").onchange = ({ target }) => {
    setState(centreWindow(state.time, Number(target.value)));
    if (!isTyping) target.blur();
  };
  subscribe(["time", "start"], renderTimeline);
  setInterval(advancePlayback, PLAYBACK_INTERVAL_MS);
}

// Coordinates

let rangeAxisLimits = null;

export const getPlotRect = (view) => (view.querySelector(".nsewdrag") ?? view).getBoundingClientRect();

// Return the data values at the plot area's [left, right, bottom, top].
function getAxisLimits(view) {
  if (view.id === "range") return [state.start, state.end, ...rangeAxisLimits];
  return [...view.layout.xaxis.range, ...view.layout.yaxis.range];
}

export function locatePointer(view, event) {
  const [left, right, bottom, top] = getAxisLimits(view);
  const rect = getPlotRect(view);
  const pixelSize = [(right - left) / rect.width, (top - bottom) / rect.height];
  const position = [
    left + (event.clientX - rect.left) * pixelSize[0],
    bottom + (rect.bottom - event.clientY) * pixelSize[1],
  ];
  return { position, pixelSize };
}

// Convert a position in the plan view to pixels of its element.
export function toPixels([x, y]) {
  const [left, right, bottom, top] = getAxisLimits($("#plan"));
  const [plot, outer] = [getPlotRect($("#plan")), $("#plan").getBoundingClientRect()];
  return [
    plot.left - outer.left + ((x - left) / (right - left)) * plot.width,
    plot.bottom - outer.top - ((y - bottom) / (top - bottom)) * plot.height,
  ];
}

// Return ViewState in messages.py. The bounds are widened so that both axes have the same scale.
function getViewState() {
  const { time, start, end, hidden, selection, queueKind } = state;
  const [west, east, south, north] = state.bounds;
  const { width, height } = getPlotRect($("#plan"));
  const scale = Math.max((east - west) / width, (north - south) / height) / 2;
  const [x, y] = [(west + east) / 2, (south + north) / 2];
  const bounds = [x - scale * width, x + scale * width, y - scale * height, y + scale * height];
  const span = getMarkedSpan();
  return { time, start, end, bounds, hidden, selection, span, queue: queueKind, plot_size: [width, height] };
}

// Return ClickRequest in messages.py. The second parameter is a result of `locatePointer`.
export const buildClickRequest = (view, { position, pixelSize }) =>
  ({ ...getViewState(), view: view.id, position, pixel_size: pixelSize });

// Drawings: a polygon's corners, a new truth's points, or a point's new position

const SNAP_RADIUS_PX = 8;
const definePolygonTool = (subject) => ({
  minPoints: 3,
  isPolygon: true,
  prompt: `Click the corners of ${subject}. Enter or a click on the first corner closes it.`,
});
const TOOLS = {
  coverage: definePolygonTool("what the sensor sees"),
  blank: definePolygonTool("an area to exclude"),
  zone: { ...definePolygonTool(""), prompt: "Name the zone, and click its corners. Enter closes it." },
  start: { minPoints: 2, prompt: "Click where the target is now. Step forward with →, and click again." },
  move: { minPoints: 1, prompt: "Click where the selected truth should be at this time." },
};

export function toggleDrawing(action) {
  const drawing = { action, points: [], pixelSize: Infinity, ...TOOLS[action] };
  setState({ playing: false, drawing: state.drawing?.action === action ? null : drawing });
}

export const canFinishDrawing = () =>
  Boolean(state.drawing) && state.drawing.points.length >= state.drawing.minPoints;

const updateDrawing = (changes) => setState({ drawing: { ...state.drawing, ...changes } });

export const removeLastPoint = () => updateDrawing({ points: state.drawing.points.slice(0, -1) });

export async function finishDrawing() {
  const { drawing } = state;
  setState({ drawing: null });
  const fields = { points: drawing.points, pixel_size: drawing.pixelSize, zone: $("#zone-name").value };
  const isApplied = await sendEdit(drawing.action, fields);
  if (isApplied) $("#zone-name").value = "";
  // A rejected drawing is restored, so that the user can correct it.
  if (!isApplied && drawing.action !== "move") setState({ drawing });
}

function addPoint([x, y], pixelSize) {
  const { action, points, isPolygon } = state.drawing;
  const isNear = (point) => point && Math.hypot(point.x - x, point.y - y) < SNAP_RADIUS_PX * pixelSize;
  if (isPolygon && (isNear(points[0]) || isNear(points.at(-1)))) return canFinishDrawing() && finishDrawing();
  // Round to a tenth of a pixel, so that the written settings stay readable.
  const decimals = Math.max(0, Math.ceil(-Math.log10(pixelSize)) + 1);
  const point = { time: state.time, x: Number(x.toFixed(decimals)), y: Number(y.toFixed(decimals)) };
  updateDrawing({
    points: [...points.filter((each) => isPolygon || each.time !== state.time), point],
    pixelSize: Math.min(state.drawing.pixelSize, pixelSize),
  });
  if (action === "move") return finishDrawing();
  if (action === "start") advanceTime(1);
}

function renderDrawing(pointerPosition) {
  const { drawing } = state;
  document.body.classList.toggle("drawing", Boolean(drawing));
  $("#prompt").hidden = !drawing;
  const [nameInput, isZone] = [$("#zone-name"), drawing?.action === "zone"];
  const needsFocus = isZone && nameInput.hidden;
  nameInput.hidden = !isZone;
  if (needsFocus) nameInput.focus();
  $("#prompt span").textContent = drawing?.prompt;
  const vertices = (drawing?.points ?? []).map(({ x, y }) => toPixels([x, y]));
  const points = [...vertices, ...(pointerPosition ? [toPixels(pointerPosition)] : [])].join(" ");
  $("#sketch").replaceChildren(
    createSvgElement(drawing?.isPolygon ? "polygon" : "polyline", { points }),
    ...vertices.map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 4 })),
  );
}

// Figures

const CLICK_TOLERANCE_PX = 4;
const PLOTLY_CONFIG = { displayModeBar: false, responsive: true, doubleClick: false, showTips: false };

let isRendering = false;
let isStale = false;
let pointerDown = null; // { view, event, hasMoved } while the primary button is held in a view
let lastClick = null;

// One request is in flight at a time. Changes made meanwhile are rendered next; a drag defers rendering.
async function renderFigures() {
  isStale = true;
  if (isRendering || pointerDown) return;
  isRendering = true;
  await Promise.resolve(); // batches the other listeners of the same setState
  try {
    while (isStale && !pointerDown) {
      isStale = false;
      const { bounds, item } = state;
      const { plan, range, ...details } = await postJson("figures", getViewState());
      if (pointerDown || bounds !== state.bounds) {
        isStale = true;
        continue;
      }
      rangeAxisLimits = range.layout.yaxis.range;
      await Plotly.react($("#plan"), plan.data, plan.layout, { ...PLOTLY_CONFIG, scrollZoom: true });
      await Plotly.react($("#range"), range.data, range.layout, PLOTLY_CONFIG);
      $("#truncation-notice").textContent = details.truncation_notice;
      setState({ rendered: { ...details, item } });
    }
  } finally {
    isRendering = false;
  }
}

const requestRender = () => runBusy(renderFigures);

export const isSamePosition = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) <= CLICK_TOLERANCE_PX;

async function handleClick(view, event, { position, pixelSize }) {
  if (state.drawing && view.id === "plan") return addPoint(position, Math.abs(pixelSize[0]));
  const isRepeat = lastClick && isSamePosition(event, lastClick);
  lastClick = event;
  const request = buildClickRequest(view, { position, pixelSize });
  const hits = state.drawing ? [] : await postJson("hits", request);
  if (!hits.length) return view.id === "range" ? seekTime(position[0]) : setState({ selection: [], span: null });
  // A repeated click selects the next object under the pointer.
  const index = isRepeat ? (hits.findIndex(isSelected) + 1) % hits.length : 0;
  const { time, ...hit } = event.shiftKey ? (hits.find((each) => !isSelected(each)) ?? hits[0]) : hits[index];
  if (!event.shiftKey) return setState({ time, selection: [hit], span: isSelected(hit) ? state.span : null });
  const others = state.selection.filter((each) => !isSameObject(each, hit));
  setState({ selection: isSelected(hit) ? others : [...others, hit] });
}

function onPointerUp(event) {
  if (!pointerDown) return;
  const { view, event: downEvent, hasMoved } = pointerDown;
  pointerDown = null;
  const pointer = locatePointer(view, event);
  // Queued, so that a key pressed just after the click acts on the new selection.
  if (!hasMoved && isSamePosition(event, downEvent)) enqueueTask(() => handleClick(view, event, pointer));
  if (isStale) requestRender();
}

export async function initViews() {
  await requestRender();
  await requestRender(); // with the plot's size, which only the first rendering determines
  const [plan, range] = [$("#plan"), $("#range")];
  for (const view of [plan, range]) {
    const onPointerDown = (event) => {
      if (event.button === 0 && event.target.matches(".nsewdrag")) pointerDown = { view, event };
    };
    view.addEventListener("pointerdown", onPointerDown, true);
  }
  // Plotly covers the page during a drag, so the release is handled on the window.
  addEventListener("pointerup", onPointerUp, true);
  const onPointerMove = (event) => pointerDown && (pointerDown.hasMoved ||= !isSamePosition(event, pointerDown.event));
  addEventListener("pointermove", onPointerMove, true);
  addEventListener("pointercancel", () => (pointerDown = null), true);
  plan.on("plotly_relayout", () => {
    const [west, east, ...yLimits] = getAxisLimits(plan);
    setState({ bounds: [west, east, ...yLimits.sort((a, b) => a - b)] });
  });
  addEventListener("resize", requestRender); // labels are positioned for the plot's size
  plan.onpointermove = (event) => state.drawing && renderDrawing(locatePointer(plan, event).position);
  range.addEventListener("wheel", (event) => zoomTime(2 ** (event.deltaY / 300)), { passive: true });
  subscribe(["drawing", "rendered"], renderDrawing);
  subscribe(["time", "start", "bounds", "hidden", "selection", "span", "queueKind"], requestRender);
  let renderedVersion = null; // of the truth and its associations
  subscribe(["status"], () => {
    const version = `${state.status.revision} ${state.status.rating.version}`;
    if (version !== renderedVersion) requestRender();
    renderedVersion = version;
  });
}
