// Perfetto's own trace processor, as WebAssembly in the browser.
import assert from "node:assert/strict";
import { join } from "node:path";
import { visit } from "./harness.js";

const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

/** Each function with the samples that fell in it. */
export const SAMPLES = `SELECT f.name || ' ' || count(*) FROM perf_sample s JOIN stack_profile_callsite c ON s.callsite_id = c.id
  JOIN stack_profile_frame f ON c.frame_id = f.id GROUP BY f.name`;
/** Slices, with their threads. */
export const SLICES = "slice s JOIN thread_track k ON s.track_id = k.id JOIN thread t USING (utid)";

/**
 * In the browser. The files are the worker's script, the two builds of its module, and the trace.
 * @param {{queries: string[], methods: number[]}} input
 * @returns {Promise<string>} All that it answered.
 */
async function run({ queries, methods: [append, finalize, query] }) {
  const [script, narrow, wide, trace] = /** @type {HTMLInputElement} */ (document.querySelector("input")).files ?? [];
  const addresses = JSON.stringify(Object.fromEntries([narrow, wide].map((file) => [file.name, URL.createObjectURL(file)])));
  const redirect = `{
    const addresses = ${addresses}, open = XMLHttpRequest.prototype.open;
    XMLHttpRequest.prototype.open = function (method, name, ...rest) { open.call(this, method, addresses[name], ...rest); };
  }`;
  const worker = new Worker(URL.createObjectURL(new Blob([redirect, script])));
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(port2, [port2]);

  /** @type {(number: number) => number[]} */
  const varint = (number) => (number < 0x80 ? [number] : [(number & 0x7f) | 0x80, ...varint(number >> 7)]);
  /** @type {(field: number, bytes: Iterable<number>) => number[]} */
  const nested = (field, bytes) => [...varint((field << 3) | 2), ...varint([...bytes].length), ...bytes];
  /** @type {(method: number, argument?: number[]) => void} */
  const call = (method, argument = []) => port1.postMessage(Uint8Array.from(nested(1, [2 << 3, method, ...argument])));
  call(append, nested(101, new Uint8Array(await trace.arrayBuffer())));
  call(finalize);
  for (const text of [...queries, "SELECT 'all ' || 'answered'"]) call(query, nested(103, nested(1, new TextEncoder().encode(text))));

  return new Promise((resolve, reject) => {
    let answers = "";
    worker.onerror = (error) => reject(new Error(error.message));
    port1.onmessage = ({ data }) => {
      answers += new TextDecoder().decode(data);
      if (answers.includes("all answered")) resolve(answers);
    };
  });
}

/**
 * The sorted rows of each query, which has one column. Fails if the trace processor found fault with the trace.
 * @param {string} trace
 * @param {string[]} queries
 */
export async function ask(trace, ...queries) {
  const folder = process.env.TRACE_PROCESSOR ?? assert.fail("run this through `cargo xtask test export`");
  const files = ["engine_bundle.js", "trace_processor.wasm", "trace_processor_memory64.wasm"].map((name) => join(folder, name));
  const all = ["SELECT name FROM stats WHERE severity IN ('error', 'data_loss') AND value > 0", ...queries];
  const marked = all.map((query) => `WITH q(line) AS (${query}) SELECT char(171) || ifnull(group_concat(line, char(10)), '') || char(187) AS a FROM q`);
  let answers = "";
  await visit("about:blank", async (page) => {
    await page.setContent("<input type=file multiple>");
    await page.setInputFiles("input", [...files, trace]);
    answers = await page.evaluate(run, { queries: marked, methods: [APPEND, FINALIZE, QUERY] });
  });
  const [faults, ...rows] = Array.from(answers.matchAll(/«([^«»]*)»/g), ([, lines]) => lines.split("\n").filter(Boolean).sort());
  assert.equal(rows.length, queries.length, answers);
  assert.deepEqual(faults, []);
  return rows;
}
