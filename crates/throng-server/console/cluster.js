// The hot channels and the nodes.

import { getJson } from "./api.js";
import { createChannelLink } from "./channels.js";
import { createElement, createGauge, getElement } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";

const SLOT_COUNT = 256;
const MAX_HOT_CHANNELS = 6;

/** @typedef {{channel_id: string, requests_per_second: number}} HotChannel */
/**
 * @typedef {object} NodeStatus
 * @property {string | null} [address]
 * @property {boolean} reachable
 * @property {boolean} ready
 * @property {number} slots
 * @property {number} memory_bytes
 * @property {number} memory_budget_bytes
 */

export async function refreshCluster() {
  await Promise.all([
    getJson("v1/hot-channels").then(({ channels }) => renderHotChannels(channels)),
    getJson("v1/nodes").then(({ nodes }) =>
      getElement("nodes", HTMLElement).replaceChildren(...nodes.map(createNodeItem)),
    ),
  ]);
}

/** @param {HotChannel[]} channels */
function renderHotChannels(channels) {
  const list = getElement("hot", HTMLElement);
  // Replacing the list would remove the keyboard focus from it.
  if (list.querySelector(":focus-visible")) return;
  const maxRate = channels[0]?.requests_per_second ?? 1;
  const createItem = (/** @type {HotChannel} */ { channel_id, requests_per_second: rate }) =>
    createElement("li", {}, createGauge(createChannelLink(channel_id), formatCount(rate), rate / maxRate));
  list.replaceChildren(...channels.slice(0, MAX_HOT_CHANNELS).map(createItem));
}

/** @param {NodeStatus} node */
function createNodeItem({ address, reachable, ready, slots, memory_bytes: used, memory_budget_bytes: budget }) {
  const [state, text] = ready ? ["good", "Ready"] : reachable ? ["waiting", "Not ready"] : ["bad", "Unreachable"];
  const name = createElement("b", {}, address ?? "This server");
  return createElement(
    "li",
    {},
    createElement("div", { class: "pair" }, name, createElement("span", { class: "quiet", "data-state": state }, text)),
    createGauge("Slots", `${slots} of ${SLOT_COUNT}`, slots / SLOT_COUNT),
    reachable && createGauge("Cache memory", `${formatBytes(used)} of ${formatBytes(budget)}`, used / budget),
  );
}
