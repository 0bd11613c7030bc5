// Draws the figures that Python defined, and runs the drill-down and the view of two trackers on one truth.
// Users' text only ever goes into textContent.

const getElement = (id) => document.getElementById(id);
const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

async function unpackJson(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const { figures, tables, drill, sameTruth } = await unpackJson(getElement("data").textContent);

const hiddenGroups = new Set(); // legend groups, which are trackers
const getVisibility = (data) => data.map((trace) => !hiddenGroups.has(trace.legendgroup));

// The image has the figure's present zoom and visible traces, and the legend and notes that the page shows outside it.
function saveImage(plot, { name, standaloneLayout }, format) {
  const layout = structuredClone({ ...plot.layout, ...standaloneLayout });
  const width = Math.max(plot.offsetWidth, 620);
  const options = { format, filename: name, width, height: layout.height, scale: format === "png" ? 2 : 1 };
  return Plotly.downloadImage({ data: plot.data, layout }, options);
}

function drawFigure(element, figure) {
  const makeSaveButton = (format) => ({
    name: `Save as ${format.toUpperCase()}`,
    icon: format === "png" ? Plotly.Icons.camera : Plotly.Icons.disk,
    click: (plot) => saveImage(plot, figure, format),
  });
  const modeBarButtons = [["zoom2d", "pan2d", "resetScale2d"], [makeSaveButton("png"), makeSaveButton("svg")]];
  const { data, layout } = structuredClone(figure); // Plotly mutates its arguments
  if ("sharedLegend" in element.dataset) getVisibility(data).forEach((visible, index) => (data[index].visible = visible));
  layout.modebar = { orientation: "v" };
  element.style.height = `${layout.height}px`;
  return Plotly.newPlot(element, data, layout, { displaylogo: false, modeBarButtons });
}

const findPendingPlots = () => queryAll("[data-figure]:not(.js-plotly-plot)").filter((element) => element.offsetWidth);
const drawNamedFigure = (element) => drawFigure(element, figures[element.dataset.figure]);

async function drawPendingPlots() {
  for (let next; (next = findPendingPlots()[0]); ) {
    await drawNamedFigure(next);
    await new Promise((resume) => setTimeout(resume)); // yield to the event loop, so that the page scrolls
  }
}

function resizePlots() {
  for (const plot of queryAll(".js-plotly-plot").filter((element) => element.offsetWidth)) {
    if (plot.layout.width !== plot.offsetWidth) Plotly.relayout(plot, { width: plot.offsetWidth });
  }
}

function createElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function createCaseButton(title, subtitle, note) {
  const button = createElement("button", "");
  button.append(createElement("b", title), createElement("span", subtitle), createElement("small", note));
  button.title = [title, subtitle, note].filter(Boolean).join(", ");
  return button;
}

let closeupRequestCount = 0;

// Shows the window `index` of the case `selected`, which is undefined if the tracker has none.
async function showCloseup(selected, index) {
  const request = ++closeupRequestCount;
  getElement("closeup").ariaBusy = true;
  const charts = selected?.closeups.length ? await unpackJson(selected.closeups[index]) : null;
  if (request !== closeupRequestCount) return; // another close-up was selected meanwhile
  getElement("closeup").hidden = !charts;
  getElement("case-caption").textContent = selected?.caption ?? "";
  getElement("closeup-note").textContent = charts?.[0].note ?? "";
  queryAll("#case-events button").forEach((button, row) => (button.ariaPressed = selected.events[row][1] === index));
  if (charts) await Promise.all([drawFigure(getElement("plan"), charts[0]), drawFigure(getElement("range-time"), charts[1])]);
  if (request === closeupRequestCount) getElement("closeup").ariaBusy = false;
}

function showCase(selected, button) {
  for (const each of getElement("cases").children) each.ariaPressed = each === button;
  const items = (selected?.events ?? []).map(([text, index]) => {
    const disabled = index >= selected.closeups.length;
    const suffix = disabled ? " (Not in this page: result.plot.case draws it.)" : "";
    const item = createElement("li", "");
    item.append(Object.assign(createElement("button", text + suffix), { disabled, onclick: () => showCloseup(selected, index) }));
    return item;
  });
  getElement("case-events").replaceChildren(...items);
  return showCloseup(selected, 0);
}

const filterCases = (metric, tracker) => drill.cases.filter((each) => each.metric === metric && each.tracker === tracker);

function showCases() {
  const metric = getElement("drill-metric").value;
  const cases = filterCases(metric, drill.trackers[getElement("drill-tracker").selectedIndex]);
  const buttons = cases.map((each) => {
    const button = createCaseButton(each.value, each.subject, each.dataset);
    button.classList.toggle("listed", !each.closeups.length);
    button.onclick = () => showCase(each, button);
    return button;
  });
  getElement("drill-note").textContent = cases.length ? drill.metrics[metric].description : "This tracker has no case to show.";
  getElement("cases").replaceChildren(...buttons);
  return showCase(cases[0], buttons[0]);
}

function openDrillDown({ metric, tracker }) {
  const selected = getElement("drill-tracker");
  getElement("drill-metric").value = metric;
  if (tracker !== undefined) selected.value = tracker;
  else if (!filterCases(metric, drill.trackers[selected.selectedIndex]).length) {
    selected.selectedIndex = Math.max(0, drill.trackers.findIndex((name) => filterCases(metric, name).length));
  }
  showCases();
}

const TRUTH_LINK_PREFIX = "#same-truth?"; // as in presentation/links.py
const trackerSelects = [getElement("first-tracker"), getElement("second-tracker")];
const getSelectedTrackers = () => trackerSelects.map((select) => sameTruth.trackers[select.selectedIndex]);
let truthRequestCount = 0;

function listGapTruths([a, b]) {
  const pair = a !== b && sameTruth.pairs.find(({ trackers }) => trackers.includes(a) && trackers.includes(b));
  return pair ? pair.truths.map(([index, reason]) => ({ entry: sameTruth.truths[index], reason })) : [];
}

// Shows the selected trackers on `entry`, by default their first truth. `time` is in seconds.
async function showTruth(entry = listGapTruths(getSelectedTrackers())[0]?.entry, time = NaN, missingText = "") {
  const trackers = getSelectedTrackers();
  const buttons = listGapTruths(trackers).map((each) => {
    const button = createCaseButton(`truth ${each.entry.truth}`, each.entry.dataset, each.reason);
    button.ariaPressed = each.entry === entry;
    button.onclick = () => selectTruth(each.entry);
    return button;
  });
  getElement("gap-truths").replaceChildren(...buttons);
  const request = ++truthRequestCount;
  getElement("truth-charts").ariaBusy = true;
  const charts = entry ? await unpackJson(entry.charts) : [];
  if (request !== truthRequestCount) return; // another truth was selected meanwhile
  const descriptions = new Map(entry?.descriptions);
  const emptyText = trackers[0] === trackers[1] ? "Choose two different trackers." : "The page lists no truth for these two trackers.";
  getElement("truth-caption").textContent = entry
    ? [`Truth ${entry.truth} in ${entry.dataset}:`, ...trackers.map((name) => descriptions.get(name)), charts[0].note].join(" ")
    : missingText || emptyText;
  const groups = trackerSelects.map((select) => sameTruth.legend_groups[select.selectedIndex]);
  const drawings = [getElement("truth-errors"), getElement("truth-plan")].map((element) => {
    const chart = charts.pop(); // a result without positions has no plan view
    element.parentElement.hidden = !chart;
    if (!chart) return null;
    element.previousElementSibling.textContent = chart.title;
    chart.data = chart.data.filter(({ legendgroup }) => legendgroup === undefined || groups.includes(legendgroup));
    if (chart.layout.yaxis2) chart.layout.yaxis2.range[0] = groups.length - 0.6; // one row for each tracker
    if (chart.layout.yaxis2 && Number.isFinite(time)) chart.layout.shapes = [buildTimeMark(time, entry.is_dated)];
    return drawFigure(element, chart);
  });
  await Promise.all(drawings);
  if (request === truthRequestCount) getElement("truth-charts").ariaBusy = false;
}

function buildTimeMark(seconds, isDated) {
  const x = isDated ? new Date(1000 * seconds).toJSON()?.slice(0, -1) : seconds;
  const line = { color: "#5b6776", width: 1, dash: "dash" };
  return { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line, name: "linked time", showlegend: true };
}

// Also writes the selection to the URL, so that it can be copied and survives a reload.
function selectTruth(entry = listGapTruths(getSelectedTrackers())[0]?.entry) {
  const [a, b] = getSelectedTrackers();
  const query = entry && new URLSearchParams({ dataset: entry.dataset, truth: entry.truth, a, b });
  history.replaceState(null, "", query ? TRUTH_LINK_PREFIX + query : "#same-truth");
  return showTruth(entry);
}

function openTruthLink() {
  if (!location.hash.startsWith(TRUTH_LINK_PREFIX)) return null;
  const { dataset, truth, a, b, time } = Object.fromEntries(new URLSearchParams(location.hash.slice(TRUTH_LINK_PREFIX.length)));
  [a, b].forEach((name, index) => {
    if (sameTruth.trackers.includes(name)) trackerSelects[index].selectedIndex = sameTruth.trackers.indexOf(name);
  });
  const hasTrackers = (entry) => a !== b && [a, b].every((name) => new Map(entry.descriptions).has(name));
  const entry = sameTruth.truths.find((each) => each.dataset === dataset && each.truth === truth && hasTrackers(each));
  getElement("same-truth").scrollIntoView();
  const missingText = `This page has no view of ${a} and ${b} on truth ${truth} in ${dataset}. In Python, result.plot.same_truth draws any truth.`;
  return showTruth(entry ?? null, parseFloat(time), missingText);
}

function toggleTracker({ group }) {
  if (!hiddenGroups.delete(group)) hiddenGroups.add(group);
  for (const button of queryAll("[data-group]")) button.ariaPressed = !hiddenGroups.has(button.dataset.group);
  for (const plot of queryAll("[data-shared-legend].js-plotly-plot")) Plotly.restyle(plot, { visible: getVisibility(plot.data) });
}

function downloadTable({ table, suffix }) {
  const href = URL.createObjectURL(new Blob([tables[table][suffix]], { type: "text/plain" }));
  Object.assign(document.createElement("a"), { href, download: `${table}.${suffix}` }).click();
  URL.revokeObjectURL(href);
}

for (const button of queryAll("[data-table]")) button.onclick = () => downloadTable(button.dataset);
for (const button of queryAll("[data-group]")) button.onclick = () => toggleTracker(button.dataset);
for (const selector of queryAll(".chart-selector")) {
  const select = selector.querySelector("select");
  select.onchange = () => {
    queryAll(".option", selector).forEach((option, index) => (option.hidden = index !== select.selectedIndex));
    resizePlots();
    drawPendingPlots();
  };
}

let resizeTimer;
addEventListener("resize", () => {
  clearTimeout(resizeTimer);
  resizeTimer = setTimeout(resizePlots, 150);
});
// Printing uses one fixed layout, independent of the window's width.
addEventListener("beforeprint", () => {
  document.body.classList.add("printing");
  for (const collapsed of queryAll("details")) collapsed.open = true;
  findPendingPlots().forEach(drawNamedFigure);
  resizePlots();
});
addEventListener("afterprint", () => {
  document.body.classList.remove("printing");
  resizePlots();
});

if (drill) {
  for (const link of queryAll("[data-metric]")) link.onclick = () => openDrillDown(link.dataset);
  getElement("drill-metric").onchange = getElement("drill-tracker").onchange = showCases;
  await showCases();
}
if (sameTruth) {
  for (const select of trackerSelects) select.onchange = () => selectTruth();
  addEventListener("hashchange", openTruthLink);
  for (const link of queryAll(`a[href^="${TRUTH_LINK_PREFIX}"]`)) {
    link.addEventListener("click", () => link.hash === location.hash && openTruthLink()); // no hashchange follows
  }
  trackerSelects[1].selectedIndex = 1;
  await (openTruthLink() ?? showTruth());
}
await drawPendingPlots();
document.body.dataset.ready = "";
