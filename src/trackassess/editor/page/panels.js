// The header, the layer toggles, the legend, and the side panel: rating, selection, coverage and review queues.

import {
  $, createElement, createMuted, createSvgElement, createSwatch, enqueueTask, getLayer, getMarkedSpan, isSelected,
  postJson, runBusy, sendEdit, setState, showMessage, state, subscribe,
} from "./client.js";
import { centreWindow, formatSpan, getDefaultWindowLength } from "./views.js";

const RATING_COLUMNS = {
  rating: "The mean rating, and how the last edit changed it",
  agreement: "How well tracks and truth agree, row by row",
  omitted: "Truths that no track follows, of those that count",
  false: "False tracks",
};

const formatPercent = (fraction) => (fraction === null ? "–" : `${(100 * fraction).toFixed(1)}%`);

function createRatingRow({ layer, mean, change, agreement, omitted, truths, false_tracks }) {
  const { name } = getLayer(layer);
  const points = Math.abs(100 * change);
  const delta = points < 0.05 ? "" : ` ${change > 0 ? "+" : "−"}${points.toFixed(1)}`;
  const cells = [formatPercent(agreement), `${omitted}/${truths}`, false_tracks];
  return createElement(
    "tr",
    {},
    createElement("td", { title: name }, createSwatch(layer), name),
    createElement("td", {}, createElement("b", {}, formatPercent(mean)), createMuted(delta, "small")),
    ...cells.map((text) => createElement("td", {}, text)),
  );
}

function renderRating() {
  const { pending, trackers, notes } = state.status.rating;
  const headers = Object.entries(RATING_COLUMNS).map(([name, title]) => createElement("th", { title }, name));
  const headerRow = createElement("tr", {}, createElement("th", {}), ...headers);
  const table = createElement("table", {}, headerRow, ...trackers.map(createRatingRow));
  $("#ratings").replaceChildren(trackers.length ? table : "", ...notes.map((note) => createMuted(note, "p")));
  $("#ratings").classList.toggle("stale", pending);
  $("#pending").textContent = pending ? "updating…" : "";
}

function renderSaveStatus() {
  const { revision, pending, write_error } = state.status;
  $("#saved").textContent = write_error ?? (revision ? "All edits saved" : "No edits yet");
  $("#saved").classList.toggle("error", Boolean(write_error));
  document.body.toggleAttribute("data-pending", pending);
}

function renderAreas() {
  const createButton = (name, action, fields) => {
    // The second click of a double click would remove the next area.
    const onclick = ({ detail }) => detail < 2 && enqueueTask(() => sendEdit(action, fields));
    return createElement("button", { onclick, title: `Remove ${name.toLowerCase()}` }, `${name} ✕`);
  };
  const getAreaName = (area) => `${area.blanked ? "Blank" : "Area"} ${area.index + 1}`;
  const buttons = [
    ...state.status.areas.map((area) => createButton(getAreaName(area), "remove_area", { area })),
    ...state.status.zones.map((zone) => createButton(`Zone ${zone}`, "remove_zone", { zone })),
  ];
  $("#areas").hidden = !buttons.length;
  $("#areas div").replaceChildren(...buttons);
}

function renderSelection() {
  const [{ selected, span_rows, current_row }, span] = [state.rendered, getMarkedSpan()];
  const createLine = ({ layer, title, start, end, detail }) =>
    createElement(
      "p",
      {},
      createSwatch(layer),
      createElement("b", {}, title),
      createMuted(` ${formatSpan([start, end])}`),
      ...(selected.length === 1 ? [createElement("br", {}), createMuted(detail)] : []),
    );
  const hint = createMuted("Click a truth or a track in either view. Click again for the one beneath it.");
  $("#selected").replaceChildren(
    ...(selected.length ? selected.map(createLine) : [hint]),
    current_row ? createMuted(`Now: ${current_row.position}`, "p") : "",
    span ? createElement("p", {}, `Marked span: ${formatSpan(span)}, ${span_rows}`) : "",
  );
}

let renderedLegend = null; // as JSON

function renderLegend() {
  const { legend } = state.rendered;
  if (JSON.stringify(legend) === renderedLegend) return;
  renderedLegend = JSON.stringify(legend);
  const createEntry = ({ key, label, summary, description, icon }) => {
    const image = createSvgElement("svg", { width: 22, height: 14 }, createSvgElement("path", icon));
    const text = createElement("span", {}, label, summary && createMuted(summary, "small"));
    const entry = createElement("li", { title: description }, image, text);
    entry.dataset.key = key;
    return entry;
  };
  $("#legend ul").replaceChildren(...legend.map(createEntry));
}

function renderLayerToggles() {
  const createToggle = ({ key, name, colour }) => {
    const others = state.hidden.filter((each) => each !== key);
    const onchange = ({ target }) => setState({ hidden: target.checked ? others : [...others, key] });
    const [checked, style] = [!state.hidden.includes(key), `accent-color: ${colour}`];
    const checkbox = createElement("input", { type: "checkbox", checked, onchange, style });
    return createElement("label", { title: `Show or hide ${name}` }, checkbox, name);
  };
  $("#layers").replaceChildren(...state.recording.layers.map(createToggle));
}

// Select an object and fit both views to it. `item` is its review item, if it is shown for review.
async function revealObject({ layer, id, start, end, is_segment }, item = null) {
  const selection = [{ layer, id }];
  const bounds = (await postJson("extent", { selection, span: [start, end] })) ?? state.bounds;
  const timeWindow = centreWindow((start + end) / 2, Math.max(getDefaultWindowLength(), 1.3 * (end - start)));
  const span = is_segment ? { from: start, to: end } : null;
  const hidden = state.hidden.filter((key) => key !== layer);
  setState({ ...timeWindow, time: end, bounds, selection, span, item, hidden, playing: false });
}

// Repeating a search selects the next match, or with an `offset` of -1 the previous one.
async function findObject(text, offset) {
  const { match, index, match_count } = await postJson("find", { text, offset, selection: state.selection });
  $("#find output").value = match ? `${index + 1} of ${match_count}` : "";
  if (!match) return showMessage(`No truth and no track matches “${text}”.`, "error");
  await revealObject(match);
}

// Review. The server orders the queues and defines what each verdict does.

const MIN_DISPLAY_MS = 400; // longer than the interval of a double key press
let renderedItem = null;
let lastVerdict = null; // { index, revision }: its item's index in the queue, and the revision that it created
let renderedQueues = null; // as JSON

export let displayedItem = null; // the item that has been on screen for MIN_DISPLAY_MS

export const getOpenQueue = () => state.status.queues.find((queue) => queue.kind === state.queueKind);

export const isItemSelected = () =>
  Boolean(state.item) && state.selection.length === 1 && isSelected(state.item);

const getItemIndex = () => getOpenQueue().items.findIndex((item) => item.key === state.item?.key);

const showItem = (item) => (item ? revealObject(item, item) : setState({ item: null }));

function showItemAt(index) {
  const { items } = getOpenQueue();
  return showItem(items[Math.min(Math.max(index, 0), items.length - 1)]);
}

export const showAdjacentItem = (offset) => showItemAt(getItemIndex() < 0 ? 0 : getItemIndex() + offset);

function trackDisplayedItem() {
  const { item } = state.rendered;
  if (item === renderedItem) return;
  [renderedItem, displayedItem] = [item, null];
  if (!item) return;
  runBusy(async () => {
    await new Promise((resolve) => setTimeout(resolve, MIN_DISPLAY_MS));
    if (item === renderedItem) displayedItem = item;
  });
}

// `item` is the value that `displayedItem` had when the user gave the verdict.
export async function sendVerdict(verdict, item) {
  if (item !== state.item) return showMessage(`Verdict ignored: ${state.item.title} has only just appeared.`);
  const index = getItemIndex();
  if (!(await sendEdit("review", { verdict, item: item.key }))) return;
  lastVerdict = { index, revision: state.revision };
  await showItemAt(index);
}

// Undoing a verdict returns to its item.
export async function undoEdit() {
  const restored = (await sendEdit("undo"))?.restored;
  if (!restored) return;
  setState({ queueKind: restored.queue });
  await showItem(restored.item);
}

// Redoing a verdict advances to the next item, as the verdict did.
export async function redoEdit() {
  const index = state.item ? getItemIndex() : -1;
  if (!(await sendEdit("redo")) || index < 0 || getItemIndex() >= 0) return;
  lastVerdict = { index, revision: state.revision };
  await showItemAt(index);
}

// A verdict can resolve the next item too, such as another tracker's track of the same target.
function skipResolvedItem() {
  const isResolved = () => lastVerdict?.revision === state.revision && isItemSelected() && getItemIndex() < 0;
  if (isResolved()) enqueueTask(() => isResolved() && showItemAt(lastVerdict.index));
}

function createQueueEntry(item) {
  const onclick = () => enqueueTask(() => showItem(item));
  const content = [createSwatch(item.layer), item.title, createMuted(` · ${item.detail}`)];
  const entry = createElement("li", { ariaCurrent: item.key === state.item?.key, onclick }, ...content);
  entry.dataset.key = item.key;
  return entry;
}

function createQueueTab({ kind, title, advice, item_count }) {
  const [ariaSelected, onclick] = [kind === state.queueKind, () => setState({ queueKind: kind, item: null })];
  return createElement("button", { role: "tab", title: advice, ariaSelected, onclick }, `${title} ${item_count}`);
}

function renderQueues() {
  const { queues, pending } = state.status;
  const defaultQueue = queues.find((queue) => queue.item_count) ?? (pending ? null : queues[0]);
  if (!state.queueKind && defaultQueue) return setState({ queueKind: defaultQueue.kind });
  const serialized = JSON.stringify([queues, state.queueKind, state.item]);
  if (serialized === renderedQueues) return;
  renderedQueues = serialized;
  $("#kinds").replaceChildren(...queues.map(createQueueTab));
  if (!state.queueKind) return;
  const { items, item_count, advice } = getOpenQueue();
  $("#queue").replaceChildren(
    createMuted(item_count ? advice : "Nothing to review here.", "li"),
    ...items.map(createQueueEntry),
    item_count > items.length ? createMuted(`and ${item_count - items.length} more`, "li") : "",
  );
}

export function initPanels() {
  const { truth_name, output_name } = state.recording;
  document.title = `${truth_name} · Truth editor`;
  $("#file").textContent = `${truth_name} → ${output_name}`;
  $("#find input").oninput = $("#find input").onblur = () => ($("#find output").value = "");
  $("#find input").onkeydown = ({ key, shiftKey, isComposing, target }) => {
    const text = target.value.trim();
    if (key !== "Enter" || isComposing || !text) return;
    // The box keeps the focus, so that the next id or a Backspace cannot edit the truth.
    target.select();
    enqueueTask(() => findObject(text, shiftKey ? -1 : 1));
  };
  for (const render of [renderRating, renderSaveStatus, renderAreas]) subscribe(["status"], render);
  subscribe(["hidden"], renderLayerToggles);
  for (const listener of [renderSelection, renderLegend, trackDisplayedItem]) subscribe(["rendered"], listener);
  subscribe(["status", "queueKind", "item"], renderQueues);
  subscribe(["status"], skipResolvedItem);
  subscribe(["item"], () => $("#queue [aria-current=true]")?.scrollIntoView({ block: "nearest" }));
}
