// The HTML page and the SVG flame graph, held against `ferf report`.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { HOSTILE_NAME, assertFigures, drag, ferf, offeredReport, open, press, report, table, text, visit } from "./harness.js";

ferf("export -o page.html");
const whole = report("--no-inline");

test("the table has report's figures, and sorts", () =>
  open("page.html", async (page) => {
    await page.uncheck("#inlines");
    await assertFigures(page, whole);
    await page.click("#functions th >> text=Function");
    const names = (await table(page, "#functions")).map(([, , , name]) => name ?? "").filter((name) => /^\w+$/.test(name));
    assert.deepEqual(names, names.toSorted());
    assert.match(await text(page, "#objects"), /work\s+(embedded table|binary|cache entry), verified/);
  }));

test("a search marks functions and counts their stacks once", () =>
  open("page.html", async (page) => {
    await page.check("#pattern");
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
    const chosen = () => offeredReport(page);
    await page.uncheck("#inlines");
    await drag(page, ".lane.process canvas", 0.1, 0.6);
    const part = await chosen();
    assert.ok(part.samples < whole.samples);
    await assertFigures(page, part);
    assert.match(await text(page, "#frame"), new RegExp(`^all ${part.samples} sample`));

    await page.focus("#lanes");
    await press(page, "ArrowRight", "Shift+ArrowRight");
    await assertFigures(page, await chosen());
    await page.focus("#lanes");
    await press(page, "Escape");
    const lane = page.locator(".lane button", { hasText: HOSTILE_NAME });
    await lane.press("Enter");
    await assertFigures(page, report(`--no-inline --tid ${await lane.locator(".quiet").innerText()}`));
    await assertFigures(page, await chosen());
  }));

test("an annotation has source, code and all of its function's samples", () =>
  open("page.html", async (page) => {
    await page.fill("#search", "mix");
    await page.click("#functions >> text=mix");
    await press(page, "a");
    assert.equal(await text(page, "#listing-name"), "early");
    const rows = await table(page, "#listing");
    const counts = await page.locator("#listing .code td:nth-child(2)").allTextContents();
    assert.equal(counts.reduce((sum, count) => sum + Number(count.replaceAll(",", "")), 0), whole.of("early").samples);
    assert.ok(rows.some((row) => row[3].includes("the hot line")) && rows.some((row) => row[3].startsWith("ret")));
    await press(page, "n", "Escape");
    assert.equal(await page.isVisible("#listing"), false);
  }));

test("a listing opens on the hottest source line, which has the total of annotate", () =>
  open("page.html", async (page) => {
    await page.click("#functions >> text=/^lines$/");
    await press(page, "a");
    const [share, , line, source] = await page.locator("#listing .current td").allTextContents();
    assert.match(source, /the cheap line/);
    const printed = new RegExp(String.raw`(\d+\.\d+) +\S*work\.c:${line}\b`).exec(ferf("annotate --stdio -l lines"))?.[1];
    assert.ok(Math.abs(parseFloat(share) - Number(printed)) < 0.011, `${share} against ${printed}`);
  }));

test("focus, hide and collapse have report's figures, also with inlined functions and libraries", () =>
  open("page.html", async (page) => {
    for (const [name, key] of [["mix", "o"], ["mix", "h"], ["early", "h"], ["main", "l"]]) {
      await page.fill("#search", name);
      await page.locator("#functions").getByText(name, { exact: true }).first().click();
      await press(page, key);
      const expected = await offeredReport(page);
      await page.fill("#search", "");
      assert.equal(await page.locator(".chip").count(), 1);
      await assertFigures(page, expected);
      await page.click(".chip");
    }
  }));

test("a real wall-clock recording has report's figures, for the CPU, for waits and for a range", () => {
  ferf("export -i wall.data --no-inline -o wall.html");
  return open("wall.html", async (page) => {
    for (const activity of ["running", "waiting", "both"]) {
      await page.selectOption("#activity", activity);
      await assertFigures(page, await offeredReport(page));
    }
    await drag(page, ".lane.process canvas", 0.3, 0.8);
    await assertFigures(page, await offeredReport(page));
  });
});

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
  open("profiled.html", async (page) => {
    await page.uncheck("#inlines");
    await assertFigures(page, await offeredReport(page));
  }));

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
