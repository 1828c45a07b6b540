// Fills the page for the view that the address asks for, and again whenever that changes.
"use strict";

const MOST_REPORT_LINKS = 3;

function figureOf(chart, view) {
  const isShown = (night) => night >= view.from && night <= view.until;
  const legend = chart.legend.map(([name, colour]) => element("span", { style: `--swatch: ${colour}` }, name));
  const links = chart.marks.filter(({ night }) => isShown(night)).slice(-MOST_REPORT_LINKS).map(({ report, culprit, cause, text }) =>
    element("a", { href: addressOfReport(report), title: cause }, `▼ ${culprit}: ${text}`));
  const breaks = (chart.breaks ?? []).filter(isShown).map((night) => DATA.nights[night].day);
  const days = breaks.length > MOST_REPORT_LINKS ? `${breaks.length} nights` : breaks.join(", ");
  const note = breaks.length ? [element("span", { className: "break" }, `┆ A break, with no comparison across it: ${days}`)] : [];
  return element("figure", {},
    element("figcaption", {}, chart.title), chart.body ?? plotFor(chart, view),
    element("div", { className: "legend" }, ...legend), element("div", { className: "reports" }, ...links, ...note));
}

function fill(id, charts, view) {
  const section = document.getElementById(id);
  section.querySelector(".charts").replaceChildren(...charts.map((chart) => figureOf(chart, view)));
  section.querySelector(".empty").hidden = charts.length > 0;
}

function show() {
  const view = readView();
  const variants = view.variant ? [view.variant] : [...DATA.variants].sort((a, b) => inNaturalOrder(a.name, b.name));
  const seeksBenchmark = view.benchmark.trim() !== "";
  showInControls(view);
  filterEvents(view);
  forgetPlots();
  fill("size", variants.filter((variant) => variant.parts.length).map((variant) => sizeChart(variant, view)), view);
  fill("build-time", timeCharts(variants, ["build_time"], () => true), view);
  fill("runtime", timeCharts(variants, ["runtime", "device_time"], (names) => isBenchmarkWanted(view, names)), view);
  fill("cover", variants.filter((variant) => variant.cover.length).map((variant) => coverChart(variant, view)), view);
  // Someone who looks for a benchmark should not have to scroll past the charts of whole builds.
  for (const id of ["size", "build-time", "cover"]) document.getElementById(id).hidden = seeksBenchmark;
  document.querySelector("#runtime .empty").textContent = seeksBenchmark ? "No benchmark matches." : "Not measured.";
}

document.getElementById("filters").addEventListener("input", ({ target }) => {
  storeControls(target === CONTROLS.benchmark);
  show();
});
document.getElementById("filters").addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", show);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
fillControls();
show();
