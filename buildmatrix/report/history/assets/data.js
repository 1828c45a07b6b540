// The page's data, and the small things that every other script uses.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const NIGHTS = DATA.nights.map((_, index) => index);
const PALETTE = ["#4c8bd6", "#f28e2b", "#3aa876", "#b07aa1", "#d4b11e", "#2fb4c2", "#e8789a", "#9c755f", "#8c7ae6", "#8ab833",
  "#1f4e8c", "#b3480f", "#14663f", "#7a2f6b", "#7d6a0a", "#a3d5f7", "#f7c59f", "#a8e0b8", "#d1453b", "#d9c2f0"];
const SECONDS = [["ns", 1e-9], ["µs", 1e-6], ["ms", 1e-3], ["s", 1]];
const BYTES = [["B", 1], ["kB", 1e3], ["MB", 1e6], ["GB", 1e9]];
const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;

DATA.variants.forEach((variant, number) => Object.assign(variant, { number, colour: colourNumber(number) }));

// Past the palette, each colour is a golden angle from the last.
function colourNumber(number) {
  return PALETTE[number] ?? `hsl(${Math.round((number * 137.5) % 360)}, 55%, 55%)`;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function unitFor(value, units) {
  const [name, size] = units.findLast(([, size]) => size <= value) ?? units[0];
  return { name, size };
}

function amount(value, units) {
  const unit = unitFor(value, units);
  return `${Number((value / unit.size).toPrecision(4))} ${unit.name}`;
}

function signedBytes(growth) {
  return growth ? `${growth < 0 ? "−" : "+"}${amount(Math.abs(growth), BYTES)}` : "no change";
}

function largest(values) {
  return values.reduce((most, value) => (value > most ? value : most), 0);
}

// Returns a mark for each night that has such signals: the worst, with the commit that it came from, and a count.
function marksOf(variants, isAbout) {
  const numbers = new Set(variants.map((variant) => variant.number));
  const byNight = new Map();
  for (const signal of DATA.signals.filter((signal) => numbers.has(signal.variant) && isAbout(signal))) {
    byNight.set(signal.night, [...(byNight.get(signal.night) ?? []), signal]);
  }
  return [...byNight.values()].map(([worst, ...others]) => ({
    ...worst, text: worst.text + (others.length ? `, and ${others.length} more` : ""),
  }));
}
