// The HTML page and the SVG flame graph, held against `ferf report`.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { HOSTILE_NAME, ferf, report, visit } from "./harness.js";
/** @import { BrowserContextOptions, Page } from "playwright-core" */

ferf("export -o page.html");
const whole = report("--no-inline");

/**
 * @param {string} file
 * @param {(page: Page) => Promise<void>} use
 * @param {BrowserContextOptions} [options]
 */
function open(file, use, options) {
  /** @param {Page} page */
  const whenReady = (page) => page.waitForSelector("body[data-ready]").then(() => use(page));
  return visit(pathToFileURL(file).href, whenReady, options);
}

/** @type {(page: Page, selector: string) => Promise<string>} */
const text = async (page, selector) => (await page.innerText(selector)).replace(/(?<=\d),(?=\d)/g, "").replaceAll("\n", " ");

/** @type {(page: Page, selector: string) => Promise<string[][]>} */
const table = (page, selector) =>
  page.$$eval(`${selector} tbody tr`, (rows) =>
    rows.map((row) => Array.from(row.children, (cell) => (cell.textContent ?? "").replace(/(?<=\d),(?=\d)/g, ""))),
  );

/** @type {(page: Page, ...keys: string[]) => Promise<void>} */
const press = async (page, ...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};

/**
 * @param {Page} page
 * @param {ReturnType<typeof report>} expected
 */
async function assertFigures(page, expected) {
  await page.uncheck("#inlines");
  assert.match(await text(page, "#totals"), new RegExp(`^${expected.samples} sample`));
  const rows = (await table(page, "#functions")).filter(([, , , name]) => /^\w+$/.test(name ?? ""));
  assert.ok(rows.length > 0);
  for (const [self, samples, total, name] of rows) {
    // report keeps functions of one name apart.
    if (expected.rows.filter((row) => row.name === name).length > 1) continue;
    const wanted = expected.of(name);
    assert.equal(Number(samples), wanted.samples, name);
    // The two round a tie in different ways.
    for (const [ours, theirs] of [[self, wanted.self], [total, wanted.total]]) {
      assert.ok(Math.abs(parseFloat(ours) - parseFloat(theirs)) < 0.011, `${name}: ${ours} against ${theirs}`);
    }
  }
}

test("the table has report's figures, and sorts", () =>
  open("page.html", async (page) => {
    await assertFigures(page, whole);
    await page.click("#functions th >> text=Function");
    const names = (await table(page, "#functions")).map(([, , , name]) => name ?? "").filter((name) => /^\w+$/.test(name));
    assert.deepEqual(names, names.toSorted());
    assert.match(await text(page, "#objects"), /work\s+(embedded table|binary|cache entry), verified/);
  }));

test("a search marks functions and counts their stacks once", () =>
  open("page.html", async (page) => {
    await press(page, "/");
    await page.keyboard.type("^(descend|late)$");
    assert.deepEqual((await table(page, "#functions")).map((row) => row[3]), ["late", "descend"]);
    const share = parseFloat((await text(page, "#matched")).split(", ")[1]);
    assert.ok(Math.abs(share - parseFloat(whole.of("descend").total)) < 0.011);
    await page.click("#functions >> text=descend");
    assert.deepEqual((await table(page, "#callers")).map((row) => row[2]).sort(), ["descend", "main"]);
    const [, samples] = (await table(page, "#callees")).find((row) => row[2] === "late") ?? [];
    assert.ok(Number(samples) >= whole.of("late").samples);
    await page.fill("#search", "operator(");
    assert.equal(await text(page, "#matched"), "in 0 samples, 0.00%");
  }));

test("the flame graph inverts and zooms, by keyboard and by mouse", () =>
  open("page.html", async (page) => {
    await page.uncheck("#inlines");
    await page.focus("#flame");
    await press(page, "i", "ArrowDown");
    const hottest = Math.max(...whole.rows.map((row) => row.samples));
    const frame = await text(page, "#frame");
    assert.match(frame, new RegExp(` ${hottest} samples`));
    await press(page, "Enter");
    const { width } = (await page.locator("#flame-canvas").boundingBox()) ?? assert.fail();
    /** @param {number} x */
    const secondRowAt = (x) => page.hover("#flame-canvas", { position: { x, y: 27 } }).then(() => text(page, "#frame"));
    assert.equal(await secondRowAt(width - 5), frame);
    assert.equal(await text(page, "#chosen"), frame.split(" ")[0]);
    await press(page, "Escape");
    assert.notEqual(await secondRowAt(width - 5), frame);
    await page.click("#flame-canvas", { position: { x: 5, y: 27 } });
    assert.equal(await secondRowAt(width - 5), frame);
  }));

test("a range of time and a thread filter the rest", () =>
  open("page.html", async (page) => {
    const chosen = async () => report(`--no-inline ${/--time \S+/.exec(await page.innerText("#range"))?.[0]}`);
    const { x, y, width } = (await page.locator(".lane canvas").nth(1).boundingBox()) ?? assert.fail();
    await page.mouse.move(x + 0.1 * width, y + 10);
    await page.mouse.down();
    await page.mouse.move(x + 0.6 * width, y + 10, { steps: 2 });
    await page.mouse.up();
    const part = await chosen();
    assert.ok(part.samples < whole.samples);
    await assertFigures(page, part);
    assert.match(await text(page, "#frame"), new RegExp(`^all ${part.samples} sample`));

    await page.focus("#lanes");
    await press(page, "ArrowRight", "Shift+ArrowRight");
    await assertFigures(page, await chosen());
    await page.focus("#lanes");
    await press(page, "Escape");
    const tid = await page.locator(".lane button", { hasText: HOSTILE_NAME }).locator(".quiet").innerText();
    // A sample from before the thread took its name has a lane of its own.
    const lanes = page.locator(".lane button", { has: page.locator(`.quiet:text-is("${tid}")`) });
    for (const lane of await lanes.all()) await lane.press("Enter");
    await assertFigures(page, report(`--no-inline --tid ${tid}`));
  }));

test("an annotation has source, code and all of its function's samples", () =>
  open("page.html", async (page) => {
    await page.fill("#search", "^mix$");
    await page.click("#functions >> text=mix");
    await press(page, "a");
    assert.equal(await text(page, "#listing-name"), "early");
    const rows = await table(page, "#listing");
    assert.equal(rows.reduce((sum, row) => sum + Number(row[1]), 0), whole.of("early").samples);
    assert.ok(rows.some((row) => row[3].includes("the hot line")) && rows.some((row) => row[3].startsWith("ret")));
    await press(page, "n", "Escape");
    assert.equal(await page.isVisible("#listing"), false);
  }));

test("the page follows the system's theme, and its own button", () =>
  open("page.html", async (page) => {
    const isDark = () => page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128);
    assert.equal(await isDark(), true);
    await page.click("#theme");
    assert.equal(await isDark(), false);
  }, { colorScheme: "dark" }));

test("the page holds no address that the kernel ran at", () => {
  const page = readFileSync("page.html", "utf8");
  const addresses = new Set(ferf("script -F ip").match(/\bffff[0-9a-f]{12}\b/g));
  assert.deepEqual([...addresses].filter((address) => page.includes(address.slice(0, 12)) && !/^f{12}/.test(address)), []);
});

test("profile --html goes from a command to a page", () =>
  open("profiled.html", (page) => assertFigures(page, report("--no-inline -i slower.data"))));

test("a differential page agrees with diff", () => {
  const lines = ferf("diff perf.data slower.data --absolute --html diff.html -q -s sym -S late,early").split("\n");
  const [, , delta, , , verdict] = lines.find((line) => line.endsWith(" late"))?.trim().split(/ +/) ?? [];
  assert.equal(verdict, "slower");
  ferf("diff perf.data slower.data --absolute --html diff.html");
  return open("diff.html", async (page) => {
    const [change, before, after] = (await table(page, "#functions")).find((row) => row[4] === "late") ?? [];
    assert.ok(Math.abs(parseFloat(change) - parseFloat(delta)) < 0.011, `${change} against ${delta}`);
    assert.deepEqual([before, after].map(Number), [whole, report("-i slower.data")].map((side) => side.of("late").samples));
    await page.selectOption("#side", "before");
  });
});

test("the SVG is well formed, zooms and searches", () => {
  ferf("export --no-inline -o flame.svg");
  return visit(pathToFileURL("flame.svg").href, async (page) => {
    const titles = await page.locator("#frames title").allTextContents();
    assert.equal(titles[0], `all (${whole.samples} samples, 100.00%)`);
    assert.ok(titles.some((title) => title.startsWith(HOSTILE_NAME)));
    const early = page.locator("#frames g", { hasText: /^early \(/ }).first();
    await early.dispatchEvent("click");
    assert.equal(Math.round(Number(await early.locator("rect").getAttribute("width"))), 1180);
    page.on("dialog", (dialog) => dialog.accept("descend"));
    await page.click("#search");
    const matched = parseFloat((await page.textContent("#search"))?.split("matched ")[1] ?? "");
    assert.ok(Math.abs(matched - parseFloat(whole.of("descend").total)) < 0.1);
  });
});
