// Shows only the events that match a view. With a filter, nothing that matches stays folded away.
"use strict";

function filterEvents(view) {
  const all = (selector, within = document.getElementById("moved")) => [...within.querySelectorAll(selector)];
  const isFiltered = Boolean(view.variant || view.benchmark.trim());
  for (const item of all("[data-variant]")) {
    const { variant, benchmark } = item.dataset;
    const isVariantWanted = !variant || !view.variant || Number(variant) === view.variant.number;
    item.hidden = !(isVariantWanted && isBenchmarkWanted(view, benchmark));
  }
  for (const holder of all(".event, .group, details")) holder.hidden = all("[data-variant]", holder).every((item) => item.hidden);
  for (const fold of all("details")) {
    fold.open = isFiltered;
    fold.querySelector("summary").hidden = isFiltered;
  }
  for (const link of all(".to-report")) link.href = addressOfReport(link.getAttribute("href"));
  const [empty] = all(".empty");
  empty.hidden = all(".event").some((event) => !event.hidden);
  if (all(".event").length) empty.textContent = "Nothing that matches the filters.";
}
