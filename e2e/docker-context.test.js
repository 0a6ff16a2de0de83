// Copies the files that deploy/Dockerfile.dockerignore includes, and checks that they are what cargo needs.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { cp, glob, mkdtemp, readdir, readFile, rename, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import { test } from "node:test";
import { runCommand } from "./programs.js";

const REPOSITORY = resolve("..");

/**
 * Copies the build context to a temporary directory. As in Docker, the last rule that matches a path or one of its
 * parents decides. A rule that this function would interpret differently from Docker fails the test.
 * @param {import("node:test").TestContext} t
 */
async function copyContext(t) {
  const lines = (await readFile("../deploy/Dockerfile.dockerignore", "utf8")).split("\n");
  const rules = lines.filter((line) => line && !line.startsWith("#"));
  for (const rule of rules) assert.match(rule, /^(\*|!\w[\w.-]*|\w[\w.-]*(\/[\w.-]+)*)$/, `unsupported rule: ${rule}`);

  /** @param {string} source */
  function isIncluded(source) {
    const path = relative(REPOSITORY, source);
    const lastMatch = rules.findLast((rule) => rule === "*" || `${path}/`.startsWith(`${rule.replace("!", "")}/`));
    return path === "" || (lastMatch?.startsWith("!") ?? true);
  }

  const directory = await mkdtemp(join(tmpdir(), "throng-context-"));
  t.after(() => rm(directory, { recursive: true }));
  const context = join(directory, "context");
  await cp(REPOSITORY, context, { recursive: true, filter: isIncluded });
  return context;
}

/**
 * Runs the Dockerfile's `cargo build` as `cargo tree`, which loads the same manifests and lock file without compiling.
 * @param {string} context
 */
async function resolveDependencies(context) {
  const dockerfile = await readFile("../deploy/Dockerfile", "utf8");
  const options = /cargo build --release (.*?) \\$/m.exec(dockerfile)?.[1] ?? assert.fail("no `cargo build` command");
  return runCommand("cargo", ["tree", ...options.split(" "), "--manifest-path", join(context, "Cargo.toml")]);
}

test("cargo accepts the Docker context, and rejects it without any one of its top-level entries", async (t) => {
  const context = await copyContext(t);
  assert.match(await resolveDependencies(context), /^throng v/m);

  for (const name of await readdir(context)) {
    const removedPath = join(context, "../removed");
    await rename(join(context, name), removedPath);
    await assert.rejects(resolveDependencies(context), `cargo does not need ${name}`);
    await rename(removedPath, join(context, name));
  }
});

test("the Docker context contains every file that the crates embed", async (t) => {
  const context = await copyContext(t);
  let embeddedCount = 0;
  for await (const source of glob(join(context, "crates/*/src/**/*.rs"))) {
    const code = await readFile(source, "utf8");
    for (const [, path = ""] of code.matchAll(/include_(?:str|bytes)!\(\s*(?:concat!\(\s*)?"([^"]+)"/g)) {
      assert(existsSync(resolve(dirname(source), path)), `${relative(context, source)} embeds ${path}`);
      embeddedCount += 1;
    }
  }
  assert(embeddedCount > 0);
});
