// Parses /metrics into the totals that the charts need.

/** Requests from peers, monitoring and this console, which are excluded from the charts. */
const MONITORING_OPERATIONS =
  /operation="(answer_peer|check_\w+|console_\w+|get_metrics|get_move|list_nodes|\w+_hot_channels|unknown)"/;

/**
 * @typedef {object} Totals
 * @property {number} seconds
 * @property {number} requests
 * @property {number} failures
 * @property {number} storeReads
 * @property {Map<number, number>} latencyBuckets The cumulative request count for each upper bound, in seconds.
 */

/**
 * @param {string} text
 * @returns {Totals}
 */
export function parseMetrics(text) {
  const totals = {
    seconds: performance.now() / 1000,
    requests: 0,
    failures: 0,
    storeReads: 0,
    latencyBuckets: new Map(),
  };
  for (const [, name, labels = "", number] of text.matchAll(/^(throng_\w+)(\{.*\})? (\S+)$/gm)) {
    if (MONITORING_OPERATIONS.test(labels)) continue;
    const value = Number(number);
    if (name === "throng_store_reads_total") totals.storeReads = value;
    if (name === "throng_http_requests_total") {
      totals.requests += value;
      if (labels.includes('status="5xx"')) totals.failures += value;
    }
    if (name === "throng_http_request_duration_seconds_bucket") {
      const bound = Number(/\ble="([^"]+)"/.exec(labels)?.[1]?.replace("Inf", "Infinity"));
      totals.latencyBuckets.set(bound, (totals.latencyBuckets.get(bound) ?? 0) + value);
    }
  }
  return totals;
}

/**
 * Estimates the latency `quantile` of the requests between two samples, like `histogram_quantile` in Prometheus.
 * @param {Totals} from
 * @param {Totals} to
 * @param {number} quantile
 */
export function estimateQuantile(from, to, quantile) {
  const getCount = (/** @type {number} */ bound) =>
    (to.latencyBuckets.get(bound) ?? 0) - (from.latencyBuckets.get(bound) ?? 0);
  const rank = getCount(Infinity) * quantile;
  if (rank <= 0) return Number.NaN;
  let lower = 0;
  for (const upper of [...to.latencyBuckets.keys()].filter(Number.isFinite).sort((a, b) => a - b)) {
    const [below, upTo] = [getCount(lower), getCount(upper)];
    if (upTo >= rank) return lower + ((upper - lower) * (rank - below)) / (upTo - below);
    lower = upper;
  }
  return lower;
}
