// The `ferf report` command that has the page's figures.
import { isCodeKind } from "./tree.js";
/** @import { Profile } from "./data.js" */
/** @import { App } from "./state.js" */

/** @param {bigint} time */
const secondsText = (time) => `${time / 1_000_000_000n}.${String(time % 1_000_000_000n).padStart(9, "0")}`;

/** @param {string} word */
const quoted = (word) => (/^[\w%+,./:=@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/**
 * `report` takes a part of a name too, unless it starts with `::`.
 * @param {Profile} profile
 * @param {string} name
 */
function exactName({ routines }, name) {
  const isPart = routines.some((other) => isCodeKind(other.kind) && other.name !== name && other.name.includes(name));
  return isPart && routines.some((it) => it.named && it.name === name) ? `::${name}` : name;
}

/**
 * The recordings that have a part in the selection.
 * @param {App} app
 */
function chosenInputs({ profile, state }) {
  const { axis, tracks } = profile;
  let inputs = [...profile.inputs.keys()];
  if (state.tracks.length > 0) inputs = inputs.filter((input) => state.tracks.some((track) => tracks[track].input === input));
  const [from, to] = state.range ?? [-Infinity, Infinity];
  return inputs.filter((input) => {
    const own = axis.spans.filter((span) => span.input === input);
    const start = Number(BigInt(profile.inputs[input].times?.[0] ?? 0) - axis.origins[input]);
    return inputs.length === 1 || (own.length > 0 && start < to && from < own[own.length - 1].end);
  });
}

/**
 * @param {Profile} profile
 * @param {number} input
 * @param {[number, number]} range
 */
function timeText({ axis, inputs }, input, range) {
  let start = axis.origins[input] + BigInt(range[0]);
  let last = axis.origins[input] + BigInt(range[1]) - 1n;
  // A slice may reach beyond the time that was exported.
  const [earliest, latest] = inputs[input].times?.map(BigInt) ?? [start, last];
  if (start < earliest && earliest <= last) start = earliest;
  if (last > latest && latest >= start) last = latest;
  return `${secondsText(start)},${secondsText(last)}`;
}

/**
 * Those of an activity, as far as they were exported.
 * @param {Profile} profile
 * @param {string} activity
 */
function states({ reportFlags }, activity) {
  const all = activity === "running" ? ["running"] : ["runnable", "sleeping", "uninterruptible", "unknown"];
  const exported = all.filter((state) => reportFlags?.some(([flag, value]) => flag === "--state" && value === state));
  return exported.length > 0 ? exported : all;
}

/**
 * Empty where no single command has them.
 * @param {App} app
 */
export function reportCommand(app) {
  const { profile, state, view } = app;
  const [input, ...others] = chosenInputs(app);
  if (!profile.reportFlags || input === undefined || others.length > 0) return "";
  const { path, itrace } = profile.inputs[input];
  if (!path || path === "-") return "";

  /** @type {[flag: string, value?: string][]} */
  const narrower = [];
  if (state.tracks.length > 0) narrower.push(["--tid", [...new Set(state.tracks.map((track) => profile.tracks[track].tid))].join()]);
  if (state.range) narrower.push(["--time", timeText(profile, input, state.range)]);
  if (view.activity !== "both") narrower.push(["--state", states(profile, view.activity).join()]);
  if (itrace) narrower.push(["--itrace", itrace]);
  if (view.isWall) narrower.push(["--children"]);
  if (!state.inlines) narrower.push(["--no-inline"]);
  if (state.recursion) narrower.push(["--collapse-recursion"]);
  const replaced = narrower.flatMap(([flag]) => (flag === "--time" ? [flag, "--since", "--until"] : [flag]));
  const flags = [...profile.reportFlags.filter(([flag]) => !replaced.includes(flag)), ...narrower];
  for (const name of state.focus) flags.push(["--focus", exactName(profile, name)]);
  for (const name of state.hide) flags.push(["--hide", exactName(profile, name)]);
  for (const name of state.collapse) flags.push(["--collapse", name]);

  const words = ["ferf", "report", "-i", path, "-s", "dso,sym", "--percentage", "relative"];
  for (const [flag, value] of flags) {
    if (value === undefined) words.push(flag);
    else if (flag === "--itrace" || value.startsWith("-")) words.push(`${flag}=${value}`);
    else words.push(flag, value);
  }
  return words.map(quoted).join(" ");
}
