// A live plot of a few series. Pointing at it shows the values at that moment.

import { h, show } from "./dom.js";
import { span } from "./format.js";

const MIN_SPAN_MILLIS = 30_000;
/** Samples further apart than this are not joined. */
const MAX_GAP_MILLIS = 10_000;
/** A rate compares samples this far apart, since those next to each other differ by whole messages. */
const RATE_SAMPLES = 10;

/**
 * @typedef {import("./api.js").Sample} Sample
 * @typedef {object} Series
 * @property {string} name
 * @property {(now: Sample, before: Sample) => number | null} value
 * @property {boolean} [isLimit] Drawn dashed.
 */

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  return element;
}

/** @param {number} value @param {boolean} isBinary */
function roundUp(value, isBinary) {
  if (isBinary) return 2 ** Math.ceil(Math.log2(value));
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 4, 6].find((step) => step * power >= value) ?? 10);
}

/**
 * @param {{ title: string, format: (value: number) => string, least: number, isBinary?: boolean }} axis
 * @param {Series[]} series
 */
export function plot({ title, format, least, isBinary = false }, series) {
  const canvas = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title });
  const [legend, scale, times] = [h("div", "legend"), h("div", "scale"), h("div", "times")];
  /** @type {Sample[]} */
  let history = [];
  /** @type {number | null} From 0 to 100. */
  let pointer = null;

  function draw() {
    const end = history.at(-1)?.uptime_ms ?? 0;
    const width = Math.max(MIN_SPAN_MILLIS, end - (history[1]?.uptime_ms ?? end));
    const samples = history.slice(1).map((now, at) => ({
      x: 100 - (100 * (end - now.uptime_ms)) / width,
      values: series.map(({ value }) =>
        now.uptime_ms - history[at].uptime_ms > MAX_GAP_MILLIS
          ? null
          : value(now, history[Math.max(0, at + 1 - RATE_SAMPLES)]),
      ),
    }));
    const top = roundUp(
      Math.max(least, ...samples.flatMap(({ values }) => values.map((value) => value ?? 0))),
      isBinary,
    );
    const chosen = samples.find(({ x }) => x >= (pointer ?? 100)) ?? samples.at(-1);

    const paths = series.flatMap(({ isLimit }, at) =>
      runs(samples.map(({ x, values }) => [x, values[at] === null ? NaN : 100 - (100 * values[at]) / top])).flatMap(
        (run) => {
          const line = `M${run.join("L")}h0`;
          const area = svg("path", { class: `area series-${at}`, d: `${line}V100H${run[0][0]}Z` });
          return isLimit
            ? [svg("path", { class: "limit", d: line })]
            : [area, svg("path", { class: `series-${at}`, d: line })];
        },
      ),
    );
    const cursor = pointer !== null && chosen && svg("path", { class: "limit", d: `M${chosen.x},0V100` });
    show(canvas, svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }), ...paths, cursor);
    show(scale, ...[top, top / 2, 0].map((value) => h("span", "", format(value))));
    show(times, h("span", "", `${span(width)} ago`), h("span", "", "now"));
    const keys = series.map(({ name, isLimit }, at) => {
      const value = chosen?.values[at] ?? null;
      const key = h(
        "span",
        isLimit ? "key limit" : `key series-${at}`,
        name,
        h("b", "", value === null ? "–" : format(value)),
      );
      return !(isLimit && value === null) && key;
    });
    show(legend, ...keys);
  }

  /** @param {PointerEvent} event */
  function point(event) {
    const { left, width } = canvas.getBoundingClientRect();
    pointer = event.type === "pointerleave" ? null : (100 * (event.clientX - left)) / width;
    draw();
  }

  const frame = h("div", { className: "frame", onpointermove: point, onpointerleave: point }, scale, canvas, times);
  return {
    element: h("section", "card plot", h("div", "heading", h("h2", "", title), legend), frame),
    /** @param {Sample[]} latest */
    update(latest) {
      history = latest;
      draw();
    },
  };
}

/**
 * Splits a line where it has no value.
 * @param {number[][]} points
 */
function runs(points) {
  /** @type {number[][][]} */
  const found = [[]];
  for (const point of points) {
    if (Number.isNaN(point[1])) found.push([]);
    else found[found.length - 1].push(point);
  }
  return found.filter((run) => run.length > 0);
}
