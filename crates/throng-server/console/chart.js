// A card with a current value and its last two minutes: one filled line, and an optional second line.

import { createElement } from "./dom.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
/** The initial time span is short, so that a new chart is not mostly empty. It grows as samples arrive. */
const MIN_SPAN_SECONDS = 20;
const MAX_SPAN_SECONDS = 120;

export class Chart {
  /** @type {{seconds: number, values: number[]}[]} */
  #points = [];
  #currentValue = createElement("strong", {}, "–");
  #note = createElement("p", { class: "quiet" }, "Measuring");
  #span = createElement("span", { class: "quiet" });
  #axisLabel = createElement("p", { class: "quiet scale", "aria-hidden": "true" }, "–");
  #plot = document.createElementNS(SVG_NAMESPACE, "svg");
  #format;

  /**
   * @param {HTMLElement} parent
   * @param {string} title
   * @param {(value: number) => string} format
   */
  constructor(parent, title, format) {
    this.#format = format;
    this.#plot.setAttribute("viewBox", "0 0 1 1");
    this.#plot.setAttribute("preserveAspectRatio", "none");
    this.#plot.setAttribute("aria-hidden", "true");
    const parts = [
      createElement("h2", {}, title, this.#span),
      this.#currentValue,
      this.#note,
      this.#axisLabel,
      this.#plot,
    ];
    parent.append(createElement("section", { class: "card chart", "aria-label": title }, ...parts));
  }

  /**
   * @param {number} seconds
   * @param {[number] | [number, number]} values NaN leaves a gap.
   * @param {(Node | string)[]} note
   */
  addSample(seconds, values, ...note) {
    this.#points = [
      ...this.#points.filter((point) => seconds - point.seconds <= MAX_SPAN_SECONDS),
      { seconds, values },
    ];
    const span = Math.max(MIN_SPAN_SECONDS, seconds - (this.#points[0]?.seconds ?? seconds));
    const axisMax = roundUp(Math.max(0, ...this.#points.flatMap((point) => point.values).filter(Number.isFinite)));
    const [first, second] = [0, 1].map((index) =>
      splitAtGaps(
        this.#points.map((it) => [1 - (seconds - it.seconds) / span, 1 - (it.values[index] ?? Number.NaN) / axisMax]),
      ),
    );
    this.#plot.replaceChildren(
      createPath("area", first, formatArea),
      createPath("second", second, formatLine),
      createPath("first", first, formatLine),
    );
    this.#currentValue.textContent = this.#format(values[0]);
    this.#note.replaceChildren(...note);
    this.#axisLabel.textContent = this.#format(axisMax);
    this.#span.textContent = `last ${Math.round(span / 10) * 10} s`;
  }
}

/** @typedef {[x: number, y: number][]} Segment */

/** @param {Segment} segment */
const formatLine = (segment) => `M${segment.join("L")}h0`;
/** @param {Segment} segment */
const formatArea = (segment) => `${formatLine(segment)}V1H${segment[0]?.[0]}Z`;

/**
 * Splits a line at its gaps.
 * @param {Segment} points
 */
function splitAtGaps(points) {
  /** @type {Segment[]} */
  const segments = [[]];
  for (const point of points) {
    if (Number.isFinite(point[1])) segments.at(-1)?.push(point);
    else segments.push([]);
  }
  return segments.filter((segment) => segment.length > 0);
}

/**
 * @param {string} className
 * @param {Segment[] | undefined} parts
 * @param {(segment: Segment) => string} formatSegment
 */
function createPath(className, parts, formatSegment) {
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  path.setAttribute("class", className);
  path.setAttribute("d", parts?.map(formatSegment).join("") ?? "");
  return path;
}

/**
 * Rounds `value` up to 1, 2 or 5 times a power of ten.
 * @param {number} value
 */
function roundUp(value) {
  if (value === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 5].find((step) => step * unit >= value) ?? 10);
}
