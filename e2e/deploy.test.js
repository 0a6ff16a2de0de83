// Validates the files in deploy/ against a real server, so that renaming a metric or a setting fails a test.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { resolve } from "node:path";
import { test } from "node:test";
import { parser } from "@prometheus-io/lezer-promql";
import { parse } from "yaml";
import { getBinaryPath, runCommand, startProgram, startServer } from "./programs.js";

/** @typedef {Record<string, string>} Series Its labels, and its name as `__name__`. */

/** What Prometheus adds: these labels to every series, and the series `up`. */
const TARGET = { job: "throng", instance: "node" };
const VARIABLES = { $job: TARGET.job, $instance: TARGET.instance, $__rate_interval: "1m" };

/** @param {string} name */
const readDeployFile = (name) => readFile(`../deploy/${name}`, "utf8");

/**
 * Returns the series of an idle server. An alert on a series that appears later would miss its first increase.
 * @param {import("node:test").TestContext} t
 * @returns {Promise<Series[]>}
 */
async function scrapeMetrics(t) {
  const getText = await (await fetch(`${(await startServer(t)).url}/metrics`)).text();
  return [...`up 1\n${getText}`.matchAll(/^(\w+)(\{.*\})? /gm)].map(([, name = "", labels = ""]) => ({
    ...Object.fromEntries([...labels.matchAll(/(\w+)="([^"]*)"/g)].map((pair) => pair.slice(1))),
    ...TARGET,
    __name__: name,
  }));
}

/**
 * Fails unless `query` is PromQL, and every metric, label and value in it is one that the server has.
 * @param {Series[]} allSeries
 * @param {string} query
 * @param {string} caption A template that is filled from the labels of the result.
 */
function assertValidQuery(allSeries, query, caption) {
  /** @param {{from: number, to: number} | null} node */
  const getText = (node) => query.slice(node?.from ?? 0, node?.to ?? 0);
  /** @type {Series[]} */
  let selected = [];
  const labels = [...caption.matchAll(/(?:\$labels\.|\{\{)(\w+)/g)].map((match) => String(match[1]));
  parser.parse(query).iterate({
    enter({ type, node }) {
      assert(!type.isError, `not PromQL, from character ${node.from}: ${query}`);
      if (type.name === "LabelName" && node.parent?.name === "GroupingLabels") labels.push(getText(node));
      if (type.name === "VectorSelector") {
        selected = allSeries.filter((series) => series.__name__ === getText(node.getChild("Identifier")));
        assert(selected.length > 0, `there is no metric ${getText(node)}`);
      }
      if (type.name === "UnquotedLabelMatcher") {
        const label = getText(node.getChild("LabelName"));
        for (const value of JSON.parse(getText(node.getChild("StringLiteral"))).split("|")) {
          const exists = selected.some((series) => new RegExp(`^${value}$`).test(series[label] ?? ""));
          assert(exists, `no series has ${label}="${value}": ${query}`);
        }
      }
    },
  });
  for (const label of labels) assert(label in (selected[0] ?? {}), `there is no label ${label}: ${query}`);
}

test("every alert queries existing series and is documented in operating.md", async (t) => {
  const allSeries = await scrapeMetrics(t);
  /** @type {{alert: string, expr: string, annotations: {summary: string}}[]} */
  const rules = parse(await readDeployFile("alerts.yml")).groups[0].rules;
  for (const { expr, annotations } of rules) assertValidQuery(allSeries, expr, annotations.summary);
  const manual = await readFile("../docs/operating.md", "utf8");
  const names = rules.map(({ alert }) => alert);
  assert.deepEqual(manual.match(/(?<=^\| `)Throng\w+/gm), names);

  assert.throws(() => assertValidQuery(allSeries, "sum(throng_slots_held", ""), /not PromQL/);
  assert.throws(() => assertValidQuery(allSeries, "throng_slot_held", ""), /no metric/);
  assert.throws(() => assertValidQuery(allSeries, 'throng_cache_bytes{part=~"pages|paegs"}', ""), /no series/);
  assert.throws(() => assertValidQuery(allSeries, "sum by (node) (throng_slots_held)", ""), /no label/);
});

test("every dashboard panel queries existing series", async (t) => {
  const allSeries = await scrapeMetrics(t);
  let json = await readDeployFile("grafana-dashboard.json");
  for (const [name, value] of Object.entries(VARIABLES)) json = json.replaceAll(name, value);
  /** @type {{panels: {targets?: {expr: string, legendFormat: string}[]}[], templating: {list: {query: string}[]}}} */
  const { panels, templating } = JSON.parse(json);
  const targets = panels.flatMap((panel) => panel.targets ?? []);
  assert(targets.length > 0);
  for (const { expr, legendFormat } of targets) assertValidQuery(allSeries, expr, legendFormat);
  for (const { query } of templating.list.slice(1)) {
    assertValidQuery(allSeries, query.replace(/^label_values\((.*), (\w+)\)$/, "count by ($2) ($1)"), "");
  }
});

test("operating.md lists exactly the metrics that the server exports", async (t) => {
  const served = (await scrapeMetrics(t)).map((series) => series.__name__?.replace(/_(bucket|count|sum)$/, ""));
  const listed = (await readFile("../docs/operating.md", "utf8")).match(/\b(throng|process)_[a-z_]+/g);
  assert.deepEqual(new Set(listed).add("up"), new Set(served));
});

test("the systemd unit's command starts a server with the bundled config file", async (t) => {
  const command = /^ExecStart=\S+ (.*)$/m.exec(await readDeployFile("throng.service"))?.[1] ?? "";
  const args = command.split(" ").map((word) => word.replace("/etc/throng", resolve("../deploy")));
  const overrides = ["--listen", "127.0.0.1:0", "--store", "data"];
  const { url } = await startProgram(t, "throng", [...args, ...overrides], /"url":"([^"]+)"/);
  assert.equal((await fetch(`${url}/readyz`)).status, 200);
});

test("the container files set only variables that the server reads", async () => {
  const help = await runCommand(getBinaryPath("throng"), ["serve", "--help"]);
  for (const file of ["Dockerfile", "compose.yml"]) {
    for (const variable of (await readDeployFile(file)).match(/THRONG_\w+/g) ?? assert.fail(`${file} sets none`)) {
      assert.match(help, new RegExp(`\\b${variable}\\b`), `${file} has ${variable}`);
    }
  }
});
