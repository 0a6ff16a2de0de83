// The three charts of this node's traffic.

import { Chart } from "./chart.js";
import { createElement, getElement } from "./dom.js";
import { formatCount, formatDuration } from "./format.js";
import { estimateQuantile, parseMetrics } from "./metrics.js";

/** One second often has no store read and few requests, so ratios and quantiles span this many samples. */
const WINDOW_SAMPLE_COUNT = 5;

const parent = getElement("traffic", HTMLElement);
const requests = new Chart(parent, "Requests a second", formatCount);
const latency = new Chart(parent, "Median latency", formatDuration);
const readRatio = new Chart(parent, "Requests per store read", formatCount);

/** @type {import("./metrics.js").Totals[]} */
let samples = [];

/** @param {string} text The response body of /metrics. */
export function refreshTraffic(text) {
  const now = parseMetrics(text);
  const [oldest, last] = [samples[0], samples.at(-1)];
  // Totals fall only when the server has restarted.
  if (!oldest || !last || now.requests < last.requests || now.storeReads < last.storeReads) {
    samples = [now];
    return;
  }
  samples = [...samples, now].slice(-WINDOW_SAMPLE_COUNT);

  const getRate = (/** @type {"requests" | "failures"} */ counter) =>
    (now[counter] - last[counter]) / (now.seconds - last.seconds);
  const failures = getRate("failures");
  const failureNote = failures > 0 ? createSecondaryLabel(`${formatCount(failures)} a second failing`) : "None failing";
  requests.addSample(now.seconds, [getRate("requests"), failures || Number.NaN], failureNote);

  const [median, p99] = [estimateQuantile(oldest, now, 0.5), estimateQuantile(oldest, now, 0.99)];
  latency.addSample(
    now.seconds,
    [median, p99],
    p99 ? createSecondaryLabel(`99% within ${formatDuration(p99)}`) : "No requests",
  );

  const [requestCount, readCount] = [now.requests - oldest.requests, now.storeReads - oldest.storeReads];
  const note = `Requests ${formatCount(requestCount)}, reads ${formatCount(readCount)}, in ${formatDuration(Math.round(now.seconds - oldest.seconds))}`;
  readRatio.addSample(now.seconds, [requestCount ? requestCount / Math.max(readCount, 1) : Number.NaN], note);
}

/**
 * Creates `text` in the colour of a chart's second line.
 * @param {string} text
 */
function createSecondaryLabel(text) {
  return createElement("span", { class: "second" }, text);
}
