// The page's entry point.

import { HttpError, postJson, runBusy, schedulePoll, setState, showMessage } from "./client.js";
import { initCommands } from "./commands.js";
import { initDragging } from "./dragging.js";
import { initPanels } from "./panels.js";
import { initTooltip } from "./tooltip.js";
import { centreWindow, getDefaultWindowLength, initTimeline, initViews } from "./views.js";

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof HttpError)) return;
  event.preventDefault();
  setState({ playing: false });
  if (event.reason.status) showMessage(event.reason.message, "error");
});

await runBusy(async () => {
  const [recording, status] = await Promise.all([postJson("recording"), postJson("status")]);
  setState({ recording });
  for (const init of [initPanels, initTimeline, initCommands]) init();
  const timeWindow = centreWindow(recording.initial_time, getDefaultWindowLength());
  setState({ ...timeWindow, status, revision: status.revision, bounds: recording.bounds, hidden: [] });
  await initViews();
  initDragging();
  initTooltip();
  document.body.dataset.ready = "";
  schedulePoll(0);
});
