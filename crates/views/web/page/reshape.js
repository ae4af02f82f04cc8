// The call tree as the reader has shaped it. profile/src/reshape.rs has the same rules, and explains them.
import { THREAD, isCodeKind, isWaitKind, makeTree } from "./tree.js";
/** @import { Profile } from "./data.js" */
/** @import { Tree } from "./tree.js" */

/**
 * @typedef {object} Shape
 * @property {string[]} focus Names of functions.
 * @property {string[]} hide
 * @property {string[]} collapse Names of objects.
 * @property {boolean} recursion It is collapsed.
 * @property {boolean} inlines
 * @property {boolean} merged Stacks do not start with their threads' names.
 *
 * @typedef {{tree: Tree, moved: Uint32Array}} Shaped By recorded node, the one that it became; 0 where nothing remains of its stack.
 */

class Builder {
  /**
   * @param {Profile} profile
   * @param {Shape} shape
   */
  constructor({ tree, routines }, shape) {
    this.old = tree;
    this.routines = routines;
    this.shape = shape;
    this.isHidden = routines.map(({ name, kind }) => isCodeKind(kind) && shape.hide.includes(name));
    this.isCollapsed = routines.map(({ objectName }) => shape.collapse.includes(objectName));
    this.parent = [0];
    this.routine = [0];
    /** @type {Map<number, number>} */
    this.nodes = new Map();
  }

  /**
   * @param {number} parent
   * @param {number} routine
   */
  child(parent, routine) {
    const key = parent * this.routines.length + routine;
    let node = this.nodes.get(key);
    if (node === undefined) {
      node = this.parent.push(parent) - 1;
      this.routine.push(routine);
      this.nodes.set(key, node);
    }
    return node;
  }

  /** @param {number} node A new one. */
  hasCode(node) {
    return node !== 0 && this.routines[this.routine[node]].kind !== THREAD;
  }

  /**
   * The new node for a stack that ends in `above`, and then has the frame of the recorded `node`.
   * @param {number} above
   * @param {number} node
   */
  extend(above, node) {
    const routine = this.old.routine[node];
    const host = this.old.routine[this.old.real[node]];
    const { kind, inlined, objectName, isOneFunction } = this.routines[routine];
    if (kind === THREAD) return this.shape.merged ? above : this.child(above, routine);
    if (isWaitKind(kind)) return this.hasCode(above) ? this.child(above, routine) : above;
    if (this.isHidden[routine] || this.isHidden[host]) return above;
    if (inlined) return this.shape.inlines && !this.isCollapsed[host] ? this.child(above, routine) : above;

    if (this.isCollapsed[routine] && this.hasCode(above) && this.routines[this.routine[above]].objectName === objectName) return above;
    if (this.shape.recursion && isOneFunction) {
      for (let caller = above; caller !== 0; caller = this.parent[caller]) {
        if (this.routine[caller] === routine) return caller;
      }
    }
    return this.child(above, routine);
  }
}

/**
 * The nodes from a real function inward to `node`, which may be inlined into it.
 * @param {Tree} tree
 * @param {number} node
 */
function inlineChain({ parent, real }, node) {
  const chain = [node];
  while (chain[0] !== real[node]) chain.unshift(parent[chain[0]]);
  return chain;
}

/**
 * @param {Profile} profile
 * @param {Shape} shape
 * @returns {Shaped}
 */
export function reshape(profile, shape) {
  const { tree, routines } = profile;
  const { focus, hide, collapse, recursion, inlines, merged } = shape;
  if (focus.length + hide.length + collapse.length === 0 && !recursion && inlines && !merged) {
    return { tree, moved: tree.parent.map((_, node) => node) };
  }

  const builder = new Builder(profile, shape);
  const moved = new Uint32Array(tree.count);
  /** By node: the new node of its thread's name, and how many of the focused functions its stack has passed. */
  const [thread, passed] = [new Uint32Array(tree.count), new Uint32Array(tree.count)];
  /** @type {(node: number, name: string | undefined) => boolean} */
  const isCalled = (node, name) => routines[tree.routine[node]].name === name && isCodeKind(routines[tree.routine[node]].kind);
  for (let node = 1; node < tree.count; node++) {
    const above = tree.parent[node];
    thread[node] = routines[tree.routine[node]].kind === THREAD ? builder.extend(0, node) : thread[above];
    passed[node] = passed[above];
    if (passed[above] === focus.length) {
      moved[node] = builder.extend(moved[above], node);
    } else if (isCalled(node, focus[passed[node]])) {
      const chain = inlineChain(tree, node);
      while (chain.some((link) => isCalled(link, focus[passed[node]]))) passed[node]++;
      if (passed[node] === focus.length) moved[node] = chain.reduce((outer, link) => builder.extend(outer, link), thread[node]);
    }
  }
  return {
    tree: makeTree(Uint32Array.from(builder.parent), Uint32Array.from(builder.routine), routines),
    moved: moved.map((node) => (builder.hasCode(node) ? node : 0)),
  };
}
