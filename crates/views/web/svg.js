// Zoom and search in a flame graph that stands alone.
"use strict";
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
      text.textContent = room < 3 ? "" : name.length <= room ? name : name.slice(0, room - 1) + "…";
    }
  };

  const search = () => {
    const wanted = (prompt("Functions whose name contains:") ?? "").toLowerCase();
    let [matched, counted] = [0, 0];
    // A frame comes before those below it, which it has counted already.
    for (const { group, name, left, width } of frames) {
      if (group.classList.toggle("match", wanted !== "" && name.toLowerCase().includes(wanted)) && left + width / 2 > counted) {
        [matched, counted] = [matched + width, left + width];
      }
    }
    button.textContent = wanted === "" ? "Search" : `Search (matched ${((100 * matched) / WIDTH).toFixed(1)}%)`;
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
