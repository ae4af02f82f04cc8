// The canvas on which the flame graph or the flame chart is drawn, and moving about in it.
import { shorten } from "../names.js";
import { WAIT_NAMES, changeColour, kindColour, matchColour } from "./colours.js";
import { blankCanvas, drawAxis, find, followDrag, isDark, make, part, swatch, themeColour } from "./dom.js";
import { JIT, KERNEL, USER, isCodeKind } from "./tree.js";
/** @import { App, Span, State } from "./state.js" */

/** @typedef {{routine: number, left: number, width: number, isFaint: boolean}} Box The root's function is -1. */

/**
 * What is drawn. One is made for each state.
 * @template {Box} B
 * @typedef {object} Picture
 * @property {(width: number) => B[][]} layOut By depth, from left to right.
 * @property {(box: B) => string} name
 * @property {(box: B) => string} colour
 * @property {(box: B) => string} figures
 * @property {() => string} notice About the last layout.
 * @property {(box: B) => void} zoom
 * @property {(box: B) => void} click
 * @property {(box: B) => {routine: number, changes: Partial<State> | null} | null} waker Without changes, it was not recorded.
 * @property {boolean} isZoomed
 * @property {number} cursorDepth Where the cursor starts.
 * @property {Span} [span] Of a picture in time order.
 * @property {boolean} [isUntimed] Its span has an order, but no unit.
 * @property {(left: number, right: number, isSmallStep?: boolean) => void} [zoomTo]
 */

const ROW = 18;
/** The part of the width that each key shows. @type {Record<string, [number, number]>} */
const ZOOM_KEYS = { "+": [0.25, 0.75], "=": [0.25, 0.75], "-": [-0.5, 1.5], ",": [-0.25, 0.75], ".": [0.25, 1.25] };

export class Graph {
  /**
   * @param {App} app
   * @param {Picture<any>} picture
   */
  constructor(app, picture) {
    this.app = app;
    this.picture = picture;
    this.window = part("#flame");
    this.canvas = find("#flame-canvas", HTMLCanvasElement);
    /** @type {Box[][]} */
    this.rows = [];
    this.cursor = { depth: 0, index: 0 };
    /** In parts of the width. @type {[number, number] | null} */
    this.dragged = null;

    this.window.addEventListener("keydown", (event) => this.key(event));
    for (const name of ["scroll", "focus", "blur"]) this.window.addEventListener(name, () => this.draw());
    this.canvas.addEventListener("mousemove", (event) => this.describe(this.boxAt(this.placeOf(event)) ?? this.boxAt(this.cursor)));
    this.canvas.addEventListener("mouseleave", () => this.describe(this.boxAt(this.cursor)));
    this.canvas.addEventListener("pointerdown", (event) => this.press(event));
    this.canvas.addEventListener("dblclick", () => this.picture.span && this.zoom());
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    part("#unzoom").addEventListener("click", () => app.update(app.state.inTime ? { windows: [] } : { zooms: [] }));
    part("#waker").addEventListener("click", () => this.goToWaker());
  }

  /** @param {Picture<any>} picture */
  replace(picture) {
    this.picture = picture;
    this.cursor = { depth: picture.cursorDepth, index: 0 };
    if (!picture.isZoomed) this.window.scrollTop = 0;
  }

  /**
   * @param {{depth: number, index: number}} place
   * @returns {Box | undefined}
   */
  boxAt({ depth, index }) {
    return this.rows[depth]?.[index];
  }

  /** @param {MouseEvent} event */
  placeOf({ offsetX, offsetY }) {
    const depth = Math.floor((offsetY + this.window.scrollTop) / ROW);
    return { depth, index: this.rows[depth]?.findLastIndex(({ left, width }) => left <= offsetX && offsetX < left + width) ?? -1 };
  }

  /** The function under the cursor, or -1. */
  routine() {
    const routine = this.boxAt(this.cursor)?.routine ?? -1;
    return routine >= 0 && isCodeKind(this.app.profile.routines[routine].kind) ? routine : -1;
  }

  zoom() {
    const box = this.boxAt(this.cursor);
    if (box) this.picture.zoom(box);
  }

  goToWaker() {
    const box = this.boxAt(this.cursor);
    const changes = box && this.picture.waker(box)?.changes;
    if (!changes) return;
    this.app.update(changes);
    this.window.focus();
  }

  /** @param {PointerEvent} event */
  press(event) {
    const place = this.placeOf(event);
    followDrag(event, this.canvas, {
      move: (from, to) => {
        if (this.picture.zoomTo) this.dragged = [from, to];
        this.draw();
      },
      end: (how) => {
        const { dragged } = this;
        const box = this.boxAt(place);
        this.dragged = null;
        if (how === "drag" && dragged) return this.picture.zoomTo?.(dragged[0], dragged[1]);
        if (how === "cancel" || !box) return this.draw();
        this.moveTo(place.depth, place.index);
        this.picture.click(box);
      },
    });
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    const { picture, canvas } = this;
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!picture.zoomTo || !(event.ctrlKey || isSideways)) return;
    event.preventDefault();
    const shift = isSideways ? event.deltaX / canvas.clientWidth : 0;
    const size = isSideways ? 1 : Math.exp(event.deltaY / 300);
    const fixed = event.offsetX / canvas.clientWidth;
    picture.zoomTo(shift + fixed * (1 - size), shift + fixed + (1 - fixed) * size, true);
  }

  /**
   * @param {number} depth
   * @param {number} index
   */
  moveTo(depth, index) {
    if (this.boxAt({ depth, index })) this.cursor = { depth, index };
    const top = this.cursor.depth * ROW;
    const { scrollTop, clientHeight } = this.window;
    this.window.scrollTop = Math.min(top, Math.max(scrollTop, top + 2 * ROW - clientHeight));
    this.draw();
    this.describe(this.boxAt(this.cursor));
    this.offerWaker();
  }

  /**
   * To the frame of another row that overlaps the cursor's most.
   * @param {number} depth
   */
  moveToRow(depth) {
    const { left, width } = this.boxAt(this.cursor) ?? { left: 0, width: 0 };
    let best = { index: -1, overlap: 0.01 };
    this.rows[depth]?.forEach((box, index) => {
      const overlap = Math.min(left + width, box.left + box.width) - Math.max(left, box.left);
      if (overlap > best.overlap) best = { index, overlap };
    });
    this.moveTo(depth, best.index);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const { depth, index } = this.cursor;
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => this.moveToRow(depth - 1),
      ArrowDown: () => this.moveToRow(depth + 1),
      ArrowLeft: () => this.moveTo(depth, index - 1),
      ArrowRight: () => this.moveTo(depth, index + 1),
      Enter: () => this.zoom(),
    };
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key in ZOOM_KEYS) this.picture.zoomTo?.(...ZOOM_KEYS[event.key], true);
    if (!(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  }

  /** @param {Box | undefined} box */
  describe(box) {
    if (!box) return part("#frame").replaceChildren();
    const { objectName = "", inlined = false } = this.app.profile.routines[box.routine] ?? {};
    const name = make("b", "name", shorten(this.picture.name(box), Math.max(Math.floor(this.window.clientWidth / 13), 20)));
    const origin = make("span", "quiet", objectName + (inlined ? ", inlined" : ""));
    part("#frame").replaceChildren(name, make("span", "", this.picture.figures(box)), origin);
    this.canvas.title = this.picture.name(box);
  }

  offerWaker() {
    const box = this.boxAt(this.cursor);
    const waker = box && this.picture.waker(box);
    const button = find("#waker", HTMLButtonElement);
    button.hidden = !waker;
    if (!waker) return;
    button.textContent = this.app.profile.routines[waker.routine].name.slice(1, -1) + (waker.changes ? " →" : "");
    button.disabled = !waker.changes;
    button.title = waker.changes ? "Go to the waker (k)" : "The waker is no thread of this recording";
  }

  layOut() {
    const width = this.window.clientWidth;
    this.rows = this.picture.layOut(width);
    part("#flame-height").style.height = `${Math.max(this.rows.length + 1, 8) * ROW}px`;
    // A scroll bar has come or gone.
    if (this.window.clientWidth !== width) this.rows = this.picture.layOut(this.window.clientWidth);
  }

  draw() {
    const { picture, app } = this;
    const { scrollTop, clientWidth, clientHeight } = this.window;
    const pen = blankCanvas(this.canvas, clientWidth, clientHeight);
    const font = `11px ${themeColour("--mono")}`;
    const ink = isDark() ? "#f4f5f8" : "#16181d";
    pen.font = font;
    const character = pen.measureText("m").width;
    for (let depth = Math.floor(scrollTop / ROW); depth * ROW < scrollTop + clientHeight; depth++) {
      const top = depth * ROW - scrollTop;
      for (const box of this.rows[depth] ?? []) {
        pen.globalAlpha = box.isFaint ? 0.55 : 1;
        pen.fillStyle = app.matches?.[box.routine] ? matchColour() : picture.colour(box);
        pen.fillRect(box.left, top, box.width > 3 ? box.width - 1 : box.width, ROW - 1);
        const room = Math.floor((box.width - 7) / character);
        if (room < 3) continue;
        pen.font = app.profile.routines[box.routine]?.inlined ? `italic ${font}` : font;
        pen.fillStyle = ink;
        pen.fillText(shorten(picture.name(box), room), box.left + 4, top + ROW / 2);
      }
    }

    pen.globalAlpha = 1;
    const box = this.boxAt(this.cursor);
    if (box && document.activeElement === this.window) {
      pen.strokeStyle = ink;
      pen.lineWidth = 2;
      pen.strokeRect(box.left + 1, this.cursor.depth * ROW - scrollTop + 1, Math.max(box.width - 3, 1), ROW - 3);
    }
    if (this.dragged) {
      pen.fillStyle = themeColour("--shade");
      pen.fillRect(0, 0, this.dragged[0] * clientWidth, clientHeight);
      pen.fillRect(this.dragged[1] * clientWidth, 0, clientWidth, clientHeight);
    }
  }

  legend() {
    const { comparison, routines } = this.app.profile;
    if (comparison) return { more: changeColour(0.7), less: changeColour(-0.7), "within noise": changeColour(0) };
    const present = new Set(routines.map(({ kind }) => kind));
    const names = Object.entries({ [USER]: "user", [KERNEL]: "kernel", [JIT]: "JIT", ...WAIT_NAMES });
    const shown = names.filter(([kind]) => present.has(Number(kind)));
    const legend = Object.fromEntries(shown.map(([kind, name]) => [name, kindColour({ kind: Number(kind) })]));
    if (routines.some(({ inlined }) => inlined)) legend["inlined (paler)"] = kindColour({ kind: USER, inlined: true });
    return legend;
  }

  show() {
    const { span } = this.picture;
    part("#legend").replaceChildren(...Object.entries(this.legend()).map(([name, colour]) => make("span", "", swatch(colour), name)));
    this.layOut();
    const axis = find("#chart-axis", HTMLCanvasElement);
    axis.hidden = !span || this.picture.isUntimed === true;
    axis.style.width = `${this.window.clientWidth}px`;
    if (span) drawAxis(axis, this.window.clientWidth, span);
    part("#unzoom").hidden = !this.picture.isZoomed;
    part("#notice").textContent = this.picture.notice();
    this.moveTo(this.cursor.depth, this.cursor.index);
  }
}
