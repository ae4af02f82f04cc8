// The call tree. Node 0 is its root, and a node comes after its parent.

/** What a frame stands for. From RUNNABLE on, it follows a stack's last function: a wait, and then who ended it. */
export const [THREAD, USER, KERNEL, JIT, RUNNABLE, SLEEPING, UNINTERRUPTIBLE, OFF_CPU, WAKER] = [0, 1, 2, 3, 4, 5, 6, 7, 8];

/** @param {number} kind */
export const isWaitKind = (kind) => kind >= RUNNABLE;

/** @param {number} kind */
export const isCodeKind = (kind) => kind !== THREAD && !isWaitKind(kind);

/** @typedef {ReturnType<typeof makeTree>} Tree */

/**
 * @param {Uint32Array} parent
 * @param {Uint32Array} routine
 * @param {{kind: number, inlined: boolean}[]} routines
 */
export function makeTree(parent, routine, routines) {
  const count = parent.length;
  const [firstChild, nextSibling, depth] = Array.from({ length: 3 }, () => new Uint32Array(count));
  /** The node itself, or the last before its wait. */
  const code = new Uint32Array(count);
  /** That node, or the one of the function that it is inlined into. */
  const real = new Uint32Array(count);
  /** The kind of the stack's wait, or 0. */
  const wait = new Uint8Array(count);
  for (let node = 1; node < count; node++) {
    const { kind, inlined } = routines[routine[node]];
    const above = parent[node];
    code[node] = isWaitKind(kind) ? code[above] : node;
    real[node] = isWaitKind(kind) || inlined ? real[above] : node;
    if (isWaitKind(kind)) wait[node] = wait[above] || kind;
    depth[node] = depth[above] + 1;
    nextSibling[node] = firstChild[above];
    firstChild[above] = node;
  }

  /** Marks each node whose function is not also among its callers, so that recursion counts once. */
  const outermost = new Uint8Array(count);
  const open = new Uint32Array(routines.length);
  for (let node = firstChild[0]; node !== 0; ) {
    outermost[node] = Number(open[routine[node]]++ === 0);
    let following = firstChild[node];
    for (; following === 0 && node !== 0; node = parent[node]) {
      open[routine[node]]--;
      following = nextSibling[node];
    }
    node = following;
  }
  return { count, parent, routine, firstChild, nextSibling, depth, code, real, wait, outermost };
}
