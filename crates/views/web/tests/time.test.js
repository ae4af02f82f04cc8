// The views of time, and the exports for Perfetto and Firefox, on the recordings of
// crates/xtask/tests/system/export/recordings.rs.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { assertFigures, drag, ferf, frameAt, offeredReport, open, press, report, text } from "./harness.js";
import { SAMPLES, SLICES, ask } from "./trace-processor.js";

const STATES = `SELECT t.name || ' ' || s.name || ' ' || (sum(dur) / 1000000) FROM ${SLICES} WHERE category = 'state' GROUP BY t.name, s.name HAVING sum(dur) > 0`;
const WAKEUPS = `WITH e AS (SELECT s.id, t.name, ts FROM ${SLICES})
  SELECT a.name || ' ' || b.name || ' ' || (b.ts / 1000000) FROM flow JOIN e a ON a.id = slice_out JOIN e b ON b.id = slice_in`;

/**
 * @param {string} name
 * @param {string[]} queries
 */
function askPerfetto(name, ...queries) {
  ferf(`export -i ${name}.data --symfs . -o ${name}.pftrace`);
  return ask(`${name}.pftrace`, ...queries);
}

/**
 * Each as its thread, its name, its text and its length in milliseconds.
 * @param {string} name
 */
function firefoxMarkers(name) {
  const lines = [];
  for (const { name: thread, markers, stringArray } of JSON.parse(ferf(`export -i ${name}.data --format firefox`)).threads) {
    for (let at = 0; at < markers.length; at++) {
      const length = markers.phase[at] === 1 ? markers.endTime[at] - markers.startTime[at] : 0;
      lines.push(`${thread}: ${stringArray[markers.name[at]]}: ${stringArray[markers.data[at].text]}: ${length}`);
    }
  }
  return lines;
}

test("the flame chart has a thread's stacks in time order", () => {
  ferf("export -i phases.data --symfs . -o chart.html");
  return open("chart.html", async (page) => {
    await page.click("#show-chart");
    assert.match(await frameAt(page, 2, 0.05), /^parse 100 ms, from 0 ns/);
    assert.match(await frameAt(page, 2, 0.2), /^draw 200 ms, from 100 ms/);
    assert.match(await frameAt(page, 2, 0.8), /^parse 200 ms, from 700 ms/);
    assert.equal(report("-i phases.data --symfs . --tid 10 --time 1.7,1.8999").of("ns::expr").samples, 200);
    await frameAt(page, 2, 0.95, "dblclick");
    assert.match(await frameAt(page, 4, 0.1), /^shade 100 ms, from 900 ms/);
    await press(page, "Escape");
    await drag(page, "#flame-canvas", 0.12, 0.28);
    assert.match(await frameAt(page, 2, 0.99), /^draw 200 ms/);
    await press(page, "Escape");
    await page.selectOption("#chart", { label: "helper 11" });
    assert.match(await frameAt(page, 2, 0.9), /^log 30 ms, from 50 ms/);
  });
});

test("a wall-clock page tells waits apart, switches between them and the CPU, and leads to the waker", () => {
  ferf("export -i wall.data -o wall.html");
  assert.match(ferf("export -i wall.data --format svg"), /class="sleeping"><title>\[sleeping, lock: futex\] \(300.000 ms, 30.00%\)/);
  return open("wall.html", async (page) => {
    assert.equal(await text(page, "#totals"), "1 s of wall-clock: 430 ms on a CPU, 570 ms waiting");
    for (const total of [/^430 ms/, /^570 ms/, /^1 s/]) {
      await press(page, "w");
      assert.match(await text(page, "#totals"), total);
      await assertFigures(page, await offeredReport(page));
    }

    /** @type {(thread: string, places: number[]) => Promise<string[]>} */
    const colours = (thread, places) =>
      page.locator(".lane.thread", { hasText: thread }).locator("canvas").evaluate((/** @type {HTMLCanvasElement} */ canvas, all) => {
        return all.map((place) => String(canvas.getContext("2d")?.getImageData(place * canvas.width, 12, 1, 1).data.slice(0, 3)));
      }, places);
    const [running, locked, queued, again] = await colours("consumer", [0.1, 0.5, 0.82, 0.9]);
    const [disk, producing, resting] = await colours("producer", [0.1, 0.5, 0.9]);
    assert.equal(new Set([running, locked, queued, disk]).size, 4);
    assert.deepEqual([again, producing, resting], [running, running, locked]);

    assert.match(await frameAt(page, 4, 0.3, "click"), /^\[sleeping, lock: futex\] 300 ms, 30.00%/);
    await page.click("text=woken by producer 11");
    assert.match(await text(page, "#command"), /--tid 11 /);
    // Where it ended the waits of others.
    await page.selectOption("#event", { label: "wakeups" });
    assert.match(await text(page, "#command"), /--tid 11$/);
    assert.match(await frameAt(page, 3, 0.5), /^put /);
    await page.selectOption("#event", { label: "wall-clock" });
    await page.focus("#flame");
    await press(page, "Escape", "c");

    await page.selectOption("#chart", { label: "consumer 10" });
    assert.match(await frameAt(page, 3, 0.5, "click"), /^\[sleeping, lock: futex\] 300 ms, from 100 ms/);
    await press(page, "k");
    assert.equal(await page.innerText("#chart option:checked"), "producer 11");
    assert.match(await frameAt(page, 2, 0.75), /^put 50 ms, from 350 ms/);
  });
});

test("a range cuts the waits that reach beyond it", () =>
  open("wall.html", async (page) => {
    // Both threads are in the middle of a sample, and no sample ends here.
    await page.goto(`${page.url()}#range=[110000000,140000000]`);
    await page.waitForSelector("#totals >> text=in the selection");
    assert.equal(await text(page, "#totals"), "60 ms of wall-clock in the selection: 0 ns on a CPU, 60 ms waiting");
    for (const [from, to] of [[0.01, 0.1], [0.25, 0.65], [0.7, 0.9]]) {
      await drag(page, ".lane.process canvas", from, to);
      await assertFigures(page, await offeredReport(page));
    }
    assert.equal(await text(page, "#lane-legend"), "running runnable sleeping uninterruptible");
  }));

for (const format of ["pt", "etm"]) {
  test(`the chart and Perfetto have every call of a trace (${format}), and its flame graph has enough samples`, async () => {
    /** @type {{instructions: number, middle: number, inner: number}} */
    const truth = JSON.parse(readFileSync(`${format}.json`, "utf8"));
    ferf(`export -i ${format}.data --symfs . -o ${format}.html`);
    await open(`${format}.html`, async (page) => {
      assert.match(await text(page, "#totals"), new RegExp(`^${truth.instructions} samples`));
      await assertFigures(page, await offeredReport(page));
      await press(page, "c");
      assert.match(await text(page, "#notice"), new RegExp(`^${1 + truth.middle + truth.inner} frames`));
      assert.match(await frameAt(page, 1, 0.5), /^outer /);
    });
    const [calls] = await askPerfetto(format, "SELECT name || ' ' || count(*) FROM slice WHERE category = 'call' AND dur > 0 GROUP BY name");
    assert.deepEqual(calls, [`inner ${truth.inner}`, `middle ${truth.middle}`, "outer 1"]);
  });
}

test("Perfetto finds report's samples, and processes by their command lines", async () => {
  const [samples, stacks] = await askPerfetto("phases", SAMPLES, "SELECT max(depth) FROM stack_profile_callsite");
  const expected = report("-i phases.data --symfs .").rows.filter((row) => row.samples > 0);
  assert.deepEqual(samples, expected.map((row) => `${row.name} ${row.samples}`).sort());
  assert.deepEqual(stacks, ["6"]);
  const [busiest] = await askPerfetto("build", "SELECT p.name FROM perf_sample JOIN thread USING (utid) JOIN process p USING (upid) GROUP BY upid ORDER BY count(*) DESC LIMIT 1");
  assert.match(busiest[0], /src\/slow.c/);
});

test("Perfetto has the states and wakeups of a wall-clock profile", async () => {
  const reasons = "SELECT DISTINCT extract_arg(arg_set_id, 'debug.waker') FROM slice";
  const [states, wakeups, wakers] = await askPerfetto("wall", STATES, WAKEUPS, reasons);
  const printed = ferf("report -i wall.data --stdio -q -g none -t | -F period,comm,state,reason").split("\n\n")[0].split("\n");
  const expected = printed.map((line) => {
    const [period, comm, state, reason] = line.split("|").map((cell) => cell.trim());
    return `${comm} ${state === "running" ? state : `${state}, ${reason}`} ${Number(period) / 1e6}`;
  });
  assert.deepEqual(states, expected.sort());
  assert.deepEqual([wakeups, wakers], [["producer consumer 1400"], ["an interrupt", "producer 11"]]);
});

test("Perfetto has states from the scheduler's tracepoints and from records of switches", async () => {
  const [states, wakeups, count] = await askPerfetto("sched", STATES, WAKEUPS, "SELECT count(*) FROM slice WHERE category = 'tracepoint'");
  assert.deepEqual(states, ["reader runnable 5", "reader running 15", "reader sleeping 30", "writer runnable 5", "writer running 35"]);
  assert.deepEqual([wakeups, count], [["writer reader 1040"], ["5"]]);
  assert.deepEqual(await askPerfetto("switches", STATES), [["app runnable 5", "app running 30", "app sleeping 30"]]);
});

test("Firefox gets markers for switches and tracepoints, and weighs waits by their time", () => {
  assert.deepEqual(firefoxMarkers("switches").slice(0, 2), ["app: sleeping: sleeping: 30", "app: runnable: runnable: 5"]);
  const markers = firefoxMarkers("sched");
  for (const wanted of ["writer: sched:sched_waking: pid=10: 0", "reader: sleeping: sleeping, woken by writer 20: 30"]) {
    assert.ok(markers.includes(wanted), markers.join("\n"));
  }
  assert.ok(firefoxMarkers("wall").includes("consumer: sleeping: sleeping, lock: futex, woken by producer 11: 300"));
  for (const { samples } of JSON.parse(ferf("export -i wall.data -e wall-clock --format firefox")).threads) {
    assert.equal(samples.weight.reduce((/** @type {number} */ sum, /** @type {number} */ weight) => sum + weight), 500);
  }
});
