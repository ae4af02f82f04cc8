// The flame chart: one thread's stacks from left to right in time.
import { kindColour } from "./colours.js";
import { counted, duration, percent } from "./dom.js";
import { THREAD, WAKER, isCodeKind, isWaitKind } from "./tree.js";
/** @import { Profile } from "./data.js" */
/** @import { Box, Picture } from "./graph.js" */
/** @import { App, Span } from "./state.js" */
/** @typedef {Box & {start: number, end: number, lastNode: number}} ChartBox The last node is that of its last step. */

/** The event of a chart of traced calls. */
export const CALLS = -1;

/**
 * The charts that go with the chosen event and threads, the busiest first. Traced calls take the place of samples.
 * @param {App} app
 */
export function offeredCharts({ profile: { charts, tracks }, state }) {
  const event = charts.some((chart) => chart.event === CALLS) ? CALLS : state.event;
  const chosen = new Set(state.tracks.map((track) => `${tracks[track].input} ${tracks[track].tid}`));
  const offered = [...charts.keys()].filter((index) => {
    const chart = charts[index];
    return chart.event === event && (chosen.size === 0 || chosen.has(`${chart.input} ${chart.tid}`) || index === state.chart);
  });
  return offered.sort((a, b) => charts[b].steps - charts[a].steps);
}

/** @implements {Picture<ChartBox>} */
export class FlameChart {
  /** @param {App} app */
  constructor(app) {
    const { profile, state } = app;
    this.app = app;
    const offered = offeredCharts(app);
    this.index = offered.includes(state.chart) ? state.chart : (offered[0] ?? -1);
    /** @type {Profile["charts"][number] | undefined} */
    this.chart = profile.charts[this.index];
    this.steps = this.chart ? profile.stepsOf(this.index) : { times: [0, 1], nodes: [0, 0] };
    const { times } = this.steps;
    const input = profile.inputs[this.chart?.input ?? 0];
    /** Its widths are no times. */
    this.isUntimed = this.chart?.event === CALLS && (input.hasUntimedCalls === true || input.times?.[0] === input.times?.[1]);
    /** @type {Span} */
    this.whole = [times[0], Math.max(times[times.length - 1], times[0] + 1)];
    if (state.range && !this.isUntimed) this.whole = state.range;
    this.span = state.windows.at(-1) ?? this.whole;
    this.isZoomed = state.windows.length > 0;
    this.cursorDepth = 0;
    /** The frames of functions that lie in the span, drawn or not. */
    this.calls = 0;
  }

  /**
   * The node of the shaped tree for a step, or 0 for a gap.
   * @param {number} step
   */
  nodeAt(step) {
    const { view } = this.app;
    const node = view.shaped.moved[this.steps.nodes[step]];
    const isShown = view.activity === "both" || (view.tree.wait[node] !== 0) === (view.activity === "waiting");
    return isShown ? node : 0;
  }

  /**
   * Visits each stretch of time for which a frame stayed on the stack.
   * @param {(node: number, start: number, end: number, lastNode: number) => void} visit
   */
  eachFrame(visit) {
    const { parent, depth } = this.app.view.tree;
    const { times } = this.steps;
    /** By depth. @type {number[]} */
    const starts = [];
    let previous = 0;
    for (let step = 0; step < times.length; step++) {
      const node = step + 1 < times.length ? this.nodeAt(step) : 0;
      let left = previous;
      let entered = node;
      while (left !== entered) {
        if (depth[left] >= depth[entered]) {
          visit(left, starts[depth[left]], times[step], previous);
          left = parent[left];
        } else {
          starts[depth[entered]] = times[step];
          entered = parent[entered];
        }
      }
      previous = node;
    }
  }

  /** @param {number} width */
  layOut(width) {
    const { view, profile } = this.app;
    const [from, to] = this.span;
    const scale = width / (to - from);
    /** @type {ChartBox[][]} */
    const rows = [];
    this.calls = 0;
    this.eachFrame((node, start, end, lastNode) => {
      const routine = view.tree.routine[node];
      const { kind } = profile.routines[routine];
      if (end <= from || start >= to || kind === WAKER) return;
      if (isCodeKind(kind)) this.calls++;
      const left = Math.max(start - from, 0) * scale;
      const size = (Math.min(end, to) - from) * scale - left;
      const row = (rows[view.tree.depth[node] - 1] ??= []);
      // Of the frames within one pixel, the first stands for all.
      const last = row.at(-1);
      if (size < 1 && last && left < last.left + last.width - 0.01) return;
      row.push({ routine, left, width: Math.max(size, 1), isFaint: false, start, end, lastNode });
    });
    return Array.from(rows, (row) => row ?? []);
  }

  /** @param {ChartBox} box */
  name({ routine }) {
    return this.app.profile.routines[routine].name;
  }

  /** @param {ChartBox} box */
  colour({ routine }) {
    return kindColour(this.app.profile.routines[routine] ?? { kind: THREAD });
  }

  /** @param {ChartBox} box */
  figures({ start, end }) {
    if (this.isUntimed) return `${percent((end - start) / (this.whole[1] - this.whole[0]))} of the chart`;
    return `${duration(end - start)}, from ${duration(start, end - start)}`;
  }

  notice() {
    const { isThinned, grain = 1 } = this.app.profile;
    if (this.calls === 0) return "This thread has nothing in the selection.";
    let notice = "Each stack lasts until the next sample.";
    if (this.app.view.isWall) notice = "Waits lie where they happened; sampled stacks fill the time between them.";
    if (this.chart?.event === CALLS) {
      notice = `${counted(this.calls, "frame")}, one for each call or jump into another function. `;
      if (this.isUntimed) notice += "The trace has no timestamps, so widths count calls and returns, not time.";
      else notice += "Between two of the trace's timestamps, they are spaced evenly.";
    }
    const kept = this.isUntimed ? "Short calls are left out" : `Only one stack in each ${duration(grain)} is kept`;
    if (isThinned) notice += ` ${kept}; export with --time or --tid to see all.`;
    return notice;
  }

  /**
   * @param {number} start
   * @param {number} end
   * @param {boolean} [isSmallStep] It takes the place of the latest zoom.
   */
  show(start, end, isSmallStep) {
    const { windows } = this.app.state;
    const length = Math.min(Math.max(Math.round(end - start), 4), this.whole[1] - this.whole[0]);
    const first = Math.max(this.whole[0], Math.min(Math.round(start), this.whole[1] - length));
    const earlier = isSmallStep ? windows.slice(0, -1) : windows;
    this.app.update({ windows: [...earlier, [first, first + length]] }, isSmallStep && windows.length > 0);
  }

  /** @param {ChartBox} box */
  zoom({ start, end }) {
    this.show(start, end);
  }

  /**
   * Shows a part of the width, which may reach beyond it: 0 and 1 are its edges.
   * @param {number} left
   * @param {number} right
   * @param {boolean} [isSmallStep]
   */
  zoomTo(left, right, isSmallStep) {
    const [from, to] = this.span;
    this.show(from + left * (to - from), from + right * (to - from), isSmallStep);
  }

  /** @param {ChartBox} box */
  click({ routine }) {
    if (isCodeKind(this.app.profile.routines[routine].kind)) this.app.update({ chosen: routine }, true);
  }

  /**
   * For a wait: its waker, around the moment of the waking.
   * @param {ChartBox} box
   */
  waker({ routine, lastNode, start, end }) {
    const { profile, view } = this.app;
    const waker = view.tree.routine[lastNode];
    if (!isWaitKind(profile.routines[routine].kind) || profile.routines[waker].kind !== WAKER) return null;
    const { tid } = profile.routines[waker];
    const chart = profile.charts.findIndex((it) => it.tid === tid && it.input === this.chart?.input && it.event === this.chart.event);
    /** @type {Span[]} */
    const windows = [[start, end + Math.ceil((end - start) / 4)]];
    return { routine: waker, changes: chart >= 0 ? { chart, windows, focus: [], activity: "both" } : null };
  }
}
