// The table of functions, and the callers and callees of the chosen one.
import { shorten } from "../names.js";
import { kindColour } from "./colours.js";
import { counted, duration, grouped, make, part, shareCell, signedPercent, swatch } from "./dom.js";
import { isCodeKind } from "./tree.js";
import { AFTER, BEFORE } from "./view.js";
/** @import { App } from "./state.js" */
/** @import { Tallies } from "./tallies.js" */
/** @typedef {{title: string, style: string, key: (routine: number) => number | string, cell: (routine: number) => HTMLElement}} Column */

const ROWS_AT_ONCE = 100;
/** As page.css has them, in pixels. */
const [FIGURE_WIDTH, OBJECT_WIDTH, NAME_PADDING, NAME_CHARACTER] = [84, 150, 38, 7.3];
/** Other columns give way before a name gets less than this. */
const LEAST_NAME_WIDTH = 260;

export class Functions {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.order = { title: app.profile.comparison ? "Change" : "Self", descending: true };
    /** By table. @type {Record<string, number>} */
    this.rowLimits = { "#functions": ROWS_AT_ONCE, "#callers": ROWS_AT_ONCE, "#callees": ROWS_AT_ONCE };
    /** In the table's order. @type {number[]} */
    this.listed = [];
    for (const table of Object.keys(this.rowLimits)) {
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
   * @param {Tallies} tallies
   * @returns {Column}
   */
  shareColumn(title, tallies) {
    const key = (/** @type {number} */ routine) => this.app.view.share(tallies.at(routine));
    return { title, style: "number", key, cell: (routine) => shareCell(key(routine)) };
  }

  /**
   * Samples, or wall-clock time. Of several runs, their mean.
   * @param {Tallies} tallies
   * @param {string} [title]
   * @returns {Column}
   */
  countColumn(tallies, title, side = AFTER) {
    const { view } = this.app;
    /** @param {number} routine */
    const key = (routine) => view[view.isWall ? "weight" : "samples"](tallies.at(routine), side) / (view.sides[side].length || 1);
    /** @param {number} routine */
    const cell = (routine) => make("td", "number", view.isWall ? duration(key(routine)) : grouped(Math.round(key(routine))));
    return { title: title ?? (view.isWall ? "Time" : "Samples"), style: "number", key, cell };
  }

  /**
   * Downward, it has what grew, then what shrank, then what is within noise.
   * @param {string} title
   * @param {Tallies} tallies
   * @returns {Column}
   */
  changeColumn(title, tallies) {
    /** @param {number} routine */
    const change = (routine) => this.app.view.change(tallies.at(routine), this.app.state.shares);
    /** @param {number} routine */
    const cell = (routine) => {
      const { ofTotal, isNoise } = change(routine);
      if (isNoise) return make("td", "number quiet", `~ ${signedPercent(ofTotal)}`);
      return make("td", `number ${ofTotal > 0 ? "slower" : "faster"}`, signedPercent(ofTotal));
    };
    /** @param {number} routine */
    const key = (routine) => {
      const { ofTotal, isNoise } = change(routine);
      const size = Math.abs(ofTotal) / (1 + Math.abs(ofTotal));
      if (isNoise) return size;
      return size + (ofTotal > 0 ? 2 : 1);
    };
    return { title, style: "number", key, cell };
  }

  /**
   * @param {string} title
   * @param {number} width In pixels.
   * @returns {Column}
   */
  nameColumn(title, width) {
    const { routines } = this.app.profile;
    const room = Math.max(Math.floor((width - NAME_PADDING) / NAME_CHARACTER), 10);
    /** @param {number} index */
    const cell = (index) => {
      const { name, inlined, objectName } = routines[index];
      const element = make("td", inlined ? "name inlined" : "name", swatch(kindColour(routines[index])), shorten(name, room));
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
    row.tabIndex = isTabStop ? 0 : -1;
    row.dataset.routine = String(routine);
    row.addEventListener("click", () => {
      if (!isCodeKind(this.app.profile.routines[routine].kind)) return;
      const table = row.closest("table");
      this.app.update({ chosen: routine }, true);
      // The row is gone if it was a caller or a callee.
      if (!row.isConnected) (table?.querySelector("tbody")?.rows[0] ?? part("#focus")).focus();
    });
    return row;
  }

  /**
   * Shows the first of the functions, and says how many more there are.
   * @param {string} table
   * @param {number[]} routines
   * @param {Column[]} columns
   */
  fill(table, routines, columns) {
    const rows = routines.slice(0, this.rowLimits[table]).map((routine, index) => this.row(routine, columns, index === 0));
    part(`${table} tbody`).replaceChildren(...rows);
    if (routines.length === rows.length) return;

    const cell = make("td", "quiet", `Show more (${grouped(routines.length - rows.length)} left)`);
    const more = make("tr", "", cell);
    cell.colSpan = columns.length;
    more.tabIndex = -1;
    more.addEventListener("click", () => {
      this.rowLimits[table] *= 3;
      this.fill(table, routines, columns);
      part(`${table} tbody tr:nth-child(${rows.length + 1})`).focus();
    });
    part(`${table} tbody`).append(more);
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

  /** As many as leave room for the names. */
  columns() {
    const { profile, view } = this.app;
    let figures = [this.shareColumn("Self", view.self), this.countColumn(view.self), this.shareColumn("Total", view.inclusive)];
    if (profile.comparison) {
      const counts = [this.countColumn(view.self, "Before", BEFORE), this.countColumn(view.self, "After")];
      figures = [this.changeColumn("Change", view.self), ...counts, this.changeColumn("In total", view.inclusive)];
    }
    const width = part("#functions").clientWidth;
    if (width - figures.length * FIGURE_WIDTH < LEAST_NAME_WIDTH) figures = [figures[0], figures[figures.length - 1]];
    const rest = width - figures.length * FIGURE_WIDTH;
    if (rest - OBJECT_WIDTH < LEAST_NAME_WIDTH) return [...figures, this.nameColumn("Function", rest)];

    const key = (/** @type {number} */ routine) => profile.routines[routine].objectName;
    /** @type {Column} */
    const objects = { title: "Object", style: "object", key, cell: (routine) => make("td", "quiet", key(routine)) };
    return [...figures, this.nameColumn("Function", rest - OBJECT_WIDTH), objects];
  }

  show() {
    const { profile, view, matches } = this.app;
    const columns = this.columns();
    const { key } = columns.find(({ title }) => title === this.order.title) ?? columns[0];
    const keyed = profile.routines.flatMap(({ kind }, routine) => {
      const isShown = isCodeKind(kind) && matches?.[routine] !== 0 && view.inclusive.has(routine);
      return isShown ? [{ routine, key: key(routine) }] : [];
    });
    keyed.sort((a, b) => (a.key === b.key ? 0 : a.key < b.key === this.order.descending ? 1 : -1));
    this.listed = keyed.map(({ routine }) => routine);

    part("#function-count").textContent = counted(this.listed.length, "function");
    part("#functions thead").replaceChildren(make("tr", "", ...columns.map((column) => this.heading(column))));
    this.fill("#functions", this.listed, columns);
  }

  /** The reader's choice, or else the first in the table. */
  chosen() {
    const { state, view } = this.app;
    return state.chosen >= 0 && view.inclusive.has(state.chosen) ? state.chosen : (this.listed[0] ?? -1);
  }

  showChosen() {
    const { profile, view } = this.app;
    const chosen = this.chosen();
    for (const row of part("#functions tbody").querySelectorAll("tr")) row.ariaCurrent = String(row.dataset.routine === String(chosen));
    const name = profile.routines[chosen]?.name ?? "";
    part("#chosen").textContent = shorten(name, Math.floor((part("#callers").clientWidth - NAME_PADDING) / NAME_CHARACTER));
    part("#chosen").title = name;

    const { callers, callees } = view.neighbours(chosen);
    for (const [table, title, tallies] of /** @type {const} */ ([["#callers", "Called by", callers], ["#callees", "Calls", callees]])) {
      const share = profile.comparison ? this.changeColumn("Change", tallies) : this.shareColumn("Share", tallies);
      const width = part(table).clientWidth;
      const figures = width - 2 * FIGURE_WIDTH < LEAST_NAME_WIDTH ? [share] : [share, this.countColumn(tallies)];
      const listed = [...profile.routines.keys()].filter((routine) => tallies.has(routine));
      listed.sort((a, b) => Number(share.key(b)) - Number(share.key(a)));
      const heading = listed.length > ROWS_AT_ONCE ? `${title} (${grouped(listed.length)})` : title;
      const columns = [...figures, this.nameColumn(heading, width - figures.length * FIGURE_WIDTH)];
      part(`${table} thead`).replaceChildren(make("tr", "", ...columns.map((column) => make("th", column.style, column.title))));
      this.fill(table, listed, columns);
    }
  }
}
