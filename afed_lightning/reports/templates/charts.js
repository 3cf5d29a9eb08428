// Draws the charts that charts.py describes. Names reach the page through textContent alone.
"use strict";

const { charts, styles } = JSON.parse(document.getElementById("drawn").textContent);
const tip = document.getElementById("tip");
const hidden = new Set();
let showCollapsed = true;

const MARGIN = { top: 28, right: 14, bottom: 42, left: 48 };
const REACH = 30;
const SHAPES = {
  o: "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
  s: "M-4-4h8v8h-8z",
  D: "M0-5.5 5.5 0 0 5.5-5.5 0z",
  "^": "M0-5.5 5 4H-5z",
  v: "M0 5.5 5-4H-5z",
  "<": "M-5.5 0 4 5V-5z",
  ">": "M5.5 0-4 5V-5z",
  P: "M-1.7-5.5h3.4v3.8h3.8v3.4H1.7v3.8h-3.4V1.7h-3.8v-3.4h3.8z",
  x: "M-4-4 4 4M-4 4 4-4",
};

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function addSymbol(parent, style, x, y, state = "chosen") {
  return add(parent, "path", {
    class: `mark ${state}`,
    d: SHAPES[state === "collapsed" ? "x" : style.shape],
    transform: `translate(${x} ${y})`,
    fill: state === "chosen" ? style.colour : "#fff",
    stroke: style.colour,
    "stroke-width": state === "chosen" ? 0.5 : 1.5,
  });
}

function addLine(parent, style, points) {
  const dash = style.dash.map((length) => 2 * length).join(" ") || "none";
  add(parent, "polyline", { points: points.join(" "), fill: "none", stroke: style.colour, "stroke-width": 1.8, "stroke-dasharray": dash });
}

// A function from values to pixels, with `ticks` as [value, text].
function makeScale(axis, values, start, end, spacing) {
  let low = -0.4;
  let high = axis.names.length - 0.6;
  // Names are thinned until they have room, at about 7 pixels a letter.
  const longest = axis.names.reduce((most, name) => Math.max(most, name.length), 0);
  const every = axis.names.length > 12 ? Math.ceil((axis.names.length * (7 * longest + 24)) / Math.abs(end - start)) : 1;
  const ticks = axis.names.map((name, index) => [index, name]).filter(([index]) => index % every === Math.floor(every / 2));
  if (!axis.names.length) {
    low = values.reduce((a, b) => Math.min(a, b));
    high = values.reduce((a, b) => Math.max(a, b));
    const room = 0.04 * (high - (axis.from_zero ? 0 : low)) || 0.01;
    [low, high] = [axis.from_zero ? 0 : low - room, high + room];
    const rough = (high - low) / Math.max(3, Math.abs(end - start) / spacing);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= 0.8 * rough);
    const unit = axis.percent ? 100 : 1;
    const digits = Math.max(0, -Math.floor(Math.log10(step * unit) + 1e-9));
    for (let index = Math.ceil(low / step); index * step <= high; index++) {
      ticks.push([index * step, (index * step * unit).toFixed(digits) + (axis.percent ? "%" : "")]);
    }
  }
  const scale = (value) => start + ((value - low) / (high - low)) * (end - start);
  return Object.assign(scale, { ticks, high });
}

function drawAxes(svg, chart, x, y, box) {
  if (chart.x.limit !== null && chart.x.limit < x.high) {
    const edge = x(chart.x.limit);
    add(svg, "rect", { class: "allowed", x: box.left, y: box.top, width: edge - box.left, height: box.bottom - box.top });
    add(svg, "line", { class: "limit", x1: edge, x2: edge, y1: box.top, y2: box.bottom });
    const side = edge > box.right - 80 ? { x: edge - 5, "text-anchor": "end" } : { x: edge + 5 };
    add(svg, "text", { ...side, y: box.top + 13 }, `within ${chart.x.limit}`);
  }
  for (const [value, text] of x.ticks) {
    add(svg, "line", { class: "grid", x1: x(value), x2: x(value), y1: box.top, y2: box.bottom });
    add(svg, "text", { x: x(value), y: box.bottom + 17, "text-anchor": "middle" }, text);
  }
  for (const [value, text] of y.ticks) {
    add(svg, "line", { class: "grid", x1: box.left, x2: box.right, y1: y(value), y2: y(value) });
    add(svg, "text", { x: box.left - 7, y: y(value) + 4, "text-anchor": "end" }, text);
  }
  add(svg, "text", { class: "title", x: (box.left + box.right) / 2, y: box.bottom + 37, "text-anchor": "middle" }, chart.x.label);
  add(svg, "text", { class: "title", x: 0, y: 14 }, chart.y.label);
}

function drawSeries(svg, { label, style, marks }, x, y) {
  const group = add(svg, "g", { class: "series", "data-label": label });
  const joined = marks.filter((mark) => mark.state === "chosen" || mark.state === "line");
  const band = joined.filter((mark) => mark.state === "line" && mark.y_bar);
  const edge = (side) => band.map((mark) => [x(mark.x), y(mark.y_bar[side])]);
  if (band.length) add(group, "polygon", { points: [...edge(0), ...edge(1).reverse()].join(" "), fill: style.colour, opacity: 0.14 });
  addLine(group, style, joined.map((mark) => [x(mark.x), y(mark.y)]));
  const bar = { stroke: style.colour, opacity: 0.4 };
  for (const mark of marks.filter((mark) => mark.state !== "line" || marks.length === 1)) {
    if (mark.x_bar) add(group, "path", { ...bar, d: `M${x(mark.x_bar[0])} ${y(mark.y)}H${x(mark.x_bar[1])}` });
    if (mark.y_bar) add(group, "path", { ...bar, d: `M${x(mark.x)} ${y(mark.y_bar[0])}V${y(mark.y_bar[1])}` });
    addSymbol(group, style, x(mark.x), y(mark.y), mark.state);
  }
  return marks.map((mark) => ({ x: x(mark.x), y: y(mark.y), lines: mark.tip, label }));
}

function draw(holder) {
  const chart = charts[holder.dataset.chart];
  const { clientWidth: width, clientHeight: height } = holder;
  if (width < 2 * MARGIN.left || height < 2 * MARGIN.bottom) return;
  holder.replaceChildren();
  const svg = add(holder, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${chart.y.label} against ${chart.x.label}` });
  const series = chart.series
    .filter(({ label }) => !hidden.has(label))
    .map((one) => ({ ...one, marks: one.marks.filter((mark) => showCollapsed || mark.state !== "collapsed") }));
  const marks = series.flatMap((one) => one.marks);
  if (!marks.length) {
    add(svg, "text", { x: width / 2, y: height / 2, "text-anchor": "middle" }, "Everything in this chart is hidden.");
    return;
  }
  const box = { top: MARGIN.top, right: width - MARGIN.right, bottom: height - MARGIN.bottom, left: MARGIN.left };
  const x = makeScale(chart.x, marks.flatMap((mark) => [mark.x, ...(mark.x_bar ?? [])]), box.left, box.right, 80);
  const y = makeScale(chart.y, marks.flatMap((mark) => [mark.y, ...(mark.y_bar ?? [])]), box.bottom, box.top, 50);
  drawAxes(svg, chart, x, y, box);
  listen(svg, series.flatMap((one) => drawSeries(svg, one, x, y)));
}

// The nearest mark is shown, so that small marks need no exact aim.
function listen(svg, targets) {
  const ring = add(svg, "circle", { r: 9, fill: "none", stroke: "currentColor", visibility: "hidden" });
  const show = (target) => {
    tip.hidden = !target;
    ring.setAttribute("visibility", target ? "visible" : "hidden");
    highlight(svg, target?.label);
    if (!target) return;
    ring.setAttribute("transform", `translate(${target.x} ${target.y})`);
    tip.replaceChildren(...target.lines.map((line) => Object.assign(document.createElement("div"), { textContent: line })));
    const { left, top } = svg.getBoundingClientRect();
    tip.style.left = "0";
    const furthest = document.documentElement.clientWidth - tip.offsetWidth - 6;
    tip.style.left = `${Math.max(6, Math.min(left + target.x - tip.offsetWidth / 2, furthest))}px`;
    const above = top + target.y - tip.offsetHeight - 16;
    tip.style.top = `${above > 0 ? above : top + target.y + 16}px`;
  };
  const point = (event) => {
    const { left, top } = svg.getBoundingClientRect();
    const distance = (target) => Math.hypot(left + target.x - event.clientX, top + target.y - event.clientY);
    const nearest = targets.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    show(distance(nearest) < REACH ? nearest : null);
  };
  svg.addEventListener("pointermove", point);
  svg.addEventListener("pointerdown", point);
  svg.addEventListener("mouseleave", () => show(null));

  let place = -1;
  svg.tabIndex = 0;
  svg.addEventListener("blur", () => show(null));
  svg.addEventListener("keydown", ({ key }) => {
    const step = { ArrowRight: 1, ArrowLeft: targets.length - 1 }[key];
    if (step !== undefined) show(targets[(place = (place + step) % targets.length)]);
  });
}

function highlight(within, label) {
  for (const group of within.querySelectorAll(".series")) {
    group.classList.toggle("dimmed", label !== undefined && group.dataset.label !== label);
  }
}

const holders = document.querySelectorAll(".chart");
const buttons = document.querySelectorAll(".legend button");

function refresh() {
  for (const button of buttons) button.setAttribute("aria-pressed", !hidden.has(button.dataset.label));
  holders.forEach(draw);
}

for (const button of buttons) {
  const { label } = button.dataset;
  const key = add(button, "svg", { width: 30, height: 14 });
  addLine(key, styles[label], [[0, 7], [30, 7]]);
  addSymbol(key, styles[label], 15, 7);
  button.prepend(key);
  button.addEventListener("click", () => {
    if (!hidden.delete(label)) hidden.add(label);
    refresh();
  });
  button.addEventListener("dblclick", () => {
    const wasAlone = hidden.size === buttons.length - 1 && !hidden.has(label);
    hidden.clear();
    for (const other of buttons) if (!wasAlone && other !== button) hidden.add(other.dataset.label);
    refresh();
  });
  button.addEventListener("mouseenter", () => highlight(document, hidden.has(label) ? undefined : label));
  button.addEventListener("mouseleave", () => highlight(document));
}

for (const holder of document.querySelectorAll("[data-symbol]")) {
  addSymbol(add(holder, "svg", { width: 14, height: 14 }), styles[holder.dataset.symbol], 7, 7);
}

// On a narrow screen a row becomes a card, and each cell shows its own heading.
for (const table of document.querySelectorAll("table.wide")) {
  for (const cell of table.querySelectorAll("td:not([colspan])")) cell.dataset.heading = table.rows[0].cells[cell.cellIndex].textContent;
}

document.getElementById("collapsed")?.addEventListener("change", ({ target }) => {
  showCollapsed = target.checked;
  refresh();
});

document.getElementById("model")?.addEventListener("change", ({ target }) => {
  document.querySelectorAll(".detail").forEach((detail, index) => (detail.hidden = index !== target.selectedIndex));
});

addEventListener("scroll", () => (tip.hidden = true), { passive: true });
const resized = new ResizeObserver((entries) => entries.forEach(({ target }) => draw(target)));
holders.forEach(draw);
holders.forEach((holder) => resized.observe(holder));
