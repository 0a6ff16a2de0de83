// The progress of a move to another database. The card is hidden if there is no move.

import { ApiError, getJson } from "./api.js";
import { createElement, createGauge, createLabeledValue, getElement } from "./dom.js";
import { formatCount } from "./format.js";

/** Each poll costs a quorum read, so the interval is longer while no move is in progress. */
const IDLE_POLL_INTERVAL_MS = 5000;
const PHASES = {
  copying: "Step 1 of 3: copying",
  comparing: "Step 2 of 3: comparing",
  switching: "Step 3 of 3: switching",
  done: "Done",
};

/**
 * @typedef {object} MoveStatus
 * @property {keyof typeof PHASES} phase
 * @property {string} target
 * @property {number} fraction
 * @property {number} rows_copied
 * @property {number} rows_compared
 * @property {number} rows_repaired
 * @property {number} reads_compared
 * @property {string} [problem]
 */

let nextPollTime = 0;

export async function refreshMove() {
  if (performance.now() < nextPollTime) return;
  /** @type {MoveStatus | undefined} */
  const move = await getJson("v1/move").catch((error) => {
    // There is no move, or this key may not see one.
    if (!(error instanceof ApiError && [403, 404].includes(error.status))) throw error;
  });
  if (!move || move.phase === "done") nextPollTime = performance.now() + IDLE_POLL_INTERVAL_MS;
  getElement("move", HTMLElement).hidden = !move;
  if (move) renderMove(move);
}

/** @param {MoveStatus} move */
function renderMove({ phase, target, fraction, problem, ...totals }) {
  const progress = phase === "done" ? 1 : fraction;
  const counts = Object.entries({
    "Rows copied": totals.rows_copied,
    "Rows compared": totals.rows_compared,
    "Rows repaired": totals.rows_repaired,
    "Reads compared": totals.reads_compared,
  });
  getElement("move-status", HTMLElement).replaceChildren(
    createElement("p", {}, "To ", createElement("code", {}, target)),
    createGauge(PHASES[phase], `${Math.floor(progress * 100)}%`, progress),
    createElement("div", {}, ...counts.map(([label, total]) => createLabeledValue(label, formatCount(total)))),
    createElement("p", { class: "error" }, problem && `Blocked: ${problem}`),
  );
}
