// A function's source and assembly, with the samples of the chosen range and threads.
import { find, grouped, make, part, percent } from "./dom.js";
import { SAMPLES, WEIGHT, tallyAt } from "./view.js";
/** @import { App } from "./view.js" */

export class Listings {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.dialog = find("#listing", HTMLDialogElement);
    this.button = find("#annotate", HTMLButtonElement);
    /** The function that the button opens, or -1. */
    this.routine = -1;
    /** The rows with samples; the next one to show is first. @type {HTMLElement[]} */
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
    const { count, routine, real } = profile.tree;
    const samples = new Map(profile.listings.map((listing) => [listing.function, Number(listing.function === chosen)]));
    for (let node = 1; profile.routines[chosen]?.inlined && node < count; node++) {
      const known = routine[node] === chosen ? samples.get(routine[real[node]]) : undefined;
      if (known !== undefined) samples.set(routine[real[node]], known + tallyAt(view.total, node)[SAMPLES]);
    }
    const [best] = [...samples].filter(([, count]) => count > 0).sort((a, b) => b[1] - a[1]);
    this.routine = best?.[0] ?? -1;
    this.button.disabled = !best;
    this.button.title = best ? "" : "The page holds the code of only the hottest functions; ferf annotate shows any.";
  }

  open() {
    if (this.routine < 0) return;
    const { profile, view } = this.app;
    const { cells, tree } = profile;
    /** By spot. @type {[number[], number[]]} */
    const [samples, weights] = [[], []];
    for (let cell = 0; cell < cells.count; cell++) {
      if (tree.routine[tree.real[cells.node[cell]]] !== this.routine || !view.shows(cell)) continue;
      const spot = cells.spot[cell];
      samples[spot] = (samples[spot] ?? 0) + cells.samples[cell];
      weights[spot] = (weights[spot] ?? 0) + view.weights[cell];
    }
    /** @type {(counts: number[], spots: number[]) => number} */
    const sum = (counts, spots) => spots.reduce((total, spot) => total + (counts[spot] ?? 0), 0);
    const total = tallyAt(view.self, this.routine)[WEIGHT] || 1;
    /** @type {{row: HTMLElement, share: number}[]} */
    const sampled = [];
    const parts = profile.listings.filter((listing) => listing.function === this.routine).flatMap(({ notes, rows }) => {
      const lines = rows.map(([kind, place, text, spots]) => {
        const [count, share] = [sum(samples, spots), sum(weights, spots) / total];
        const figures = (count ? [percent(share), grouped(count)] : ["", ""]).map((figure) => make("td", "number", figure));
        const row = make("tr", kind, ...figures, make("td", "number quiet", place), make("td", "", text));
        if (count) sampled.push({ row, share });
        return row;
      });
      const head = make("tr", "", ...["Share", "Samples", "Place"].map((title) => make("th", "number", title)), make("th", ""));
      const table = make("table", "", make("thead", "", head), make("tbody", "", ...lines));
      return [...notes.map((note) => make("p", "", note)), ...(rows.length > 0 ? [table] : [])];
    });
    sampled.sort((a, b) => b.share - a.share);
    for (const { row, share } of sampled) row.style.setProperty("--warmth", String(0.06 + (0.5 * share) / sampled[0].share));
    this.hottest = sampled.map(({ row }) => row);
    part("#listing-name").textContent = profile.routines[this.routine].name;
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
