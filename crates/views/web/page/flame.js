// Drawing the flame graph, and moving about in it.
import { blankCanvas, counted, find, fit, isDark, make, part, percent, signedPercent, swatch, themeColour } from "./dom.js";
import { JIT, KERNEL, THREAD, USER } from "./data.js";
import { BASELINE, SAMPLES, WEIGHT } from "./view.js";
import { FlameTree } from "./flame-tree.js";
/** @import { App } from "./view.js" */
/** @import { FlameFrame } from "./flame-tree.js" */
/** @typedef {{frame: FlameFrame, left: number, width: number}} Box */

const FLAME_ROW = 18;
const NARROWEST = 0.5;
const HUES = { [USER]: 30, [KERNEL]: 214, [JIT]: 122 };

/**
 * Neighbours differ a little, and a function has the same shade wherever it is.
 * @param {{name: string, kind: number, inlined: boolean}} routine
 */
export function kindColour({ name, kind, inlined }) {
  if (kind === THREAD) return isDark() ? "hsl(220 10% 32%)" : "hsl(220 13% 83%)";
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (hash * 31 + name.charCodeAt(at)) % 65521;
  const hue = HUES[kind] + (name ? (hash % 17) - 8 : 0);
  if (isDark()) return inlined ? `hsl(${hue} 30% 25%)` : `hsl(${hue} 58% 39%)`;
  return inlined ? `hsl(${hue} 85% 88%)` : `hsl(${hue} ${kind === JIT ? 50 : 88}% 69%)`;
}

/** @param {number} change From -1 to 1. */
function changeColour(change) {
  if (change === 0) return isDark() ? "hsl(220 8% 27%)" : "hsl(220 10% 88%)";
  const strength = 0.15 + 0.85 * Math.abs(change);
  const hue = change > 0 ? 4 : 215;
  return isDark() ? `hsl(${hue} ${25 + 45 * strength}% ${26 + 20 * strength}%)` : `hsl(${hue} 88% ${92 - 28 * strength}%)`;
}

export class Flame {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.window = part("#flame");
    this.canvas = find("#flame-canvas", HTMLCanvasElement);
    this.tree = new FlameTree(app.view, app.state);
    this.zoomed = this.cursor = this.tree.root;
    /** By depth, from left to right. @type {Box[][]} */
    this.rows = [];

    this.window.addEventListener("scroll", () => this.draw());
    this.window.addEventListener("keydown", (event) => this.key(event));
    for (const name of ["focus", "blur"]) this.window.addEventListener(name, () => this.draw());
    this.canvas.addEventListener("mousemove", (event) => this.describe(this.frameAt(event) ?? this.cursor));
    this.canvas.addEventListener("mouseleave", () => this.describe(this.cursor));
    this.canvas.addEventListener("click", (event) => this.zoom(this.frameAt(event) ?? this.zoomed));
    part("#unzoom").addEventListener("click", () => this.zoom(this.tree.root));
  }

  rebuild() {
    const old = this.tree;
    this.tree = new FlameTree(this.app.view, this.app.state);
    this.zoomed = this.cursor = old.inverted === this.tree.inverted ? this.tree.counterpart(this.zoomed) : this.tree.root;
    if (this.zoomed === this.tree.root) this.window.scrollTop = 0;
  }

  /** @param {FlameFrame} frame */
  zoom(frame) {
    this.zoomed = frame;
    this.layOut();
    this.moveTo(frame);
    if (frame.routine >= 0 && this.app.profile.routines[frame.routine].kind !== THREAD) {
      this.app.update({ chosen: frame.routine });
    }
  }

  /** @param {FlameFrame} frame */
  moveTo(frame) {
    this.cursor = frame;
    const [top, { scrollTop, clientHeight }] = [frame.depth * FLAME_ROW, this.window];
    this.window.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * FLAME_ROW - clientHeight));
    this.draw();
    this.describe(frame);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const { cursor } = this;
    const row = this.rows[cursor.depth] ?? [];
    const place = row.findIndex((box) => box.frame === cursor);
    const below = (this.rows[cursor.depth + 1] ?? []).filter((box) => box.frame.parent === cursor);
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => this.moveTo(cursor.parent ?? cursor),
      ArrowDown: () => this.moveTo(below.sort((a, b) => b.width - a.width)[0]?.frame ?? cursor),
      ArrowLeft: () => this.moveTo(row[place - 1]?.frame ?? cursor),
      ArrowRight: () => this.moveTo(row[place + 1]?.frame ?? cursor),
      Enter: () => this.zoom(cursor),
      Escape: () => this.zoom(this.tree.root),
    };
    if (!(event.key in actions) || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  }

  /** @param {MouseEvent} event */
  frameAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.window.scrollTop) / FLAME_ROW)];
    return row?.find(({ left, width }) => left <= offsetX && offsetX < left + width)?.frame;
  }

  /** @param {FlameFrame} frame */
  describe({ routine, tally }) {
    const { profile, view } = this.app;
    const { name, objectName, inlined } = profile.routines[routine] ?? { name: "all", objectName: "", inlined: false };
    let figures = `${counted(tally[SAMPLES], "sample")}, ${percent(view.share(tally))}`;
    if (profile.comparison) {
      const { ofTotal, isNoise } = view.change(tally);
      figures = `${counted(tally[BASELINE], "sample")} before, ${counted(tally[SAMPLES], "sample")} after, `;
      figures += signedPercent(ofTotal) + (isNoise ? ", within noise" : "");
    }
    const origin = make("span", "quiet", objectName + (inlined ? ", inlined" : ""));
    part("#frame").replaceChildren(make("b", "name", name), make("span", "", figures), origin);
  }

  layOut() {
    const [field, width] = [WEIGHT + (this.app.state.before ? BASELINE : 0), this.window.clientWidth];
    const scale = width / (this.zoomed.tally[field] || 1);
    this.rows = this.zoomed.path().map((frame) => [{ frame, left: 0, width }]);
    for (let row = this.rows[this.zoomed.depth]; row.length > 0; this.rows.push(row)) {
      const next = [];
      for (const box of row) {
        let left = box.left;
        for (const frame of this.tree.children(box.frame)) {
          const size = frame.tally[field] * scale;
          if (size >= NARROWEST) next.push({ frame, left, width: size });
          left += size;
        }
      }
      row = next;
    }
    part("#flame-height").style.height = `${Math.max(this.rows.length, 8) * FLAME_ROW}px`;
    part("#unzoom").hidden = this.zoomed === this.tree.root;
    // A scroll bar has come or gone.
    if (this.window.clientWidth < width) this.layOut();
  }

  /** @param {FlameFrame} frame */
  colour({ routine, tally }) {
    const { profile, state, view } = this.app;
    if (state.matches?.[routine]) return isDark() ? "hsl(296 60% 46%)" : "hsl(296 85% 74%)";
    if (!profile.comparison) return kindColour(profile.routines[routine] ?? { name: "", kind: THREAD, inlined: false });
    const { ofItself, isNoise } = view.change(tally);
    return changeColour(isNoise ? 0 : ofItself);
  }

  draw() {
    const { scrollTop, clientWidth, clientHeight } = this.window;
    const pen = blankCanvas(this.canvas, clientWidth, clientHeight);
    const [font, ink] = [`11px ${themeColour("--mono")}`, isDark() ? "#f4f5f8" : "#16181d"];
    pen.font = font;
    const character = pen.measureText("m").width;
    const first = Math.floor(scrollTop / FLAME_ROW);
    for (const { frame, left, width } of this.rows.slice(first, first + clientHeight / FLAME_ROW + 2).flat()) {
      const [top, routine] = [frame.depth * FLAME_ROW - scrollTop, this.app.profile.routines[frame.routine]];
      pen.globalAlpha = frame.depth < this.zoomed.depth ? 0.55 : 1;
      pen.fillStyle = this.colour(frame);
      pen.fillRect(left, top, width > 3 ? width - 1 : width, FLAME_ROW - 1);
      const room = Math.floor((width - 7) / character);
      if (room >= 3) {
        pen.font = routine?.inlined ? `italic ${font}` : font;
        pen.fillStyle = ink;
        pen.fillText(fit(routine?.name ?? "all", room), left + 4, top + FLAME_ROW / 2);
      }
      if (frame === this.cursor && document.activeElement === this.window) {
        [pen.globalAlpha, pen.strokeStyle, pen.lineWidth] = [1, ink, 2];
        pen.strokeRect(left + 1, top + 1, Math.max(width - 3, 1), FLAME_ROW - 3);
      }
    }
  }

  show() {
    /** @type {(kind: number, inlined?: boolean) => string} */
    const sample = (kind, inlined = false) => kindColour({ name: "", kind, inlined });
    const legend = this.app.profile.comparison
      ? { more: changeColour(0.7), less: changeColour(-0.7), "within noise": changeColour(0) }
      : { user: sample(USER), kernel: sample(KERNEL), JIT: sample(JIT), "inlined (paler)": sample(USER, true) };
    part("#legend").replaceChildren(...Object.entries(legend).flatMap(([name, colour]) => [swatch(colour), name]));
    this.layOut();
    this.draw();
    this.describe(this.cursor);
  }
}
