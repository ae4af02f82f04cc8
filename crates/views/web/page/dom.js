// Making elements, and writing numbers. Text only ever enters the page as text nodes.

/**
 * @template {HTMLElement} T
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} selector */
export const part = (selector) => find(selector, HTMLElement);

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {string} classes
 * @param {...(Node | string)} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...children);
  return element;
}

/** @param {string} colour */
export function swatch(colour) {
  const element = make("span", "swatch");
  element.style.background = colour;
  return element;
}

/** @param {number} share */
export const percent = (share) => `${(100 * share).toFixed(2)}%`;

/** @param {number} share */
export const signedPercent = (share) => (share >= 0 ? "+" : "") + percent(share);

/** @param {number} count */
export const grouped = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {number} nanoseconds
 * @param {number} step It has enough digits to be told from a time that is this much later.
 */
export function duration(nanoseconds, step = Infinity) {
  const [size, unit] = nanoseconds >= 1e9 ? [1e9, "s"] : nanoseconds >= 1e6 ? [1e6, "ms"] : nanoseconds >= 1e3 ? [1e3, "µs"] : [1, "ns"];
  const digits = Math.min(Math.max(Math.ceil(Math.log10(size / step)), 2), 9);
  return `${Number((nanoseconds / size).toFixed(digits))} ${unit}`;
}

/**
 * A table cell with a bar as long as its share.
 * @param {number} share
 */
export function shareCell(share) {
  const cell = make("td", "number", percent(share));
  cell.style.setProperty("--share", percent(share));
  return cell;
}

/** @param {string} name */
export const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

export const isDark = () => document.documentElement.classList.contains("dark");

/**
 * Clears a canvas, and makes it as sharp as the screen.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function blankCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {[start: number, end: number]} span In nanoseconds.
 */
export function drawAxis(canvas, width, [start, end]) {
  const pen = blankCanvas(canvas, width, 22);
  pen.font = "11px system-ui, sans-serif";
  pen.fillStyle = themeColour("--quiet");
  const least = Math.max(((end - start) * 95) / Math.max(width, 95), 1);
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least) ?? least;
  for (let tick = Math.ceil(start / step), drawn = 0; tick * step < end && drawn < width; tick++, drawn++) {
    const x = ((tick * step - start) / (end - start)) * width;
    pen.fillRect(x, 6, 1, 14);
    pen.fillText(tick ? duration(tick * step, step) : "0", x + 4, 12);
  }
}

/**
 * Follows a pointer from its press to its release. Places are parts of the element's width, the smaller first.
 * @param {PointerEvent} press
 * @param {HTMLElement} element
 * @param {{move: (from: number, to: number) => void, end: (how: "click" | "drag" | "cancel") => void}} handlers
 */
export function followDrag(press, element, { move, end }) {
  if (press.button !== 0) return;
  const { left, width } = element.getBoundingClientRect();
  const listening = new AbortController();
  const { signal } = listening;
  let hasMoved = false;
  /** @param {PointerEvent} event */
  const onMove = ({ clientX }) => {
    hasMoved ||= Math.abs(clientX - press.clientX) > 2;
    const [a, b] = [press.clientX, clientX].map((x) => Math.min(Math.max((x - left) / width, 0), 1));
    if (hasMoved) move(Math.min(a, b), Math.max(a, b));
  };
  /** @param {PointerEvent} event */
  const onEnd = ({ type }) => {
    listening.abort();
    if (type === "pointercancel") end("cancel");
    else end(hasMoved ? "drag" : "click");
  };
  addEventListener("pointermove", onMove, { signal });
  addEventListener("pointerup", onEnd, { signal });
  addEventListener("pointercancel", onEnd, { signal });
}
