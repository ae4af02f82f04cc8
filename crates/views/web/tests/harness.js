// What the browser tests share. crates/xtask/tests/system/export.rs runs them, in a folder that holds its recordings.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";
/** @import { BrowserContextOptions, Page } from "playwright-core" */

/** The name that the workload gives its second thread, as ferf shows it. */
export const HOSTILE_NAME = String.raw`</script>"\x0a;\x1b\xff`;

/** @param {string} line */
export function ferf(line) {
  const program = process.env.FERF_UNDER_TEST ?? assert.fail("run this through `cargo xtask test export`");
  return execFileSync(program, line.split(" "), { encoding: "utf8", stdio: "pipe" });
}

/**
 * The rows of `ferf report`, by function.
 * @param {string} flags
 */
export function report(flags) {
  const lines = ferf(`report --stdio -q -n -g none --percentage relative -s sym ${flags}`.trim()).split("\n");
  const rows = lines.flatMap((line) => {
    const [, total, self, samples, name] = /^ *(\S+%) +(\S+%) +(\d+) +\[.\] (.*?) *$/.exec(line) ?? [];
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
  page.on("request", (request) => request.url().startsWith("file:") || faults.push(`it asked for ${request.url()}`));
  await page.goto(url);
  await use(page);
  await page.close();
  assert.deepEqual(faults, []);
}
