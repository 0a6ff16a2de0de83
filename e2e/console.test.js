import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { openPage, waitForTexts } from "./browser.js";
import { getNumberRange, runCommand, startServer } from "./programs.js";

const MESSAGES = "/v1/channels/general/messages";
const TEXTS = "#messages p";

test("shows a working example command on an empty server", async (t) => {
  const { url } = await startServer(t);
  const page = await openPage(t, url);
  await waitForTexts(page.locator("#welcome:visible h2, #following"), ["No messages yet", "Live"]);
  await runCommand("sh", ["-c", await page.locator("#first-send").innerText()], { no_proxy: "*" });
  await waitForTexts(page.locator(`#welcome:visible, #channels a, ${TEXTS}`), ["general", "hi"]);
});

test("loads older pages, and applies send, edit, reaction and delete events", async (t) => {
  const { url, sendRequest, importMessages } = await startServer(t);
  await importMessages("general", 120);
  const page = await openPage(t, url);
  await waitForTexts(page.locator(TEXTS), getNumberRange(71, 120));
  for (const first of [21, 1]) {
    await page.getByRole("button", { name: "Load older" }).click();
    await waitForTexts(page.locator(TEXTS), getNumberRange(first, 120));
  }
  await waitForTexts(page.locator("#older:visible"), []);

  await sendRequest("POST", MESSAGES, { author_id: "bob", content: "new\u2028line" });
  await sendRequest("PATCH", `${MESSAGES}/120`, { content: "changed" });
  await sendRequest("DELETE", `${MESSAGES}/1`);
  for (const path of ["👍/ada", "👍/bob", "🎉/bob"]) await sendRequest("PUT", `${MESSAGES}/2/reactions/${path}`);
  await sendRequest("DELETE", `${MESSAGES}/2/reactions/🎉/bob`);
  await waitForTexts(page.locator(TEXTS), [...getNumberRange(2, 119), "changed", "new\u2028line"]);
  await waitForTexts(page.locator("#messages li"), ["👍 2"]);

  await sendRequest("DELETE", "/v1/channels/general");
  await waitForTexts(page.locator(TEXTS), []);
});

test("bounds the number of displayed messages", async (t) => {
  const { url, importMessages } = await startServer(t);
  await importMessages("general", 600);
  const page = await openPage(t, url);
  for (let first = 551; first > 51; first -= 50) {
    await waitForTexts(page.locator(TEXTS), getNumberRange(first, 600));
    await page.getByRole("button", { name: "Load older" }).click();
  }
  await waitForTexts(page.locator(TEXTS), getNumberRange(51, 550));
  await page.getByRole("button", { name: "Jump to newest" }).click();
  await waitForTexts(page.locator(TEXTS), getNumberRange(551, 600));
});

test("renders user content as text, and enforces trusted types", async (t) => {
  const { url, sendRequest } = await startServer(t);
  const markup = `<img src=x onerror="alert(1)">&amp;/#?%`;
  const [encoded, channel] = [encodeURIComponent(markup), `/v1/channels/${encodeURIComponent(markup)}`];
  const { id } = await sendRequest("POST", `${channel}/messages`, { author_id: markup, content: markup });
  await sendRequest("PUT", `${channel}/messages/${id}/reactions/${encoded}/ada`);
  const page = await openPage(t, url);
  await waitForTexts(page.locator("#channels a, #channel-title, #messages :is(b, p, bdi)"), Array(5).fill(markup));
  await waitForTexts(page.locator("main img"), []);
  await assert.rejects(
    page.locator("#messages").evaluate((log) => log.insertAdjacentHTML("beforeend", "<b>bold</b>")),
    /TrustedHTML/,
  );
});

test("prompts for the key, and opens a channel and sends by keyboard", async (t) => {
  const { url, sendRequest } = await startServer(t, { key: "sesame" });
  const page = await openPage(t, url);
  const submitText = (/** @type {string} */ text) => page.keyboard.type(`${text}\n`);
  const tabTo = async (/** @type {string} */ id) => {
    for (let presses = 0; (await page.locator(`${id}:focus`).count()) === 0; presses++) {
      assert(presses < 20, `Tab does not reach ${id}`);
      await page.keyboard.press("Tab");
    }
  };
  await page.locator("#key:focus").waitFor();
  await submitText("wrong");
  await waitForTexts(page.locator("#key-error:visible"), ["The server does not accept that key."]);
  await submitText("sesame");
  await waitForTexts(page.locator("#following"), ["Live"]);

  await tabTo("#open-id");
  await submitText("team/общий");
  await waitForTexts(page.locator("#channel-title, #following"), ["team/общий", "Live"]);
  await tabTo("#content");
  await submitText("hello");
  await waitForTexts(page.locator(TEXTS), ["hello"]);
  const { messages } = await sendRequest("GET", `/v1/channels/${encodeURIComponent("team/общий")}/messages`);
  assert.equal(messages[0].author_id, "console");

  await page.reload();
  await waitForTexts(page.locator(TEXTS), ["hello"]);
  await page.getByRole("button", { name: "Forget key" }).click();
  await waitForTexts(page.locator("#connection, main:visible"), ["Locked"]);
});

test("shows traffic in the charts and hot channels, excluding the console's requests", async (t) => {
  const { url, sendRequest, importMessages } = await startServer(t);
  await importMessages("general", 3);
  const page = await openPage(t, url);
  const figures = page.locator(".chart strong");
  await waitForTexts(figures, ["0", "–", "–"]);
  await waitForTexts(page.locator("#nodes .pair").filter({ hasText: /Slots|Ready/ }), [
    "This serverReady",
    "Slots256 of 256",
  ]);

  let loading = true;
  const load = (async () => {
    while (loading) await sendRequest("GET", "/v1/channels/busy/messages");
  })();
  try {
    for (const [index, figure] of [/^[1-9][\d,.]*$/, /^[\d.]+ ms$/, /^[1-9][\d,.]*$/].entries()) {
      await figures.nth(index).getByText(figure).waitFor();
    }
    await page.locator("#hot").getByRole("link", { name: "busy" }).click();
    await waitForTexts(page.locator("#channel-title"), ["busy"]);
    assert.equal(await page.locator("path.first[d^=M]").count(), 3);
  } finally {
    loading = false;
    await load;
  }
});

test("shows the progress and the error of a move only while it exists", async (t) => {
  const page = await openPage(t, (await startServer(t)).url);
  await waitForTexts(page.locator("#connection, #move:visible"), ["Connected"]);
  // A real move needs a database, and its progress would change during the assertions.
  const counts = { rows_copied: 12_000, rows_compared: 0, rows_repaired: 0, reads_compared: 0 };
  const json = { phase: "copying", target: "cql://db/chat", fraction: 0.999, problem: "no quorum", ...counts };
  await page.route("**/v1/move", (route) => route.fulfill({ json }));
  await waitForTexts(page.locator("#move:visible :is(p, .pair)").filter({ hasNotText: /\D0$/ }), [
    "To cql://db/chat",
    "Step 1 of 3: copying99%",
    "Rows copied12,000",
    "Blocked: no quorum",
  ]);
  await page.unrouteAll({ behavior: "wait" });
  await waitForTexts(page.locator("#move:visible"), []);
});

test("reconnects after a restart, and keeps the text of a failed send", async (t) => {
  const first = await startServer(t);
  await first.importMessages("general", 1);
  const page = await openPage(t, first.url);
  await waitForTexts(page.locator(TEXTS), ["1"]);
  await first.stop();
  await page.getByLabel("Message", { exact: true }).fill("again");
  await page.keyboard.press("Enter");
  await waitForTexts(page.locator("#connection, #send-error"), Array(2).fill("Cannot reach the server"));

  const second = await startServer(t, { listen: new URL(first.url).host, store: join(first.directory, "data") });
  await page.keyboard.press("Enter");
  await waitForTexts(page.locator(`#connection, ${TEXTS}`), ["Connected", "1", "again"]);
  await second.stop();
});

test("both pages fit a 360 px viewport and support dark mode", async (t) => {
  const { url, sendRequest } = await startServer(t);
  const long = "w".repeat(128);
  await sendRequest("POST", `/v1/channels/${long}/messages`, { author_id: long, content: long.repeat(4) });
  for (const [path, last] of Object.entries({ "/": TEXTS, "/docs": "#UserId" })) {
    const page = await openPage(t, url + path, { viewport: { width: 360, height: 740 } });
    await page.locator(last).waitFor();
    const root = page.locator("html");
    assert.equal(await root.evaluate((html) => html.scrollWidth), 360, path);
    const getBackground = () => root.evaluate((html) => getComputedStyle(html).backgroundColor);
    const light = await getBackground();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await getBackground(), light);
  }
});

test("the API reference needs no key, lists every operation and has no broken link", async (t) => {
  const { url, sendRequest } = await startServer(t, { key: "sesame" });
  const { paths } = await sendRequest("GET", "/openapi.json");
  const page = await openPage(t, `${url}/docs#ack`);
  for (const [path, item] of Object.entries(paths)) {
    for (const [method, { operationId }] of Object.entries(item)) {
      await waitForTexts(page.locator(`#${operationId} > code`), [method.toUpperCase() + path]);
    }
  }
  await waitForTexts(page.locator("#send_message dt").filter({ hasText: /^(nonce|201|410)$/ }), [
    "nonce",
    "201",
    "410",
  ]);
  const targets = await page.locator("a[href^='#']").evaluateAll((all) => all.map((it) => it.getAttribute("href")));
  assert.equal(await page.locator(targets.join()).count(), new Set(targets).size);
});
