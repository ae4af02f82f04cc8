// The page and the SVG on the recordings of crates/xtask/tests/system/export/recordings.rs.
import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { shorten } from "../names.js";
import { shortCommands } from "../page/command-lines.js";
import { assertFigures, drag, ferf, frameAt, offeredReport, open, press, report, table, text, visit } from "./harness.js";
/** @import { Page } from "playwright-core" */

for (const name of ["threads", "names", "phases", "build"]) ferf(`export -i ${name}.data --symfs . -o ${name}.html`);

/** @param {Page} page */
const names = (page) => page.locator("#functions td.name").allTextContents();

/** @param {Page} page */
const focusedId = (page) => page.evaluate(() => document.activeElement?.id);

/**
 * @param {Page} page
 * @param {string} wanted
 */
async function searchSvg(page, wanted) {
  page.once("dialog", (dialog) => dialog.accept(wanted));
  await page.click("#search");
  return /matched (.*)\)/.exec((await page.textContent("#search")) ?? "")?.[1];
}

test("names are shortened as in the terminal", () => {
  const cases = JSON.parse(readFileSync(new URL("names.json", import.meta.url), "utf8"));
  for (const [name, width, short] of cases) assert.equal(shorten(name, width), short);
});

test("thousands of threads are merged with a notice, and one can be found", async () => {
  await open("threads.html", async (page) => {
    assert.match(await text(page, "#notice"), /Threads are merged/);
    assert.match(await frameAt(page, 2, 0.5), /^work 4000 samples, 100.00%/);
    await page.uncheck("#merged");
    assert.match(await text(page, "#notice"), /100% ends in frames too thin/);
    await page.fill("#lane-search", "pool-3217");
    await page.click(".lane.thread button");
    assert.match(await text(page, "#command"), /--tid 3227$/);
    await assertFigures(page, await offeredReport(page));
  });
  const merged = ferf("export -i threads.data --format svg");
  assert.ok(merged.includes("Threads are merged") && merged.includes("<title>work (4000 samples, 100.00%)"));
  assert.match(ferf("export -i threads.data --format svg --no-merge-threads"), /<title>pool-7 /);
});

test("a search is literal and minds the case, and counts thin frames, in the page and the SVG", async () => {
  const expected = report("-i names.data");
  const cases = [["operator()", expected.of("Less::operator()").total], ["thin", expected.of("thin").total], ["[unknown]", "0.10%"], ["THIN", "0.00%"]];
  await open("names.html", async (page) => {
    for (const [wanted, share] of cases) {
      await page.fill("#search", wanted);
      assert.equal((await text(page, "#matched")).split(", ")[1], share, wanted);
    }
  });
  ferf("export -i names.data -o names.svg");
  await visit(pathToFileURL("names.svg").href, async (page) => {
    assert.equal(await page.locator("#frames g", { hasText: "thin (" }).count(), 0);
    assert.match((await page.textContent("#notice")) ?? "", /15% ends in frames too thin/);
    for (const [wanted, share] of cases) assert.equal(await searchSvg(page, wanted), share, wanted);

    // A click on the root draws again by the script what ferf drew.
    const drawn = await page.locator("#frames text").allTextContents();
    assert.ok(drawn.includes("std::__introsort_loop<…>") && drawn.includes("…operator+<…>") && drawn.includes("…substring(…)"), drawn.join());
    await page.locator("#frames g").first().dispatchEvent("click");
    assert.deepEqual((await page.locator("#frames text").allTextContents()).filter(Boolean), drawn);
  });
});

test("names keep their room in narrow windows", () =>
  open("names.html", async (page) => {
    for (const width of [1024, 390]) {
      await page.setViewportSize({ width, height: 800 });
      await page.reload();
      await page.waitForSelector("body[data-ready]");
      const cells = await page.$$eval("#functions td.name", (all) => all.map((cell) => [cell.clientWidth, cell.scrollWidth]));
      assert.ok(cells.every(([room, needed]) => room >= 170 && needed <= room), `at ${width}: ${cells[0]}`);
      const shown = (await names(page)).join("\n");
      for (const name of ["__introsort_loop<", "operator+<", "substring("]) assert.ok(shown.includes(name), shown);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    }
  }));

test("a long list of callers says how long it is", () =>
  open("names.html", async (page) => {
    await page.click("#functions >> text=/^thin$/");
    assert.match(await text(page, "#callers thead"), /Called by \(2000\)/);
    await page.click("#callers >> text=Show more (1,900 left)");
    assert.equal((await table(page, "#callers")).length, 301);
  }));

test("a page that is cut short says so", async () => {
  const whole = readFileSync("names.html");
  for (const length of [2000, whole.indexOf("cell-data") + 100, whole.length - 1000]) {
    writeFileSync("cut.html", whole.subarray(0, length));
    await visit(pathToFileURL("cut.html").href, async (page) => {
      assert.equal((await page.innerText("body")).trim(), "This file is cut short. Copy or export it again.");
    });
  }
});

test("an idle stretch has no samples", () =>
  open("phases.html", async (page) => {
    await drag(page, ".lane.process canvas", 0.35, 0.65);
    assert.match(await text(page, "#totals"), /^0 samples/);
    assert.match(await text(page, "#notice"), /No samples/);
    assert.equal((await offeredReport(page)).samples, 0);
    await drag(page, ".lane.process canvas", 0.5, 0.8);
    await assertFigures(page, await offeredReport(page));
  }));

test("the offered command has the flags of the export", () => {
  ferf("export -i phases.data --symfs . --pid 10 --time 1.02,1.95 --hide parse --max-stack 4 --title x -o part.html");
  return open("part.html", async (page) => {
    await assertFigures(page, await offeredReport(page));
    await page.click(".lane.thread button >> text=app");
    await drag(page, ".lane.process canvas", 0.001, 0.25);
    await assertFigures(page, await offeredReport(page));
  });
});

test("the keyboard alone reaches the graph, goes back, and inverts a zoom", () =>
  open("phases.html", async (page) => {
    await press(page, "Tab", "Enter");
    assert.equal(await focusedId(page), "flame");
    await press(page, "/", "d", "r");
    assert.deepEqual(await names(page), ["draw"]);
    await press(page, "Escape");
    assert.deepEqual([await focusedId(page), await page.inputValue("#search")], ["flame", ""]);

    await press(page, "ArrowDown", "ArrowDown", "Enter", "ArrowDown", "Enter");
    assert.match(await text(page, "#frame"), /^draw 300 samples/);
    await press(page, "i");
    assert.match(await text(page, "#frame"), /^all in draw 300 samples/);
    await press(page, "ArrowDown");
    assert.match(await text(page, "#frame"), /^lib_pixel 300 samples/);
    await press(page, "i");
    assert.match(await text(page, "#frame"), /^draw 300 samples/);
    await press(page, "Escape");
    assert.match(await text(page, "#frame"), /^main 600 samples/);

    await press(page, "t", "ArrowDown", "ArrowDown", "ArrowDown", "Enter");
    assert.match(await text(page, "#totals"), /^80 samples/);
  }));

test("focus, hide and collapse agree with report, and live in the address", () =>
  open("phases.html", async (page) => {
    /** @type {(name: string, button: string) => Promise<void>} */
    const apply = async (name, button) => {
      await page.locator("#functions td.name").getByText(name, { exact: true }).click();
      await page.click(button);
      await assertFigures(page, await offeredReport(page));
    };
    await apply("lib_span", "#collapse");
    assert.ok(!(await names(page)).includes("lib_span"));
    await apply("shade", "#hide");
    assert.ok(!(await names(page)).includes("lib_pixel"));
    await apply("expr", "#focus");
    assert.match(await text(page, "#command"), /--focus ::expr/);
    assert.match(await text(page, "#totals"), /^350 samples/);
    await page.check("#recursion");
    await assertFigures(page, await offeredReport(page));
    await page.check("#merged");
    assert.match(await frameAt(page, 3, 0.7, "click"), /^number 100 samples/);

    const figures = await table(page, "#functions");
    await open(page.url(), async (shared) => {
      assert.deepEqual(await table(shared, "#functions"), figures);
      assert.match(await text(shared, "#frame"), /^number 100 samples/);
    });
    for (let step = 0; step < 4; step++) await page.goBack();
    assert.match(await text(page, "#totals"), /^680 samples/);
    assert.equal(await page.locator(".chip").count(), 2);

    await open(`${pathToFileURL("phases.html")}#tracks=[99]&zooms=x&inverted=true`, async (odd) => {
      assert.match(await text(odd, "#failure"), /left out: tracks, zooms$/);
      assert.ok(await odd.isChecked("#inverted"));
    });
  }));

test("lanes are processes with their command lines, the slowest first", () =>
  open("build.html", async (page) => {
    const lanes = await page.locator(".lane.process button").allInnerTexts();
    assert.deepEqual(lanes, ["cc1 slow.c\n20\n900", "cc1 middle.c\n30\n300", "cc1 quick.c\n10\n50"]);
    await page.click(".lane.process button");
    const line = await text(page, "#command-line");
    assert.match(ferf("report -i build.data --stdio -q -g none --no-children -F sample,cmdline"), new RegExp(`900 +${line}`));
    await assertFigures(page, await offeredReport(page));
  }));

test("a command line is cut down to what tells it from the other runs of its program", () => {
  const rustc = (/** @type {string} */ name) => `/usr/bin/rustc --crate-name ${name} --edition=2021 ${name}/src/lib.rs -C metadata=${name}1`;
  const cases = [
    ["/usr/lib/gcc/cc1plus -quiet -MD out/big.d -MT out/big.o src/big.cc -dumpbase-ext .cc -o /tmp/ccA.s", "cc1plus big.cc"],
    ["/usr/bin/ld -plugin-opt=-fresolution=/tmp/ccB.res -o one /usr/lib/crt1.o /tmp/ccC.o", "ld one"],
    ["/usr/bin/ld -plugin-opt=-fresolution=/tmp/ccD.res -o two /usr/lib/crt1.o /tmp/ccE.o", "ld two"],
    [rustc("serde"), "rustc serde"],
    [rustc("regex"), "rustc regex"],
    ["/usr/bin/make -s -j4", "make -s -j4"],
  ];
  assert.deepEqual(shortCommands(cases.map(([line]) => line)), cases.map(([, short]) => short));
});

test("a comparison lists regressions first, in counts and in shares", () => {
  const shares = ferf("diff a1.data b2.data -q -s sym --html pair.html --svg pair.svg");
  assert.match(readFileSync("pair.svg", "utf8"), /<title>all \(6810 samples, 4200 before, \+62.14%\)/);
  return open("pair.html", async (page) => {
    const changes = async () => (await table(page, "#functions")).map((row) => `${row[4]} ${row[0]}`).slice(0, 3);
    assert.deepEqual((await changes()).slice(0, 2), ["slowed +47.86%", "unsteady +14.29%"]);
    await page.selectOption("#basis", "shares");
    assert.match(await text(page, "#frame"), /^all 4200 samples before, 6810 samples after, \+62.14% *$/);
    const printed = (/** @type {string} */ name) => `${name} ${new RegExp(`(\\S+) +\\[k\\] ${name}`).exec(shares)?.[1]}`;
    assert.deepEqual(await changes(), ["slowed", "untouched", "unsteady"].map(printed));
  });
});

test("a comparison of several runs has the verdicts of diff", () => {
  const printed = ferf("diff --before a1.data a2.data a3.data --after b1.data b2.data b3.data -q -s sym --html runs.html");
  assert.match(printed, /\+42.55% .* slower +\[k\] slowed\n.*\+12.77% .* noise +\[k\] unsteady/);
  return open("runs.html", async (page) => {
    const rows = (await table(page, "#functions")).map((row) => [row[4], ...row.slice(0, 3)].join(" "));
    assert.deepEqual(rows.slice(0, 2), ["slowed +42.55% 1000 3000", "unsteady ~ +12.77% 2500 3100"]);
  });
});

test("a comparison of wall-clock time sees that a single wait grew", () => {
  const printed = ferf("diff wall.data longer.data --absolute -q -s sym --html waits.html --svg waits.svg");
  assert.match(printed, /\+20.00% .* slower +\[k\] rest/);
  assert.match(readFileSync("waits.svg", "utf8"), /<title>rest \(300.000 ms, 100.000 ms before, \+20.00%\)/);
  return open("waits.html", async (page) => {
    assert.deepEqual((await table(page, "#functions"))[0].slice(0, 5), ["+20.00%", "100 ms", "300 ms", "+20.00%", "rest"]);
    await page.selectOption("#activity", "running");
    assert.match(await text(page, "#totals"), /430 ms before, 430 ms after, \+0.00%, within noise/);
  });
});

test("a page of a million samples is under 10 MB", () => {
  ferf("export -i million.data -o million.html");
  assert.ok(statSync("million.html").size < 10e6, `${statSync("million.html").size} bytes`);
  return open("million.html", async (page) => {
    assert.match(await text(page, "#totals"), /^1000000 samples/);
    await press(page, "c");
    assert.match(await text(page, "#notice"), /Only one stack in each .* is kept/);
  });
});
