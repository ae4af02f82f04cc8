// Each thread's samples over time, and the choice of a range and of threads.
import { blankCanvas, counted, duration, grouped, make, part, themeColour } from "./dom.js";
import { KERNEL, USER } from "./data.js";
import { kindColour } from "./flame.js";
/** @import { App } from "./view.js" */
/** @typedef {{track: number, all: Float64Array, kernel: Float64Array, canvas: HTMLCanvasElement, button: HTMLElement}} Lane */

const LANE_HEIGHT = 24;
const LANES_AT_ONCE = 40;

/** @param {bigint} time */
const secondsText = (time) => `${time / 1_000_000_000n}.${String(time % 1_000_000_000n).padStart(9, "0")}`;

export class Timeline {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.window = part("#lanes");
    this.axis = make("canvas", "");
    /** @type {Lane[]} */
    this.lanes = [];
    this.laneLimit = LANES_AT_ONCE;
    /** The range while it is dragged. @type {[number, number] | null} */
    this.dragged = null;

    // Recordings lie end to end, since their clocks may have nothing in common.
    let [origin, end, lastInput] = [0n, 0, -1];
    this.spans = app.profile.slices.map(([input, start, width]) => {
      if (input !== lastInput) [origin, lastInput] = [BigInt(start) - BigInt(end), input];
      end = Number(BigInt(start) - origin) + width;
      return { start: end - width, end };
    });
    this.length = end;

    this.window.addEventListener("pointerdown", (event) => this.drag(event));
    this.window.addEventListener("keydown", (event) => this.key(event));
    part("#clear-range").addEventListener("click", () => app.update({ range: null, tracks: new Set() }));
  }

  /** @param {PointerEvent} event */
  drag(event) {
    if (!(event.target instanceof HTMLCanvasElement) || event.button !== 0) return;
    const { left, width } = event.target.getBoundingClientRect();
    /** @param {number} x */
    const sliceAt = (x) => Math.max(this.spans.findLastIndex(({ start }) => start <= ((x - left) / width) * this.length), 0);
    const listening = new AbortController();
    /** @type {(name: "pointermove" | "pointerup" | "pointercancel", action: (event: PointerEvent) => void) => void} */
    const on = (name, action) => addEventListener(name, action, { signal: listening.signal });
    on("pointermove", ({ clientX }) => {
      const [from, to] = [sliceAt(event.clientX), sliceAt(clientX)];
      if (Math.abs(clientX - event.clientX) > 2) this.dragged = [Math.min(from, to), Math.max(from, to)];
      this.show();
    });
    /** @param {[number, number] | null} range */
    const end = (range) => {
      listening.abort();
      this.dragged = null;
      this.app.update({ range });
    };
    on("pointerup", () => end(this.dragged));
    on("pointercancel", () => end(this.app.state.range));
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const [count, direction] = [this.spans.length, { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    if (event.key === "Escape") this.app.update({ range: null, tracks: new Set() });
    if (direction === undefined || event.altKey) return;
    event.preventDefault();
    const stride = Math.ceil(count / 20);
    const [first, last] = this.app.state.range ?? [0, stride - 1];
    const step = this.app.state.range ? direction * stride : 0;
    const moved = Math.max(-first, Math.min(step, count - 1 - last));
    const resized = Math.max(first, Math.min(last + step, count - 1));
    this.app.update({ range: event.shiftKey ? [first, resized] : [first + moved, last + moved] });
  }

  /** Makes a lane for all threads together, and one for each of the busiest. */
  rebuild() {
    const { profile, state } = this.app;
    const { cells, tracks, tree, routines } = profile;
    const totals = new Float64Array(tracks.length);
    for (let cell = 0; cell < cells.count; cell++) totals[cells.track[cell]] += cells.samples[cell];
    const busiest = [...tracks.keys()].filter((track) => tracks[track].event === state.event).sort((a, b) => totals[b] - totals[a]);
    const together = this.lane(-1, "All threads", "", busiest.reduce((sum, track) => sum + totals[track], 0));
    const each = busiest.slice(0, this.laneLimit).map((track) => {
      const { input, comm, tid } = tracks[track];
      const place = profile.inputs.length > 1 ? ` ${profile.inputs[input].name}` : "";
      return this.lane(track, routines[comm].name, `${tid}${place}`, totals[track]);
    });
    const laneOf = new Map(each.map((lane) => [lane.track, lane]));
    for (let cell = 0; cell < cells.count; cell++) {
      if (tracks[cells.track[cell]].event !== state.event) continue;
      const [lane, slice, samples] = [laneOf.get(cells.track[cell]), cells.slice[cell], cells.samples[cell]];
      const inKernel = routines[tree.routine[cells.node[cell]]].kind === KERNEL ? samples : 0;
      together.all[slice] += samples;
      together.kernel[slice] += inKernel;
      if (!lane) continue;
      lane.all[slice] += samples;
      lane.kernel[slice] += inKernel;
    }
    this.lanes = each.length > 1 ? [together, ...each] : each;
    const rows = this.lanes.map(({ button, canvas }) => make("div", "lane", button, canvas));
    this.window.replaceChildren(make("div", "lane axis", make("span", ""), this.axis), ...rows);
    if (busiest.length > each.length) {
      const more = make("button", "", `More threads (${grouped(busiest.length - each.length)} left)`);
      more.addEventListener("click", () => {
        this.laneLimit *= 2;
        this.rebuild();
        this.show();
        this.lanes[each.length + 1].button.focus();
      });
      this.window.append(more);
    }
  }

  /**
   * @param {number} track
   * @param {string} name
   * @param {string} detail
   * @param {number} samples
   * @returns {Lane}
   */
  lane(track, name, detail, samples) {
    const button = make("button", "", make("span", "", name), make("span", "quiet", detail), make("span", "", grouped(samples)));
    button.title = `${name} ${detail}: ${counted(samples, "sample")}`;
    button.addEventListener("click", () => {
      const tracks = new Set(track < 0 ? [] : this.app.state.tracks);
      if (track >= 0 && !tracks.delete(track)) tracks.add(track);
      this.app.update({ tracks });
    });
    const [all, kernel] = [0, 1].map(() => new Float64Array(this.spans.length));
    return { track, all, kernel, canvas: make("canvas", ""), button };
  }

  /** @param {[number, number] | null} range */
  describe(range) {
    if (!range) return `${duration(this.length)}; drag to choose a range, click a name to choose threads`;
    const [[firstInput, start], [lastInput, lastStart, width]] = range.map((slice) => this.app.profile.slices[slice]);
    const text = `${duration(this.spans[range[0]].start)} to ${duration(this.spans[range[1]].end)}`;
    const flag = `--time ${secondsText(BigInt(start))},${secondsText(BigInt(lastStart) + BigInt(width) - 1n)}`;
    return firstInput === lastInput ? `${text}; for ferf report: ${flag}` : text;
  }

  /** @param {number} width */
  drawAxis(width) {
    const pen = blankCanvas(this.axis, width, LANE_HEIGHT);
    [pen.font, pen.fillStyle] = ["11px system-ui, sans-serif", themeColour("--quiet")];
    const least = (this.length * 90) / Math.max(width, 90);
    const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least);
    for (let time = 0; step && time < this.length; time += step) {
      pen.fillRect((time / this.length) * width, 7, 1, LANE_HEIGHT - 9);
      pen.fillText(time ? duration(time) : "0", (time / this.length) * width + 4, LANE_HEIGHT / 2 + 1);
    }
  }

  show() {
    const { state } = this.app;
    const [range, width] = [this.dragged ?? state.range, this.axis.clientWidth];
    part("#range").textContent = this.describe(range);
    part("#clear-range").hidden = !state.range && state.tracks.size === 0;
    this.drawAxis(width);
    /** @param {number} time */
    const x = (time) => Math.round((time / this.length) * width);
    /** @param {Lane} lane */
    const peak = ({ all }) => this.spans.reduce((most, { start, end }, slice) => Math.max(most, all[slice] / (end - start)), 0);
    const threadPeak = Math.max(...this.lanes.filter(({ track }) => track >= 0).map(peak));
    const [user, kernel] = [USER, KERNEL].map((kind) => kindColour({ name: "", kind, inlined: false }));
    const [shade, accent] = ["--shade", "--accent"].map(themeColour);
    for (const lane of this.lanes) {
      const pen = blankCanvas(lane.canvas, width, LANE_HEIGHT);
      const scale = (LANE_HEIGHT - 3) / (lane.track < 0 ? peak(lane) : threadPeak);
      for (const [colour, counts] of /** @type {const} */ ([[user, lane.all], [kernel, lane.kernel]])) {
        pen.fillStyle = colour;
        this.spans.forEach(({ start, end }, slice) => {
          const height = counts[slice] && Math.max((counts[slice] / (end - start)) * scale, 1);
          if (height) pen.fillRect(x(start), LANE_HEIGHT - 1 - height, Math.max(x(end) - x(start), 1), height);
        });
      }
      lane.button.ariaPressed = String(state.tracks.has(lane.track));
      pen.fillStyle = shade;
      if (state.tracks.size > 0 && !state.tracks.has(lane.track)) pen.fillRect(0, 0, width, LANE_HEIGHT);
      if (!range) continue;
      const [from, to] = [x(this.spans[range[0]].start), x(this.spans[range[1]].end)];
      pen.fillRect(0, 0, from, LANE_HEIGHT);
      pen.fillRect(to, 0, width, LANE_HEIGHT);
      pen.fillStyle = accent;
      for (const edge of [from, to - 1]) pen.fillRect(edge, 0, 1, LANE_HEIGHT);
    }
  }
}
