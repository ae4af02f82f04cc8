// The numbers for one choice of event, threads, time and shape.
import { counted, duration } from "./dom.js";
import { reshape } from "./reshape.js";
import { RUN, SAMPLES, Tallies, WEIGHT } from "./tallies.js";
/** @import { Profile } from "./data.js" */
/** @import { Shaped } from "./reshape.js" */
/** @import { Span, State } from "./state.js" */

/** The sides of a comparison. Without one, there is only the first. */
export const [AFTER, BEFORE] = [0, 1];

/** @param {number[]} numbers */
const sumOf = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

/** @param {number[]} numbers */
const meanOf = (numbers) => sumOf(numbers) / (numbers.length || 1);

export class View {
  /**
   * @param {Profile} profile
   * @param {State} state
   * @param {View} [previous] Its tree is used again where the shape is the same.
   */
  constructor(profile, state, previous) {
    const { cells, routines, comparison } = profile;
    this.profile = profile;
    this.isWall = profile.events[state.event]?.isWall ?? false;
    /** By cell. */
    this.weights = profile.measure === "samples" && !this.isWall ? cells.samples : cells.period;
    this.runs = comparison ? Math.max(profile.inputs.length, 1) : 1;
    const runs = Array.from({ length: this.runs }, (_, run) => run);
    this.sides = [runs.slice(comparison?.baselineRuns ?? 0), runs.slice(0, comparison?.baselineRuns ?? 0)];

    const chosen = new Set(state.tracks);
    this.activity = this.isWall ? state.activity : "both";
    /** By cell. */
    this.isInRange = new Uint8Array(cells.count).fill(1);
    if (state.range) this.cutTo(state.range);
    this.shownTracks = Uint8Array.from(profile.tracks, ({ event }, track) =>
      Number(event === state.event && (chosen.size === 0 || chosen.has(track))),
    );
    const recorded = this.tallyCells();

    this.merged = state.merged ?? this.hasTooManyThreads(recorded);
    const { focus, hide, collapse, recursion, inlines } = state;
    const shape = { focus, hide, collapse, recursion, inlines, merged: this.merged };
    /** @type {string} */
    this.shapeKey = JSON.stringify(shape);
    /** @type {Shaped} */
    this.shaped = previous?.shapeKey === this.shapeKey ? previous.shaped : reshape(profile, shape);
    const { tree, moved } = this.shaped;
    this.tree = tree;

    /** By node: the stacks that end there. */
    this.own = this.tallies(tree.count);
    for (let node = 1; node < moved.length; node++) {
      if (moved[node] !== 0) this.own.add(moved[node], recorded, node);
    }
    /** By node: the stacks that pass through it. */
    this.total = this.own.accumulated(tree.parent);
    this.all = this.total.at(0);

    /** By function. As in `ferf report`, a function's own samples include those of the code inlined into it. */
    this.self = this.tallies(routines.length);
    this.inclusive = this.tallies(routines.length);
    for (let node = 1; node < tree.count; node++) {
      if (!this.total.has(node)) continue;
      if (tree.outermost[node]) this.inclusive.add(tree.routine[node], this.total, node);
      this.self.add(tree.routine[tree.code[node]], this.own, node);
      if (tree.real[node] !== tree.code[node]) this.self.add(tree.routine[tree.real[node]], this.own, node);
    }
  }

  /** @param {number} count */
  tallies(count) {
    return new Tallies(count, this.runs);
  }

  /**
   * As `report --time` does: a span of wall-clock time counts with its part in the range.
   * @param {Span} range
   */
  cutTo([from, to]) {
    const { cells, axis } = this.profile;
    const hasPeriods = this.weights === cells.period;
    for (let cell = 0; cell < cells.count; cell++) {
      const slice = axis.spans[cells.slice[cell]];
      if (cells.spanEnd[cell] < 0) {
        this.isInRange[cell] = Number(slice.start < to && from < slice.end);
        continue;
      }
      const end = slice.start + cells.spanEnd[cell];
      const start = end - cells.period[cell] / cells.samples[cell];
      const inside = Math.max(Math.min(end, to) - Math.max(start, from), 0);
      this.isInRange[cell] = Number(inside > 0);
      if (this.weights === cells.period) this.weights = cells.period.slice();
      if (hasPeriods) this.weights[cell] = inside * cells.samples[cell];
    }
  }

  /** By recorded node. */
  tallyCells() {
    const { cells, tracks, tree, comparison } = this.profile;
    const own = this.tallies(tree.count);
    const offsets = tracks.map(({ input }) => (comparison ? input * RUN : 0));
    for (let cell = 0; cell < cells.count; cell++) {
      if (!this.shows(cell)) continue;
      const at = cells.node[cell] * own.width + offsets[cells.track[cell]];
      own.numbers[at + SAMPLES] += cells.samples[cell];
      own.numbers[at + WEIGHT] += this.weights[cell];
    }
    return own;
  }

  /**
   * The rule of src/flame_tree.rs.
   * @param {Tallies} recorded
   */
  hasTooManyThreads(recorded) {
    const { parent, firstChild, nextSibling } = this.profile.tree;
    const total = recorded.accumulated(parent);
    const whole = this.weight(total.at(0));
    let thin = 0;
    for (let node = firstChild[0]; node !== 0; node = nextSibling[node]) {
      const weight = this.weight(total.at(node));
      if (weight < whole / 200) thin += weight;
    }
    return thin > whole / 4;
  }

  /**
   * By its thread, its time and its activity.
   * @param {number} cell
   */
  shows(cell) {
    const { cells, tree } = this.profile;
    if (this.shownTracks[cells.track[cell]] === 0 || this.isInRange[cell] === 0) return false;
    return this.activity === "both" || (tree.wait[cells.node[cell]] !== 0) === (this.activity === "waiting");
  }

  /**
   * Of all runs of a side.
   * @param {ArrayLike<number>} tally
   */
  samples(tally, side = AFTER) {
    let sum = 0;
    for (const run of this.sides[side]) sum += tally[run * RUN + SAMPLES];
    return sum;
  }

  /** @param {ArrayLike<number>} tally */
  weight(tally, side = AFTER) {
    let sum = 0;
    for (const run of this.sides[side]) sum += tally[run * RUN + WEIGHT];
    return sum;
  }

  /** @param {ArrayLike<number>} tally */
  share(tally, side = AFTER) {
    return this.weight(tally, side) / (this.weight(this.all, side) || 1);
  }

  /**
   * In words. Samples of wall-clock time differ too much in length to be counted.
   * @param {ArrayLike<number>} tally
   */
  amount(tally, side = AFTER) {
    if (this.isWall) return duration(this.weight(tally, side) / this.sides[side].length);
    return counted(this.samples(tally, side), "sample");
  }

  /**
   * How a tally differs from its baseline: as a share of the baseline's total, and of the larger of the two. The rule
   * for noise is that of src/diff/noise.rs.
   * @param {ArrayLike<number>} tally
   * @param {boolean} inShares
   */
  change(tally, inShares) {
    const { deviations, t, floor } = this.profile.comparison ?? { deviations: 0, t: 0, floor: 0 };
    const [after, before] = [AFTER, BEFORE].map((side) => {
      const amounts = this.sides[side].map((run) => tally[run * RUN + WEIGHT] / ((inShares && this.all[run * RUN + WEIGHT]) || 1));
      const mean = meanOf(amounts);
      return {
        mean,
        runs: amounts.length || 1,
        sampling: mean ** 2 / (this.samples(tally, side) || 1),
        squares: sumOf(amounts.map((amount) => (amount - mean) ** 2)),
      };
    });
    const pooled = (before.squares + after.squares) / Math.max(this.runs - 2, 1);
    const measured = pooled * (1 / before.runs + 1 / after.runs);
    const larger = Math.max(before.mean, after.mean) || 1;
    const allowance = Math.sqrt(deviations ** 2 * (before.sampling + after.sampling) + t ** 2 * measured) + floor * larger;

    const growth = after.mean - before.mean;
    const total = inShares ? 1 : this.weight(this.all, BEFORE) / before.runs || 1;
    return { ofTotal: growth / total, ofItself: growth / larger, isNoise: Math.abs(growth) <= allowance };
  }

  /**
   * The stacks that hold any of the marked functions, node by node.
   * @param {(routine: number) => boolean} isMarked
   * @param {(node: number) => void} visit
   */
  eachStackWith(isMarked, visit) {
    const { count, parent, routine } = this.tree;
    const holds = new Uint8Array(count);
    for (let node = 1; node < count; node++) {
      holds[node] = Number(holds[parent[node]] === 1 || isMarked(routine[node]));
      if (holds[node] && this.own.has(node)) visit(node);
    }
  }

  /**
   * Tallies by function, of those that call `chosen` and of those that it calls. A stack counts once for each.
   * @param {number} chosen
   */
  neighbours(chosen) {
    const { tree } = this;
    const { length } = this.profile.routines;
    const [callers, callees] = [0, 1].map(() => ({ tallies: this.tallies(length), lastStack: new Uint32Array(length) }));
    /** @type {(list: typeof callers, routine: number, stack: number) => void} */
    const count = (list, routine, stack) => {
      if (list.lastStack[routine] !== stack) list.tallies.add(routine, this.own, stack);
      list.lastStack[routine] = stack;
    };
    this.eachStackWith(
      (routine) => routine === chosen,
      (stack) => {
        for (let node = stack, inner = -1; node !== 0; node = tree.parent[node]) {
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
