// The tab's state, its notifications, and its requests to the server, which holds the truth.

export const state = {
  recording: null, // RecordingInfo in messages.py
  status: null, // Status in messages.py
  revision: null, // the last revision that this tab has shown; the server rejects edits of an older one
  time: 0, // seconds
  start: 0, // the visible time window, in seconds
  end: 0,
  bounds: null, // the plan view's [west, east, south, north]
  hidden: [], // layer keys
  selection: [], // [{ layer, id }]
  span: null, // { from, to }, which limits a tag, a copy or a deletion
  drawing: null, // { action, prompt, points, ... } while clicks in the plan view add points
  drag: null, // { row, handle, offset } while the pointer holds a handle
  playing: false,
  queueKind: null, // of the open review queue
  item: null, // the item under review
  rendered: null, // FiguresResponse in messages.py, and the `item`, as of the last rendered figures
  busyCount: 0,
};

const subscriptions = [];

export const subscribe = (keys, listener) => subscriptions.push({ keys, listener });

export function setState(changes) {
  Object.assign(state, changes);
  for (const { keys, listener } of subscriptions) if (keys.some((key) => key in changes)) listener();
}

// An end that is not marked yet is the current time.
export const getMarkedSpan = () =>
  state.span && [state.span.from ?? state.time, state.span.to ?? state.time].sort((a, b) => a - b);

export const isSameObject = (a, b) => a.layer === b.layer && a.id === b.id;

export const isSelected = (object) => state.selection.some((each) => isSameObject(each, object));

export const $ = (selector) => document.querySelector(selector);

// Strings are appended as text nodes, so ids and file names cannot become markup.
export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createMuted = (text, tag = "span") => createElement(tag, { className: "muted" }, text);

export const getLayer = (key) => state.recording.layers.find((layer) => layer.key === key);

export const createSwatch = (layerKey) =>
  createElement("span", { className: "swatch", style: `background: ${getLayer(layerKey).colour}` });

const MESSAGE_TIMEOUT_MS = { info: 4000, error: 9000 };
let messageTimer;

export function showMessage(text, level = "info") {
  Object.assign($("#message"), { textContent: text, hidden: false, className: level });
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => ($("#message").hidden = true), MESSAGE_TIMEOUT_MS[level]);
}

// The alert stays until its button, if it has one, is pressed.
function showAlert(text, buttonLabel, onConfirm) {
  $("#alarm").hidden = false;
  $("#alarm span").textContent = text;
  Object.assign($("#alarm button"), { textContent: buttonLabel, hidden: !buttonLabel });
  $("#alarm button").onclick = () => {
    $("#alarm").hidden = true;
    onConfirm();
  };
}

// `body[data-busy]` tells assistive technology and tests that a task is pending.
export async function runBusy(task) {
  const addToCount = (delta) => document.body.toggleAttribute("data-busy", (state.busyCount += delta) > 0);
  addToCount(1);
  try {
    return await task();
  } finally {
    addToCount(-1);
  }
}

let lastTask = Promise.resolve();

// Run tasks in submission order, so that each key press sees the effect of the previous one.
export function enqueueTask(task) {
  const result = runBusy(() => lastTask.then(task));
  lastTask = result.catch(() => {});
  return result;
}

export class HttpError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

let isDisconnected = false;

// `route` is relative, so the request carries the token in the page's own URL.
export async function postJson(route, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = isDisconnected
    ? null
    : await fetch(route, { ...options, body: JSON.stringify(body) }).catch(() => null);
  // A restarted server has a new token, and responds with 403.
  if (!response || response.status === 403) {
    isDisconnected = true;
    showAlert(
      "The editor has stopped. Every confirmed edit is saved. To resume, run the same command and use the new " +
        "address that it prints. You can close this tab.",
    );
    throw new HttpError("The editor has stopped, so the edit was not confirmed.", 0);
  }
  if (!response.ok) throw new HttpError(await response.text(), response.status);
  return response.json();
}

let pendingEditCount = 0;

// Resolve to EditResponse in messages.py, or to null if the edit is refused. `fields` are those of EditRequest.
export async function sendEdit(action, fields = {}) {
  const { revision, selection, time } = state;
  pendingEditCount += 1;
  try {
    const request = { revision, action, selection, time, span: getMarkedSpan(), ...fields };
    const response = await postJson("edit", request);
    const { message, status, selection: newSelection } = response;
    showMessage(message);
    setState({ revision: status.revision, selection: newSelection, span: null, status });
    return response;
  } catch (error) {
    if (!(error instanceof HttpError)) throw error;
    showMessage(error.message, "error");
    return null;
  } finally {
    pendingEditCount -= 1;
    schedulePoll(0);
  }
}

const POLL_INTERVAL_MS = { pending: 150, idle: 1500 };
let pollTimer;

export function schedulePoll(delayMs) {
  clearTimeout(pollTimer);
  if (!isDisconnected) pollTimer = setTimeout(pollStatus, delayMs);
}

async function pollStatus() {
  const { revision } = state;
  const status = await postJson("status").catch(() => null);
  if (status && !pendingEditCount && revision === state.revision) {
    if (status.revision !== revision) {
      const text = `Another tab has changed the truth. ${status.last_edit} Editing in this tab is paused.`;
      showAlert(text, "Resume in this tab", () => setState({ revision: status.revision }));
    }
    if (JSON.stringify(status) !== JSON.stringify(state.status)) setState({ status });
  }
  schedulePoll(POLL_INTERVAL_MS[state.status.pending ? "pending" : "idle"]);
}
