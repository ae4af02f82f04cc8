// The frames of a flame graph, from the root or from the leaves. A frame finds its children when it is first drawn.
import { WAKER } from "./tree.js";
/** @import { Zoom } from "./state.js" */
/** @import { Tallies } from "./tallies.js" */
/** @import { View } from "./view.js" */

export class FlameFrame {
  /**
   * @param {FlameFrame | null} parent
   * @param {number} routine -1 for the root
   * @param {number} width Of a tally.
   */
  constructor(parent, routine, width) {
    this.parent = parent;
    this.routine = routine;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** @type {number[]} */
    this.tally = new Array(width).fill(0);
    /** The nodes of the call tree that it stands for. Inverted, each is followed by the leaf that led to it.
     * @type {number[]} */
    this.nodes = [];
    /** @type {FlameFrame[] | null} */
    this.children = null;
  }

  /**
   * @param {Tallies} source
   * @param {number} node
   */
  add({ numbers, width }, node) {
    for (let field = 0; field < width; field++) this.tally[field] += numbers[node * width + field];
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
   * @param {boolean} inverted
   * @param {Zoom} [within] A zoom of the graph that runs the other way. Only its samples are shown.
   */
  constructor(view, inverted, within) {
    this.view = view;
    this.inverted = inverted;
    /** @type {Tallies} */
    this.own = within ? new FlameTree(view, within.inverted).stacksOf(within.path) : view.own;
    this.total = within ? this.own.accumulated(view.tree.parent) : view.total;
    this.root = new FlameFrame(null, -1, this.own.width);
    this.root.add(this.total, 0);
    if (!inverted) this.root.nodes.push(0);
    for (let node = 1; inverted && node < view.tree.count; node++) {
      if (this.own.has(node)) this.root.nodes.push(node, node);
    }
  }

  /**
   * In the order of their names; inverted, the heaviest first.
   * @param {FlameFrame} frame
   */
  children(frame) {
    if (frame.children) return frame.children;
    const { view } = this;
    const { tree } = view;
    const { routines } = view.profile;
    /** @type {Map<number, FlameFrame>} */
    const byRoutine = new Map();
    /** @param {number} node */
    const childFor = (node) => {
      const child = byRoutine.get(tree.routine[node]) ?? new FlameFrame(frame, tree.routine[node], this.own.width);
      if (child.nodes.push(node) === 1) byRoutine.set(child.routine, child);
      return child;
    };
    const nodes = frame.nodes;
    if (this.inverted) {
      for (let at = 0; at < nodes.length; at += 2) {
        // A wait comes first, and not its waker.
        const goesOutward = frame.parent || routines[tree.routine[nodes[at]]].kind === WAKER;
        const outer = goesOutward ? tree.parent[nodes[at]] : nodes[at];
        if (outer === 0) continue;
        const child = childFor(outer);
        child.nodes.push(nodes[at + 1]);
        child.add(this.own, nodes[at + 1]);
      }
    } else {
      for (let node = tree.firstChild[nodes[0]]; node !== 0; node = tree.nextSibling[node]) {
        if (this.total.has(node)) childFor(node).add(this.total, node);
      }
    }
    /** @type {(a: FlameFrame, b: FlameFrame) => number} */
    const byName = (a, b) => (routines[a.routine].name < routines[b.routine].name ? -1 : 1);
    /** @type {typeof byName} */
    const byWeight = (a, b) => view.weight(b.tally) - view.weight(a.tally) || byName(a, b);
    frame.children = [...byRoutine.values()].sort(this.inverted ? byWeight : byName);
    return frame.children;
  }

  /**
   * The frame at the end of a path of functions, or as far along it as this tree goes.
   * @param {number[]} path
   */
  find(path) {
    let frame = this.root;
    for (const routine of path) {
      frame = this.children(frame).find((child) => child.routine === routine) ?? frame;
    }
    return frame;
  }

  /**
   * The nodes at which the stacks through a frame end.
   * @param {FlameFrame} frame
   */
  leavesOf({ nodes }) {
    if (this.inverted) return nodes.filter((_, at) => at % 2 === 1);
    const { firstChild, nextSibling } = this.view.tree;
    const below = [...nodes];
    for (const node of below) {
      for (let child = firstChild[node]; child !== 0; child = nextSibling[child]) below.push(child);
    }
    return below.filter((node) => this.own.has(node));
  }

  /** @param {number[]} path */
  stacksOf(path) {
    const own = this.view.tallies(this.view.tree.count);
    for (const leaf of this.leavesOf(this.find(path))) own.add(leaf, this.own, leaf);
    return own;
  }
}
