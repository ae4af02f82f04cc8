// The files for speedscope, the Firefox Profiler and Perfetto.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { test } from "node:test";
import { Ajv } from "ajv";
import { HOSTILE_NAME, ferf, report, visit } from "./harness.js";
import { SAMPLES, SLICES, ask } from "./trace-processor.js";

const whole = report("--no-inline");
const speedscope = new URL("../node_modules/speedscope/dist/release/", import.meta.url);

/** @param {string} file */
function exported(file) {
  ferf(`export --no-inline -o ${file}`);
  return JSON.parse(readFileSync(file, "utf8"));
}

/** @param {[name: string, weight: number][]} leaves */
function assertTotals(leaves) {
  /** @param {(name: string) => boolean} isWanted */
  const sum = (isWanted) => leaves.reduce((total, [name, weight]) => total + (isWanted(name) ? weight : 0), 0);
  assert.equal(sum(() => true), whole.samples);
  for (const wanted of ["early", "late", "reader"]) assert.equal(sum((name) => name === wanted), whole.of(wanted).samples);
}

test("the speedscope file meets speedscope's schema, and speedscope opens it", async () => {
  /** @type {{shared: {frames: {name: string}[]}, profiles: {name: string, samples: number[][], weights: number[]}[]}} */
  const file = exported("out.speedscope.json");
  const validate = new Ajv({ strict: false }).compile(JSON.parse(readFileSync(new URL("file-format-schema.json", speedscope), "utf8")));
  assert.ok(validate(structuredClone(file)), JSON.stringify(validate.errors));
  assert.ok(file.profiles.some(({ name }) => name.includes(HOSTILE_NAME)));
  assertTotals(file.profiles.flatMap(({ samples, weights }) => samples.map((stack, index) => {
    return /** @type {[string, number]} */ ([file.shared.frames[stack[stack.length - 1]].name, weights[index]]);
  })));

  // This is how speedscope's own command hands it a file.
  ferf("export --no-inline -c work -o main.speedscope.json");
  writeFileSync("load.js", `speedscope.loadFileFromBase64("main.json", "${readFileSync("main.speedscope.json", "base64")}")`);
  await visit(`${speedscope}index.html#localProfilePath=${resolve("load.js")}`, async (page) => {
    await page.click("text=Sandwich");
    const row = await page.locator("tr", { has: page.getByText("late", { exact: true }) }).innerText();
    assert.match(row.replaceAll(",", ""), new RegExp(`\\b${whole.of("late").samples} \\(`));
  });
});

test("Perfetto has the samples of a real recording, and the time in each state of a wall-clock one", async () => {
  ferf("export --no-inline -o out.pftrace");
  const [samples] = await ask("out.pftrace", SAMPLES);
  assertTotals(samples.map((row) => [row.slice(0, row.lastIndexOf(" ")), Number(row.slice(row.lastIndexOf(" ")))]));

  ferf("export -i wall.data -o wall.pftrace");
  const state = "substr(s.name, 1, instr(s.name || ',', ',') - 1)";
  const [states] = await ask("wall.pftrace", `SELECT sum(dur) || ' ' || ${state} FROM ${SLICES} WHERE category = 'state' GROUP BY ${state}`);
  const printed = ferf("report -i wall.data --stdio -q -g none --no-children -F period,state").trim().split("\n");
  assert.deepEqual(states, printed.map((line) => line.trim().replace(/ +/, " ")).sort());
});

test("the Firefox file has the tables of the processed format, version 55", () => {
  const { meta, threads } = exported("out.firefox.json");
  assert.deepEqual([meta.preprocessedProfileVersion, meta.symbolicated, meta.interval > 0], [55, true, true]);
  /** @type {[string, number][]} */
  const leaves = [];
  for (const { samples, stackTable, frameTable, funcTable, stringArray } of threads) {
    for (const table of [samples, stackTable, frameTable, funcTable]) {
      for (const column of Object.values(table).filter(Array.isArray)) assert.equal(column.length, table.length);
    }
    stackTable.prefix.forEach((/** @type {number | null} */ prefix, /** @type {number} */ stack) => {
      assert.ok(prefix === null || prefix < stack);
      assert.ok(meta.categories[frameTable.category[stackTable.frame[stack]]]);
    });
    for (const [index, stack] of samples.stack.entries()) {
      leaves.push([stringArray[funcTable.name[frameTable.func[stackTable.frame[stack]]]], samples.weight[index]]);
    }
  }
  assertTotals(leaves);
  assert.ok(threads.some((/** @type {{name: string}} */ thread) => thread.name === HOSTILE_NAME));
});
