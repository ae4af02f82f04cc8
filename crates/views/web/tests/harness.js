// What the browser tests share. crates/xtask/tests/system/export.rs runs them, in a folder that holds its recordings.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
/** @import { BrowserContextOptions, Page } from "playwright-core" */

/** The name that the workload gives its second thread, as ferf shows it. */
export const HOSTILE_NAME = String.raw`</script>"\x0a;\x1b\xff`;

/** @param {string} line */
export function ferf(line) {
  const program = process.env.FERF_UNDER_TEST ?? assert.fail("run this through `cargo xtask test export`");
  return execFileSync(program, line.split(" "), { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });
}

/**
 * The rows of `ferf report`, by function.
 * @param {string} flags
 */
export const report = (flags) => parseReport(ferf(`report --stdio -q -n -g none --percentage relative -s sym ${flags}`.trim()));

/** @param {string} printed */
function parseReport(printed) {
  // Each event has a table, and the page opens on the first.
  const [first] = printed.trim().split("\n\n");
  const rows = first.split("\n").flatMap((line) => {
    const [, total, self, samples, name] = /^ *(\S+%) +(\S+%) +(\d+) .*?\[[.k]\] (.*?) *$/.exec(line) ?? [];
    return name ? [{ name, total, self, samples: Number(samples) }] : [];
  });
  const own = rows.filter(({ name }) => !name.endsWith("(inlined)"));
  return {
    rows,
    samples: own.reduce((sum, row) => sum + row.samples, 0),
    of: (/** @type {string} */ name) => rows.find((row) => row.name === name) ?? assert.fail(`report has no ${name}`),
  };
}

const executablePath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
const browser = await chromium.launch({
  executablePath: executablePath ?? assert.fail("chromium is not installed"),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(() => browser.close());

/**
 * Opens a local file with the network off. Fails on an error in the page, or a request for anything but a file.
 * @param {string} url
 * @param {(page: Page) => Promise<void>} use
 * @param {BrowserContextOptions} options
 */
export async function visit(url, use, options = {}) {
  const page = await browser.newPage({ offline: true, viewport: { width: 1280, height: 1400 }, ...options });
  // The browser may share its cores with emulators.
  page.setDefaultTimeout(120_000);
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => /^(file|blob):/.test(request.url()) || faults.push(`it asked for ${request.url()}`));
  await page.goto(url);
  await use(page);
  await page.close();
  assert.deepEqual(faults, []);
}

/**
 * @param {string} file
 * @param {(page: Page) => Promise<void>} use
 * @param {BrowserContextOptions} [options]
 */
export function open(file, use, options) {
  /** @param {Page} page */
  const whenReady = (page) => page.waitForSelector("body[data-ready]").then(() => use(page));
  return visit(file.startsWith("file:") ? file : pathToFileURL(file).href, whenReady, options);
}

/** @type {(page: Page, selector: string) => Promise<string>} */
export const text = async (page, selector) => (await page.innerText(selector)).replace(/(?<=\d),(?=\d)/g, "").replaceAll("\n", " ");

/** @type {(page: Page, selector: string) => Promise<string[][]>} */
export const table = (page, selector) =>
  page.$$eval(`${selector} tbody tr`, (rows) =>
    rows.map((row) => Array.from(row.children, (cell) => (cell.textContent ?? "").replace(/(?<=\d),(?=\d)/g, ""))),
  );

/** @type {(page: Page, ...keys: string[]) => Promise<void>} */
export const press = async (page, ...keys) => {
  for (const key of keys) await page.keyboard.press(key);
};

/**
 * @param {Page} page
 * @param {ReturnType<typeof report>} expected
 */
export async function assertFigures(page, expected) {
  const totals = await text(page, "#totals");
  const isWall = totals.includes("wall-clock");
  if (!isWall) assert.match(totals, new RegExp(`^${expected.samples} sample`));
  const rows = (await table(page, "#functions")).filter(([, , , name]) => /^\w+$/.test(name ?? ""));
  assert.ok(rows.length > 0);
  for (const [self, samples, total, name] of rows) {
    // report keeps functions of one name apart.
    if (expected.rows.filter((row) => row.name.replace(" (inlined)", "") === name).length > 1) continue;
    const inlined = expected.rows.find((row) => row.name === `${name} (inlined)`);
    const wanted = inlined ?? expected.of(name);
    assertShare(total, wanted.total, name);
    // report gives an inlined function no samples of its own.
    if (inlined) continue;
    assertShare(self, wanted.self, name);
    if (!isWall) assert.equal(Number(samples), wanted.samples, name);
  }
}

/**
 * The page and the text round a tie in different ways.
 * @type {(ours: string, theirs: string, what: string) => void}
 */
const assertShare = (ours, theirs, what) =>
  assert.ok(Math.abs(parseFloat(ours) - parseFloat(theirs)) < 0.011, `${what}: ${ours} against ${theirs}`);

/**
 * Runs the command that the page offers, through a shell.
 * @param {Page} page
 */
export async function offeredReport(page) {
  const command = (await page.textContent("#command")) ?? "";
  assert.match(command, /^ferf report /);
  const line = `"$FERF_UNDER_TEST" ${command.slice("ferf ".length)} --stdio -q -n -g none`;
  return parseReport(execFileSync("sh", ["-c", line], { encoding: "utf8", stdio: "pipe" }));
}

/**
 * Places are parts of the element's width.
 * @param {Page} page
 * @param {string} selector
 * @param {number} from
 * @param {number} to
 */
export async function drag(page, selector, from, to) {
  const { x, y, width } = (await page.locator(selector).first().boundingBox()) ?? assert.fail();
  await page.mouse.move(x + from * width, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + to * width, y + 10, { steps: 2 });
  await page.mouse.up();
}

/**
 * What the graph says of the frame at a part of its width.
 * @param {Page} page
 * @param {number} depth
 * @param {number} place
 * @param {"hover" | "click" | "dblclick"} action
 */
export async function frameAt(page, depth, place, action = "hover") {
  const { width } = (await page.locator("#flame-canvas").boundingBox()) ?? assert.fail();
  await page[action]("#flame-canvas", { position: { x: place * width, y: 18 * depth + 9 } });
  return text(page, "#frame");
}
