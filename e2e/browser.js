// One Chromium for each test file, and pages that record their errors.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { chromium } from "playwright-core";

/** The timeout of every wait. It is long because the machine may be under load. */
const TIMEOUT_MS = 60_000;

const candidatePaths = process.env.PATH?.split(delimiter).map((directory) => join(directory, "chromium"));
const executablePath =
  process.env.CHROMIUM ?? candidatePaths?.find(existsSync) ?? assert.fail("chromium is not on PATH");
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

/**
 * Opens `url` in a new context. A script error, CSP violation or cross-origin request fails the next `waitForTexts`.
 * @param {import("node:test").TestContext} test
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export async function openPage(test, url, options = {}) {
  const page = await browser.newPage(options);
  page.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const pageErrors = [];
  page.on("pageerror", (error) => pageErrors.push(String(error.stack)));
  page.on("console", (message) => {
    // Chromium logs every error response, and the pages expect some.
    if (message.type() === "error" && !message.text().startsWith("Failed to load")) pageErrors.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) pageErrors.push(`a request to ${request.url()}`);
  });
  page.on("response", (response) => {
    if (response.status() >= 400 && response.request().resourceType() !== "fetch")
      pageErrors.push(`cannot load ${response.url()}`);
  });
  test.after(() => page.close());
  await page.goto(url);
  return Object.assign(page, { pageErrors });
}

/**
 * Waits until the elements of `locator` have exactly the `expected` texts, and asserts that the page has no errors.
 * @param {import("playwright-core").Locator} locator
 * @param {string[]} expected
 */
export async function waitForTexts(locator, expected) {
  const deadline = Date.now() + TIMEOUT_MS;
  let texts = await locator.allTextContents();
  while (!isDeepStrictEqual(texts, expected) && Date.now() < deadline) {
    texts = await setTimeout(25).then(() => locator.allTextContents());
  }
  assert.deepEqual(Reflect.get(locator.page(), "pageErrors"), []);
  assert.deepEqual(texts, expected);
}
