// One channel's messages: a bounded window of its history, which pages backwards and applies live events.

import { ApiError, formatError, getJson, getMessagesPath, openEventStream, sleep } from "./api.js";
import { createElement, getElement, reconcileChildren, setStatus } from "./dom.js";
import { formatCount } from "./format.js";

const MAX_MESSAGES = 500;
const RETRY_DELAY_MS = 2000;

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} author_id
 * @property {string} content
 * @property {string} created_at
 * @property {string} [edited_at]
 * @property {boolean} [pinned]
 * @property {{emoji: string, count: number}[]} [reactions]
 * @property {{author_name?: unknown, author?: {name?: unknown}}} [metadata]
 */

const scroller = getElement("history", HTMLElement);
const log = getElement("messages", HTMLElement);
const status = getElement("following", HTMLElement);
const olderButton = getElement("older", HTMLButtonElement);
const newestButton = getElement("newest", HTMLButtonElement);
const timeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @type {WeakMap<Message, HTMLElement>} */
const elementCache = new WeakMap();
let subscription = new AbortController();

/**
 * Replaces the displayed channel with `channel`, and subscribes to its events.
 * @param {string} channel
 */
export async function followChannel(channel) {
  subscription.abort();
  subscription = new AbortController();
  const { signal } = subscription;
  log.replaceChildren();
  olderButton.hidden = newestButton.hidden = true;
  newestButton.onclick = () => {
    scroller.focus();
    followChannel(channel);
  };
  setStatus(status, "waiting", "Loading");
  while (!signal.aborted) {
    const attempt = new AbortController();
    try {
      await new HistoryView(channel, AbortSignal.any([signal, attempt.signal])).run();
    } catch (error) {
      if (signal.aborted) return;
      setStatus(status, "bad", formatError(error));
      if (error instanceof ApiError && error.status === 400) return;
    } finally {
      attempt.abort();
    }
    await sleep(RETRY_DELAY_MS);
  }
}

/** The displayed messages, for the lifetime of one event stream. */
class HistoryView {
  /** @type {Message[]} Oldest first. */
  messages = [];
  hasOlder = false;
  hasNewer = false;
  isRenderScheduled = false;

  /**
   * @param {string} channel
   * @param {AbortSignal} signal
   */
  constructor(channel, signal) {
    this.channel = channel;
    this.signal = signal;
  }

  /** Subscribes before reading the page, so that no change is missed. Applying an event twice is idempotent. */
  async run() {
    const events = await openEventStream(this.channel, this.signal);
    await this.loadNewest();
    olderButton.onclick = () => this.loadOlder().catch((error) => setStatus(status, "bad", formatError(error)));
    for await (const { type, data } of events) {
      if (type === "reset" || type === "channel.deleted") await this.loadNewest();
      else this.applyEvent(type, data);
    }
    setStatus(status, "waiting", "Reconnecting");
  }

  async loadNewest() {
    const page = await getJson(getMessagesPath(this.channel));
    this.signal.throwIfAborted();
    [this.messages, this.hasOlder, this.hasNewer] = [page.messages.reverse(), page.has_older, false];
    this.render();
    scroller.scrollTop = scroller.scrollHeight;
  }

  async loadOlder() {
    const first = this.messages[0]?.id;
    if (!first) return this.loadNewest();
    const page = await getJson(`${getMessagesPath(this.channel)}?before=${first}`);
    if (first !== this.messages[0]?.id) return;
    this.messages.unshift(...page.messages.reverse());
    this.hasOlder = page.has_older;
    if (this.messages.splice(MAX_MESSAGES).length > 0) this.hasNewer = true;
    if (!this.hasOlder) scroller.focus();
    const anchor = log.firstElementChild;
    const getAnchorTop = () => anchor?.getBoundingClientRect().top ?? 0;
    const previousTop = getAnchorTop();
    this.render();
    scroller.scrollTop += getAnchorTop() - previousTop;
  }

  /**
   * @param {string} type
   * @param {Message & {ids: string[], message_id: string, emoji: string, count: number}} data Its fields depend on `type`.
   */
  applyEvent(type, data) {
    if (type === "message.created") this.appendMessage(data);
    if (type === "message.updated") this.messages = this.messages.map((it) => (it.id === data.id ? data : it));
    if (type === "message.deleted") this.messages = this.messages.filter(({ id }) => !data.ids.includes(id));
    if (type.startsWith("reaction.")) {
      this.messages = this.messages.map((it) => (it.id === data.message_id ? applyReaction(it, data) : it));
    }
    if (this.isRenderScheduled) return;
    this.isRenderScheduled = true;
    requestAnimationFrame(() => {
      this.isRenderScheduled = false;
      const wasAtEnd = isScrolledToEnd();
      this.render();
      if (wasAtEnd && !this.signal.aborted) scroller.scrollTop = scroller.scrollHeight;
    });
  }

  /** @param {Message} message */
  appendMessage(message) {
    if (this.hasNewer || BigInt(message.id) <= BigInt(this.messages.at(-1)?.id ?? 0)) return;
    if (this.messages.length >= MAX_MESSAGES) {
      // If the user has scrolled up, keep the scroll position and stop appending.
      this.hasNewer = !isScrolledToEnd();
      if (this.hasNewer) return;
      this.messages.shift();
      this.hasOlder = true;
    }
    this.messages.push(message);
  }

  render() {
    if (this.signal.aborted) return;
    reconcileChildren(log, this.messages.map(renderMessage));
    olderButton.hidden = !this.hasOlder;
    newestButton.hidden = !this.hasNewer;
    setStatus(status, this.hasNewer ? "waiting" : "good", this.hasNewer ? "Paused" : "Live");
  }
}

function isScrolledToEnd() {
  return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
}

/**
 * @param {Message} message
 * @param {{emoji: string, count: number}} total
 */
function applyReaction(message, { emoji, count }) {
  const totals = new Map(message.reactions?.map((it) => [it.emoji, it])).set(emoji, { emoji, count });
  return { ...message, reactions: [...totals.values()].filter((it) => it.count > 0) };
}

/** @param {Message} message */
function renderMessage(message) {
  const cachedElement = elementCache.get(message);
  if (cachedElement) return cachedElement;
  const { id, author_id, content, created_at, edited_at, pinned, reactions = [], metadata } = message;
  // The metadata fields in which Slack and Discord imports store the author's name.
  const name = [metadata?.author_name, metadata?.author?.name].find((it) => typeof it === "string") ?? author_id;
  const notes = [timeFormat.format(new Date(created_at)), edited_at && "edited", pinned && "pinned"].filter(Boolean);
  const article = createElement(
    "article",
    {},
    createElement(
      "header",
      {},
      createElement("b", { dir: "auto", title: author_id }, name),
      createElement("small", { class: "quiet", title: `${created_at}, id ${id}` }, notes.join(" · ")),
    ),
    createElement("p", { dir: "auto" }, content),
    createElement(
      "ul",
      {},
      ...reactions.map((it) =>
        createElement("li", {}, createElement("bdi", {}, it.emoji), ` ${formatCount(it.count)}`),
      ),
    ),
  );
  elementCache.set(message, article);
  return article;
}
