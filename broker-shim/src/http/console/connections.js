// The clients that are connected, and what each holds.

import { drop } from "./actions.js";
import { fetcher } from "./api.js";
import { button, card, empty, h, link, reason, show } from "./dom.js";
import { age, count, plural, sentence, span } from "./format.js";
import { figure, searchBox, table } from "./table.js";

const SHOWN_SUBSCRIPTIONS = 3;

/** @typedef {import("./api.js").Connection} Connection */

/** @param {Connection} connection */
function identity({ client_id, address, user, websocket, tls }) {
  const rest = [client_id && address, user, websocket && "WebSocket", tls && "TLS"].filter(Boolean).join(" · ");
  return h("div", "", h("strong", "name", client_id ?? address), h("span", "name quiet", rest));
}

/** @param {Connection} connection */
function subscriptions({ subscriptions }) {
  const most = [...subscriptions].sort((a, b) => b.unacknowledged - a.unacknowledged);
  const lines = most.slice(0, SHOWN_SUBSCRIPTIONS).map(({ destination, selector, durable_name }) => {
    const name = /^\/(queue|topic)\/[^*>,?]+$/.test(destination) ? link(destination) : destination;
    const notes = [durable_name && ` as ${durable_name}`, selector && ` where ${selector}`].filter(Boolean).join("");
    return h("span", "name", name, h("span", "quiet", notes));
  });
  const more = subscriptions.length - lines.length;
  return h("div", "", ...lines, lines.length === 0 && "none", more > 0 && `and ${count(more)} more`);
}

/** @param {URLSearchParams} query @returns {import("./api.js").View} */
export function connections(query) {
  const destination = query.get("destination") ?? undefined;
  let now = 0;
  /** @type {{ time_ms: number, connections: Connection[], hidden: number } | undefined} */
  let answer;
  /** @type {import("./table.js").Column<Connection>[]} */
  const columns = [
    { title: "Client", className: "wide", value: (row) => row.client_id ?? row.address, cell: identity },
    { title: "Subscriptions", className: "cause", cell: subscriptions },
    figure("Holds", (row) => row.unacknowledged),
    {
      title: "Last settled",
      className: "number",
      value: (row) => row.since_settled_ms ?? (row.unacknowledged > 0 ? now - row.connected_at_ms : -1),
      cell: ({ since_settled_ms }) =>
        since_settled_ms === null ? h("span", "faint", "never") : `${span(since_settled_ms)} ago`,
    },
    {
      title: "Connected",
      className: "number",
      value: (row) => -row.connected_at_ms,
      cell: (row) => age(row.connected_at_ms, now),
    },
    { title: "", cell: (row) => row.may_drop && button("Drop", () => drop(row), "danger") },
  ];
  const list = table({ columns, key: (row) => row.id, sortBy: "Holds", query });
  const [total, none, notice] = [h("span", "quiet"), h("div"), h("div")];
  const search = searchBox(query, "Search clients and destinations", () => {
    draw();
    list.rewind();
  });

  function draw() {
    if (!answer) return;
    now = answer.time_ms;
    const found = answer.connections.filter(({ client_id, address, user, subscriptions }) =>
      search.matches([client_id, address, user, ...subscriptions.map((own) => own.destination)].join(" ")),
    );
    const nobody =
      answer.hidden > 0 ? "None that you may see" : destination ? "No consumers" : "No client is connected";
    list.update(found);
    show(total, plural(found.length, "connection"));
    show(none, found.length === 0 && empty(answer.connections.length > 0 ? "None matches" : nobody));
    show(notice, answer.hidden > 0 && h("p", "notice", `Your rights hide ${plural(answer.hidden, "connection")}.`));
  }

  const load = fetcher("api/connections", { destination }, (latest, error) => {
    answer = latest ?? answer;
    if (error) show(none, empty("Cannot list the connections", sentence(reason(error))));
    else draw();
  });
  const heading = destination && h("h1", "", "Consumers of", link(destination));
  return {
    element: h(
      "div",
      "stack",
      heading,
      notice,
      card("", h("div", "toolbar", search.element, total), list.element, none),
    ),
    update: load,
  };
}
