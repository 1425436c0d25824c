// One queue, topic or subscriber, and the page of dead letters.

import { remove, replay, unsubscribe } from "./actions.js";
import { deadLetterQueues } from "./api.js";
import { button, card, empty, h, link, show, tile } from "./dom.js";
import { age, bytes, count, plural } from "./format.js";
import { messages } from "./messages.js";
import { backlogColumns, figure, gauge, table, trend } from "./table.js";

/** @typedef {import("./api.js").View} View */

/** @param {string} topic @param {() => number} now */
function subscriberTable(topic, now) {
  /** @type {import("./table.js").Column<import("./api.js").Subscriber>[]} */
  const columns = [
    {
      title: "Name",
      className: "wide",
      value: ({ name }) => name,
      cell: ({ name }) => (name ? link(topic, name) : h("span", "quiet", "not durable")),
    },
    gauge("Lag", (row) => row.messages),
    ...backlogColumns(now),
    figure("Kept for it alone", (row) => row.exclusive_bytes, bytes),
    { title: "", cell: ({ name }) => name && button("Remove", () => unsubscribe(topic, name), "danger") },
  ];
  return table({ columns, key: ({ name }) => name, sortBy: "Lag" });
}

/** @param {URLSearchParams} query @param {import("./api.js").Known} first @returns {View} */
export function destination(query, first) {
  const [label, subscriber] = [query.get("destination") ?? "", query.get("subscriber") ?? undefined];
  const listsSubscribers = /^\/(remote-temp-)?topic\//.test(label) && !subscriber;
  let now = 0;
  const [figures, actions, subscribers] = [h("div", "tiles"), h("div", "actions"), subscriberTable(label, () => now)];
  const content = listsSubscribers
    ? card("Subscribers", subscribers.element)
    : messages({ destination: label, subscriber }, first.status.dead_letter_queues.includes(label));
  const title = h("h1", "", link(label), subscriber && h("span", "name", `› ${subscriber}`));
  const [details, gone] = [
    h("div", "stack", figures, content),
    card("", empty("It does not exist", "It may have been deleted.")),
  ];
  return {
    element: h("div", "stack", h("div", "heading", title, actions), details, gone),
    update({ report }) {
      now = report.time_ms;
      const found = report.destinations.find((candidate) => candidate.label === label);
      const backlog = subscriber ? found?.subscribers.find(({ name }) => name === subscriber) : found;
      [details.hidden, actions.hidden, gone.hidden] = [!backlog, !backlog, Boolean(backlog)];
      if (!found || !backlog) return;
      const ends = subscriber
        ? button("Remove", () => unsubscribe(label, subscriber), "danger")
        : button("Delete", () => remove(label), "danger");
      show(actions, found.retained_bytes > 0 && button("Replay…", () => replay(label)), ends);
      show(
        figures,
        tile(
          found.topic ? "Lag" : "Depth",
          count(backlog.messages),
          subscriber || !found.trend ? "" : trend(found.trend),
        ),
        tile(
          "Oldest message",
          age(backlog.oldest_ms, now),
          found.delayed > 0 ? `${count(found.delayed)} more are delayed` : "",
        ),
        tile("Consumers", count(backlog.consumers), `${plural(backlog.in_flight, "message")} in flight`),
        tile(
          "Size",
          bytes(backlog.bytes),
          found.retained_bytes > 0 ? `and ${bytes(found.retained_bytes)} retained` : "",
        ),
      );
      subscribers.update(found.subscribers);
    },
  };
}

/** @returns {View} */
export function deadLetters() {
  const none = card(
    "",
    empty("No dead letters", "A message comes here when it expires, or consumers keep rejecting it."),
  );
  const element = h("div", "stack", none);
  /** @type {Map<string, HTMLElement>} */
  const sections = new Map();
  return {
    element,
    update(known) {
      const depths = new Map(deadLetterQueues(known).map((queue) => [queue.label, queue.messages]));
      for (const label of known.status.dead_letter_queues) {
        const [section, depth] = [sections.get(label), depths.get(label) ?? 0];
        if (depth === 0) {
          section?.remove();
          sections.delete(label);
        } else if (!section) {
          const heading = h("div", "heading", h("h1", "", link(label)));
          sections.set(label, element.appendChild(h("div", "stack", heading, messages({ destination: label }, true))));
        }
      }
      none.hidden = sections.size > 0;
    },
  };
}
