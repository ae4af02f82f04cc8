// The numbers for one choice of event, threads and time.
/** @import { Profile } from "./data.js" */

/**
 * @typedef {object} State What the reader has chosen.
 * @property {number} event
 * @property {[first: number, last: number] | null} range Of slices.
 * @property {Set<number>} tracks All, if it is empty.
 * @property {boolean} inverted
 * @property {boolean} inlines
 * @property {boolean} before In a comparison, widths are the baseline's.
 * @property {Uint8Array | null} matches By function.
 * @property {number} chosen A function, or -1.
 *
 * @typedef {object} App
 * @property {Profile} profile
 * @property {State} state
 * @property {View} view
 * @property {(changes: Partial<State>) => void} update
 */

/** A tally is four numbers: samples and weight, then the same for the baseline of a comparison. */
export const [SAMPLES, WEIGHT, BASELINE, TALLY] = [0, 1, 2, 4];

/**
 * @param {Float64Array | number[]} tallies
 * @param {number} index
 * @param {Float64Array} source
 * @param {number} sourceIndex
 */
export function addTally(tallies, index, source, sourceIndex) {
  for (let field = 0; field < TALLY; field++) tallies[index * TALLY + field] += source[sourceIndex * TALLY + field];
}

/**
 * @param {Float64Array} tallies
 * @param {number} index
 */
export const tallyAt = (tallies, index) => tallies.subarray(index * TALLY, (index + 1) * TALLY);

/**
 * @param {Float64Array} tallies
 * @param {number} index
 */
export const hasSamples = (tallies, index) => tallies[index * TALLY] + tallies[index * TALLY + BASELINE] > 0;

export class View {
  /**
   * @param {Profile} profile
   * @param {State} state
   */
  constructor(profile, state) {
    const { tree, cells, routines } = profile;
    this.profile = profile;
    this.weights = profile.measure === "samples" ? cells.samples : cells.period;
    this.range = state.range ?? [0, Infinity];
    this.shownTracks = Uint8Array.from(profile.tracks, ({ event }, track) =>
      Number(event === state.event && (state.tracks.size === 0 || state.tracks.has(track))),
    );
    /** By node: the stacks that end there. */
    const own = (this.own = new Float64Array(tree.count * TALLY));
    const side = profile.tracks.map(({ input }) => (profile.comparison && input === 0 ? BASELINE : 0));
    for (let cell = 0; cell < cells.count; cell++) {
      if (!this.shows(cell)) continue;
      const at = cells.node[cell] * TALLY + side[cells.track[cell]];
      own[at + SAMPLES] += cells.samples[cell];
      own[at + WEIGHT] += this.weights[cell];
    }
    /** By node: the stacks that pass through it. */
    this.total = own.slice();
    /** By function. As in `ferf report`, a function's own samples include those of the code inlined into it. */
    this.self = new Float64Array(routines.length * TALLY);
    this.inclusive = new Float64Array(routines.length * TALLY);
    for (let node = tree.count - 1; node > 0; node--) {
      if (!hasSamples(this.total, node)) continue;
      addTally(this.total, tree.parent[node], this.total, node);
      if (tree.outermost[node]) addTally(this.inclusive, tree.routine[node], this.total, node);
      addTally(this.self, tree.routine[node], own, node);
      if (tree.real[node] !== node) addTally(this.self, tree.routine[tree.real[node]], own, node);
    }
    this.all = tallyAt(this.total, 0);
  }

  /** @param {number} cell */
  shows(cell) {
    const { slice, track } = this.profile.cells;
    return this.shownTracks[track[cell]] === 1 && slice[cell] >= this.range[0] && slice[cell] <= this.range[1];
  }

  /**
   * @param {ArrayLike<number>} tally
   * @param {number} side 0 or BASELINE
   */
  share(tally, side = 0) {
    return tally[side + WEIGHT] / (this.all[side + WEIGHT] || 1);
  }

  /**
   * How a tally differs from its baseline: as a share of the baseline's total, and of the larger of the two. The rule
   * for noise is that of src/diff/noise.rs.
   * @param {ArrayLike<number>} tally
   */
  change(tally) {
    const { absolute, deviations, floor } = this.profile.comparison ?? { absolute: true, deviations: 0, floor: 0 };
    const total = this.all[BASELINE + WEIGHT] || 1;
    const [before, after] = [tally[BASELINE + WEIGHT], absolute ? tally[WEIGHT] : this.share(tally) * total];
    const variance = before ** 2 / (tally[BASELINE + SAMPLES] || 1) + after ** 2 / (tally[SAMPLES] || 1);
    const larger = Math.max(before, after, 1);
    const isNoise = Math.abs(after - before) <= deviations * Math.sqrt(variance) + floor * larger;
    return { ofTotal: (after - before) / total, ofItself: (after - before) / larger, isNoise };
  }

  /**
   * The stacks that hold any of the marked functions, node by node.
   * @param {(routine: number) => boolean} isMarked
   * @param {(node: number) => void} visit
   */
  eachStackWith(isMarked, visit) {
    const { count, parent, routine } = this.profile.tree;
    const holds = new Uint8Array(count);
    for (let node = 1; node < count; node++) {
      holds[node] = Number(holds[parent[node]] === 1 || isMarked(routine[node]));
      if (holds[node] && hasSamples(this.own, node)) visit(node);
    }
  }

  /**
   * Tallies by function, of those that call `chosen` and of those that it calls. A stack counts once for each.
   * @param {number} chosen
   * @param {boolean} inlines
   */
  neighbours(chosen, inlines) {
    const { tree, routines } = this.profile;
    const [callers, callees] = [0, 1].map(() => ({
      tallies: new Float64Array(routines.length * TALLY),
      lastStack: new Uint32Array(routines.length),
    }));
    /** @type {(list: typeof callers, routine: number, stack: number) => void} */
    const count = (list, routine, stack) => {
      if (list.lastStack[routine] !== stack) addTally(list.tallies, routine, this.own, stack);
      list.lastStack[routine] = stack;
    };
    this.eachStackWith(
      (routine) => routine === chosen,
      (stack) => {
        for (let node = stack, inner = -1; node !== 0; node = tree.parent[node]) {
          if (!inlines && tree.real[node] !== node) continue;
          const routine = tree.routine[node];
          if (inner === chosen) count(callers, routine, stack);
          if (routine === chosen && inner >= 0) count(callees, inner, stack);
          inner = routine;
        }
      },
    );
    return { callers: callers.tallies, callees: callees.tallies };
  }
}
