// Applies the filters, and draws each chart when it first comes into view, so that a long history opens at once.
"use strict";

const MOST_REPORT_LINKS = 3;
const PIXELS_PER_TICK = 120;
const variantFilter = document.getElementById("variant");
const benchmarkFilter = document.getElementById("benchmark");
const waiting = new Map();
let drawing = PLOTLY_IS_LOADED;
const observer = new IntersectionObserver(drawThoseInView, { rootMargin: "200px" });

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

function commitAxis(first, last, width) {
  const step = Math.max(1, Math.ceil((last - first + 1) / (width / PIXELS_PER_TICK)));
  const tickvals = NIGHTS.filter((night) => night >= first && night <= last && (night - first) % step === step >> 1);
  return { tickvals, ticktext: tickvals.map((night) => `${DATA.nights[night].commit}<br>${asText(DATA.nights[night].day)}`) };
}

function layoutFor(chart, yaxis, width) {
  const overNight = (x0, x1) => ({ x0, x1, yref: "paper", y0: 0, y1: 1 });
  const signal = themeColour("signal");
  return {
    margin: { l: 10, r: 10, t: 22, b: 40 }, showlegend: false, barmode: "stack", hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must be able to scroll the page
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", font: { size: 11, color: themeColour("quiet") },
    hoverlabel: { align: "left", bgcolor: themeColour("card"), font: { color: themeColour("text") } },
    xaxis: { ...commitAxis(0, NIGHTS.length - 1, width), range: [-0.5, NIGHTS.length - 0.5], tickangle: 0, showgrid: false, zeroline: false },
    yaxis: { automargin: true, gridcolor: themeColour("line"), zerolinecolor: themeColour("line"), ...yaxis },
    shapes: [
      ...chart.broken.map((night) => ({ type: "rect", ...overNight(night - 0.5, night + 0.5), fillcolor: "#8b949e50", line: { width: 0 } })),
      ...chart.signals.map(({ night }) => ({ type: "line", ...overNight(night, night), line: { color: signal, width: 1, dash: "dot" } })),
    ],
    annotations: chart.signals.map(({ night, text }) => ({
      x: night, y: 1, yref: "paper", yanchor: "bottom", text: "▼", hovertext: asText(text),
      showarrow: false, captureevents: true, font: { size: 14, color: signal },
    })),
  };
}

async function draw(plot, chart) {
  const { traces, yaxis } = chart.figure();
  await Plotly.newPlot(plot, traces, layoutFor(chart, yaxis, plot.clientWidth), { displayModeBar: false, responsive: true });
  plot.on("plotly_clickannotation", ({ index }) => location.assign(chart.signals[index].report));
  plot.on("plotly_relayout", (change) => {
    if ("xaxis.tickvals" in change) return;
    const [from, to] = plot.layout.xaxis.range;
    const axis = commitAxis(Math.max(0, Math.ceil(from)), Math.floor(to), plot.clientWidth);
    Plotly.relayout(plot, { "xaxis.tickvals": axis.tickvals, "xaxis.ticktext": axis.ticktext });
  });
}

// One chart at a time, with a pause between, so that the page answers while it draws.
function drawThoseInView(entries) {
  for (const { target } of entries.filter((entry) => entry.isIntersecting && waiting.has(entry.target))) {
    const chart = waiting.get(target);
    waiting.delete(target);
    drawing = drawing.then(nextFrame).then(() => target.isConnected && draw(target, chart)).catch(reportError);
  }
}

function nextFrame() {
  return new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

function figureOf(chart) {
  const plot = element("div", { className: "plot" });
  waiting.set(plot, chart);
  observer.observe(plot);
  const legend = chart.legend.map(([name, colour]) => element("span", { style: `--swatch: ${colour}` }, name));
  const links = chart.signals.slice(-MOST_REPORT_LINKS).map(({ report, night, text }) =>
    element("a", { href: report }, `▼ ${DATA.nights[night].commit}: ${text}`));
  return element("figure", {},
    element("figcaption", {}, chart.title), plot,
    element("div", { className: "legend" }, ...legend), element("div", { className: "reports" }, ...links));
}

function fill(id, charts) {
  const section = document.getElementById(id);
  section.querySelector(".charts").replaceChildren(...charts.map(figureOf));
  section.querySelector(".empty").hidden = charts.length > 0;
}

function filterEvents(isBenchmarkWanted) {
  const events = [...document.querySelectorAll(".event")];
  for (const event of events) {
    const items = [...event.querySelectorAll("[data-variant]")];
    for (const item of items) {
      const { variant, benchmark } = item.dataset;
      const isVariantWanted = !variant || !variantFilter.value || variant === variantFilter.value;
      item.hidden = !(isVariantWanted && isBenchmarkWanted(benchmark));
    }
    event.hidden = items.every((item) => item.hidden);
  }
  const empty = document.querySelector("#moved .empty");
  empty.hidden = events.some((event) => !event.hidden);
  if (events.length) empty.textContent = "Nothing that matches the filters.";
}

function show() {
  observer.disconnect();
  waiting.clear();
  document.querySelectorAll(".js-plotly-plot").forEach((plot) => Plotly.purge(plot));
  const variants = DATA.variants.filter((variant) => ["", String(variant.number)].includes(variantFilter.value));
  const wanted = benchmarkFilter.value.trim().toLowerCase();
  const isBenchmarkWanted = (name) => name.toLowerCase().includes(wanted);
  filterEvents(isBenchmarkWanted);
  fill("size", variants.filter((variant) => variant.parts.length).map(sizeChart));
  fill("build-time", timeCharts(variants, ["build_time"], () => true));
  fill("runtime", timeCharts(variants, ["runtime", "device_time"], isBenchmarkWanted));
  fill("cover", variants.filter((variant) => variant.cover.length).map(coverChart));
  // Someone who looks for a benchmark should not have to scroll past the charts of whole builds.
  for (const id of ["size", "build-time", "cover"]) document.getElementById(id).hidden = wanted !== "";
  document.querySelector("#runtime .empty").textContent = wanted ? "No benchmark matches." : "Not measured.";
}

document.getElementById("filters").addEventListener("input", show);
document.getElementById("filters").addEventListener("submit", (event) => event.preventDefault());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
show();
