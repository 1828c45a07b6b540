// Draws each chart when it first comes into view, so that a long history opens at once.
"use strict";

const PIXELS_PER_TICK = 110;
const waiting = new Map();
let drawing = PLOTLY_IS_LOADED;
const observer = new IntersectionObserver(drawThoseInView, { rootMargin: "200px" });

function themeColour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

// The ticks are days. A night's commit there would seem to be blamed for a step.
function nightAxis({ from, until }, width) {
  const step = Math.max(1, Math.ceil((until - from + 1) / (width / PIXELS_PER_TICK)));
  const tickvals = NIGHTS.filter((night) => night >= from && night <= until && (night - from) % step === step >> 1);
  const ticktext = tickvals.map((night) => asText(DATA.nights[night].day));
  return { tickvals, ticktext, range: [from - 0.5, until + 0.5], tickangle: 0, showgrid: false, zeroline: false };
}

function layoutFor(chart, unit, view, width) {
  const over = (x0, x1) => ({ x0, x1, yref: "paper", y0: 0, y1: 1 });
  const [signal, quiet, line] = ["signal", "quiet", "line"].map(themeColour);
  return {
    margin: { l: 10, r: 10, t: 22, b: 26 }, showlegend: false, barmode: "stack", hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must be able to scroll the page
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", font: { size: 11, color: quiet },
    hoverlabel: { align: "left", bgcolor: themeColour("card"), font: { color: themeColour("text") } },
    xaxis: nightAxis(view, width),
    yaxis: { automargin: true, gridcolor: line, zerolinecolor: line, ticksuffix: ` ${unit.name}`, rangemode: "tozero", fixedrange: true },
    shapes: [
      ...chart.broken.map((night) => ({ type: "rect", ...over(night - 0.5, night + 0.5), fillcolor: "#8b949e50", line: { width: 0 } })),
      ...chart.breaks.map((night) => ({ type: "line", ...over(night - 0.5, night - 0.5), line: { color: quiet, width: 1, dash: "dash" } })),
      ...chart.marks.map(({ night }) => ({ type: "line", ...over(night, night), line: { color: signal, width: 1, dash: "dot" } })),
    ],
    annotations: chart.marks.map(({ night, culprit, text }) => ({
      x: night, y: 1, yref: "paper", yanchor: "bottom", text: "▼", hovertext: asText(`${culprit}: ${text}`),
      showarrow: false, captureevents: true, font: { size: 14, color: signal },
    })),
  };
}

async function draw(plot, chart, view) {
  const { traces, unit } = chart.figure();
  const options = { displayModeBar: false, responsive: true, doubleClick: "autosize", showTips: false };
  await Plotly.newPlot(plot, traces, layoutFor(chart, unit, view, plot.clientWidth), options);
  plot.on("plotly_clickannotation", ({ index }) => location.assign(addressOfReport(chart.marks[index].report)));
  plot.on("plotly_relayout", (change) => {
    if (!Object.keys(change).some((key) => /^xaxis\.(auto)?range/.test(key))) return;
    const [from, until] = change["xaxis.autorange"] ? [0, Infinity] : plot.layout.xaxis.range;
    setTimeout(() => chooseNights(Math.ceil(from), Math.floor(until))); // which removes this plot
  });
}

// One chart at a time, with a pause between, so that the page answers while it draws.
function drawThoseInView(entries) {
  for (const { target } of entries.filter((entry) => entry.isIntersecting && waiting.has(entry.target))) {
    const [chart, view] = waiting.get(target);
    waiting.delete(target);
    drawing = drawing.then(nextFrame).then(() => target.isConnected && draw(target, chart, view)).catch(reportError);
  }
}

function nextFrame() {
  return new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

function plotFor(chart, view) {
  const plot = element("div", { className: "plot" });
  waiting.set(plot, [chart, view]);
  observer.observe(plot);
  return plot;
}

function forgetPlots() {
  observer.disconnect();
  waiting.clear();
  const drawn = document.querySelectorAll(".js-plotly-plot");
  drawing = drawing.then(() => drawn.forEach((plot) => Plotly.purge(plot)));
}
