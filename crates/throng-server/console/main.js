// The console's entry point: prompts for the API key if one is required, then refreshes the page periodically.
//
// - `traffic` draws each `chart` from the totals that `metrics` parses, and `cluster` and `move` show the nodes.
// - `channels` lists channels and sends to one, whose `history` is paged and followed.
// - `api` sends every request, and `dom` creates every element.

import { ApiError, formatError, keyStorage, sendRequest, sleep } from "./api.js";
import { refreshChannels } from "./channels.js";
import { refreshCluster } from "./cluster.js";
import { getElement, setStatus } from "./dom.js";
import { refreshMove } from "./move.js";
import { refreshTraffic } from "./traffic.js";

const REFRESH_INTERVAL_MS = 1000;

const page = getElement("console", HTMLElement);
const connection = getElement("connection", HTMLElement);
const signOut = getElement("sign-out", HTMLButtonElement);

signOut.onclick = () => {
  keyStorage.clear();
  location.reload();
};

async function promptForKey() {
  const [form, field] = [getElement("sign-in", HTMLFormElement), getElement("key", HTMLInputElement)];
  getElement("key-error", HTMLElement).textContent = keyStorage.get() ? "The server does not accept that key." : "";
  keyStorage.clear();
  setStatus(connection, "waiting", "Locked");
  page.hidden = signOut.hidden = true;
  form.hidden = false;
  field.focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => resolve(event.preventDefault());
  });
  keyStorage.set(field.value.trim());
  form.reset();
  form.hidden = true;
}

async function refreshPage() {
  // Metrics are requested first: they are available while the store is down, and an invalid key then causes one 401.
  refreshTraffic(await (await sendRequest("metrics")).text());
  page.hidden = false;
  signOut.hidden = !keyStorage.get();
  await Promise.all([refreshCluster(), refreshMove(), refreshChannels()]);
  setStatus(connection, "good", "Connected");
}

for (;;) {
  try {
    if (!document.hidden) await refreshPage();
  } catch (error) {
    if (error instanceof ApiError && error.status === 401) {
      await promptForKey();
      continue;
    }
    setStatus(connection, "bad", formatError(error));
  }
  await sleep(REFRESH_INTERVAL_MS);
}
