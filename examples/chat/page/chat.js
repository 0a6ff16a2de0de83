// The chat's page. It loads a channel once and then applies events. It reloads whenever it may have missed an event.

/**
 * @typedef {{emoji: string, count: number}} Reaction
 * @typedef {{id: string, channel_id: string, author_id: string, content: string, created_at: string, reactions?: Reaction[]}} Message
 * @typedef {{message_id: string, emoji: string}} OwnReaction
 * @typedef {{messages: Message[], has_older: boolean, viewer_reactions?: OwnReaction[]}} Page
 * @typedef {{channel_id: string, unread_count: number, mention_count: number}} ReadState
 */

const EMOJI = ["👍", "🎉", "👀"];

const user = new URLSearchParams(location.search).get("user");
const basePath = `as/${encodeURIComponent(user ?? "")}`;
const getElement = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [log, scroller] = [getElement("[role=log]"), getElement("#history")];

let currentChannel = "general";
/** The ids of the messages that are shown, oldest first. @type {string[]} */
let displayedIds = [];
let taskQueue = Promise.resolve();

/**
 * Runs tasks sequentially, so that an event that arrives while a page loads is applied after it.
 * @param {() => Promise<unknown>} task
 */
function enqueueTask(task) {
  const showAlert = (/** @type {string} */ text) => getElement("[role=alert]").replaceChildren(text);
  taskQueue = taskQueue.then(task).then(
    () => showAlert(""),
    (error) => showAlert(error.message),
  );
}

/**
 * @param {string} method
 * @param {string} path
 * @param {unknown} [body]
 */
async function sendRequest(method, path, body) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(basePath + path, { method, headers, body: JSON.stringify(body) ?? null });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * Strings become text nodes, so nothing that a user writes is ever markup.
 * @param {string} tag
 * @param {Partial<HTMLElement>} properties
 * @param {(Node | string)[]} children
 */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} id
 * @param {string} emoji
 */
function createReactionButton(id, emoji) {
  const button = createElement("button", { id: `${id}/${emoji}`, className: "unused", ariaPressed: "false" }, emoji);
  const path = `/in/${currentChannel}/reactions/${id}/${encodeURIComponent(emoji)}`;
  button.onclick = () => enqueueTask(() => sendRequest(button.ariaPressed === "true" ? "DELETE" : "PUT", path));
  return button;
}

/**
 * @param {string} id
 * @param {Reaction} reaction
 * @param {boolean} [isOwn] Whether this user has reacted. If omitted, that state is unchanged.
 */
function showReaction(id, { emoji, count }, isOwn) {
  const button =
    document.getElementById(`${id}/${emoji}`) ??
    document.getElementById(id)?.appendChild(createReactionButton(id, emoji));
  if (!button) return;
  button.textContent = count > 0 ? `${emoji} ${count}` : emoji;
  button.classList.toggle("unused", count === 0);
  if (isOwn !== undefined) button.ariaPressed = String(isOwn);
}

/** @param {Message} message */
function renderMessage({ id, author_id, content, created_at }) {
  const time = createElement("small", {}, new Date(created_at).toLocaleTimeString([], { timeStyle: "short" }));
  const buttons = EMOJI.map((emoji) => createReactionButton(id, emoji));
  return createElement(
    "article",
    { id },
    createElement("b", {}, author_id),
    " ",
    time,
    createElement("p", { dir: "auto" }, content),
    ...buttons,
  );
}

async function loadOlder() {
  /** @type {Page} */
  const page = await (
    await sendRequest("GET", `/in/${currentChannel}${displayedIds[0] ? `/before/${displayedIds[0]}` : ""}`)
  ).json();
  const fromEnd = scroller.scrollHeight - scroller.scrollTop;
  for (const message of page.messages) {
    displayedIds.unshift(message.id);
    log.prepend(renderMessage(message));
    for (const reaction of message.reactions ?? []) {
      const isOwn = page.viewer_reactions?.some((it) => it.message_id === message.id && it.emoji === reaction.emoji);
      showReaction(message.id, reaction, isOwn);
    }
  }
  getElement("#older").hidden = !page.has_older;
  scroller.scrollTop = scroller.scrollHeight - fromEnd;
}

/** @param {string} channel */
async function openChannel(channel) {
  [currentChannel, displayedIds] = [channel, []];
  log.replaceChildren();
  await loadOlder();
  await markRead();
}

/** Acks the newest displayed message rather than the channel's newest, whose event may not have arrived yet. */
async function markRead() {
  if (displayedIds.length > 0 && !document.hidden)
    await sendRequest("POST", `/in/${currentChannel}/read/${displayedIds.at(-1)}`);
  await showBadges();
}

async function showBadges() {
  /** @type {ReadState[]} */
  const states = await (await sendRequest("GET", "")).json();
  const formatCount = (/** @type {number} */ count) => (count > 99 ? "99+" : String(count));
  for (const { channel_id, unread_count, mention_count } of states) {
    const id = `channel-${channel_id}`;
    const onclick = () => enqueueTask(() => openChannel(channel_id));
    const tab = document.getElementById(id) ?? getElement("nav").appendChild(createElement("button", { id, onclick }));
    tab.ariaPressed = String(channel_id === currentChannel);
    tab.replaceChildren(`#${channel_id}`);
    if (unread_count > 0) tab.append(" ", createElement("mark", {}, formatCount(unread_count)));
    if (mention_count > 0)
      tab.append(" ", createElement("mark", { className: "mentions" }, `@${formatCount(mention_count)}`));
  }
}

/** @param {Message} message */
async function handleMessage(message) {
  if (message.channel_id !== currentChannel || BigInt(message.id) <= BigInt(displayedIds.at(-1) ?? 0))
    return showBadges();
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  displayedIds.push(message.id);
  log.append(renderMessage(message));
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  await markRead();
}

function subscribeToEvents() {
  const events = new EventSource(`${basePath}/events`);
  for (const name of ["open", "reset"])
    events.addEventListener(name, () => enqueueTask(() => openChannel(currentChannel)));
  events.addEventListener("sent", ({ data }) => enqueueTask(() => handleMessage(JSON.parse(data))));
  events.addEventListener("read", () => enqueueTask(showBadges));
  for (const name of ["reacted", "unreacted"]) {
    events.addEventListener(name, ({ data }) => {
      const change = JSON.parse(data);
      const isOwn = change.user_id === user ? name === "reacted" : undefined;
      if (change.channel_id === currentChannel) enqueueTask(async () => showReaction(change.message_id, change, isOwn));
    });
  }
}

if (user) {
  document.title = `Chat as ${user}`;
  document.onvisibilitychange = () => enqueueTask(markRead);
  getElement("#older").onclick = () => enqueueTask(loadOlder);
  getElement("#send").onsubmit = (event) => {
    event.preventDefault();
    const field = /** @type {HTMLInputElement} */ (getElement("#send input"));
    const text = field.value;
    field.value = "";
    enqueueTask(() =>
      sendRequest("POST", `/in/${currentChannel}`, text).catch((error) => {
        field.value ||= text;
        throw error;
      }),
    );
  };
  enqueueTask(async () => {
    await sendRequest("PUT", "");
    getElement("#join").hidden = true;
    getElement("main").hidden = false;
    subscribeToEvents();
  });
}
