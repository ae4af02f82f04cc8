// A function's source and assembly, with the samples of the chosen range and threads.
import { find, grouped, make, part, percent } from "./dom.js";
import { shorten } from "../names.js";
/** @import { Listing } from "./data.js" */
/** @import { App } from "./state.js" */
/** @typedef {(spots: number[]) => {samples: number, share: number}} Counter */
/** @typedef {{row: HTMLElement, share: number}} HotRow */

export class Listings {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.dialog = find("#listing", HTMLDialogElement);
    this.button = find("#annotate", HTMLButtonElement);
    /** The function that the button opens, or -1. */
    this.routine = -1;
    /** The source lines with samples, or without source the instructions. The next one to show is first. @type {HTMLElement[]} */
    this.hottest = [];
    this.button.hidden = app.profile.comparison !== undefined;
    this.button.addEventListener("click", () => this.open());
    part("#close-listing").addEventListener("click", () => this.dialog.close());
    part("#next-hottest").addEventListener("click", () => this.showNext());
    this.dialog.addEventListener("keydown", (event) => event.key === "n" && this.showNext());
  }

  /**
   * An inlined function has no code of its own, so it leads to the listed function where most of its samples are.
   * @param {number} chosen
   */
  offer(chosen) {
    const { profile, view } = this.app;
    const { count, routine, real } = view.tree;
    const samples = new Map(profile.listings.map((listing) => [listing.function, Number(listing.function === chosen)]));
    for (let node = 1; profile.routines[chosen]?.inlined && node < count; node++) {
      const known = routine[node] === chosen ? samples.get(routine[real[node]]) : undefined;
      if (known !== undefined) samples.set(routine[real[node]], known + view.samples(view.total.at(node)));
    }
    const [best] = [...samples].filter(([, count]) => count > 0).sort((a, b) => b[1] - a[1]);
    this.routine = best?.[0] ?? -1;
    this.button.disabled = !best;
    this.button.title = best ? "" : "The page holds the code of only the hottest functions; ferf annotate shows any.";
  }

  /**
   * Of the function's own code, whatever is hidden or collapsed.
   * @returns {Counter}
   */
  counter() {
    const { profile, view } = this.app;
    const { cells, tree } = profile;
    /** By spot. @type {[number[], number[]]} */
    const [samples, weights] = [[], []];
    let total = 0;
    for (let cell = 0; cell < cells.count; cell++) {
      const node = cells.node[cell];
      if (tree.routine[tree.real[node]] !== this.routine || view.shaped.moved[node] === 0 || !view.shows(cell)) continue;
      const spot = cells.spot[cell];
      samples[spot] = (samples[spot] ?? 0) + cells.samples[cell];
      weights[spot] = (weights[spot] ?? 0) + view.weights[cell];
      total += view.weights[cell];
    }
    /** @type {(counts: number[], spots: number[]) => number} */
    const sum = (counts, spots) => spots.reduce((all, spot) => all + (counts[spot] ?? 0), 0);
    return (spots) => ({ samples: sum(samples, spots), share: sum(weights, spots) / (total || 1) });
  }

  /**
   * A source line shows the samples of all its instructions, wherever they lie.
   * @param {Listing} listing
   * @param {Counter} count
   */
  table({ rows, lines }, count) {
    /** @type {HotRow[]} */
    const instructions = [];
    /** Each place where a line is shown, with the share of the instructions right under it.
     * @type {(HotRow & {line: number, under: number})[]} */
    const places = [];
    const elements = rows.map(([kind, place, text, spots, line]) => {
      const { samples, share } = count(line === undefined ? spots : lines[line]);
      const figures = [make("td", "number", samples ? percent(share) : ""), make("td", "number wide", samples ? grouped(samples) : "")];
      const row = make("tr", kind, ...figures, make("td", "number quiet", place), make("td", "", text));
      if (samples) row.style.setProperty("--warmth", String(0.06 + 0.45 * share));
      if (samples && line !== undefined) places.push({ row, share, line, under: 0 });
      if (samples && kind === "code") instructions.push({ row, share });
      if (kind === "code" && places.length > 0) places[places.length - 1].under += share;
      return row;
    });
    const bestPlaces = new Map(places.sort((a, b) => a.under - b.under).map((place) => [place.line, place]));

    const titles = [make("th", "number", "Share"), make("th", "number wide", "Samples"), make("th", "number", "Place"), make("th", "")];
    const table = make("table", "", make("thead", "", make("tr", "", ...titles)), make("tbody", "", ...elements));
    return { table, hot: bestPlaces.size > 0 ? [...bestPlaces.values()] : instructions };
  }

  open() {
    if (this.routine < 0) return;
    const { listings, routines } = this.app.profile;
    const count = this.counter();
    const parts = [];
    /** @type {HotRow[]} */
    const hottest = [];
    for (const listing of listings.filter((it) => it.function === this.routine)) {
      parts.push(...listing.notes.map((note) => make("p", "", note)));
      if (listing.rows.length === 0) continue;
      const { table, hot } = this.table(listing, count);
      parts.push(table);
      hottest.push(...hot);
    }
    this.hottest = hottest.sort((a, b) => b.share - a.share).map(({ row }) => row);
    part("#listing-name").textContent = shorten(routines[this.routine].name, 100);
    part("#listing-body").replaceChildren(...parts);
    this.dialog.showModal();
    this.showNext();
  }

  showNext() {
    this.hottest.at(-1)?.classList.remove("current");
    const row = this.hottest.shift();
    if (!row) return;
    this.hottest.push(row);
    row.classList.add("current");
    row.scrollIntoView({ block: "center" });
  }
}
