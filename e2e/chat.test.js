import { test } from "node:test";
import { openPage, waitForTexts } from "./browser.js";
import { getNumberRange, startProgram, startServer } from "./programs.js";

const TEXTS = "article p";

/**
 * @param {import("node:test").TestContext} t
 * @param {string[]} args
 */
async function startChat(t, ...args) {
  const { url } = await startProgram(t, "throng-chat", ["--port", "0", ...args], /Chat at (\S+)\n/);
  return async (/** @type {string} */ name) => {
    const page = await openPage(t, url);
    await page.getByLabel("Your name").fill(name);
    await page.keyboard.press("Enter");
    await page.waitForURL(/user=/);
    await waitForTexts(page.locator("nav button"), ["#general", "#help", "#random"]);
    return page;
  };
}

test("delivers messages, badges and reactions between two users", async (t) => {
  const joinChat = await startChat(t);
  const [ada, bob] = [await joinChat("ada"), await joinChat("bob")];
  await bob.getByRole("button", { name: "#random" }).click();
  await waitForTexts(bob.locator("nav [aria-pressed=true]"), ["#random"]);

  const texts = ["<b>hello</b>", "are you there, @bob?"];
  for (const text of texts) {
    await ada.getByLabel("Message").fill(text);
    await ada.keyboard.press("Enter");
  }
  await waitForTexts(ada.locator(TEXTS), texts);
  await waitForTexts(bob.locator(`nav button, ${TEXTS}`), ["#general 2 @1", "#help", "#random"]);
  await bob.getByRole("button", { name: "#general" }).click();
  await waitForTexts(bob.locator(`nav mark, ${TEXTS}`), texts);

  const getThumbButton = (/** @type {typeof ada} */ page) => page.getByRole("button", { name: "👍" }).first();
  await getThumbButton(bob).click();
  await waitForTexts(getThumbButton(ada), ["👍 1"]);
  await getThumbButton(ada).click();
  await waitForTexts(getThumbButton(bob), ["👍 2"]);
  await bob.reload();
  await waitForTexts(bob.locator("article [aria-pressed=true]"), ["👍 2"]);
  await getThumbButton(bob).click();
  await waitForTexts(ada.locator("article [aria-pressed=true]"), ["👍 1"]);
  await waitForTexts(bob.locator("article [aria-pressed=true]"), []);
});

test("loads older pages from the server in --server", async (t) => {
  const { url, importMessages } = await startServer(t, { key: "sesame" });
  await importMessages("general", 70);
  const joinChat = await startChat(t, "--server", url, "--api-key", "sesame");
  const page = await joinChat("bob");
  await waitForTexts(page.locator(TEXTS), getNumberRange(21, 70));
  await page.getByRole("button", { name: "Load older" }).click();
  await waitForTexts(page.locator(`#older:visible, ${TEXTS}`), getNumberRange(1, 70));
});
