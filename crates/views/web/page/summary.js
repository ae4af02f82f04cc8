// The head of the page: what was recorded, and the totals of what is shown.
import { shorten } from "../names.js";
import { reportCommand } from "./command.js";
import { counted, duration, grouped, make, part, percent, signedPercent } from "./dom.js";
import { AFTER, BEFORE } from "./view.js";
/** @import { Profile } from "./data.js" */
/** @import { App } from "./state.js" */

/** @param {Profile} profile */
export function showFacts({ inputs, warnings, comparison }) {
  part("#title").textContent = document.title;
  const facts = inputs.map(({ name, host, system, cpu, command }, index) => {
    let role = "";
    if (comparison) role = index < comparison.baselineRuns ? "Before: " : "After: ";
    const text = [inputs.length > 1 && role + name, host, system, cpu].filter(Boolean).join(" · ");
    return make("p", "", text, text && command ? " · " : "", make("code", "", command));
  });
  const first = comparison ? [0, comparison.baselineRuns] : [0, 1, 2];
  const rest = facts.filter((_, index) => !first.includes(index));
  part("#facts").append(...facts.filter((_, index) => first.includes(index)));
  if (rest.length > 0) part("#facts").append(make("details", "", make("summary", "", `${rest.length} more`), ...rest));
  part("#warnings").hidden = warnings.length === 0;
  part("#warnings summary").textContent = `${counted(warnings.length, "remark")} on the names and samples of this profile`;
  part("#warnings ul").append(...warnings.map((warning) => make("li", "", warning)));
}

/** @param {App} app */
function totalsText({ profile, state, view }) {
  const event = profile.events[state.event] ?? { name: "any event", isClock: false };
  /** @param {number} side */
  const amount = (side) => {
    const runs = view.sides[side].length || 1;
    const weight = Math.round(view.weight(view.all, side) / runs);
    const period = (event.isClock ? duration(weight) : `${grouped(weight)} events`) + (runs > 1 ? ` in each of ${runs} runs` : "");
    return view.amount(view.all, side) + (view.isWall || profile.measure === "samples" ? "" : ` (${period})`);
  };
  if (profile.comparison) {
    const { ofTotal, isNoise } = view.change(view.all, false);
    const basis = state.shares ? "shares of each total" : "event counts, as a share of the total before";
    const change = signedPercent(ofTotal) + (isNoise ? ", within noise" : "");
    return `${event.name}: ${amount(BEFORE)} before, ${amount(AFTER)} after, ${change}. Changes are in ${basis}.`;
  }

  const isNarrowed = state.range || state.tracks.length + state.focus.length > 0;
  const text = `${amount(AFTER)} of ${event.name}${isNarrowed ? " in the selection" : ""}`;
  if (!view.isWall) return text;
  let waiting = 0;
  for (let node = 1; node < view.tree.count; node++) {
    if (view.tree.wait[node]) waiting += view.weight(view.own.at(node));
  }
  return `${text}: ${duration(view.weight(view.all) - waiting)} on a CPU, ${duration(waiting)} waiting`;
}

/** @param {App} app */
function matchedText({ matches, view }) {
  if (!matches) return "";
  const matched = view.tallies(1);
  view.eachStackWith((routine) => matches[routine] === 1, (node) => matched.add(0, view.own, node));
  return `in ${view.amount(matched.at(0))}, ${percent(view.share(matched.at(0)))}`;
}

/**
 * A button for each thing that is focused, hidden or collapsed, which undoes it.
 * @param {App} app
 */
function shapeButtons({ state, update }) {
  const verbs = /** @type {const} */ ([["focus", "Focus on"], ["hide", "Hiding"], ["collapse", "Collapsing"]]);
  return verbs.flatMap(([list, verb]) =>
    state[list].map((name) => {
      const button = make("button", "chip", `${verb} `, make("span", "name", shorten(name, 32)), " ✕");
      button.title = `Undo: ${name}`;
      button.addEventListener("click", () => {
        update({ [list]: state[list].filter((other) => other !== name) });
        part("#flame").focus();
      });
      return button;
    }),
  );
}

/** @param {App} app */
export function showSummary(app) {
  part("#totals").textContent = totalsText(app);
  part("#matched").textContent = matchedText(app);
  part("#shapes").replaceChildren(...shapeButtons(app));
  const command = reportCommand(app);
  part("#command").textContent = command;
  part("#same-figures").hidden = command === "";
}
