// Starts the real programs for a test, and stops them when it ends.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

/** @typedef {import("node:test").TestContext} Test */

const binaryDirectory = process.env.E2E_BINARIES ?? assert.fail("run these tests with `cargo xtask e2e`");
const environment = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("THRONG_")));

/** @param {string} name */
export const getBinaryPath = (name) => join(binaryDirectory, name);

/**
 * Starts a binary in a temporary directory, and returns once it has printed its URL.
 * @param {Test} test
 * @param {string} name
 * @param {string[]} args
 * @param {RegExp} urlPattern Captures the URL.
 */
export async function startProgram(test, name, args, urlPattern) {
  const directory = await mkdtemp(join(tmpdir(), "throng-e2e-"));
  const child = spawn(getBinaryPath(name), args, { cwd: directory, env: { ...environment, TMPDIR: directory } });
  const exited = once(child, "close");
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  test.after(() => stop().finally(() => rm(directory, { recursive: true })));

  let output = "";
  /** @type {Promise<string>} */
  const printedUrl = new Promise((resolve) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        output += text;
        const url = urlPattern.exec(output)?.[1];
        if (url) resolve(url);
      });
    }
  });
  const url = await Promise.race([printedUrl, exited.then(() => "")]);
  assert(url, `${name} did not start:\n${output}`);
  return { url, stop, directory };
}

/**
 * Runs `throng serve`.
 * @param {Test} test
 * @param {{key?: string, listen?: string, store?: string}} settings
 */
export async function startServer(test, { key, listen = "127.0.0.1:0", store = "data" } = {}) {
  const args = ["serve", "--listen", listen, "--store", store, "--timeout", "60s", ...(key ? ["--api-key", key] : [])];
  const server = await startProgram(test, "throng", args, /"url":"([^"]+)"/);
  /**
   * @param {string} method
   * @param {string} path
   * @param {unknown} [body] A string is sent unchanged, and any other value as JSON.
   */
  async function sendRequest(method, path, body) {
    const text = typeof body === "string" ? body : (JSON.stringify(body) ?? null);
    const response = await fetch(server.url + path, {
      method,
      body: text,
      headers: { authorization: `Bearer ${key}` },
    });
    const responseText = await response.text();
    assert(response.ok, `${method} ${path} returned ${response.status}: ${responseText}`);
    return responseText && JSON.parse(responseText);
  }
  /**
   * Imports messages whose ids and contents are the numbers from 1 to `count`.
   * @param {string} channel_id
   * @param {number} count
   */
  function importMessages(channel_id, count) {
    const createRecord = (/** @type {string} */ id) => ({
      type: "message",
      channel_id,
      id,
      author_id: "ada",
      content: id,
    });
    return sendRequest(
      "POST",
      "/v1/import",
      getNumberRange(1, count)
        .map((id) => `${JSON.stringify(createRecord(id))}\n`)
        .join(""),
    );
  }
  return { ...server, sendRequest, importMessages };
}

/**
 * @param {number} first
 * @param {number} last
 */
export function getNumberRange(first, last) {
  return Array.from({ length: last - first + 1 }, (_, index) => String(first + index));
}

/**
 * Runs `program` to completion and returns its output. If it fails, so does the test, with that output.
 * @param {string} program
 * @param {string[]} args
 * @param {Record<string, string>} variables
 */
export async function runCommand(program, args, variables = {}) {
  const options = { env: { ...environment, ...variables }, maxBuffer: 1 << 26 };
  const { stdout, stderr } = await promisify(execFile)(program, args, options).catch((error) =>
    assert.fail(`${error.message}\n${error.stdout}`),
  );
  return stdout + stderr;
}
