// The channel list, the selected channel and the send form. The selection is stored in the URL's fragment.

import { formatError, getJson, getMessagesPath, keyStorage, sendRequest } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { followChannel } from "./history.js";

/** @typedef {{channel_id: string, metadata: {name?: unknown}}} Channel */

const channelList = getElement("channels", HTMLElement);
const moreButton = getElement("more-channels", HTMLButtonElement);
const contentInput = getElement("content", HTMLInputElement);
const sendError = getElement("send-error", HTMLElement);

/** @type {Map<string, HTMLAnchorElement>} */
const linksById = new Map();
/** @type {string | undefined} */
let selectedChannel;
let cursor = "";
/** The last unacknowledged send. A retry reuses its nonce, so that it is stored at most once. */
let pendingSend = { fingerprint: "", nonce: "" };

/**
 * @param {string} id
 * @param {string} name
 */
export function createChannelLink(id, name = id) {
  return createElement("a", { href: `#${new URLSearchParams({ channel: id })}`, title: id, dir: "auto" }, name);
}

/** Loads the list only while it is empty, because listing reads the store and would distort the charts. */
export async function refreshChannels() {
  if (linksById.size === 0) await loadMoreChannels();
  getElement("welcome", HTMLElement).hidden = linksById.size > 0;
  if (selectedChannel === undefined) {
    renderWelcome();
    selectChannel();
  }
}

async function loadMoreChannels() {
  /** @type {{channels: Channel[], next_cursor?: string}} */
  const { channels, next_cursor = "" } = await getJson(
    `v1/channels${cursor && `?cursor=${encodeURIComponent(cursor)}`}`,
  );
  for (const { channel_id, metadata } of channels) addChannel(channel_id, metadata.name);
  cursor = next_cursor;
  moreButton.hidden = !cursor;
}

/**
 * @param {string} id
 * @param {unknown} [name] An import keeps a channel's name in its metadata.
 */
function addChannel(id, name) {
  if (linksById.has(id)) return;
  const link = createChannelLink(id, typeof name === "string" && name ? name : id);
  link.ariaCurrent = String(id === selectedChannel);
  linksById.set(id, link);
  // The server's order is not alphabetical.
  const next = [...channelList.children].find((item) => link.text.localeCompare(item.textContent ?? "") < 0);
  channelList.insertBefore(createElement("li", {}, link), next ?? null);
}

function selectChannel() {
  selectedChannel =
    new URLSearchParams(location.hash.slice(1)).get("channel") || channelList.querySelector("a")?.title || "general";
  for (const [id, link] of linksById) link.ariaCurrent = String(id === selectedChannel);
  getElement("channel-title", HTMLElement).textContent = linksById.get(selectedChannel)?.textContent ?? selectedChannel;
  sendError.textContent = "";
  followChannel(selectedChannel);
}

/** @param {string} channel */
async function sendMessage(channel) {
  const message = { author_id: getElement("author", HTMLInputElement).value, content: contentInput.value };
  const fingerprint = JSON.stringify([channel, message]);
  if (pendingSend.fingerprint !== fingerprint)
    pendingSend = { fingerprint, nonce: crypto.getRandomValues(new Uint32Array(3)).join("-") };
  await sendRequest(getMessagesPath(channel), {
    method: "POST",
    body: JSON.stringify({ ...message, nonce: pendingSend.nonce }),
  });
  pendingSend = { fingerprint: "", nonce: "" };
  if (contentInput.value === message.content) contentInput.value = "";
  addChannel(channel);
}

/** @param {Promise<void>} request */
async function displayError(request) {
  sendError.textContent = await request.then(() => "", formatError);
}

addEventListener("hashchange", selectChannel);
moreButton.onclick = () => displayError(loadMoreChannels());
getElement("open", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  location.hash = createChannelLink(getElement("open-id", HTMLInputElement).value).hash;
};
getElement("send", HTMLFormElement).onsubmit = (event) => {
  event.preventDefault();
  if (selectedChannel !== undefined) displayError(sendMessage(selectedChannel));
};

/** Shows example commands for an empty server, with this server's URL and authentication. */
function renderWelcome() {
  const server = new URL(".", location.href).href.replace(/\/$/, "");
  const header = keyStorage.get() ? ' -H "Authorization: Bearer $THRONG_API_KEY"' : "";
  const commands = {
    "first-send": `curl ${server}/v1/channels/general/messages${header} -d '{"author_id": "ada", "content": "hi"}'`,
    "first-import": `throng import slack-export.zip --server ${server}`,
  };
  for (const [id, command] of Object.entries(commands)) getElement(id, HTMLElement).textContent = command;
}
