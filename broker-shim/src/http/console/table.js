// A table that sorts, and draws one page however many rows it has.

import { bar, h, pager, remember, show } from "./dom.js";
import { age, bytes, count, rate } from "./format.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row, largest: number) => import("./dom.js").Child} cell `largest` is of its `value`.
 * @property {(row: Row) => number | string} [value] What it sorts by.
 * @property {string} [className]
 */

/**
 * @template Row
 * @param {{ columns: Column<Row>[], key: (row: Row) => string, sortBy: string, pageRows?: number,
 *   query?: URLSearchParams }} options With `query`, the order is kept in the page's address.
 */
export function table({ columns, key, sortBy, pageRows = 50, query }) {
  const [head, body, pages] = [h("tr"), h("tbody"), pager((step) => turn(page + step))];
  const named = (/** @type {string | null | undefined} */ wanted) => columns.find(({ title }) => title === wanted);
  let [sorted, reversed, page] = [named(query?.get("sort")) ?? named(sortBy), Boolean(query?.has("reversed")), 0];
  /** @type {Row[]} */
  let rows = [];

  /** @param {Column<Row>} column */
  function heading(column) {
    const sort = () => {
      [sorted, reversed, page] = [column, sorted === column && !reversed, 0];
      if (query) remember({ sort: column.title, reversed: reversed ? "yes" : "" });
      draw();
    };
    const descends = (typeof (rows[0] && column.value?.(rows[0])) === "number") !== reversed;
    const ariaSort = sorted === column ? (descends ? "descending" : "ascending") : null;
    const title = column.value ? h("button", { type: "button", onclick: sort }, column.title) : column.title;
    if (title instanceof HTMLElement) title.dataset.key = column.title;
    return h("th", { className: column.className ?? "", ariaSort }, title);
  }

  function draw() {
    const value = sorted?.value ?? key;
    // Numbers start with the largest, and text with the first.
    const keyed = rows.map((row) => ({ row, by: value(row) }));
    keyed.sort(
      ({ by: a }, { by: b }) => (Number(a > b) - Number(a < b)) * ((typeof a === "number") === reversed ? 1 : -1),
    );
    page = Math.max(0, Math.min(page, Math.ceil(rows.length / pageRows) - 1));
    const [first, end] = [page * pageRows, Math.min(rows.length, (page + 1) * pageRows)];
    const largest = columns.map((column) => rows.reduce((most, row) => Math.max(most, Number(column.value?.(row))), 0));
    const lines = keyed.slice(first, end).map(({ row }) => {
      const cells = columns.map(({ cell, className, title }, at) => {
        const element = h("td", className, cell(row, largest[at]));
        // A narrow screen shows this beside the value, in place of the heading.
        element.dataset.title = title;
        return element;
      });
      const line = h("tr", "", ...cells);
      line.dataset.key = key(row);
      return line;
    });
    show(head, ...columns.map(heading));
    show(body, ...lines);
    pages.update(`${count(first + 1)}–${count(end)} of ${count(rows.length)}`, first > 0, end < rows.length);
  }

  /** @param {number} to */
  function turn(to) {
    page = to;
    draw();
  }

  const element = h("div", "", h("div", "scroll", h("table", "", h("thead", "", head), body)), pages.element);
  return {
    element,
    rewind: () => turn(0),
    /** @param {Row[]} latest */
    update(latest) {
      [rows, element.hidden] = [latest, latest.length === 0];
      draw();
    },
  };
}

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} value
 * @param {(value: number) => string} [format]
 * @returns {Column<Row>}
 */
export function figure(title, value, format = count) {
  return { title, value, className: "number", cell: (row) => h("span", value(row) ? "" : "faint", format(value(row))) };
}

/**
 * A figure with a bar that compares it with the largest.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} value
 * @param {(value: number) => string} [format]
 * @returns {Column<Row>}
 */
export function gauge(title, value, format = count) {
  const plain = figure(title, value, format);
  const cell = (/** @type {Row} */ row, /** @type {number} */ largest) =>
    h("div", "gauge", plain.cell(row, largest), h("span", "track", bar(value(row) / largest)));
  return { ...plain, cell };
}

/**
 * The columns that queues, topics and subscribers share.
 * @param {() => number} now
 * @returns {Column<import("./api.js").Backlog>[]}
 */
export function backlogColumns(now) {
  return [
    figure("Size", (row) => row.bytes, bytes),
    {
      title: "Oldest",
      className: "number",
      value: (row) => -(row.oldest_ms ?? Infinity),
      cell: (row) => h("span", row.oldest_ms ? "" : "faint", age(row.oldest_ms, now())),
    },
    figure("Consumers", (row) => row.consumers),
    figure("In flight", (row) => row.in_flight),
  ];
}

/** @param {number | null} perSecond Null until the page has watched for long enough. */
export function trend(perSecond) {
  if (perSecond === null) return "measuring";
  return perSecond === 0 ? "steady" : `${perSecond > 0 ? "▲" : "▼"} ${rate(Math.abs(perSecond))}`;
}

/**
 * A search for rows that have all of some words. What it holds is kept in the page's address.
 * @param {URLSearchParams} query @param {string} placeholder @param {() => void} onChange
 */
export function searchBox(query, placeholder, onChange) {
  const element = h("input", { type: "search", value: query.get("search") ?? "", placeholder, ariaLabel: "Search" });
  const split = () => element.value.toLowerCase().split(/\s+/);
  let words = split();
  element.oninput = () => {
    words = split();
    remember({ search: element.value });
    onChange();
  };
  return { element, matches: (/** @type {string} */ text) => words.every((word) => text.toLowerCase().includes(word)) };
}
