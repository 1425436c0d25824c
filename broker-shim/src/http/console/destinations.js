// The list of queues and topics.

import { empty, h, link, show } from "./dom.js";
import { plural } from "./format.js";
import { backlogColumns, figure, gauge, table, trend } from "./table.js";

/** @typedef {import("./api.js").Destination} Destination */

/** @type {Record<string, (destination: Destination) => boolean>} */
const FILTERS = {
  All: () => true,
  Queues: ({ topic }) => !topic,
  Topics: ({ topic }) => topic,
  Unattended: (destination) =>
    (destination.topic ? destination.subscribers : [destination]).some(
      ({ messages, consumers }) => messages > 0 && !consumers,
    ),
};

export function destinationTable() {
  let now = 0;
  /** @type {import("./table.js").Column<Destination>[]} */
  const columns = [
    { title: "Name", className: "wide", value: (row) => row.label, cell: (row) => link(row.label) },
    gauge("Depth or lag", (row) => row.messages),
    figure("Trend", (row) => row.trend, trend),
    ...backlogColumns(() => now),
    figure("Delayed", (row) => row.delayed),
  ];
  const list = table({ columns, key: (row) => row.label, sortBy: "Depth or lag" });
  return {
    ...list,
    /** @param {Destination[]} rows @param {number} nowMillis */
    update(rows, nowMillis) {
      now = nowMillis;
      list.update(rows);
    },
  };
}

/** @returns {import("./api.js").View} */
export function destinations() {
  const [list, total] = [destinationTable(), h("span", "quiet")];
  const none = empty("No destinations here", "A queue appears when a client first uses it.");
  /** @type {import("./api.js").Report} */
  let report;
  let filter = FILTERS.All;

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = report.destinations.filter(
      (row) => filter(row) && words.every((word) => row.label.toLowerCase().includes(word)),
    );
    list.update(found, report.time_ms);
    none.hidden = found.length > 0;
    show(total, plural(found.length, "destination"));
  }

  function narrow() {
    draw();
    list.rewind();
  }

  const search = h("input", {
    type: "search",
    placeholder: "Search names (press /)",
    ariaLabel: "Search",
    oninput: narrow,
  });
  const choices = Object.entries(FILTERS).map(([name, chosen]) => {
    const onchange = () => {
      filter = chosen;
      narrow();
    };
    return h("label", "", h("input", { type: "radio", name: "filter", checked: chosen === filter, onchange }), name);
  });
  return {
    element: h(
      "section",
      "card",
      h("div", "toolbar", search, h("div", "choices", ...choices), total),
      list.element,
      none,
    ),
    update(known) {
      report = known.report;
      draw();
    },
  };
}
