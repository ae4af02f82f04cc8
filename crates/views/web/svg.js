// Zoom and search in a flame graph that stands alone.
import { matchesSearch, shorten } from "./names.js";

{
  const MARGIN = 10;
  const WIDTH = 1180;
  const CHARACTER = 6.65;
  const details = /** @type {Element} */ (document.querySelector("#details"));
  const button = /** @type {Element} */ (document.querySelector("#search"));

  const frames = Array.from(document.querySelectorAll("#frames g"), (group) => {
    const box = /** @type {Element} */ (group.querySelector("rect"));
    const title = group.querySelector("title")?.textContent ?? "";
    const [left, top, width] = ["x", "y", "width"].map((name) => Number(box.getAttribute(name)));
    return { group, box, title, name: title.slice(0, title.lastIndexOf(" (")), left, top, width };
  });

  /** @param {typeof frames[number]} focus */
  const zoom = (focus) => {
    const scale = WIDTH / focus.width;
    for (const { group, box, name, left, top, width } of frames) {
      const above = top < focus.top;
      const [inner, outer] = above ? [focus, { left, width }] : [{ left, width }, focus];
      const middle = inner.left + inner.width / 2;
      const shown = outer.left <= middle && middle <= outer.left + outer.width;
      group.setAttribute("display", shown ? "inline" : "none");
      group.classList.toggle("above", above);
      if (!shown) continue;
      const [x, size] = above ? [MARGIN, WIDTH] : [MARGIN + (left - focus.left) * scale, width * scale];
      box.setAttribute("x", String(x));
      box.setAttribute("width", String(size));
      const room = Math.floor((size - 5) / CHARACTER);
      const text = group.querySelector("text") ?? group.appendChild(document.createElementNS(box.namespaceURI, "text"));
      text.setAttribute("x", String(x + 3));
      text.setAttribute("y", String(top + 11));
      text.textContent = room < 3 ? "" : shorten(name, room);
    }
  };

  /**
   * The share of the stacks that have a matching frame, drawn or not.
   * @param {string} wanted
   */
  const matchedShare = (wanted) => {
    /** @type {{names: string[], total: number, nodes: number[]}} */
    const { names, total, nodes } = JSON.parse(document.querySelector("#stacks")?.textContent ?? "");
    const matches = names.map((name) => matchesSearch(name, wanted));
    let matched = 0;
    // The depth of the matching frame above, which has counted all that it calls.
    let countedAt = Infinity;
    for (let at = 0; at < nodes.length; at += 3) {
      if (nodes[at] > countedAt) continue;
      const isMatch = matches[nodes[at + 1]];
      countedAt = isMatch ? nodes[at] : Infinity;
      if (isMatch) matched += nodes[at + 2];
    }
    return matched / (total || 1);
  };

  const search = () => {
    const wanted = prompt("Functions whose name contains:") ?? "";
    for (const { group, name } of frames.slice(1)) group.classList.toggle("match", matchesSearch(name, wanted));
    button.textContent = wanted === "" ? "Search" : `Search (matched ${(100 * matchedShare(wanted)).toFixed(2)}%)`;
  };

  for (const frame of frames) {
    frame.group.addEventListener("click", () => zoom(frame));
    frame.group.addEventListener("mouseover", () => (details.textContent = frame.title));
  }
  button.textContent = "Search";
  button.addEventListener("click", search);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoom(frames[0]);
    if (event.key === "/") search();
  });
}
