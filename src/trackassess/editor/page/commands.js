// The table of commands, from which the buttons, the key bindings and the help are generated.

import {
  $, createElement, enqueueTask, getMarkedSpan, postJson, sendEdit, setState, state, subscribe,
} from "./client.js";
import {
  displayedItem, getOpenQueue, isItemSelected, redoEdit, sendVerdict, showAdjacentItem, undoEdit,
} from "./panels.js";
import {
  advanceTime, canFinishDrawing, centreWindow, finishDrawing, getDefaultWindowLength, isWholeRecordingVisible,
  removeLastPoint, toggleDrawing,
} from "./views.js";

const countTruths = () => state.selection.filter(({ layer }) => layer === "truth").length;
const hasSelection = () => state.selection.length > 0;
const hasOnlyTruths = () => hasSelection() && countTruths() === state.selection.length;
const hasOneTruth = () => countTruths() === 1 && hasOnlyTruths();
const hasTruthAndOther = () => countTruths() > 0 && state.selection.length > 1;

// `label` is a string, or a function that returns one. The options are:
//   canRun           whether the command applies now; otherwise its button is hidden
//   isAlwaysVisible  disable the button instead of hiding it
//   isEdit           disable the command during a drawing, and ignore a double click's second click
//   isPressed        the state of a toggle button
//   hidesKey         omit the key from the button
const defineCommand = (label, key, help, run, options) =>
  ({ label, key, help, run, canRun: () => true, ...options });

const defineEdit = (action, label, key, help, canRun = hasOnlyTruths, fields = {}) =>
  defineCommand(label, key, help, () => sendEdit(action, fields), { canRun, isEdit: true });

const defineTag = (tag, key) =>
  defineEdit("tag", tag, key, `Tag the truth, or its marked span, as ${tag}`, hasOnlyTruths, { tag });

const defineTool = (action, label, key, help, options) =>
  defineCommand(label, key, help, () => toggleDrawing(action), {
    isPressed: () => state.drawing?.action === action,
    ...options,
  });

const defineStep = (direction, label, key, help) =>
  defineCommand(label, key, help, (event) => advanceTime(direction * (event.shiftKey ? 10 : 1)), {
    hidesKey: true,
  });

const defineSpanMark = (end, label, key, help) =>
  defineCommand(label, key, help, () => setState({ span: { ...state.span, [end]: state.time } }), {
    canRun: hasSelection,
  });

const defineQueueStep = (offset, label, key, help) =>
  defineCommand(label, key, help, () => showAdjacentItem(offset), {
    canRun: () => getOpenQueue()?.item_count,
    isAlwaysVisible: true,
  });

function defineVerdict(verdict, key, help) {
  const getLabel = () => getOpenQueue()?.verdicts[verdict] ?? "";
  const run = (event, item) => sendVerdict(verdict, item);
  return defineCommand(getLabel, key, help, run, { canRun: isItemSelected, isEdit: true });
}

const defineHistoryStep = (statusField, label, key, run) =>
  defineCommand(label, key, `${label} an edit`, run, {
    canRun: () => state.status[statusField] && !state.drawing,
    isAlwaysVisible: true,
  });

async function fitView() {
  const { selection, hidden, start, end } = state;
  const span = hasSelection() ? getMarkedSpan() : [start, end];
  const bounds = await postJson("extent", { selection, hidden, span });
  if (bounds) setState({ bounds });
}

let viewBeforeOverview = {};

function toggleOverview() {
  const { length = getDefaultWindowLength(), bounds = state.bounds } = viewBeforeOverview;
  if (isWholeRecordingVisible()) return setState({ ...centreWindow(state.time, length), bounds });
  viewBeforeOverview = { length: state.end - state.start, bounds: state.bounds };
  setState({ ...centreWindow(state.time, Infinity), bounds: state.recording.bounds });
}

const getPlayLabel = () => (state.playing ? "Pause" : "Play");
const togglePlayback = () => setState({ playing: !state.playing });
const cancelInput = () =>
  setState(state.drawing ? { drawing: null } : state.span ? { span: null } : { selection: [] });

const COMMANDS = {
  back: defineStep(-1, "◀", "←", "One step back; ten with Shift"),
  forward: defineStep(1, "▶", "→", "One step forward; ten with Shift"),
  play: defineCommand(getPlayLabel, "Space", "Play or pause", togglePlayback, { hidesKey: true }),
  fit: defineCommand("Fit", "Z", "Zoom to the selection, or to all that is shown", fitView),
  overview: defineCommand("Overview", "O", "Show the whole recording, or go back", toggleOverview, {
    isPressed: isWholeRecordingVisible,
  }),
  split: defineEdit("split", "Split", "S", "Split the truth: the rest gets a new id", hasOneTruth),
  join: defineEdit("join", "Join", "J", "Join the selection to the first truth", hasTruthAndOther),
  keep: defineEdit(
    "join_keep_first",
    "Join, keep first",
    "K",
    "Join truths that overlap in time, keeping the rows of the one selected first",
    () => countTruths() > 1,
  ),
  before: defineEdit("cut_before", "Cut before", "B", "Truncate: remove the truth's earlier rows"),
  after: defineEdit("cut_after", "Cut after", "A", "Truncate: remove the truth's later rows"),
  project: defineEdit("project", "Project", "E", "Project the truth forward or back to the current time"),
  move: defineTool("move", "Move point", "M", "Move the truth's current point to the next click", { canRun: hasOneTruth }),
  delete: defineEdit("delete", "Delete", "Del", "Delete the truth, or its marked span (also ⌘⌫)"),
  copy: defineEdit("copy", "Copy as truth", "C", "Copy the selection or its span as truth", hasSelection),
  start: defineTool("start", "Start a truth", "T", "Start a truth by clicking its positions"),
  standard: defineTag("standard", "1"),
  manoeuvring: defineTag("manoeuvring", "2"),
  decoupled: defineTag("decoupled", "3"),
  fading: defineTag("fading", "4"),
  from: defineSpanMark("from", "Span from here", "[", "Mark the start of a span"),
  to: defineSpanMark("to", "Span to here", "]", "Mark the end of a span"),
  coverage: defineTool("coverage", "Draw coverage", "V", "Draw an area that the sensor covers"),
  blank: defineTool("blank", "Blank an area", "X", "Draw an area in which nothing counts"),
  zone: defineTool("zone", "Draw a zone", "D", "Draw a named zone for the per-report metrics"),
  finish: defineCommand("Finish", "Enter", "Finish the drawing", finishDrawing, { canRun: canFinishDrawing }),
  removePoint: defineCommand("", "Backspace", "Remove the drawing's last point", removeLastPoint, {
    canRun: () => state.drawing,
  }),
  cancel: defineCommand("Cancel", "Esc", "Clear the drawing, or else the span or the selection", cancelInput),
  next: defineQueueStep(1, "Next", "N", "Review the next item"),
  previous: defineQueueStep(-1, "Previous", "P", "Review the previous item"),
  accept: defineVerdict("accept", "R", "Verdict: a real target"),
  unsure: defineVerdict("unsure", "U", "Verdict: unsure, so it counts neither way"),
  reject: defineVerdict("reject", "F", "Verdict: not a target"),
  undo: defineHistoryStep("can_undo", "Undo", "Ctrl+Z", undoEdit),
  redo: defineHistoryStep("can_redo", "Redo", "Ctrl+Y", redoEdit),
  help: defineCommand("Help", "?", "Show this help", () => $("#help").showModal()),
};

const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", " ": "Space", Delete: "Del", Escape: "Esc" };
const AUTO_REPEAT_KEYS = ["←", "→", "N", "P"];
const TEXT_CONTROLS = "select, [type=search]";

function getKeyName(event) {
  const key = KEY_NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  // A Mac may have no Delete key, and many layouts need AltGr or Option for a bracket.
  if (key === "Backspace" && event.metaKey) return "Del";
  if ("[]".includes(key) && !event.metaKey) return key;
  if (event.altKey) return null;
  if (!event.ctrlKey && !event.metaKey) return key;
  return key === "Z" && event.shiftKey ? "Ctrl+Y" : `Ctrl+${key}`;
}

const isEnabled = (command) => command.canRun() && !(command.isEdit && state.drawing);

function runCommand(command, event) {
  if (command.isEdit && event.detail > 1) return;
  const item = displayedItem;
  enqueueTask(() => {
    if (state.drawing && [COMMANDS.delete, COMMANDS.undo].includes(command)) return removeLastPoint();
    return isEnabled(command) && command.run(event, item);
  });
}

function onKeyDown(event) {
  const key = getKeyName(event);
  if (state.drag) return key === "Esc" && setState({ drag: null });
  if (key === "Enter" && event.target.id === "zone-name") event.target.blur(); // and finish the drawing
  else if (event.target.matches(TEXT_CONTROLS)) return key === "Esc" && event.target.blur();
  const command = Object.values(COMMANDS).find((each) => each.key === key);
  const isActivation = ["Enter", "Space"].includes(key) && event.target.matches("button, [type=checkbox]");
  if (!command || isActivation || $("#help").open) return;
  event.preventDefault();
  if (!event.repeat || AUTO_REPEAT_KEYS.includes(key)) runCommand(command, event);
}

// Neither a button nor Plotly takes the focus from a text control.
function releaseFocus({ target }) {
  const focused = document.activeElement;
  if (focused.matches(TEXT_CONTROLS) && !focused.contains(target)) focused.blur();
}

function renderButtons() {
  for (const button of document.querySelectorAll("[data-command]")) {
    const command = COMMANDS[button.dataset.command];
    button.firstChild.textContent = typeof command.label === "string" ? command.label : command.label();
    button[command.isAlwaysVisible ? "disabled" : "hidden"] = !isEnabled(command);
    if (command.isPressed) button.ariaPressed = command.isPressed();
  }
}

function createButton(name) {
  const { key, help, hidesKey } = COMMANDS[name];
  const onclick = (event) => runCommand(COMMANDS[name], event);
  const properties = { onclick, title: help, ariaLabel: hidesKey ? help : null };
  const button = createElement("button", properties, "", hidesKey ? "" : createElement("kbd", {}, key));
  button.dataset.command = name;
  return button;
}

export function initCommands() {
  for (const container of document.querySelectorAll("[data-commands]")) {
    container.append(...container.dataset.commands.split(" ").map(createButton));
  }
  for (const { key, help } of Object.values(COMMANDS)) {
    $("#keys").append(createElement("dt", {}, createElement("kbd", {}, key)), createElement("dd", {}, help));
  }
  // A clicked button must not take the focus, or it would receive Enter and Space.
  addEventListener("mousedown", (event) => event.target.closest?.("button") && event.preventDefault());
  addEventListener("pointerdown", releaseFocus, true);
  addEventListener("keydown", onKeyDown);
  subscribe(["status", "selection", "drawing", "playing", "start", "item", "queueKind"], renderButtons);
}
