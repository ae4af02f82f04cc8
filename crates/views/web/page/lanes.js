// Which lanes the timeline has: processes with their threads, and what each holds over time.
import { matchesSearch } from "../names.js";
import { shortCommands } from "./command-lines.js";
import { KERNEL, OFF_CPU, RUNNABLE, SLEEPING, UNINTERRUPTIBLE, USER } from "./tree.js";
/** @import { Profile } from "./data.js" */

/**
 * @typedef {object} Lane
 * @property {"all" | "process" | "thread"} level
 * @property {string} name
 * @property {string} id A pid or a tid, with its recording if there are several.
 * @property {string[]} commands
 * @property {number[]} tracks
 * @property {number} amount Samples, or nanoseconds of wall-clock time.
 *
 * @typedef {Lane & {threads: Lane[], busy: number}} Process It is as busy as its samples on a CPU weigh.
 * @typedef {{kind: number, amounts: Float64Array}} Layer By bin. Layers are stacked from the bottom.
 */

/**
 * The busiest first, and so are their threads.
 * @param {Profile} profile
 * @param {number} event
 */
export function findProcesses({ cells, tracks, routines, inputs, events, tree, processes = [] }, event) {
  const amounts = events[event]?.isWall ? cells.period : cells.samples;
  const [totals, busy] = [0, 1].map(() => new Float64Array(tracks.length));
  for (let cell = 0; cell < cells.count; cell++) {
    totals[cells.track[cell]] += amounts[cell];
    if (tree.wait[cells.node[cell]] === 0) busy[cells.track[cell]] += amounts[cell];
  }
  const commands = new Map(processes.map((process) => [`${process.input} ${process.pid}`, process.commands]));
  /** @type {Map<string, Process>} */
  const found = new Map();
  for (const track of [...tracks.keys()].sort((a, b) => busy[b] - busy[a])) {
    const { input, pid, tid, comm, event: own } = tracks[track];
    if (own !== event) continue;
    const key = `${input} ${pid}`;
    const place = inputs.length > 1 ? ` ${inputs[input].name}` : "";
    const { name } = routines[comm];
    /** @type {Process} */
    const process = found.get(key) ?? { level: "process", name, id: pid + place, commands: commands.get(key) ?? [], tracks: [], amount: 0, busy: 0, threads: [] };
    found.set(key, process);
    if (pid === tid) process.name = name;
    process.tracks.push(track);
    process.amount += totals[track];
    process.busy += busy[track];
    process.threads.push({ level: "thread", name, id: String(tid), commands: process.commands, tracks: [track], amount: totals[track] });
  }
  const all = [...found.values()].sort((a, b) => b.busy - a.busy);
  const known = all.filter((process) => process.commands.length > 0);
  shortCommands(known.map((process) => process.commands[0])).forEach((name, index) => (known[index].name = name));
  return all;
}

/**
 * The lanes to show, and how many there would be without limits. A process of one thread has one lane.
 * @param {Process[]} processes
 * @param {string} search For a name, an id or a part of a command line.
 * @param {number} limit
 */
export function listLanes(processes, search, limit) {
  /** @param {Lane} lane */
  const isFound = ({ name, id }) => matchesSearch(name, search) || id.split(" ")[0] === search;
  /** @type {Lane[]} */
  const lanes = [];
  if (processes.length > 1 && !search) {
    const amount = processes.reduce((sum, process) => sum + process.amount, 0);
    lanes.push({ level: "all", name: "All processes", id: "", commands: [], tracks: processes.flatMap(({ tracks }) => tracks), amount });
  }
  // One process with many threads must not crowd the others out.
  const threadLimit = processes.length > 1 && !search ? limit / 5 : limit;
  let count = lanes.length;
  for (const process of processes) {
    const isWhole = !search || isFound(process) || process.commands.some((line) => matchesSearch(line, search));
    const named = process.threads.filter(isFound);
    if (!isWhole && named.length === 0) continue;
    let threads = named.length > 0 ? named : process.threads;
    if (process.threads.length === 1) threads = [];
    lanes.push(process, ...threads.slice(0, threadLimit));
    count += 1 + threads.length;
  }
  return { lanes: lanes.slice(0, limit), count };
}

/**
 * By lane: its samples in each slice of time.
 * @param {Profile} profile
 * @param {Lane[]} lanes
 * @returns {Layer[][]}
 */
export function sampleLayers({ cells, tracks, tree, routines, axis }, lanes) {
  const layers = lanes.map(() => [KERNEL, USER].map((kind) => ({ kind, amounts: new Float64Array(axis.spans.length) })));
  /** @type {Layer[][][]} */
  const byTrack = tracks.map(() => []);
  lanes.forEach((lane, index) => lane.tracks.forEach((track) => byTrack[track].push(layers[index])));
  for (let cell = 0; cell < cells.count; cell++) {
    const layer = routines[tree.routine[cells.node[cell]]].kind === KERNEL ? 0 : 1;
    for (const lane of byTrack[cells.track[cell]]) lane[layer].amounts[cells.slice[cell]] += cells.samples[cell];
  }
  return layers;
}

/**
 * By lane: the nanoseconds in each state, in equal bins over the whole axis.
 * @param {Profile} profile
 * @param {Lane[]} lanes
 * @param {number} bins
 * @returns {Layer[][]}
 */
export function stateLayers({ charts, tracks, tree, axis, stepsOf }, lanes, bins) {
  const kinds = [USER, RUNNABLE, UNINTERRUPTIBLE, OFF_CPU, SLEEPING];
  const width = axis.length / bins;
  const keyOf = (/** @type {Profile["tracks"][number]} */ { input, event, pid, tid }) => [input, event, pid, tid].join();
  const chartOf = new Map(charts.map((chart, index) => [keyOf(chart), index]));
  return lanes.map((lane) => {
    const layers = kinds.map((kind) => ({ kind, amounts: new Float64Array(bins) }));
    for (const chart of lane.tracks.flatMap((track) => chartOf.get(keyOf(tracks[track])) ?? [])) {
      const { times, nodes } = stepsOf(chart);
      for (let step = 0; step + 1 < times.length; step++) {
        if (nodes[step] === 0) continue;
        const { amounts } = layers[kinds.indexOf(tree.wait[nodes[step]] || USER)];
        for (let bin = Math.floor(times[step] / width); bin < bins && bin * width < times[step + 1]; bin++) {
          amounts[bin] += Math.min(times[step + 1], (bin + 1) * width) - Math.max(times[step], bin * width);
        }
      }
    }
    return layers;
  });
}
