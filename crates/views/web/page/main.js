// Ties the parts of the page to the reader's choices.
import { matchesSearch } from "../names.js";
import { FlameChart } from "./chart.js";
import { Controls } from "./controls.js";
import { load } from "./data.js";
import { part } from "./dom.js";
import { Flame } from "./flame.js";
import { Functions } from "./functions.js";
import { Graph } from "./graph.js";
import { Listings } from "./listing.js";
import { showObjects } from "./objects.js";
import { differences, fromAddress, toAddress } from "./state.js";
import { showFacts, showSummary } from "./summary.js";
import { Timeline } from "./timeline.js";
import { View } from "./view.js";
/** @import { Profile } from "./data.js" */
/** @import { App, State } from "./state.js" */

/** The parts of the state that change the stacks, and with them all that change the figures. @type {(keyof State)[]} */
const SHAPE = ["focus", "hide", "collapse", "recursion", "inlines", "merged"];
/** @type {(keyof State)[]} */
const FIGURES = [...SHAPE, "event", "range", "tracks", "activity"];
/** Browsers refuse to change an address many times a second. */
const ADDRESS_DELAY = 150;

/**
 * By function. An unfinished regular expression matches nothing.
 * @param {Profile} profile
 * @param {State} state
 */
function matching({ routines }, { search, pattern }) {
  if (search === "") return null;
  if (!pattern) return Uint8Array.from(routines, ({ name }) => Number(matchesSearch(name, search)));
  try {
    const expression = new RegExp(search);
    return Uint8Array.from(routines, ({ name }) => Number(expression.test(name)));
  } catch {
    return new Uint8Array(routines.length);
  }
}

/** @param {Profile} profile */
function readAddress(profile) {
  const { state, refused } = fromAddress(profile, location.hash);
  part("#failure").textContent = `These parts of the address do not fit this profile, and are left out: ${refused.join(", ")}`;
  part("#failure").hidden = refused.length === 0;
  return state;
}

/** @param {App} app */
const pictureOf = (app) => (app.state.inTime ? new FlameChart(app) : new Flame(app));

class Page {
  /** @param {Profile} profile */
  constructor(profile) {
    const state = readAddress(profile);
    /** @type {App} */
    this.app = { profile, state, view: new View(profile, state), matches: matching(profile, state), update: this.update.bind(this) };
    this.graph = new Graph(this.app, pictureOf(this.app));
    this.graph.replace(this.graph.picture);
    this.functions = new Functions(this.app);
    this.listings = new Listings(this.app);
    this.controls = new Controls(this.app, this);
    this.timeline = profile.slices.length > 0 && profile.inputs.some(({ times }) => times?.[0] !== times?.[1]) ? new Timeline(this.app) : null;
    /** The timer that will write a small step into the address. @type {number | undefined} */
    this.pending = undefined;

    part("#timeline").hidden = !this.timeline;
    part("#origins").hidden = profile.comparison !== undefined;
    showFacts(profile);
    showObjects(this.app);
    this.timeline?.rebuild();
    this.show();
    addEventListener("resize", () => this.show());
    addEventListener("popstate", () => {
      clearTimeout(this.pending);
      this.become(readAddress(profile));
    });
  }

  /** @type {App["update"]} */
  update(changes, isSmallStep = false) {
    const { profile, state } = this.app;
    const next = { ...state, ...changes };
    const changed = differences(state, next);
    if (changed.length === 0) return;
    // A zoom means nothing among other stacks, or in another time.
    if (!changes.zooms && changed.some((name) => name !== "inlines" && SHAPE.includes(name))) next.zooms = [];
    if (!changes.windows && (changed.includes("range") || changed.includes("tracks"))) next.windows = [];
    if (changed.includes("tracks")) next.chart = -1;

    clearTimeout(this.pending);
    if (isSmallStep) {
      this.pending = window.setTimeout(() => history.replaceState(null, "", toAddress(profile, next)), ADDRESS_DELAY);
    } else {
      history.replaceState(null, "", toAddress(profile, state));
      history.pushState(null, "", toAddress(profile, next));
    }
    this.become(next);
  }

  /** @param {State} state */
  become(state) {
    const { app } = this;
    const changed = differences(app.state, state);
    /** @param {(keyof State)[]} names */
    const has = (...names) => names.some((name) => changed.includes(name));
    app.state = state;
    if (has(...FIGURES)) {
      app.view = new View(app.profile, state, app.view);
      showObjects(app);
    }
    if (has("search", "pattern")) app.matches = matching(app.profile, state);
    if (has("event")) this.timeline?.rebuild();
    if (has(...FIGURES, "inverted", "zooms", "inTime", "chart", "windows")) this.graph.replace(pictureOf(app));

    if (changed.every((name) => name === "chosen")) this.showChosen();
    else if (changed.every((name) => name === "windows")) this.graph.show();
    else this.show();
  }

  showChosen() {
    this.functions.showChosen();
    this.listings.offer(this.functions.chosen());
  }

  show() {
    this.controls.show();
    showSummary(this.app);
    this.functions.show();
    this.showChosen();
    // Last, since the tables may have given the window a scroll bar.
    this.timeline?.show();
    this.graph.show();
  }
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = document.documentElement.classList;
theme.toggle("dark", prefersDark.matches);
try {
  const profile = await load();
  part("#content").hidden = false;
  const page = new Page(profile);
  /** @param {boolean} dark */
  const setTheme = (dark) => {
    theme.toggle("dark", dark);
    page.show();
  };
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
  part("#theme").addEventListener("click", () => setTheme(!theme.contains("dark")));
  document.body.dataset.ready = "true";
} catch (error) {
  part("#content").hidden = true;
  part("#failure").textContent = `This profile cannot be shown; the file may be damaged, or the browser too old. ${error}`;
  part("#failure").hidden = false;
}
