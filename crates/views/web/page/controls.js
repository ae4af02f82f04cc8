// The page's boxes, buttons and keys.
import { offeredCharts } from "./chart.js";
import { find, part } from "./dom.js";
import { stepBack } from "./state.js";
/** @import { Functions } from "./functions.js" */
/** @import { Graph } from "./graph.js" */
/** @import { Listings } from "./listing.js" */
/** @import { App } from "./state.js" */

/** Each is the id of a box, and the part of the state that it shows. */
const CHECKBOXES = /** @type {const} */ (["inverted", "inlines", "merged", "recursion", "pattern"]);
const ACTIVITIES = ["both", "running", "waiting"];
const CHARTS_AT_ONCE = 200;

const input = (/** @type {string} */ id) => find(`#${id}`, HTMLInputElement);
const select = (/** @type {string} */ id) => find(`#${id}`, HTMLSelectElement);

export class Controls {
  /**
   * @param {App} app
   * @param {{graph: Graph, functions: Functions, listings: Listings}} parts
   */
  constructor(app, { graph, functions, listings }) {
    this.app = app;
    this.graph = graph;
    this.functions = functions;
    this.listings = listings;
    const { profile, update } = app;

    const sampled = [...new Set(profile.tracks.map((track) => track.event))].sort((a, b) => a - b);
    select("event").append(...sampled.map((index) => new Option(profile.events[index].name, String(index))));
    part("label:has(#event)").hidden = sampled.length < 2;
    for (const id of ["side", "basis"]) part(`label:has(#${id})`).hidden = !profile.comparison;
    part("label:has(#inlines)").hidden = !profile.routines.some(({ inlined }) => inlined);
    part("#show-chart").hidden = profile.charts.length === 0;

    /** @type {(id: string, action: (value: string) => void) => void} */
    const onChange = (id, action) => select(id).addEventListener("change", () => action(select(id).value));
    onChange("event", (value) => this.chooseEvent(Number(value)));
    onChange("activity", (activity) => update({ activity }));
    onChange("side", (value) => update({ before: value === "before" }));
    onChange("basis", (value) => update({ shares: value === "shares" }));
    onChange("chart", (value) => update({ chart: Number(value) }));
    for (const id of CHECKBOXES) input(id).addEventListener("change", () => update({ [id]: input(id).checked }));
    input("search").addEventListener("input", () => update({ search: input("search").value, chosen: -1 }, app.state.search !== ""));

    for (const list of /** @type {const} */ (["focus", "hide", "collapse"])) {
      part(`#${list}`).addEventListener("click", () => this.reshape(list, functions.chosen()));
    }
    part("#show-graph").addEventListener("click", () => update({ inTime: false }));
    part("#show-chart").addEventListener("click", () => update({ inTime: true }));
    part("#skip").addEventListener("click", () => graph.window.focus());
    addEventListener("keydown", (event) => this.key(event));
  }

  /**
   * The chosen threads stay chosen, as far as they have the event.
   * @param {number} event
   */
  chooseEvent(event) {
    const { profile, state, update } = this.app;
    const threadOf = (/** @type {number} */ track) => `${profile.tracks[track].input} ${profile.tracks[track].tid}`;
    const chosen = new Set(state.tracks.map(threadOf));
    const tracks = [...profile.tracks.keys()].filter((track) => profile.tracks[track].event === event && chosen.has(threadOf(track)));
    update({ event, tracks });
  }

  /**
   * @param {"focus" | "hide" | "collapse"} list
   * @param {number} routine
   */
  reshape(list, routine) {
    const { profile, state, update } = this.app;
    const name = profile.routines[routine]?.[list === "collapse" ? "objectName" : "name"];
    if (name && !state[list].includes(name)) update({ [list]: [...state[list], name] });
  }

  /** That under the graph's cursor while the graph has the keys, else the chosen one. */
  routine() {
    const routine = document.activeElement === this.graph.window ? this.graph.routine() : -1;
    return routine >= 0 ? routine : this.functions.chosen();
  }

  /**
   * In a search box, Enter keeps the search and Escape drops it. Both leave the box.
   * @param {KeyboardEvent} event
   * @param {HTMLInputElement} box
   */
  keyInSearch(event, box) {
    if (event.key !== "Escape" && event.key !== "Enter") return;
    event.preventDefault();
    if (event.key === "Escape") {
      box.value = "";
      box.dispatchEvent(new Event("input"));
    }
    part(box.id === "search" ? "#flame" : "#lanes").focus();
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const { profile, state, view, update } = this.app;
    const { target } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || this.listings.dialog.open) return;
    if (target instanceof HTMLInputElement && target.type === "search") return this.keyInSearch(event, target);
    /** @type {Record<string, () => unknown>} */
    const actions = {
      Escape: () => update(stepBack(state) ?? {}),
      "/": () => {
        input("search").focus();
        input("search").select();
      },
      g: () => this.graph.window.focus(),
      t: () => part("#lanes").focus(),
      f: () => find("#functions tbody", HTMLTableSectionElement).rows[0]?.focus(),
      i: () => update({ inverted: !state.inverted }),
      c: () => update({ inTime: !state.inTime && profile.charts.length > 0 }),
      m: () => update({ merged: !view.merged }),
      r: () => update({ recursion: !state.recursion }),
      o: () => this.reshape("focus", this.routine()),
      h: () => this.reshape("hide", this.routine()),
      l: () => this.reshape("collapse", this.routine()),
      w: () => view.isWall && update({ activity: ACTIVITIES[(ACTIVITIES.indexOf(state.activity) + 1) % ACTIVITIES.length] }),
      k: () => this.graph.goToWaker(),
      a: () => {
        update({ chosen: this.routine() }, true);
        this.listings.open();
      },
    };
    if (!Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    const isInTable = target instanceof HTMLElement && target.closest("#functions") !== null;
    actions[event.key]();
    // Its row is gone with the old figures.
    if (isInTable && document.activeElement === document.body) actions.f();
  }

  showCharts() {
    const { profile, state } = this.app;
    const offered = offeredCharts(this.app);
    const listed = offered.filter((chart, index) => index < CHARTS_AT_ONCE || chart === state.chart);
    select("chart").replaceChildren(
      ...listed.map((chart) => {
        const { comm, tid } = profile.charts[chart];
        return new Option(`${profile.routines[comm].name} ${tid}`, String(chart), false, chart === state.chart);
      }),
    );
    if (listed.length === offered.length) return;
    const rest = new Option("Choose others in the timeline");
    rest.disabled = true;
    select("chart").append(rest);
  }

  show() {
    const { state, view } = this.app;
    for (const id of CHECKBOXES) input(id).checked = state[id] ?? view.merged;
    if (input("search").value !== state.search) input("search").value = state.search;
    select("event").value = String(state.event);
    select("activity").value = state.activity;
    select("side").value = state.before ? "before" : "after";
    select("basis").value = state.shares ? "shares" : "counts";
    part("label:has(#activity)").hidden = !view.isWall;
    part("#wall-keys").hidden = part("label:has(#activity)").hidden;
    input("inverted").disabled = state.inTime;
    part("#show-graph").ariaPressed = String(!state.inTime);
    part("#show-chart").ariaPressed = String(state.inTime);
    select("chart").hidden = !state.inTime;
    if (state.inTime) this.showCharts();
  }
}
