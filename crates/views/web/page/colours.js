// The colours of frames and lanes.
import { isDark } from "./dom.js";
import { JIT, KERNEL, OFF_CPU, RUNNABLE, SLEEPING, THREAD, UNINTERRUPTIBLE, USER, WAKER } from "./tree.js";

const HUES = { [USER]: 30, [KERNEL]: 214, [JIT]: 122 };
/** Light, then dark. */
const FIXED = {
  [THREAD]: ["hsl(220 13% 83%)", "hsl(220 10% 32%)"],
  [RUNNABLE]: ["hsl(56 85% 58%)", "hsl(56 75% 31%)"],
  [SLEEPING]: ["hsl(178 38% 74%)", "hsl(178 36% 29%)"],
  [UNINTERRUPTIBLE]: ["hsl(350 80% 72%)", "hsl(350 58% 44%)"],
  [OFF_CPU]: ["hsl(255 30% 80%)", "hsl(255 22% 42%)"],
  [WAKER]: ["hsl(178 22% 89%)", "hsl(178 15% 21%)"],
};
export const WAIT_NAMES = { [RUNNABLE]: "runnable", [SLEEPING]: "sleeping", [UNINTERRUPTIBLE]: "uninterruptible", [OFF_CPU]: "unknown" };

/**
 * Neighbours differ a little, and a function has the same shade wherever it is.
 * @param {{kind: number, name?: string, inlined?: boolean}} routine
 */
export function kindColour({ kind, name = "", inlined = false }) {
  if (kind in FIXED) return FIXED[kind][Number(isDark())];
  let hash = 0;
  for (let at = 0; at < name.length; at++) hash = (hash * 31 + name.charCodeAt(at)) % 65521;
  const hue = HUES[kind] + (name ? (hash % 17) - 8 : 0);
  if (isDark()) return inlined ? `hsl(${hue} 30% 25%)` : `hsl(${hue} 58% 39%)`;
  return inlined ? `hsl(${hue} 85% 88%)` : `hsl(${hue} ${kind === JIT ? 50 : 88}% 69%)`;
}

/** @param {number} change From -1 to 1. */
export function changeColour(change) {
  if (change === 0) return isDark() ? "hsl(220 8% 27%)" : "hsl(220 10% 88%)";
  const strength = 0.15 + 0.85 * Math.abs(change);
  const hue = change > 0 ? 4 : 215;
  return isDark() ? `hsl(${hue} ${25 + 45 * strength}% ${26 + 20 * strength}%)` : `hsl(${hue} 88% ${92 - 28 * strength}%)`;
}

export const matchColour = () => (isDark() ? "hsl(296 60% 46%)" : "hsl(296 85% 74%)");
