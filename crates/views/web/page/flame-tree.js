// The frames of a flame graph, from the root or from the leaves. A frame finds its children when it is first drawn.
import { TALLY, addTally, hasSamples } from "./view.js";
/** @import { View } from "./view.js" */

export class FlameFrame {
  /**
   * @param {FlameFrame | null} parent
   * @param {number} routine -1 for the root
   */
  constructor(parent, routine) {
    this.parent = parent;
    this.routine = routine;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** @type {number[]} */
    this.tally = new Array(TALLY).fill(0);
    /** The nodes of the call tree that it stands for. Inverted, each is followed by the leaf that led to it.
     * @type {number[]} */
    this.nodes = [];
    /** @type {FlameFrame[] | null} */
    this.children = null;
  }

  /** From the root to here. */
  path() {
    const frames = [];
    for (let frame = /** @type {FlameFrame | null} */ (this); frame; frame = frame.parent) frames.push(frame);
    return frames.reverse();
  }
}

export class FlameTree {
  /**
   * @param {View} view
   * @param {{inverted: boolean, inlines: boolean}} shape
   */
  constructor(view, { inverted, inlines }) {
    this.view = view;
    this.inverted = inverted;
    this.inlines = inlines;
    this.root = new FlameFrame(null, -1);
    this.root.tally = Array.from(view.all);
    if (!inverted) this.root.nodes.push(0);
    for (let node = 1; inverted && node < view.profile.tree.count; node++) {
      if (hasSamples(view.own, node)) this.root.nodes.push(node, node);
    }
  }

  /**
   * In the order of their names; inverted, the heaviest first.
   * @param {FlameFrame} frame
   */
  children(frame) {
    if (frame.children) return frame.children;
    const { tree, routines } = this.view.profile;
    /** @type {Map<number, FlameFrame>} */
    const byRoutine = new Map();
    /** @param {number} node */
    const childFor = (node) => {
      const child = byRoutine.get(tree.routine[node]) ?? new FlameFrame(frame, tree.routine[node]);
      if (child.nodes.push(node) === 1) byRoutine.set(child.routine, child);
      return child;
    };
    const nodes = frame.nodes;
    if (this.inverted) {
      for (let at = 0; at < nodes.length; at += 2) {
        const outer = frame.parent ? tree.parent[nodes[at]] : nodes[at];
        if (outer === 0) continue;
        const child = childFor(this.inlines ? outer : tree.real[outer]);
        child.nodes.push(nodes[at + 1]);
        addTally(child.tally, 0, this.view.own, nodes[at + 1]);
      }
    } else {
      for (let at = 0; at < nodes.length; at++) {
        for (let node = tree.firstChild[nodes[at]]; node !== 0; node = tree.nextSibling[node]) {
          if (!hasSamples(this.view.total, node)) continue;
          if (this.inlines || tree.real[node] === node) addTally(childFor(node).tally, 0, this.view.total, node);
          else nodes.push(node);
        }
      }
    }
    frame.nodes = [];
    /** @type {(a: FlameFrame, b: FlameFrame) => number} */
    const byName = (a, b) => (routines[a.routine].name < routines[b.routine].name ? -1 : 1);
    frame.children = [...byRoutine.values()].sort(this.inverted ? (a, b) => b.tally[1] - a.tally[1] || byName(a, b) : byName);
    return frame.children;
  }

  /**
   * The frame with the same callers as one of another tree, or as many of them as this tree has.
   * @param {FlameFrame} other
   */
  counterpart(other) {
    let frame = this.root;
    for (const { routine } of other.path().slice(1)) {
      frame = this.children(frame).find((child) => child.routine === routine) ?? frame;
    }
    return frame;
  }
}
