// Ties the parts of the page to the reader's choices.
import { counted, duration, find, grouped, make, part, percent, signedPercent } from "./dom.js";
import { load } from "./data.js";
import { BASELINE, SAMPLES, TALLY, View, WEIGHT, addTally } from "./view.js";
import { Flame } from "./flame.js";
import { Timeline } from "./timeline.js";
import { Functions } from "./functions.js";
import { Listings } from "./listing.js";
import { showObjects } from "./objects.js";
/** @import { Profile } from "./data.js" */
/** @import { App, State } from "./view.js" */

/** @param {Profile} profile */
function showFacts({ inputs, warnings, comparison }) {
  part("#title").textContent = document.title;
  const facts = inputs.map(({ name, host, system, cpu, command }, index) => {
    const role = comparison ? ["Before: ", "After: "][index] : "";
    const text = [inputs.length > 1 && role + name, host, system, cpu].filter(Boolean).join(" · ");
    return make("p", "", text, text && command ? " · " : "", make("code", "", command));
  });
  const [few, rest] = [facts.slice(0, 3), facts.slice(3)];
  part("#facts").append(...few, ...(rest.length ? [make("details", "", make("summary", "", `${rest.length} more`), ...rest)] : []));
  part("#warnings").hidden = warnings.length === 0;
  part("#warnings summary").textContent = `${counted(warnings.length, "remark")} on the names and samples of this profile`;
  part("#warnings ul").append(...warnings.map((warning) => make("li", "", warning)));
}

/** @param {App} app */
function showTotals({ profile, state, view }) {
  const event = profile.events[state.event] ?? { name: "any event", isClock: false };
  /** @param {number} side */
  const amount = (side) => {
    const weight = view.all[side + WEIGHT];
    const period = profile.measure === "samples" ? "" : ` (${event.isClock ? duration(weight) : `${grouped(weight)} events`})`;
    return counted(view.all[side + SAMPLES], "sample") + period;
  };
  let text = `${amount(0)} of ${event.name}`;
  if (profile.comparison) {
    const change = signedPercent(view.all[WEIGHT] / (view.all[BASELINE + WEIGHT] || 1) - 1);
    const basis = profile.comparison.absolute ? "event counts, as a share of the total before" : "shares of each total";
    text = `${event.name}: ${amount(BASELINE)} before, ${amount(0)} after, ${change}. Changes are in ${basis}.`;
  }
  part("#totals").textContent = text + (state.range || state.tracks.size > 0 ? " in the selection" : "");
}

/** @param {App} app */
function showMatched({ state: { matches }, view }) {
  const tally = new Float64Array(TALLY);
  if (matches) view.eachStackWith((routine) => matches[routine] === 1, (node) => addTally(tally, 0, view.own, node));
  part("#matched").textContent = matches ? `in ${counted(tally[SAMPLES], "sample")}, ${percent(view.share(tally))}` : "";
}

/**
 * Marks the functions whose name holds the text, or matches it as a regular expression.
 * @param {Profile} profile
 * @param {string} text
 */
function matching({ routines }, text) {
  let pattern = /(?!)/;
  try {
    pattern = new RegExp(text, "i");
  } catch {
    // Then it is only text, such as `operator(`.
  }
  const lower = text.toLowerCase();
  return text ? Uint8Array.from(routines, ({ name }) => Number(name.toLowerCase().includes(lower) || pattern.test(name))) : null;
}

/**
 * @param {App} app
 * @param {Listings} listings
 */
function connectControls({ profile, update }, listings) {
  const [search, inverted, inlines] = ["#search", "#inverted", "#inlines"].map((name) => find(name, HTMLInputElement));
  const [event, side] = ["#event", "#side"].map((name) => find(name, HTMLSelectElement));
  const sampled = [...new Set(profile.tracks.map((track) => track.event))].sort((a, b) => a - b);
  event.append(...sampled.map((index) => new Option(profile.events[index].name, String(index))));
  part("label:has(#event)").hidden = sampled.length < 2;
  part("label:has(#side)").hidden = !profile.comparison;
  part("label:has(#inlines)").hidden = !profile.routines.some(({ inlined }) => inlined);

  search.addEventListener("input", () => update({ matches: matching(profile, search.value), chosen: -1 }));
  inverted.addEventListener("change", () => update({ inverted: inverted.checked }));
  inlines.addEventListener("change", () => update({ inlines: inlines.checked }));
  event.addEventListener("change", () => update({ event: Number(event.value), tracks: new Set() }));
  side.addEventListener("change", () => update({ before: side.value === "before" }));
  addEventListener("keydown", (key) => {
    const action = { "/": () => search.select(), i: () => inverted.click(), a: () => listings.open() }[key.key];
    if (!action || key.target === search || key.ctrlKey || key.metaKey || key.altKey || listings.dialog.open) return;
    key.preventDefault();
    if (key.key === "/") search.focus();
    action();
  });
}

/** @param {Profile} profile */
function start(profile) {
  const event = profile.tracks.reduce((first, track) => Math.min(first, track.event), Infinity);
  /** @type {State} */
  const state = { event, range: null, tracks: new Set(), inverted: false, inlines: true, before: false, matches: null, chosen: -1 };
  /** @type {App} */
  const app = { profile, state, view: new View(profile, state), update };
  const [flame, functions, listings] = [new Flame(app), new Functions(app), new Listings(app)];
  const timeline = profile.slices.length > 1 ? new Timeline(app) : null;

  function draw() {
    timeline?.show();
    flame.show();
  }

  function showChosen() {
    functions.showChosen();
    listings.offer(functions.chosen());
  }

  function showAll() {
    showTotals(app);
    showMatched(app);
    draw();
    functions.show();
    showChosen();
  }

  /** @param {Partial<State>} changes */
  function update(changes) {
    Object.assign(state, changes);
    /** @param {(keyof State)[]} names */
    const changed = (...names) => names.some((name) => name in changes);
    if (changed("event", "range", "tracks")) {
      app.view = new View(profile, state);
      showObjects(app);
    }
    if (changed("event")) timeline?.rebuild();
    if (changed("event", "range", "tracks", "inverted", "inlines")) flame.rebuild();
    (changed("chosen") && !changed("matches") ? showChosen : showAll)();
  }

  part("#timeline").hidden = !timeline;
  part("#origins").hidden = profile.comparison !== undefined;
  showFacts(profile);
  connectControls(app, listings);
  timeline?.rebuild();
  showObjects(app);
  showAll();
  addEventListener("resize", draw);
  return showAll;
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = document.documentElement.classList;
theme.toggle("dark", prefersDark.matches);
try {
  const repaint = start(await load());
  /** @param {boolean} dark */
  const setTheme = (dark) => {
    theme.toggle("dark", dark);
    repaint();
  };
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
  part("#theme").addEventListener("click", () => setTheme(!theme.contains("dark")));
  document.body.dataset.ready = "true";
} catch (error) {
  part("#failure").textContent = `This profile cannot be shown; the file may be cut short, or the browser too old. ${error}`;
  part("#failure").hidden = false;
}
