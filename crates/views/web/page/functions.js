// The table of functions, and the callers and callees of the chosen one.
import { counted, fit, grouped, make, part, shareCell, signedPercent, swatch } from "./dom.js";
import { THREAD } from "./data.js";
import { BASELINE, SAMPLES, TALLY, WEIGHT, hasSamples, tallyAt } from "./view.js";
import { kindColour } from "./flame.js";
/** @import { App } from "./view.js" */
/** @typedef {{title: string, style: string, key: (routine: number) => number | string, cell: (routine: number) => HTMLElement}} Column */

const ROWS_AT_ONCE = 100;
/** As page.css has them, in pixels. */
const [FIGURE_WIDTH, OBJECT_WIDTH, NAME_PADDING, NAME_CHARACTER] = [92, 150, 52, 7.3];

export class Functions {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.order = { title: app.profile.comparison ? "Change" : "Self", descending: true };
    this.rowLimit = ROWS_AT_ONCE;
    /** In the table's order. @type {number[]} */
    this.listed = [];
    for (const table of ["#functions", "#callers", "#callees"]) {
      part(`${table} tbody`).addEventListener("keydown", (event) => this.key(event));
    }
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const row = event.target;
    if (!(row instanceof HTMLTableRowElement)) return;
    const next = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    if (event.key === "Enter") row.click();
    if (!(next instanceof HTMLElement)) return;
    event.preventDefault();
    next.focus();
    if (row.closest("#functions") && next.dataset.routine) next.click();
  }

  /**
   * @param {string} title
   * @param {Float64Array} tallies
   * @param {number} side
   * @returns {Column}
   */
  shareColumn(title, tallies, side = 0) {
    /** @param {number} routine */
    const cell = (routine) => shareCell(this.app.view.share(tallyAt(tallies, routine), side));
    return { title, style: "number", key: (routine) => tallies[routine * TALLY + side + WEIGHT], cell };
  }

  /**
   * @param {string} title
   * @param {Float64Array} tallies
   * @param {number} side
   * @returns {Column}
   */
  countColumn(title, tallies, side = 0) {
    /** @param {number} routine */
    const key = (routine) => tallies[routine * TALLY + side + SAMPLES];
    return { title, style: "number", key, cell: (routine) => make("td", "number", grouped(key(routine))) };
  }

  /**
   * @param {string} title
   * @param {Float64Array} tallies
   * @returns {Column}
   */
  changeColumn(title, tallies) {
    /** @param {number} routine */
    const change = (routine) => this.app.view.change(tallyAt(tallies, routine));
    /** @param {number} routine */
    const cell = (routine) => {
      const { ofTotal, isNoise } = change(routine);
      const style = isNoise ? "quiet" : ofTotal > 0 ? "slower" : "faster";
      return make("td", `number ${style}`, (isNoise ? "~ " : "") + signedPercent(ofTotal));
    };
    return { title, style: "number", key: (routine) => Math.abs(change(routine).ofTotal), cell };
  }

  /**
   * @param {string} title
   * @param {number} width In pixels.
   * @returns {Column}
   */
  nameColumn(title, width) {
    const [{ routines }, room] = [this.app.profile, Math.max(Math.floor((width - NAME_PADDING) / NAME_CHARACTER), 20)];
    /** @param {number} index */
    const cell = (index) => {
      const { name, inlined, objectName } = routines[index];
      const element = make("td", inlined ? "name inlined" : "name", swatch(kindColour(routines[index])), fit(name, room));
      element.title = `${name}\n${objectName}${inlined ? ", inlined" : ""}`;
      return element;
    };
    return { title, style: "", key: (routine) => routines[routine].name, cell };
  }

  /**
   * @param {number} routine
   * @param {Column[]} columns
   * @param {boolean} isTabStop
   */
  row(routine, columns, isTabStop) {
    const row = make("tr", "", ...columns.map(({ cell }) => cell(routine)));
    [row.tabIndex, row.dataset.routine] = [isTabStop ? 0 : -1, String(routine)];
    row.addEventListener("click", () => {
      if (this.app.profile.routines[routine].kind === THREAD) return;
      const table = row.closest("table");
      this.app.update({ chosen: routine });
      // The row is gone if it was a caller or a callee.
      if (!row.isConnected) (table?.querySelector("tbody")?.rows[0] ?? part("#annotate")).focus();
    });
    return row;
  }

  /** @param {Column} column */
  heading({ title, style }) {
    const button = make("button", "", title);
    const heading = make("th", style, button);
    if (title === this.order.title) heading.ariaSort = this.order.descending ? "descending" : "ascending";
    button.addEventListener("click", () => {
      this.order = { title, descending: title === this.order.title ? !this.order.descending : style === "number" };
      this.show();
      part("#functions th[aria-sort] button").focus();
    });
    return heading;
  }

  show() {
    const { profile, state, view } = this.app;
    /** @param {number} routine */
    const objectName = (routine) => profile.routines[routine].objectName;
    const figures = profile.comparison
      ? [this.changeColumn("Change", view.self), this.countColumn("Before", view.self, BASELINE), this.countColumn("After", view.self), this.changeColumn("In total", view.inclusive)]
      : [this.shareColumn("Self", view.self), this.countColumn("Samples", view.self), this.shareColumn("Total", view.inclusive)];
    /** @type {Column[]} */
    const columns = [
      ...figures,
      this.nameColumn("Function", part("#functions").clientWidth - figures.length * FIGURE_WIDTH - OBJECT_WIDTH),
      { title: "Object", style: "object", key: objectName, cell: (routine) => make("td", "quiet", objectName(routine)) },
    ];
    const { key } = columns.find(({ title }) => title === this.order.title) ?? columns[0];
    const keyed = profile.routines.flatMap(({ kind, inlined }, routine) => {
      const shown = kind !== THREAD && (state.inlines || !inlined) && state.matches?.[routine] !== 0;
      return shown && hasSamples(view.inclusive, routine) ? [{ routine, key: key(routine) }] : [];
    });
    keyed.sort((a, b) => (a.key === b.key ? 0 : a.key < b.key === this.order.descending ? 1 : -1));
    this.listed = keyed.map(({ routine }) => routine);

    const rows = this.listed.slice(0, this.rowLimit).map((routine, index) => this.row(routine, columns, index === 0));
    if (this.listed.length > rows.length) rows.push(this.moreRow(columns.length));
    part("#function-count").textContent = counted(this.listed.length, "function");
    part("#functions thead").replaceChildren(make("tr", "", ...columns.map((column) => this.heading(column))));
    part("#functions tbody").replaceChildren(...rows);
  }

  /** @param {number} width */
  moreRow(width) {
    const cell = make("td", "quiet", "Show more");
    const row = make("tr", "", cell);
    [cell.colSpan, row.tabIndex] = [width, -1];
    row.addEventListener("click", () => {
      const shown = this.rowLimit;
      this.rowLimit *= 3;
      this.show();
      part(`#functions tbody tr:nth-child(${shown + 1})`).focus();
    });
    return row;
  }

  /** The reader's choice, or else the first in the table. */
  chosen() {
    return this.app.state.chosen >= 0 ? this.app.state.chosen : (this.listed[0] ?? -1);
  }

  showChosen() {
    const [{ profile, state, view }, chosen] = [this.app, this.chosen()];
    for (const row of part("#functions tbody").querySelectorAll("tr")) row.ariaCurrent = String(row.dataset.routine === String(chosen));
    part("#chosen").textContent = part("#chosen").title = profile.routines[chosen]?.name ?? "";
    const { callers, callees } = view.neighbours(chosen, state.inlines || profile.routines[chosen]?.inlined);
    for (const [table, title, tallies] of /** @type {const} */ ([["#callers", "Called by", callers], ["#callees", "Calls", callees]])) {
      const share = profile.comparison ? this.changeColumn("Change", tallies) : this.shareColumn("Share", tallies);
      const columns = [share, this.countColumn("Samples", tallies), this.nameColumn(title, part(table).clientWidth - 2 * FIGURE_WIDTH)];
      const listed = [...profile.routines.keys()].filter((routine) => hasSamples(tallies, routine));
      listed.sort((a, b) => Number(share.key(b)) - Number(share.key(a)));
      const rows = listed.slice(0, ROWS_AT_ONCE).map((routine, index) => this.row(routine, columns, index === 0));
      part(`${table} thead`).replaceChildren(make("tr", "", ...columns.map(({ title, style }) => make("th", style, title))));
      part(`${table} tbody`).replaceChildren(...rows);
    }
  }
}
