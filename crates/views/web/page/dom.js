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

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  const [size, unit] = nanoseconds >= 1e9 ? [1e9, "s"] : nanoseconds >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${Number((nanoseconds / size).toFixed(2))} ${unit}`;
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
 * Shortens a C++ or Rust name by its arguments first, then by the start of its path.
 * @param {string} name
 * @param {number} room
 */
export function fit(name, room) {
  let text = name;
  for (let last = ""; text.length > room && text !== last; ) {
    last = text;
    text = text.replace(/(?<=\w)(::)?<[^<>]*>/g, "");
  }
  if (text.length > room) text = text.replace(/^<([^<>]*?)( as [^<>]*)?>/, "$1");
  const segments = text.split("::");
  while (text.length > room && segments.length > (segments.at(-1)?.startsWith("{") ? 2 : 1)) {
    segments.shift();
    text = segments.join("::");
  }
  return text.length <= room ? text : text.slice(0, room - 1) + "…";
}
