"use strict";

const charts = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const picker = byId("conversation");

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const whole = (value) => Math.round(value).toLocaleString("en-US");
const dollars = (value) => `$${value.toLocaleString("en-US", { minimumFractionDigits: 4 })}`;

// Charts

const shown = () => charts[picker.value];
const formatOf = (id) => (id === "cost" && shown().priced ? dollars : whole);
const fireAt = (cleared) => (cleared === null ? "" : `Fire: cleared ${whole(cleared)} tokens`);

function axis(title, options) {
  return {
    title: { text: title, standoff: 10, font: { size: 13 } },
    gridcolor: colour("rule"),
    zerolinecolor: colour("unpruned"),
    automargin: true,
    fixedrange: true,
    ...options,
  };
}

function traces(id) {
  const { calls, cleared, [id]: pairs } = shown();
  const format = formatOf(id);
  const line = (side, name, shade, notes) => ({
    x: calls,
    y: pairs.map((pair) => pair[side]),
    text: pairs.map((pair, index) => [format(pair[side]), notes[index]].filter(Boolean).join("<br>")),
    name,
    mode: calls.length > 1 ? "lines" : "markers",
    line: { color: colour(shade), width: 2 },
    hovertemplate: "%{text}",
  });
  const fired = [...calls.keys()].filter((index) => cleared[index] !== null);
  const fires = {
    x: fired.map((index) => calls[index]),
    y: fired.map((index) => pairs[index][1]),
    name: "Fire",
    mode: "markers",
    marker: { color: colour("fire"), size: fired.length > 100 ? 5 : 9, symbol: "triangle-up" },
    // Plotly would add the nearest marker to any call's tooltip, so the line tells of its own fires.
    hoverinfo: "skip",
  };
  return [line(0, "Without pruning", "unpruned", []), line(1, "With pruning", "pruned", cleared.map(fireAt)), fires];
}

function draw(id, title, options) {
  const { calls, estimated, sentences } = shown();
  byId(`${id}-sentence`).textContent = sentences[id];
  Plotly.react(
    id,
    traces(id),
    {
      paper_bgcolor: colour("panel"),
      plot_bgcolor: colour("panel"),
      font: { family: "system-ui, sans-serif", size: 13, color: colour("quiet") },
      hovermode: "x unified",
      hoverdistance: -1,
      hoverlabel: { bgcolor: colour("panel"), font: { color: colour("ink") } },
      dragmode: false, // or a swipe would zoom the chart and not scroll the page
      legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
      margin: { l: 10, r: 10, t: 36, b: 10 },
      xaxis: axis("Call", {
        showgrid: false,
        zeroline: false,
        dtick: calls.length < 8 ? 1 : undefined,
        hoverformat: ",d",
        unifiedhovertitle: { text: "Call %{x:,d}" },
      }),
      yaxis: axis(estimated ? `${title} (estimated)` : title, { rangemode: "tozero", ...options }),
    },
    { responsive: true, displayModeBar: false },
  );
  byId(id).ariaValueMin = calls[0];
  byId(id).ariaValueMax = calls.at(-1);
  moveTo(byId(id), 0);
}

function drawConversation() {
  byId("charted").textContent = byId(`row-${picker.value}`).dataset.name;
  draw("context", "Tokens");
  if (shown().priced) draw("cost", "US dollars", { tickformat: "$,~r" });
  else draw("cost", "Uncached-token equivalents");
}

// The choice is kept in the history entry, so that Back restores it with its charts.
function drawChoiceInHistory() {
  if (Object.hasOwn(charts, history.state?.row)) picker.value = history.state.row;
  drawConversation();
}

picker.addEventListener("change", () => {
  history.replaceState({ row: picker.value }, "");
  drawConversation();
});
addEventListener("popstate", drawChoiceInHistory);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawConversation);
for (const link of document.querySelectorAll("a[data-conversation]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    history.replaceState({ row: picker.value }, "");
    history.pushState({ row: link.dataset.conversation }, "");
    drawChoiceInHistory();
    byId("by-call").scrollIntoView();
    picker.focus({ preventScroll: true });
  });
}

// A finger is wider than a call, so a tap near a fire means that fire.

const FINGER_PIXELS = 18;

for (const chart of document.querySelectorAll(".chart")) {
  let isTouch = false;
  chart.addEventListener("pointerdown", (event) => (isTouch = event.pointerType === "touch"));
  chart.addEventListener("click", (event) => {
    if (!isTouch) return;
    const { calls, cleared } = shown();
    const { left, width } = chart.querySelector(".nsewdrag").getBoundingClientRect();
    const [first, last] = chart.layout.xaxis.range;
    const distance = (call) => Math.abs(left + (width * (call - first)) / (last - first) - event.clientX);
    const near = calls.filter((call, index) => cleared[index] !== null && distance(call) <= FINGER_PIXELS);
    if (near.length) Plotly.Fx.hover(chart, { xval: near.sort((a, b) => distance(a) - distance(b))[0] });
  });
}

// Reading a chart by keyboard

function moveTo(chart, index) {
  const { calls, cleared, [chart.id]: pairs } = shown();
  const [unpruned, pruned] = pairs[index].map(formatOf(chart.id));
  chart.dataset.index = index;
  chart.ariaValueNow = calls[index];
  chart.ariaValueText =
    `Call ${calls[index]}: ${unpruned} without pruning, ${pruned} with. ${fireAt(cleared[index])}`.trim();
}

function indexAfter(key, index) {
  const { cleared } = shown();
  const last = cleared.length - 1;
  const orStay = (found) => (found < 0 ? index : found);
  return {
    ArrowLeft: Math.max(0, index - 1),
    ArrowRight: Math.min(last, index + 1),
    Home: 0,
    End: last,
    PageUp: orStay(cleared.findLastIndex((tokens, at) => tokens !== null && at < index)),
    PageDown: orStay(cleared.findIndex((tokens, at) => tokens !== null && at > index)),
  }[key];
}

for (const chart of document.querySelectorAll(".chart")) {
  const showTooltip = () => Plotly.Fx.hover(chart, { xval: shown().calls[chart.dataset.index] });
  chart.addEventListener("focus", () => chart.matches(":focus-visible") && showTooltip());
  chart.addEventListener("blur", () => Plotly.Fx.unhover(chart));
  chart.addEventListener("keydown", (event) => {
    const index = indexAfter(event.key, Number(chart.dataset.index));
    if (index === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    moveTo(chart, index);
    showTooltip();
  });
}

// Sorting the conversations

const table = byId("conversations");
for (const button of table.tHead.querySelectorAll("button")) {
  const heading = button.parentElement;
  button.addEventListener("click", () => {
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    for (const each of heading.parentElement.cells) each.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const body = table.tBodies[0];
    const rows = [...body.rows].map((row) => ({ row, value: Number(row.cells[heading.cellIndex].dataset.sort) }));
    rows.sort((a, b) => sign * (a.value - b.value));
    for (const { row } of rows) body.append(row);
  });
}

// Copying

for (const button of document.querySelectorAll("button[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = byId(button.dataset.copy);
    let result = "Copied";
    try {
      await navigator.clipboard.writeText(source.textContent);
    } catch {
      // A page that is served over plain HTTP has no clipboard, but may still copy a selection.
      getSelection().selectAllChildren(source);
      if (!document.execCommand("copy")) result = "Selected";
    }
    button.textContent = byId("status").textContent = result;
    setTimeout(() => {
      button.textContent = "Copy";
      byId("status").textContent = "";
    }, 2000);
  });
}

drawChoiceInHistory();
