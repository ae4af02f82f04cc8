// Each object with its samples, and the files that were tried for its names.
import { duration, grouped, make, part, shareCell } from "./dom.js";
import { isCodeKind } from "./tree.js";
/** @import { App } from "./state.js" */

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
  const [all, unnamed] = [0, 1].map(() => view.tallies(objects.length + 1));
  /** @type {Set<number>} */
  const seen = new Set();
  routines.forEach(({ object, kind, inlined, named }, routine) => {
    if (!isCodeKind(kind) || inlined || !view.inclusive.has(routine)) return;
    seen.add(object ?? objects.length);
    for (const tallies of named ? [all] : [all, unnamed]) tallies.add(object ?? objects.length, view.self, routine);
  });
  const rows = [...seen].sort((a, b) => view.share(all.at(b)) - view.share(all.at(a))).map((index) => {
    const counts = [all, unnamed].map((tallies) => {
      const tally = tallies.at(index);
      return make("td", "number wide", view.isWall ? duration(view.weight(tally)) : grouped(view.samples(tally)));
    });
    const source = index < objects.length ? origin(objects[index]) : "addresses that lie in no recorded map";
    const name = make("td", "name", objects[index]?.name ?? "[unknown]");
    return make("tr", "", shareCell(view.share(all.at(index))), ...counts, name, make("td", "", source));
  });
  const amount = view.isWall ? "Time" : "Samples";
  const figures = [make("th", "number", "Self"), make("th", "number wide", amount), make("th", "number wide", "Unnamed")];
  part("#objects thead").replaceChildren(make("tr", "", ...figures, make("th", "object", "Object"), make("th", "", "Names from")));
  part("#objects tbody").replaceChildren(...rows);
}
