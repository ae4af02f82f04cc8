// Reading the profile that src/export/html/document.rs wrote into the page.
import { part } from "./dom.js";
import { THREAD, WAKER, makeTree } from "./tree.js";

const VERSION = 2;

/**
 * @typedef {object} Tables
 * @property {number} version
 * @property {number} nodes
 * @property {number} cells
 * @property {"samples" | "period"} measure
 * @property {Input[]} inputs
 * @property {[flag: string, value?: string][] | null} [reportFlags] With these, `report` sees the exported samples.
 * @property {boolean | null} mergesThreads
 * @property {string[]} warnings
 * @property {{name: string, isClock: boolean, isWall: boolean}[]} events
 * @property {Track[]} tracks
 * @property {{input: number, pid: number, commands: string[]}[]} [processes] The command with most samples is first.
 * @property {[input: number, start: string, width: number][]} slices
 * @property {Chart[]} [charts]
 * @property {number} [grain] The nanoseconds that the times of steps count.
 * @property {boolean} [isThinned] Steps were left out to keep the page small.
 * @property {{name: string, path: string, buildId: string | null, trail: Verdict[]}[]} objects
 * @property {FunctionRow[]} functions
 * @property {Listing[]} listings
 * @property {Comparison} [comparison]
 *
 * @typedef {object} Input
 * @property {string} name
 * @property {string | null} [path] As it was given to the export.
 * @property {string} host
 * @property {string} system
 * @property {string} cpu
 * @property {string} command
 * @property {[first: string, last: string]} [times]
 * @property {string | null} [itrace] The letters by which its samples were made of hardware trace.
 * @property {boolean} [hasUntimedCalls] The times of its traced calls only say in which order they came.
 *
 * @typedef {{input: number, event: number, pid: number, tid: number, comm: number}} Track
 * @typedef {Track & {start: string, steps: number}} Chart One thread's stacks in time order. The event of traced calls is -1.
 * @typedef {{baselineRuns: number, deviations: number, t: number, floor: number}} Comparison The first inputs are the baseline's runs.
 * @typedef {[name: string | null, object: number | null, kind: number, inlined: number, extra?: string | number]} FunctionRow
 *   The extra is the label of a function of a stripped binary, or the tid of a waker.
 * @typedef {{need: string, source: string, confidence: string | null, text: string}} Verdict
 * @typedef {[kind: string, place: string, text: string, spots: number[], line?: number]} ListingRow
 * @typedef {{function: number, notes: string[], rows: ListingRow[], lines: number[][]}} Listing Each line is its spots.
 * @typedef {Awaited<ReturnType<typeof load>>} Profile
 */

/**
 * Gives a function that returns the numbers of a packed element one after another.
 * @param {string} selector
 */
async function unpack(selector) {
  const text = atob(part(selector).textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const inflated = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(inflated).arrayBuffer());
  let at = 0;
  return () => {
    let number = 0;
    let scale = 1;
    for (; bytes[at] >= 0x80; scale *= 0x80) number += (bytes[at++] - 0x80) * scale;
    return number + bytes[at++] * scale;
  };
}

/**
 * A cell counts the samples that share a slice of time, a track, a stack and an instruction.
 * @param {number} count
 * @param {() => number} next
 */
function readCells(count, next) {
  const [slice, track, node, spot] = Array.from({ length: 4 }, () => new Uint32Array(count));
  const samples = new Float64Array(count);
  const period = new Float64Array(count);
  /** For equal spans of wall-clock time that began before their slice, how far into it they end. Otherwise -1. */
  const spanEnd = new Float64Array(count);
  for (let start = 0; start < count; ) {
    const [sliceOfRun, trackOfRun, usual, end] = [next(), next(), next(), start + next()];
    slice.fill(sliceOfRun, start, end);
    track.fill(trackOfRun, start, end);
    for (let at = start, last = 0; at < end; at++) node[at] = last += next();
    for (let at = start; at < end; at++) spot[at] = next();
    for (let at = start; at < end; at++) samples[at] = next();
    for (let at = start; at < end; at++) {
      const surprise = next();
      period[at] = usual * samples[at] + (surprise % 2 ? -(surprise + 1) / 2 : surprise / 2);
    }
    for (let at = start; at < end; at++) spanEnd[at] = next() - 1;
    start = end;
  }
  return { count, slice, track, node, spot, samples, period, spanEnd };
}

/**
 * From each step's time to the next, the thread was in the stack of its node. Node 0 is a gap.
 * @param {Tables} tables
 * @param {number[]} starts By chart, on the page's axis.
 * @param {() => number} next
 */
function readSteps({ charts = [], grain = 1 }, starts, next) {
  return charts.map(({ steps }, chart) => {
    const times = new Float64Array(steps);
    const nodes = new Uint32Array(steps);
    for (let at = 0, time = starts[chart]; at < steps; at++) times[at] = time += next() * grain;
    for (let at = 0; at < steps; at++) nodes[at] = next();
    return { times, nodes };
  });
}

/**
 * Lays the recordings end to end, since their clocks may have nothing in common. A place on the axis is in nanoseconds.
 * @param {Tables} tables
 */
function makeAxis({ inputs, slices, charts = [] }) {
  /** By input: the time on its clock that is 0 on the axis. @type {bigint[]} */
  const origins = [];
  /** @type {{input: number, start: number, end: number}[]} */
  const spans = [];
  let length = 0;
  for (const input of inputs.keys()) {
    const own = slices.filter((slice) => slice[0] === input);
    const starts = charts.filter((chart) => chart.input === input).map(({ start }) => start);
    if (own.length > 0) starts.push(own[0][1], inputs[input].times?.[0] ?? own[0][1]);
    const known = starts.map(BigInt);
    origins.push(known.reduce((a, b) => (a < b ? a : b), known[0] ?? 0n) - BigInt(length));
    for (const [, time, width] of own) {
      const start = Number(BigInt(time) - origins[input]);
      length = start + width;
      spans.push({ input, start, end: length });
    }
  }
  return { origins, spans, length };
}

/**
 * @param {Tables} tables
 * @param {FunctionRow} row
 */
function readRoutine({ objects }, [name, object, kind, inlined, extra]) {
  const objectName = object === null ? "" : objects[object].name;
  const fallback = objectName.startsWith("[") ? objectName : `[${objectName || "unknown"}]`;
  return {
    name: name ?? String(extra ?? fallback),
    named: name !== null,
    /** Otherwise it is a thread, a wait, or all the unnamed code of an object. */
    isOneFunction: kind !== THREAD && (name !== null || extra !== undefined),
    object,
    objectName,
    kind,
    inlined: inlined === 1,
    tid: kind === WAKER ? Number(extra ?? -1) : -1,
  };
}

export async function load() {
  /** @type {Tables} */
  const tables = JSON.parse(part("#table-data").textContent ?? "");
  if (tables.version !== VERSION) throw new Error(`its data has version ${tables.version}`);
  const routines = tables.functions.map((row) => readRoutine(tables, row));
  const [cellData, treeData, stepData] = await Promise.all(["#cell-data", "#tree-data", "#step-data"].map(unpack));

  const parent = new Uint32Array(tables.nodes);
  const routine = new Uint32Array(tables.nodes);
  for (let node = 1; node < tables.nodes; node++) parent[node] = node - treeData();
  for (let node = 1; node < tables.nodes; node++) routine[node] = treeData();

  const axis = makeAxis(tables);
  const charts = tables.charts ?? [];
  const starts = charts.map(({ input, start }) => Number(BigInt(start) - axis.origins[input]));
  /** @type {ReturnType<typeof readSteps> | undefined} */
  let steps;
  return {
    ...tables,
    routines,
    axis,
    charts,
    cells: readCells(tables.cells, cellData),
    tree: makeTree(parent, routine, routines),
    /** They are decoded when the first are wanted. */
    stepsOf: (/** @type {number} */ chart) => (steps ??= readSteps(tables, starts, stepData))[chart],
  };
}
