// The list of queues and topics.

import { send } from "./actions.js";
import { button, card, choices, empty, h, link, remember, show } from "./dom.js";
import { plural } from "./format.js";
import { jobs } from "./jobs.js";
import { backlogColumns, figure, gauge, searchBox, table, trend } from "./table.js";

/** @typedef {import("./api.js").Destination} Destination */

/** @type {Record<string, (destination: Destination) => boolean>} */
const FILTERS = {
  All: () => true,
  Queues: ({ topic }) => !topic,
  Topics: ({ topic }) => topic,
  Paused: ({ paused }) => paused,
  Unattended: (destination) =>
    (destination.topic ? destination.subscribers : [destination]).some(
      ({ messages, consumers }) => messages > 0 && !consumers,
    ),
};

/**
 * Says what a user's rights leave out of a page, so that nobody takes a part for the whole.
 * @param {import("./api.js").Report} report
 */
export function hiddenNotice({ hidden: { destinations, messages } }) {
  const text = `Your rights hide ${plural(destinations, "destination")}, holding ${plural(messages, "message")}.`;
  return destinations > 0 && h("p", "notice", text);
}

/** @param {URLSearchParams} [query] */
export function destinationTable(query) {
  let now = 0;
  /** @type {import("./table.js").Column<Destination>[]} */
  const columns = [
    {
      title: "Name",
      className: "wide",
      value: (row) => row.label,
      cell: (row) => h("span", "name", link(row.label), row.paused && h("span", "pill warn", "paused")),
    },
    gauge("Depth or lag", (row) => row.messages),
    {
      ...figure("Trend", (row) => row.trend ?? 0),
      cell: (row) => h("span", row.trend ? "" : "faint", trend(row.trend)),
    },
    ...backlogColumns(() => now),
    figure("Delayed", (row) => row.delayed),
  ];
  const list = table({ columns, key: (row) => row.label, sortBy: "Depth or lag", query });
  return {
    ...list,
    /** @param {Destination[]} rows @param {number} nowMillis */
    update(rows, nowMillis) {
      now = nowMillis;
      list.update(rows);
    },
  };
}

/** @param {URLSearchParams} query @returns {import("./api.js").View} */
export function destinations(query) {
  const [list, total, none, notice] = [destinationTable(query), h("span", "quiet"), h("div"), h("div")];
  /** @type {import("./api.js").Report} */
  let report;
  let filter = Object.keys(FILTERS).find((name) => name === query.get("show")) ?? "All";

  function draw() {
    const found = report.destinations.filter((row) => FILTERS[filter](row) && search.matches(row.label));
    list.update(found, report.time_ms);
    const nothing =
      report.destinations.length + report.hidden.destinations === 0
        ? empty("No destinations yet", "A queue appears when a client first uses it.")
        : empty(report.destinations.length > 0 ? "None matches" : "None that you may see");
    show(none, found.length === 0 && nothing);
    show(total, plural(found.length, "destination"));
    show(notice, hiddenNotice(report));
  }

  function narrow(chosen = filter) {
    filter = chosen;
    remember({ show: filter === "All" ? "" : filter });
    draw();
    list.rewind();
  }

  const [search, cron] = [searchBox(query, "Search names (press /)", narrow), jobs()];
  const kinds = choices("Show", Object.keys(FILTERS), filter, narrow);
  const toolbar = h(
    "div",
    "toolbar",
    search.element,
    kinds,
    total,
    button("Send…", () => send()),
  );
  return {
    element: h("div", "stack", notice, card("", toolbar, list.element, none), cron.element),
    update(known) {
      report = known.report;
      cron.update();
      draw();
    },
  };
}
