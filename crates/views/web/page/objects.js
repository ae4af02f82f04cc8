// Each object with its samples, and the files that were tried for its names.
import { grouped, make, part, shareCell } from "./dom.js";
import { THREAD } from "./data.js";
import { SAMPLES, TALLY, addTally, hasSamples, tallyAt } from "./view.js";
/** @import { App } from "./view.js" */

/** @param {App["profile"]["objects"][number]} object */
function origin({ path, buildId, trail }) {
  const taken = trail.find(({ need, confidence }) => need === "names" && confidence !== null);
  const summary = make("summary", "", taken ? `${taken.source}, ${taken.confidence}` : "no names were found");
  const lines = [path, ...(buildId ? [`build id ${buildId}`] : []), ...trail.map(({ need, text }) => `${need}: ${text}`)];
  return make("details", "", summary, ...lines.map((line) => make("p", "", line)));
}

/** @param {App} app */
export function showObjects({ profile, view }) {
  const { objects, routines } = profile;
  // The last place is for addresses in no map.
  const [all, unnamed] = [0, 1].map(() => new Float64Array((objects.length + 1) * TALLY));
  /** @type {Set<number>} */
  const seen = new Set();
  routines.forEach(({ object, kind, inlined, named }, routine) => {
    if (kind === THREAD || inlined || !hasSamples(view.inclusive, routine)) return;
    seen.add(object ?? objects.length);
    for (const tallies of named ? [all] : [all, unnamed]) addTally(tallies, object ?? objects.length, view.self, routine);
  });
  const rows = [...seen].sort((a, b) => view.share(tallyAt(all, b)) - view.share(tallyAt(all, a))).map((index) => {
    const counts = [all, unnamed].map((tallies) => make("td", "number", grouped(tallyAt(tallies, index)[SAMPLES])));
    const source = index < objects.length ? origin(objects[index]) : "addresses that lie in no recorded map";
    const name = make("td", "name", objects[index]?.name ?? "[unknown]");
    return make("tr", "", shareCell(view.share(tallyAt(all, index))), ...counts, name, make("td", "", source));
  });
  const figures = ["Self", "Samples", "Unnamed"].map((title) => make("th", "number", title));
  part("#objects thead").replaceChildren(make("tr", "", ...figures, make("th", "object", "Object"), make("th", "", "Names from")));
  part("#objects tbody").replaceChildren(...rows);
}
