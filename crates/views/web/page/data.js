// Reading the profile that src/export/html/document.rs wrote into the page.
import { part } from "./dom.js";

const VERSION = 1;
export const [THREAD, USER, KERNEL, JIT] = [0, 1, 2, 3];

/**
 * @typedef {object} Tables
 * @property {number} version
 * @property {number} nodes
 * @property {number} cells
 * @property {"samples" | "period"} measure
 * @property {{name: string, host: string, system: string, cpu: string, command: string}[]} inputs
 * @property {string[]} warnings
 * @property {{name: string, isClock: boolean}[]} events
 * @property {{input: number, event: number, pid: number, tid: number, comm: number}[]} tracks
 * @property {[input: number, start: string, width: number][]} slices
 * @property {{name: string, path: string, buildId: string | null, trail: Verdict[]}[]} objects
 * @property {[name: string | null, object: number | null, kind: number, inlined: number, label?: string][]} functions A function of a stripped binary has a label.
 * @property {Listing[]} listings
 * @property {{absolute: boolean, deviations: number, floor: number}} [comparison] Input 0 is then the baseline.
 *
 * @typedef {{need: string, source: string, confidence: string | null, text: string}} Verdict
 * @typedef {[kind: string, place: string, text: string, spots: number[]]} ListingRow
 * @typedef {{function: number, notes: string[], rows: ListingRow[]}} Listing
 * @typedef {{name: string, named: boolean, object: number | null, objectName: string, kind: number, inlined: boolean}} Routine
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
    let [number, scale] = [0, 1];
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
  const [samples, period] = [new Float64Array(count), new Float64Array(count)];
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
    start = end;
  }
  return { count, slice, track, node, spot, samples, period };
}

/**
 * The call tree. Node 0 is its root, and a node comes after its parent.
 * @param {number} count
 * @param {() => number} next
 * @param {Routine[]} routines
 */
function readTree(count, next, routines) {
  const [parent, routine, firstChild, nextSibling, real] = Array.from({ length: 5 }, () => new Uint32Array(count));
  for (let node = 1; node < count; node++) parent[node] = node - next();
  for (let node = 1; node < count; node++) {
    routine[node] = next();
    // The node of the function that this one is inlined into, or itself.
    real[node] = routines[routine[node]].inlined ? real[parent[node]] : node;
    nextSibling[node] = firstChild[parent[node]];
    firstChild[parent[node]] = node;
  }
  // Marks each node whose function is not also among its callers, so that recursion counts once.
  const [outermost, open] = [new Uint8Array(count), new Uint32Array(routines.length)];
  for (let node = firstChild[0]; node !== 0; ) {
    outermost[node] = Number(open[routine[node]]++ === 0);
    let following = firstChild[node];
    for (; following === 0 && node !== 0; node = parent[node]) {
      open[routine[node]]--;
      following = nextSibling[node];
    }
    node = following;
  }
  return { count, parent, routine, firstChild, nextSibling, real, outermost };
}

export async function load() {
  /** @type {Tables} */
  const tables = JSON.parse(part("#table-data").textContent ?? "");
  if (tables.version !== VERSION) throw new Error(`its data has version ${tables.version}`);
  /** @type {Routine[]} */
  const routines = tables.functions.map(([name, object, kind, inlined, label]) => {
    const objectName = object === null ? "" : tables.objects[object].name;
    const fallback = objectName.startsWith("[") ? objectName : `[${objectName || "unknown"}]`;
    return { name: name ?? label ?? fallback, named: name !== null, object, objectName, kind, inlined: inlined === 1 };
  });
  const [cellData, treeData] = await Promise.all([unpack("#cell-data"), unpack("#tree-data")]);
  return { ...tables, routines, cells: readCells(tables.cells, cellData), tree: readTree(tables.nodes, treeData, routines) };
}
