// Turns the page's data into descriptions of charts. plots.js draws them.
// A chart is {title, legend: [[name, colour]], marks, broken, breaks, figure()}, where figure() gives Plotly's input.
"use strict";

const GREYS = ["#8b949e", "#b1bac4", "#6e7681", "#c9d1d9", "#57606a", "#a39a8c", "#cfc6b8", "#7d7468"];
const DEVICE_CODE = "device code ";
const MOST_POINTS_WITH_MARKERS = 60;
const HOVER_WIDTH = 44;

// Plotly reads a few HTML tags in its texts.
function asText(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

// A night has the commit that it measured, which need not be the one that brought its signal.
function hover(index, marks, ...lines) {
  const night = DATA.nights[index];
  const mark = marks.find((each) => each.night === index);
  const about = mark ? [`▼ ${mark.cause}`.match(/.{1,48}(\s|$)|.{48}/g).slice(0, 3), `Measured at ${night.commit}`].flat()
    : [`${night.commit} ${night.subject}`.slice(0, HOVER_WIDTH)];
  return [night.day, ...about, ...lines].map(asText).join("<br>");
}

function brokenNights(variants) {
  return [...new Set(variants.flatMap((variant) => variant.broken))];
}

function isDeviceCode(part) {
  return part.startsWith(DEVICE_CODE);
}

// Host parts come first, then machine code and PTX. A part has one colour in every variant's chart.
const PARTS = [...new Set(DATA.variants.flatMap((variant) => variant.parts.map(([name]) => name)))].sort((a, b) =>
  isDeviceCode(a) - isDeviceCode(b) || a.includes("compute_") - b.includes("compute_") || inNaturalOrder(a, b));

function colourOf(part) {
  const number = PARTS.filter((other) => isDeviceCode(other) === isDeviceCode(part)).indexOf(part);
  return isDeviceCode(part) ? colourNumber(number) : GREYS[number % GREYS.length];
}

function sizeChart(variant, view) {
  const parts = variant.parts.filter(([, sizes]) => sizes.some(Boolean))
    .sort(([a], [b]) => PARTS.indexOf(a) - PARTS.indexOf(b))
    .map(([name, sizes]) => ({ name: name.replace(DEVICE_CODE, ""), sizes, colour: colourOf(name) }));
  const built = NIGHTS.filter((night) => variant.size[night] !== null);
  const marks = marksOf([variant], (signal) => signal.metric === "size");
  const figure = () => {
    const unit = unitFor(largest(variant.size), BYTES);
    const shape = built.length === 1 ? { type: "bar", width: 0.5 } : { stackgroup: "size", mode: "lines" };
    const withChange = (sizes, place) =>
      amount(sizes[built[place]], BYTES) + (place ? ` (${signedBytes(sizes[built[place]] - sizes[built[place - 1]])})` : "");
    const traces = parts.map(({ name, sizes, colour }) => ({
      ...shape, x: built, y: built.map((night) => sizes[night] / unit.size),
      text: built.map((night, place) => hover(night, marks, `${name}: ${withChange(sizes, place)}`, `total: ${withChange(variant.size, place)}`)),
      hoverinfo: "text", textposition: "none", marker: { color: colour }, line: { width: 1, color: colour }, fillcolor: colour,
    }));
    return { traces, unit };
  };
  // A chart that starts at zero hides a creep of a few percent, so its title and its legend tell the changes.
  const shown = built.filter((night) => night >= view.from && night <= view.until);
  const [first, last] = [shown[0], shown.at(-1)];
  const legend = parts.map(({ name, sizes, colour }) => {
    const growth = sizes[last] - sizes[first];
    return [shown.length ? `${name} ${amount(sizes[last], BYTES)}${growth ? ` (${signedBytes(growth)})` : ""}` : name, colour];
  });
  const percent = 100 * (variant.size[last] / variant.size[first] - 1);
  const change = shown.length > 1 ? `, ${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(1)}% since ${DATA.nights[first].day}` : "";
  const title = `${variant.name}: ${shown.length ? amount(variant.size[last], BYTES) + change : "not measured in this range"}`;
  return { title, legend: legend.reverse(), figure, marks, broken: brokenNights([variant]), breaks: [] };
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

function pointText(variant, point, marks) {
  const interval = point.low && point.high ? ` (${amount(point.low, SECONDS)} to ${amount(point.high, SECONDS)})` : "";
  const source = point.measured
    ? [`measured: ${amount(point.measured, SECONDS)}`, DATA.nights[point.night].machine.slice(0, HOVER_WIDTH)]
    : ["not timed: identical to its reference"];
  return hover(point.night, marks, variant.name, amount(point.value, SECONDS) + interval, ...source);
}

function timeTraces(variant, stretches, unit, marks) {
  const along = (pieces, pick) => pieces.flatMap((points) => [...points.map(pick), null]);
  const outlines = stretches.map((points) => [
    ...points.map((point) => [point.night, point.high || point.value]),
    ...points.map((point) => [point.night, point.low || point.value]).reverse(),
  ]);
  const hasMarkers = stretches.flat().length <= MOST_POINTS_WITH_MARKERS || stretches.some((points) => points.length === 1);
  return [
    {
      x: along(outlines, ([night]) => night), y: along(outlines, ([, value]) => value / unit.size),
      mode: "none", fill: "toself", fillcolor: variant.colour, opacity: 0.2, hoverinfo: "skip",
    },
    {
      x: along(stretches, (point) => point.night), y: along(stretches, (point) => point.value / unit.size),
      text: along(stretches, (point) => pointText(variant, point, marks)), hoverinfo: "text",
      mode: hasMarkers ? "lines+markers" : "lines", line: { width: 1.5, color: variant.colour }, marker: { size: 4 },
    },
  ];
}

// Returns one chart for each name that the variants have a line of these metrics for.
function timeCharts(variants, metrics, isWanted) {
  const lines = variants.flatMap((variant) => variant.times.map((line) => ({ variant, line })));
  const chosen = lines.filter(({ line }) => metrics.includes(line.metric) && isWanted(line.names));
  const groups = new Map();
  for (const item of chosen) {
    const key = `${item.line.name} ${metrics.indexOf(item.line.metric)}`;
    groups.set(key, [...(groups.get(key) ?? []), item]);
  }
  return [...groups.keys()].sort(inNaturalOrder).map((key) => timeChart(groups.get(key)));
}

function timeChart(group) {
  const { metric, name } = group[0].line;
  const variants = group.map(({ variant }) => variant);
  const marks = marksOf(variants, (signal) => signal.metric === metric && signal.name === name);
  const figure = () => {
    const stretches = group.map(({ line }) => stretchesOf(line));
    const unit = unitFor(largest(stretches.flat(2).map((point) => point.value)), SECONDS);
    const traces = variants.flatMap((variant, index) => timeTraces(variant, stretches[index], unit, marks));
    return { traces, unit };
  };
  return {
    title: { build_time: "A cold build", device_time: `${name}, on the device` }[metric] ?? name,
    legend: variants.map((variant) => [variant.name, variant.colour]),
    figure,
    marks,
    broken: brokenNights(variants),
    breaks: [...new Set(group.flatMap(({ line }) => line.breaks))],
  };
}
