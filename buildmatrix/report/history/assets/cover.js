// Shows which GPUs a variant serves: for each a strip over the nights, and beside it what holds on the last of them.
"use strict";

const COVER_COLOURS = ["#d1453b", "#f28e2b", "#4c8bd6", "#3aa876"];

// Returns the runs of nights on which a GPU had one level. Each keeps a visible width, however short it is.
function coverStrip(levels, view) {
  const runs = [];
  for (let night = view.from; night <= view.until; night++) {
    if (runs.at(-1)?.level === levels[night]) runs.at(-1).length++;
    else runs.push({ level: levels[night], first: night, length: 1 });
  }
  return element("div", { className: "strip" }, ...runs.map(({ level, first, length }) => element("span", {
    title: `${DATA.coverLevels[level] ?? "not measured"}, from ${DATA.nights[first].day}`,
    style: `flex-grow: ${length}; background: ${COVER_COLOURS[level] ?? "var(--line)"}`,
  })));
}

function coverRow([gpu, levels], view) {
  const level = levels[view.until];
  const before = levels.slice(view.from, view.until).findLast((other) => other !== null && other !== level);
  const was = before === undefined ? "" : ` (was ${DATA.coverLevels[before]})`;
  const now = (DATA.coverLevels[level] ?? "not measured") + was;
  return [
    element("span", { className: "gpu" }, gpu), coverStrip(levels, view),
    element("span", { className: level !== null && level < before ? "now lost" : "now" }, now),
  ];
}

function coverChart(variant, view) {
  const rows = variant.cover.flatMap((row) => coverRow(row, view));
  return {
    title: `${variant.name}, as of ${DATA.nights[view.until].day}`,
    body: element("div", { className: "cover" }, ...rows),
    legend: DATA.coverLevels.map((level, rank) => [level, COVER_COLOURS[rank]]).reverse(),
    marks: marksOf([variant], (signal) => ["coverage", "hazard"].includes(signal.metric)),
  };
}
