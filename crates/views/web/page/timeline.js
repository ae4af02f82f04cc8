// Processes and threads over time, and the choice of a range and of threads.
import { WAIT_NAMES, kindColour } from "./colours.js";
import { blankCanvas, drawAxis, duration, find, followDrag, grouped, make, part, swatch, themeColour } from "./dom.js";
import { findProcesses, listLanes, sampleLayers, stateLayers } from "./lanes.js";
import { USER } from "./tree.js";
/** @import { Lane, Layer, Process } from "./lanes.js" */
/** @import { App, Span } from "./state.js" */
/** @typedef {{lane: Lane, layers: Layer[], canvas: HTMLCanvasElement, button: HTMLElement}} LaneRow */

const LANE_HEIGHT = 24;
const LANES_AT_ONCE = 40;
const STATE_BINS = 600;

export class Timeline {
  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.window = part("#lanes");
    this.search = find("#lane-search", HTMLInputElement);
    this.axis = make("canvas", "");
    /** @type {Process[]} */
    this.processes = [];
    /** @type {LaneRow[]} */
    this.rows = [];
    /** What the amounts of a layer are of. @type {{start: number, end: number}[]} */
    this.bins = [];
    this.laneLimit = LANES_AT_ONCE;
    /** The range while it is dragged. @type {Span | null} */
    this.dragged = null;

    this.window.addEventListener("pointerdown", (event) => this.drag(event));
    this.window.addEventListener("keydown", (event) => this.key(event));
    this.search.addEventListener("input", () => this.relist());
    part("#clear-range").addEventListener("click", () => app.update({ range: null, tracks: [] }));
  }

  /**
   * Widens a range to the edges of the slices that it cuts. Between slices there are no samples.
   * @param {number} from
   * @param {number} to
   * @returns {Span}
   */
  snap(from, to) {
    const { spans } = this.app.profile.axis;
    const start = spans.find((span) => span.start <= from && from < span.end)?.start ?? Math.floor(from);
    const end = spans.find((span) => span.start < to && to <= span.end)?.end ?? Math.ceil(to);
    return [start, Math.max(end, start + 1)];
  }

  /** @param {PointerEvent} event */
  drag(event) {
    if (!(event.target instanceof HTMLCanvasElement)) return;
    const { length } = this.app.profile.axis;
    followDrag(event, event.target, {
      move: (from, to) => {
        this.dragged = this.snap(from * length, to * length);
        this.show();
      },
      end: (how) => {
        const range = this.dragged;
        this.dragged = null;
        if (how !== "cancel") this.app.update({ range });
        this.show();
      },
    });
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    const { state, profile, update } = this.app;
    if (event.altKey) return;
    if (event.key === "Escape" && (state.range || state.tracks.length > 0)) {
      event.preventDefault();
      return update({ range: null, tracks: [] });
    }
    const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (down) {
      event.preventDefault();
      const buttons = [...this.window.querySelectorAll("button")];
      return buttons[buttons.findIndex((button) => button === event.target) + down]?.focus();
    }
    const right = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!right) return;
    event.preventDefault();
    const { length, spans } = profile.axis;
    // Whole slices, so that a range keeps its length as it moves.
    const slice = spans[0].end - spans[0].start;
    const stride = Math.ceil(length / 20 / slice) * slice;
    if (!state.range) return update({ range: this.snap(0, stride) });
    const [from, to] = state.range;
    const moved = Math.max(-from, Math.min(right * stride, length - to));
    const resized = Math.max(from + 1, Math.min(to + right * stride, length));
    update({ range: event.shiftKey ? this.snap(from, resized) : this.snap(from + moved, to + moved) }, true);
  }

  /** For another event. */
  rebuild() {
    this.processes = findProcesses(this.app.profile, this.app.state.event);
    this.search.hidden = this.processes.reduce((sum, { tracks }) => sum + tracks.length, 0) < 6;
    this.relist();
  }

  relist() {
    const { profile, view } = this.app;
    const { lanes, count } = listLanes(this.processes, this.search.value, this.laneLimit);
    const width = profile.axis.length / STATE_BINS;
    const equalBins = Array.from({ length: STATE_BINS }, (_, bin) => ({ start: bin * width, end: (bin + 1) * width }));
    this.bins = view.isWall ? equalBins : profile.axis.spans;
    const layers = view.isWall ? stateLayers(profile, lanes, STATE_BINS) : sampleLayers(profile, lanes);
    this.rows = lanes.map((lane, index) => ({ lane, layers: layers[index], canvas: make("canvas", ""), button: this.button(lane) }));

    const rows = this.rows.map(({ lane, button, canvas }) => make("div", `lane ${lane.level}`, button, canvas));
    this.window.replaceChildren(make("div", "lane axis", make("span", ""), this.axis), ...rows);
    if (count === 0) this.window.append(make("p", "quiet", "No thread or command line has this text."));
    if (count > lanes.length) {
      const more = make("button", "", `More (${grouped(count - lanes.length)} left)`);
      more.tabIndex = -1;
      more.addEventListener("click", () => {
        this.laneLimit *= 2;
        this.relist();
        this.rows[lanes.length]?.button.focus();
      });
      this.window.append(more);
    }
    this.show();
  }

  /** @param {Lane} lane */
  isChosen({ level, tracks }) {
    const chosen = new Set(this.app.state.tracks);
    return level !== "all" && tracks.every((track) => chosen.has(track));
  }

  /** @param {Lane} lane */
  button(lane) {
    const amount = this.app.view.isWall ? duration(lane.amount) : grouped(lane.amount);
    const button = make("button", "", make("span", "", lane.name), make("span", "quiet", lane.id), make("span", "", amount));
    // The arrow keys lead from lane to lane.
    button.tabIndex = -1;
    button.title = [`${lane.name} ${lane.id}`, ...lane.commands].join("\n");
    button.addEventListener("click", () => {
      const own = new Set(lane.tracks);
      const others = this.app.state.tracks.filter((track) => !own.has(track));
      this.app.update({ tracks: lane.level === "all" || this.isChosen(lane) ? others : [...others, ...own] });
    });
    return button;
  }

  /**
   * The most that a bin of a lane holds, for each nanosecond.
   * @param {LaneRow} row
   */
  peak({ layers }) {
    const rates = this.bins.map(({ start, end }, bin) => layers.reduce((sum, { amounts }) => sum + amounts[bin], 0) / (end - start));
    return Math.max(...rates);
  }

  /**
   * @param {LaneRow} row
   * @param {number} width
   * @param {number} peak What fills its height.
   */
  drawLane({ lane, layers, canvas }, width, peak) {
    const { profile, state } = this.app;
    /** @param {number} time */
    const x = (time) => Math.round((time / profile.axis.length) * width);
    const pen = blankCanvas(canvas, width, LANE_HEIGHT);
    const tops = new Float64Array(this.bins.length).fill(LANE_HEIGHT - 1);
    for (const { kind, amounts } of layers) {
      pen.fillStyle = kindColour({ kind });
      this.bins.forEach(({ start, end }, bin) => {
        if (amounts[bin] === 0) return;
        const height = ((amounts[bin] / (end - start)) * (LANE_HEIGHT - 3)) / peak;
        tops[bin] -= height;
        pen.fillRect(x(start), Math.min(tops[bin], LANE_HEIGHT - 2), Math.max(x(end) - x(start), 1), Math.max(height, 1));
      });
    }

    pen.fillStyle = themeColour("--shade");
    const chosen = new Set(state.tracks);
    if (chosen.size > 0 && !lane.tracks.some((track) => chosen.has(track))) pen.fillRect(0, 0, width, LANE_HEIGHT);
    const range = this.dragged ?? state.range;
    if (!range) return;
    pen.fillRect(0, 0, x(range[0]), LANE_HEIGHT);
    pen.fillRect(x(range[1]), 0, width, LANE_HEIGHT);
    pen.fillStyle = themeColour("--accent");
    for (const edge of [x(range[0]), x(range[1]) - 1]) pen.fillRect(edge, 0, 1, LANE_HEIGHT);
  }

  /** The states that some lane has. Lanes of samples have the graph's colours. */
  showLegend() {
    const layers = this.app.view.isWall ? this.rows.flatMap((row) => row.layers) : [];
    const names = Object.entries({ [USER]: "running", ...WAIT_NAMES });
    const shown = names.filter(([state]) => layers.some(({ kind, amounts }) => kind === Number(state) && amounts.some(Boolean)));
    part("#lane-legend").replaceChildren(...shown.map(([kind, name]) => make("span", "", swatch(kindColour({ kind: Number(kind) })), name)));
  }

  show() {
    const { profile, state } = this.app;
    this.showLegend();
    const range = this.dragged ?? state.range;
    const whole = `${duration(profile.axis.length)}; drag to choose a range, click a name to choose threads`;
    part("#range").textContent = range ? range.map((time) => duration(time, range[1] - range[0])).join(" to ") : whole;
    part("#clear-range").hidden = !state.range && state.tracks.length === 0;
    const lines = this.processes.filter(({ tracks }) => tracks.includes(state.tracks[state.tracks.length - 1]));
    part("#command-line").textContent = lines.flatMap(({ commands }) => commands).join("\n");

    const width = this.axis.clientWidth;
    drawAxis(this.axis, width, [0, profile.axis.length]);
    // Single threads share a scale, so that they can be compared.
    const threadPeak = Math.max(...this.rows.filter(({ lane }) => lane.tracks.length === 1).map((row) => this.peak(row)));
    for (const row of this.rows) {
      this.drawLane(row, width, row.lane.tracks.length === 1 ? threadPeak : this.peak(row));
      row.button.ariaPressed = String(this.isChosen(row.lane));
    }
  }
}
