// Sends valid and invalid requests generated from the OpenAPI document, and validates the responses against it.

import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";
import { runCommand, startServer } from "./programs.js";

test("schemathesis finds no mismatch", async (t) => {
  const { url, directory } = await startServer(t, { key: "sesame" });
  const options = ["--config-file", resolve("contract/config.toml"), "--no-color"];
  const variables = {
    SCHEMATHESIS_HOOKS: resolve("contract/hooks.py"),
    PYTHONDONTWRITEBYTECODE: "1",
    no_proxy: "*",
  };
  const target = [`${url}/openapi.json`, "--header", "Authorization: Bearer sesame"];
  const mypyOptions = ["--strict", "--follow-imports=silent", "--cache-dir=generated/mypy-hooks"];
  await runCommand("mypy", [...mypyOptions, variables.SCHEMATHESIS_HOOKS]);
  // Schemathesis writes its caches to the working directory.
  process.chdir(directory);
  assert.match(await runCommand("schemathesis", [...options, "run", ...target], variables), /Tested: [1-9]\d/);
});
