// What the reader has chosen to see. It lives in the address alone, so a link, a reload and Back all give the same view.
// A view is {variant, benchmark, from, until}: a variant or undefined, some text, and the indexes of two nights.
"use strict";

const CONTROLS = Object.fromEntries(["variant", "benchmark", "from", "until"].map((id) => [id, document.getElementById(id)]));

function fillControls() {
  const variants = [...DATA.variants].sort((a, b) => inNaturalOrder(a.name, b.name));
  CONTROLS.variant.append(new Option("All", ""), ...variants.map(({ name }) => new Option(name, name)));
  for (const [id, open] of [["from", "The first night"], ["until", "The newest night"]]) {
    const nights = DATA.nights.map((night) => new Option(`${night.day} ${night.commit}`, night.id));
    CONTROLS[id].append(new Option(open, ""), ...nights.reverse());
  }
}

function readView() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const night = (id, otherwise) => NIGHTS.find((index) => DATA.nights[index].id === asked.get(id)) ?? otherwise;
  const ends = [night("from", 0), night("until", NIGHTS.length - 1)];
  const name = asked.get("variant");
  return {
    variant: DATA.variants.find((each) => each.name === name) ?? DATA.variants.find((each) => each.ids.includes(name)),
    benchmark: asked.get("benchmark") ?? "",
    from: Math.min(...ends),
    until: Math.max(...ends),
  };
}

function showInControls(view) {
  CONTROLS.variant.value = view.variant?.name ?? "";
  CONTROLS.benchmark.value = view.benchmark;
  CONTROLS.from.value = view.from > 0 ? DATA.nights[view.from].id : "";
  CONTROLS.until.value = view.until < NIGHTS.length - 1 ? DATA.nights[view.until].id : "";
}

// Each letter that is typed replaces the last address, so that Back does not spell the word backwards.
function storeControls(isTyping) {
  const chosen = Object.entries(CONTROLS).map(([id, control]) => [id, control.value]).filter(([, value]) => value);
  history[isTyping ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(chosen)}`);
}

function chooseNights(from, until) {
  showInControls({ ...readView(), from: Math.max(0, Math.min(from, until)), until: Math.min(NIGHTS.length - 1, Math.max(from, until)) });
  CONTROLS.from.dispatchEvent(new Event("input", { bubbles: true }));
}

function isBenchmarkWanted(view, names) {
  return names.toLowerCase().includes(view.benchmark.trim().toLowerCase());
}

// A report's page is given the view, so that its link leads back to the same one.
function addressOfReport(path) {
  return path.split("#")[0] + location.hash;
}
