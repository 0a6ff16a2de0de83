// Generates a client in each language from a server's OpenAPI document, then type-checks and runs a program with it.

import assert from "node:assert/strict";
import { mkdir, writeFile } from "node:fs/promises";
import { test } from "node:test";
import { runCommand, startServer } from "./programs.js";

const KEY = "sesame";

/**
 * @param {import("node:test").TestContext} t
 * @param {string} language
 * @param {(document: string, url: string) => Promise<unknown>} runClient
 */
async function checkClient(t, language, runClient) {
  const { url, sendRequest } = await startServer(t, { key: KEY });
  await sendRequest("POST", "/v1/channels/team%2Fblue/members", { user_ids: ["bob"] });
  const document = `generated/${language}.json`;
  await mkdir("generated", { recursive: true });
  await writeFile(document, JSON.stringify(await sendRequest("GET", "/openapi.json")));

  await runClient(document, url);

  const [state] = (await sendRequest("GET", "/v1/users/bob/read-states?with_last_message=true")).read_states;
  assert.equal(state.last_message.content, `hi from ${language}`);
  assert.equal(state.last_read_id, state.last_message.id);
}

test("a TypeScript client sends, pages and acks", (t) =>
  checkClient(t, "TypeScript", async (document, url) => {
    await runCommand("openapi-typescript", [
      document,
      "--output",
      "generated/throng.d.ts",
      "--default-non-nullable=false",
    ]);
    await runCommand("tsc", ["--project", "clients"]);
    await runCommand("node", ["clients/send_page_ack.ts", url, KEY]);
  }));

test("a Python client sends, pages and acks", (t) =>
  checkClient(t, "Python", async (document, url) => {
    const output = ["--meta", "none", "--output-path", "generated/throng_client", "--overwrite"];
    await runCommand("openapi-python-client", [
      "generate",
      "--path",
      document,
      "--config",
      "clients/python.yml",
      "--fail-on-warning",
      ...output,
    ]);
    const mypyOptions = ["--strict", "--follow-imports=silent", "--cache-dir=generated/mypy"];
    await runCommand("mypy", [...mypyOptions, "clients/send_page_ack.py"], { MYPYPATH: "generated" });
    await runCommand("python", ["clients/send_page_ack.py", url, KEY], { PYTHONPATH: "generated", no_proxy: "*" });
  }));
