// What the reader has chosen, and how that is kept in the page's address.
/** @import { Profile } from "./data.js" */
/** @import { View } from "./view.js" */

/**
 * @typedef {[start: number, end: number]} Span On the page's axis.
 * @typedef {{inverted: boolean, path: number[]}} Zoom The functions from the root of a graph to a frame.
 *
 * @typedef {object} State
 * @property {number} event
 * @property {Span | null} range
 * @property {number[]} tracks All, if it is empty.
 * @property {string} activity "both", "running" or "waiting".
 * @property {string[]} focus
 * @property {string[]} hide
 * @property {string[]} collapse
 * @property {boolean} recursion
 * @property {boolean} inlines
 * @property {boolean | null} merged With null, the number of the threads' names decides.
 * @property {boolean} inverted
 * @property {Zoom[]} zooms The latest last.
 * @property {boolean} inTime The flame chart is shown, and not the graph.
 * @property {number} chart That of the busiest chosen thread, if it is -1.
 * @property {Span[]} windows The chart's zooms, the latest last.
 * @property {boolean} before In a comparison, widths are the baseline's.
 * @property {boolean} shares A comparison is of shares, and not of counts.
 * @property {string} search
 * @property {boolean} pattern The search is a regular expression.
 * @property {number} chosen A function, or -1.
 *
 * @typedef {object} App
 * @property {Profile} profile
 * @property {State} state
 * @property {View} view
 * @property {Uint8Array | null} matches By function.
 * @property {(changes: Partial<State>, isSmallStep?: boolean) => void} update A small step makes no entry in the history.
 */

/**
 * @param {Profile} profile
 * @returns {State}
 */
export function firstState({ tracks, mergesThreads }) {
  const events = tracks.map(({ event }) => event);
  return {
    event: events.reduce((a, b) => Math.min(a, b), events[0] ?? 0),
    range: null,
    tracks: [],
    activity: "both",
    focus: [],
    hide: [],
    collapse: [],
    recursion: false,
    inlines: true,
    merged: mergesThreads,
    inverted: false,
    zooms: [],
    inTime: false,
    chart: -1,
    windows: [],
    before: false,
    shares: false,
    search: "",
    pattern: false,
    chosen: -1,
  };
}

/**
 * For each part of the state, whether a value from an address is one that it can have.
 * @param {Profile} profile
 * @returns {Record<keyof State, (value: any) => boolean>}
 */
function checks({ events, tracks, routines, charts }) {
  /** @type {(list: unknown[]) => (value: any) => boolean} */
  const indexOf = (list) => (value) => Number.isInteger(value) && value >= 0 && value < list.length;
  /** @type {(check: (item: any) => boolean) => (value: unknown) => boolean} */
  const listOf = (check) => (value) => Array.isArray(value) && value.every(check);
  const flag = (/** @type {unknown} */ value) => typeof value === "boolean";
  const text = (/** @type {unknown} */ value) => typeof value === "string";
  const span = (/** @type {any} */ value) => listOf(Number.isSafeInteger)(value) && value.length === 2 && value[0] < value[1];
  return {
    event: indexOf(events),
    range: span,
    tracks: listOf(indexOf(tracks)),
    activity: (value) => ["running", "waiting"].includes(value),
    focus: listOf(text),
    hide: listOf(text),
    collapse: listOf(text),
    recursion: flag,
    inlines: flag,
    merged: flag,
    inverted: flag,
    zooms: listOf((zoom) => flag(zoom?.inverted) && listOf(indexOf(routines))(zoom.path)),
    inTime: flag,
    chart: indexOf(charts),
    windows: listOf(span),
    before: flag,
    shares: flag,
    search: text,
    pattern: flag,
    chosen: indexOf(routines),
  };
}

/**
 * The parts in which two states differ.
 * @param {State} a
 * @param {State} b
 */
export function differences(a, b) {
  const names = /** @type {(keyof State)[]} */ (Object.keys(a));
  return names.filter((name) => JSON.stringify(a[name]) !== JSON.stringify(b[name]));
}

/**
 * What follows the `#`: each part that is not as at first, in JSON.
 * @param {Profile} profile
 * @param {State} state
 */
export function toAddress(profile, state) {
  const parts = differences(state, firstState(profile)).map((name) => [name, JSON.stringify(state[name])]);
  return `#${new URLSearchParams(parts)}`;
}

/**
 * Also names the parts of the address that mean nothing for this profile.
 * @param {Profile} profile
 * @param {string} address
 */
export function fromAddress(profile, address) {
  const state = firstState(profile);
  const known = new Map(Object.entries(checks(profile)));
  const refused = [];
  for (const [name, text] of new URLSearchParams(address.slice(1))) {
    try {
      const value = JSON.parse(text);
      if (known.get(name)?.(value)) Object.assign(state, { [name]: value });
      else refused.push(name);
    } catch {
      refused.push(name);
    }
  }
  return { state, refused };
}

/**
 * One step back from the narrowest thing that was chosen, or null if there is none.
 * @param {State} state
 * @returns {Partial<State> | null}
 */
export function stepBack(state) {
  if (state.inTime && state.windows.length > 0) return { windows: state.windows.slice(0, -1) };
  if (!state.inTime && state.zooms.length > 0) return { zooms: state.zooms.slice(0, -1) };
  if (state.search) return { search: "" };
  for (const name of /** @type {const} */ (["focus", "hide", "collapse"])) {
    if (state[name].length > 0) return { [name]: state[name].slice(0, -1) };
  }
  if (state.range) return { range: null };
  if (state.tracks.length > 0) return { tracks: [] };
  return state.inTime ? { inTime: false } : null;
}
