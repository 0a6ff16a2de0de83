// Number formatting. A value that is not finite is shown as a dash.

const integerFormat = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const fractionFormat = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
export function formatCount(value) {
  return Number.isFinite(value) ? (value < 10 ? fractionFormat : integerFormat).format(value) : "–";
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (!Number.isFinite(seconds)) return "–";
  return seconds < 1 ? `${formatCount(seconds * 1000)} ms` : `${formatCount(seconds)} s`;
}

/** @param {number} value */
export function formatBytes(value) {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  return `${formatCount(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
