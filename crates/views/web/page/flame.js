// The flame graph: frames as wide as their samples.
import { shorten } from "../names.js";
import { changeColour, kindColour } from "./colours.js";
import { percent, signedPercent } from "./dom.js";
import { FlameTree } from "./flame-tree.js";
import { THREAD, WAKER, isCodeKind, isWaitKind } from "./tree.js";
import { AFTER, BEFORE } from "./view.js";
/** @import { FlameFrame } from "./flame-tree.js" */
/** @import { Box, Picture } from "./graph.js" */
/** @import { App } from "./state.js" */
/** @typedef {Box & {frame: FlameFrame}} FlameBox */

const NARROWEST = 0.5;

/** @implements {Picture<FlameBox>} */
export class Flame {
  /** @param {App} app */
  constructor(app) {
    const { inverted, zooms } = app.state;
    this.app = app;
    this.within = zooms.findLast((zoom) => zoom.inverted !== inverted);
    this.tree = new FlameTree(app.view, inverted, this.within);
    this.zoomed = this.tree.find(zooms.findLast((zoom) => zoom.inverted === inverted)?.path ?? []);
    this.isZoomed = zooms.length > 0;
    this.cursorDepth = this.zoomed.depth;
    /** The share of the width whose stacks go on in frames that are not drawn. */
    this.undrawn = 0;
  }

  /** @param {number} width */
  layOut(width) {
    const { view, state } = this.app;
    const side = state.before ? BEFORE : AFTER;
    const scale = width / (view.weight(this.zoomed.tally, side) || 1);
    const rows = this.zoomed.path().map((frame) => [{ frame, routine: frame.routine, left: 0, width, isFaint: frame !== this.zoomed }]);
    this.undrawn = 0;
    for (;;) {
      const next = [];
      for (const box of rows[rows.length - 1]) {
        let left = box.left;
        for (const frame of this.tree.children(box.frame)) {
          const size = view.weight(frame.tally, side) * scale;
          if (size >= NARROWEST) next.push({ frame, routine: frame.routine, left, width: size, isFaint: false });
          else this.undrawn += size / width;
          left += size;
        }
      }
      if (next.length === 0) return rows;
      rows.push(next);
    }
  }

  /** @param {FlameBox} box */
  name({ routine }) {
    const { routines } = this.app.profile;
    const last = this.within?.path.at(-1);
    if (routine >= 0) return routines[routine].name;
    return last === undefined ? "all" : `all in ${shorten(routines[last].name, 60)}`;
  }

  /**
   * The root always has counts, since its share cannot change.
   * @param {FlameFrame} frame
   */
  change({ tally, routine }) {
    return this.app.view.change(tally, this.app.state.shares && routine >= 0);
  }

  /** @param {FlameBox} box */
  colour({ frame }) {
    const { comparison, routines } = this.app.profile;
    if (!comparison) return kindColour(routines[frame.routine] ?? { kind: THREAD });
    const { ofItself, isNoise } = this.change(frame);
    return changeColour(isNoise ? 0 : ofItself);
  }

  /** @param {FlameBox} box */
  figures({ frame }) {
    const { profile, view } = this.app;
    if (!profile.comparison) return `${view.amount(frame.tally)}, ${percent(view.share(frame.tally))}`;
    const { ofTotal, isNoise } = this.change(frame);
    const amounts = `${view.amount(frame.tally, BEFORE)} before, ${view.amount(frame.tally)} after`;
    return `${amounts}, ${signedPercent(ofTotal)}${isNoise ? ", within noise" : ""}`;
  }

  notice() {
    const { view, state } = this.app;
    const notices = [];
    if (!view.total.has(0)) notices.push("No samples are in the selection.");
    if (view.merged && state.merged === null) notices.push("Threads are merged: they have too many names to draw.");
    if (this.undrawn >= 0.05) notices.push(`${Math.round(100 * this.undrawn)}% ends in frames too thin to draw; zoom, invert or search.`);
    return notices.join(" ");
  }

  /** @param {FlameBox} box */
  zoom({ frame }) {
    const { state, profile, update } = this.app;
    if (frame === this.zoomed) return;
    const path = frame.path().slice(1).map(({ routine }) => routine);
    // Zooming out leaves the deeper zooms behind.
    const zooms = state.zooms.filter((zoom) => zoom.inverted !== state.inverted || zoom.path.length < path.length);
    if (path.length > 0) zooms.push({ inverted: state.inverted, path });
    const isCode = frame.routine >= 0 && isCodeKind(profile.routines[frame.routine].kind);
    update({ zooms, chosen: isCode ? frame.routine : state.chosen });
  }

  /** @param {FlameBox} box */
  click(box) {
    this.zoom(box);
  }

  /**
   * For a wait: the waker that ended most of it.
   * @param {FlameBox} box
   */
  waker({ frame }) {
    const { profile, view, state } = this.app;
    if (frame.routine < 0 || !isWaitKind(profile.routines[frame.routine].kind)) return null;
    const weights = new Map();
    for (const leaf of this.tree.leavesOf(frame)) {
      const routine = view.tree.routine[leaf];
      if (profile.routines[routine].kind === WAKER) weights.set(routine, (weights.get(routine) ?? 0) + view.weight(view.own.at(leaf)));
    }
    const [heaviest] = [...weights].sort((a, b) => b[1] - a[1]);
    if (!heaviest) return null;
    const { tid } = profile.routines[heaviest[0]];
    const tracks = [...profile.tracks.keys()].filter((it) => profile.tracks[it].tid === tid && profile.tracks[it].event === state.event);
    return { routine: heaviest[0], changes: tracks.length > 0 ? { tracks, zooms: [], focus: [], activity: "both" } : null };
  }
}
