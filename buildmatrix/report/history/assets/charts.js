// Turns the page's data into descriptions of charts. page.js places and draws them.
// A chart is {title, legend: [[name, colour]], signals, broken, figure()}, where figure() gives Plotly's input.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const NIGHTS = DATA.nights.map((_, index) => index);
const PALETTE = ["#4c8bd6", "#f28e2b", "#3aa876", "#b07aa1", "#d4b11e", "#2fb4c2", "#e8789a", "#9c755f", "#8c7ae6", "#8ab833"];
const GREYS = ["#8b949e", "#b1bac4", "#6e7681", "#c9d1d9", "#57606a"];
const COVER_COLOURS = ["#d1453b", "#f28e2b", "#4c8bd6", "#3aa876"];
const SECONDS = [["ns", 1e-9], ["µs", 1e-6], ["ms", 1e-3], ["s", 1]];
const BYTES = [["B", 1], ["kB", 1e3], ["MB", 1e6], ["GB", 1e9]];
const DEVICE_CODE = "device code ";
const MOST_POINTS_WITH_MARKERS = 60;

DATA.variants.forEach((variant, number) => Object.assign(variant, { number, colour: PALETTE[number % PALETTE.length] }));

// Plotly reads a few HTML tags in its texts.
function asText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function unitFor(value, units) {
  const [name, size] = units.findLast(([, size]) => size <= value) ?? units[0];
  return { name, size };
}

function amount(value, units) {
  const unit = unitFor(value, units);
  return `${Number((value / unit.size).toPrecision(4))} ${unit.name}`;
}

function largest(values) {
  return values.reduce((most, value) => (value > most ? value : most), 0);
}

function hover(index, ...lines) {
  const night = DATA.nights[index];
  night.heading ??= `${night.commit}, ${asText(night.day)}<br>${asText(night.subject.slice(0, 44))}`;
  return [night.heading, ...lines.map(asText)].join("<br>");
}

function marks(variants, isAbout) {
  const numbers = new Set(variants.map((variant) => variant.number));
  const signals = DATA.signals.filter((signal) => numbers.has(signal.variant) && isAbout(signal));
  return {
    signals: signals.filter((signal, index) => signal.night !== signals[index - 1]?.night), // one for each report
    broken: [...new Set(variants.flatMap((variant) => variant.broken))],
  };
}

// A part has one colour in every variant's chart.
function colourOf(part) {
  const isDeviceCode = part.startsWith(DEVICE_CODE);
  const names = new Set(DATA.variants.flatMap((variant) => variant.parts.map(([name]) => name)));
  const colours = isDeviceCode ? PALETTE : GREYS;
  return colours[[...names].filter((name) => name.startsWith(DEVICE_CODE) === isDeviceCode).indexOf(part) % colours.length];
}

// A chart that starts at zero hides a creep of a few percent, so its title tells it.
function growth(sizes) {
  const percent = 100 * (sizes.at(-1) / sizes[0] - 1);
  const change = `, ${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(1)}% since its first night`;
  return amount(sizes.at(-1), BYTES) + (sizes.length > 1 ? change : "");
}

function sizeChart(variant) {
  const isDeviceCode = ([name]) => name.startsWith(DEVICE_CODE);
  const parts = [
    ...variant.parts.filter((part) => !isDeviceCode(part)).map(([name, sizes]) => [name, sizes, colourOf(name)]),
    ...variant.parts.filter(isDeviceCode).map(([name, sizes]) => [name.slice(DEVICE_CODE.length), sizes, colourOf(name)]),
  ].filter(([, sizes]) => sizes.some(Boolean));
  const figure = () => {
    const unit = unitFor(largest(variant.size), BYTES);
    const built = NIGHTS.filter((night) => variant.size[night] !== null);
    const shape = built.length === 1 ? { type: "bar", width: 0.5 } : { stackgroup: "size", mode: "lines" };
    const traces = parts.map(([name, sizes, colour]) => ({
      ...shape, x: built, y: built.map((night) => sizes[night] / unit.size),
      text: built.map((night) => hover(night, `${name}: ${amount(sizes[night], BYTES)}`, `total: ${amount(variant.size[night], BYTES)}`)),
      hoverinfo: "text", textposition: "none", marker: { color: colour }, line: { width: 1, color: colour }, fillcolor: `${colour}b0`,
    }));
    return { traces, yaxis: { ticksuffix: ` ${unit.name}`, rangemode: "tozero" } };
  };
  const legend = parts.map(([name, , colour]) => [name, colour]).reverse();
  const title = `${variant.name}: ${growth(variant.size.filter(Boolean))}`;
  return { title, legend, figure, ...marks([variant], (signal) => signal.metric === "size") };
}

// Returns a line's points in stretches, each of which is one chain of ratios.
function stretchesOf(line) {
  const numbers = new Float32Array(Uint8Array.from(atob(line.packed), (letter) => letter.charCodeAt(0)).buffer);
  const breaks = new Set(line.breaks);
  const stretches = [[]];
  for (const night of NIGHTS) {
    const [value, low, high, measured] = numbers.subarray(4 * night, 4 * night + 4);
    if (breaks.has(night)) stretches.push([]);
    if (!Number.isNaN(value)) stretches.at(-1).push({ night, value, low, high, measured });
  }
  return stretches;
}

function pointText(variant, point) {
  const interval = point.low && point.high ? ` (${amount(point.low, SECONDS)} to ${amount(point.high, SECONDS)})` : "";
  const source = point.measured
    ? [`measured: ${amount(point.measured, SECONDS)}`, DATA.nights[point.night].machine.slice(0, 44)]
    : ["not timed: identical to its reference"];
  return hover(point.night, variant.name, amount(point.value, SECONDS) + interval, ...source);
}

function timeTraces(variant, stretches, unit) {
  const along = (pieces, pick) => pieces.flatMap((points) => [...points.map(pick), null]);
  const outlines = stretches.map((points) => [
    ...points.map((point) => [point.night, point.high || point.value]),
    ...points.map((point) => [point.night, point.low || point.value]).reverse(),
  ]);
  const hasMarkers = stretches.flat().length <= MOST_POINTS_WITH_MARKERS || stretches.some((points) => points.length === 1);
  return [
    {
      x: along(outlines, ([night]) => night), y: along(outlines, ([, value]) => value / unit.size),
      mode: "none", fill: "toself", fillcolor: `${variant.colour}30`, hoverinfo: "skip",
    },
    {
      x: along(stretches, (point) => point.night), y: along(stretches, (point) => point.value / unit.size),
      text: along(stretches, (point) => pointText(variant, point)), hoverinfo: "text",
      mode: hasMarkers ? "lines+markers" : "lines", line: { width: 1.5, color: variant.colour }, marker: { size: 4 },
    },
  ];
}

// Returns one chart for each name that the variants have a line of these metrics for.
function timeCharts(variants, metrics, isWanted) {
  const lines = variants.flatMap((variant) => variant.times.map((line) => ({ variant, line })));
  const chosen = lines.filter(({ line }) => metrics.includes(line.metric) && isWanted(line.name));
  const groups = new Map();
  for (const item of chosen) {
    const key = `${item.line.name} ${metrics.indexOf(item.line.metric)}`;
    groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  return [...groups.keys()].sort().map((key) => timeChart(groups.get(key)));
}

function timeChart(group) {
  const { metric, name } = group[0].line;
  const variants = group.map(({ variant }) => variant);
  const figure = () => {
    const stretches = group.map(({ line }) => stretchesOf(line));
    const unit = unitFor(largest(stretches.flat(2).map((point) => point.value)), SECONDS);
    const traces = variants.flatMap((variant, index) => timeTraces(variant, stretches[index], unit));
    return { traces, yaxis: { ticksuffix: ` ${unit.name}`, rangemode: "tozero" } };
  };
  return {
    title: { build_time: "A cold build", device_time: `${name}, on the device` }[metric] ?? name,
    legend: variants.map((variant) => [variant.name, variant.colour]),
    figure,
    ...marks(variants, (signal) => signal.metric === metric && signal.name === name),
  };
}

function coverChart(variant) {
  const figure = () => {
    const count = COVER_COLOURS.length;
    const trace = {
      type: "heatmap", x: NIGHTS, y: variant.cover.map(([gpu]) => asText(gpu)), z: variant.cover.map(([, levels]) => levels),
      text: variant.cover.map(([gpu, levels]) => levels.map((level, night) => hover(night, `${gpu}: ${DATA.coverLevels[level]}`))),
      hoverinfo: "text", hoverongaps: false, showscale: false, ygap: 2, zmin: -0.5, zmax: count - 0.5,
      colorscale: COVER_COLOURS.flatMap((colour, level) => [[level / count, colour], [(level + 1) / count, colour]]),
    };
    return { traces: [trace], yaxis: { type: "category", showgrid: false, dtick: 1, tickfont: { size: 10 } } };
  };
  const legend = DATA.coverLevels.map((level, rank) => [level, COVER_COLOURS[rank]]).reverse();
  return { title: variant.name, legend, figure, ...marks([variant], (signal) => ["coverage", "hazard"].includes(signal.metric)) };
}
