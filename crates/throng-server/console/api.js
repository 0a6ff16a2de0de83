// The API client. Paths are relative, so that the console also works under a proxy's path prefix.

const KEY_STORAGE_NAME = "throng.key";
const REQUEST_TIMEOUT_MS = 15_000;

/** An error response from the server. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const keyStorage = {
  get: () => sessionStorage.getItem(KEY_STORAGE_NAME),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(KEY_STORAGE_NAME, value),
  clear: () => sessionStorage.removeItem(KEY_STORAGE_NAME),
};

/**
 * @param {string} path
 * @param {RequestInit} init
 */
export async function sendRequest(path, init = {}) {
  const headers = keyStorage.get() ? { authorization: `Bearer ${keyStorage.get()}` } : {};
  const response = await fetch(path, {
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    ...init,
    headers,
    cache: "no-store",
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.detail ?? `The server responded with HTTP ${response.status}`);
}

/** @param {string} path */
export async function getJson(path) {
  return (await sendRequest(path)).json();
}

/** @param {string} channel */
export function getMessagesPath(channel) {
  // A browser would normalize these as dot segments, and request another route.
  if (/^\.\.?$/.test(channel)) throw new ApiError(400, "a channel id must not be `.` or `..`");
  return `v1/channels/${encodeURIComponent(channel)}/messages`;
}

/** @param {unknown} error */
export function formatError(error) {
  return error instanceof ApiError ? error.message : "Cannot reach the server";
}

/**
 * Subscribes to the events of `channel`. The stream is live on return. `EventSource` cannot send the API key.
 * @param {string} channel
 * @param {AbortSignal} signal
 */
export async function openEventStream(channel, signal) {
  const { body } = await sendRequest(`v1/events?channel_id=${encodeURIComponent(channel)}`, { signal });
  if (!body) throw new Error("the event stream has no body");
  return parseEvents(body.pipeThrough(new TextDecoderStream()).getReader());
}

/** @param {ReadableStreamDefaultReader<string>} reader */
async function* parseEvents(reader) {
  let pendingText = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const frames = (pendingText + chunk.value).split("\n\n");
    pendingText = frames.pop() ?? "";
    for (const frame of frames) {
      // A regular expression with `.` or `$` would stop at U+2028, which a message may contain.
      const lines = frame.split("\n");
      const [type, data] = ["event:", "data:"].map((name) =>
        lines.find((it) => it.startsWith(name))?.slice(name.length),
      );
      if (type && data) yield { type: type.trim(), data: JSON.parse(data) };
    }
  }
}

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
