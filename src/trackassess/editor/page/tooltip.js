// The tooltip of both views. The server finds and describes the rows under the pointer.

import { $, createElement, createMuted, createSwatch, postJson, state, subscribe } from "./client.js";
import { buildClickRequest, formatTime, locatePointer } from "./views.js";

const HOVER_DELAY_MS = 200;
const POINTER_GAP_PX = 14;

let hover = null; // { view, event } while the pointer rests in a view
let hoverTimer;

const createEntry = ({ layer, title, time, state: rowState, position }) =>
  createElement(
    "p",
    {},
    createSwatch(layer),
    createElement("b", {}, title),
    rowState && ` ${rowState}`,
    createMuted(`${formatTime(time)} · ${position}`, "div"),
  );

async function showTooltip() {
  const requested = hover;
  const { view, event } = requested;
  const request = buildClickRequest(view, locatePointer(view, event));
  const { entries, omitted_count, position } = await postJson("tooltip", request);
  if (requested !== hover || !(entries.length || position)) return;
  const tooltip = $("#tooltip");
  tooltip.replaceChildren(
    ...(entries.length ? entries.map(createEntry) : [createMuted(position)]),
    omitted_count ? createMuted(`and ${omitted_count} more`) : "",
  );
  tooltip.hidden = false;
  const getOffset = (pointer, size, limit) =>
    `${Math.max(0, pointer + (pointer + POINTER_GAP_PX + size > limit ? -POINTER_GAP_PX - size : POINTER_GAP_PX))}px`;
  tooltip.style.left = getOffset(event.x, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = getOffset(event.y, tooltip.offsetHeight, innerHeight);
}

function setHover(newHover) {
  hover = newHover;
  $("#tooltip").hidden = true;
  clearTimeout(hoverTimer);
  if (hover && !state.playing) hoverTimer = setTimeout(showTooltip, HOVER_DELAY_MS);
}

export function initTooltip() {
  for (const view of [$("#plan"), $("#range")]) {
    const isHover = (event) => !event.buttons && event.target.matches(".nsewdrag");
    view.addEventListener("pointermove", (event) => setHover(isHover(event) ? { view, event } : null));
    view.addEventListener("pointerleave", () => setHover(null));
  }
  for (const type of ["pointerdown", "keydown"]) addEventListener(type, () => setHover(null), true);
  subscribe(["rendered"], () => setHover(hover && { ...hover }));
}
