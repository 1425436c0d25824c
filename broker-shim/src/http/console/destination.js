// The page of one queue, topic or subscriber.

import { pause, remove, replay, resume, send, unsubscribe } from "./actions.js";
import { fetcher, statusOf, url } from "./api.js";
import { button, card, empty, h, link, reason, show, tile } from "./dom.js";
import { age, bytes, count, plural, sentence } from "./format.js";
import { jobs } from "./jobs.js";
import { messages } from "./messages.js";
import { backlogColumns, figure, gauge, table, trend } from "./table.js";

/**
 * @typedef {import("./api.js").Destination} Destination
 * @typedef {{ admin: boolean, send: boolean, max_messages: number | null, max_bytes: number | null }} Details
 */

/** @param {string} topic @param {() => number} now @param {() => boolean} mayChange */
function subscriberTable(topic, now, mayChange) {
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
    { title: "", cell: (row) => row.name && mayChange() && removeButton(topic, row) },
  ];
  return table({ columns, key: ({ name }) => name, sortBy: "Lag" });
}

/** @param {string} topic @param {import("./api.js").Subscriber} subscriber */
const removeButton = (topic, subscriber) => button("Remove", () => unsubscribe(topic, subscriber), "danger");

/** @param {Destination} found @param {import("./api.js").Backlog} backlog @param {Details} details @param {number} now */
function tiles(found, backlog, { max_messages, max_bytes }, now) {
  const isFull = backlog.messages >= (max_messages ?? Infinity);
  const limit = max_messages !== null && (isFull ? "at its limit" : `limit ${count(max_messages)}`);
  const notes = (/** @type {(string | false)[]} */ ...parts) => parts.filter(Boolean).join(" · ");
  return [
    tile(
      found.topic ? "Lag" : "Depth",
      count(backlog.messages),
      notes(backlog === found && found.trend !== null && trend(found.trend), limit),
      isFull ? "warn" : "",
    ),
    tile("Oldest message", age(backlog.oldest_ms, now)),
    tile(
      "Consumers",
      count(backlog.consumers),
      h(
        "a",
        { href: url("#/connections", { destination: found.label }) },
        `holding ${plural(backlog.in_flight, "message")}`,
      ),
    ),
    tile(
      "Size",
      bytes(backlog.bytes),
      notes(
        max_bytes !== null && `limit ${bytes(max_bytes)}`,
        found.retained_bytes > 0 && `${bytes(found.retained_bytes)} retained`,
      ),
    ),
  ];
}

/** @param {Destination} found */
function countersOf({ counters }) {
  const figures = Object.entries(counters).map(([name, number]) =>
    h("span", number > 0 ? "" : "faint", h("b", "", count(number)), ` ${name.replace("_", "-")}`),
  );
  return [h("span", "quiet", "Since the broker started"), ...figures];
}

/** Only the broker can tell a destination that is missing from one that is hidden. @param {unknown} error */
function absence(error) {
  if (statusOf(error) === 404)
    return empty("It does not exist", "It may have been deleted, or removed for being empty and unused.");
  return empty(
    statusOf(error) === 403 ? "You may not see this destination" : "Cannot show it",
    sentence(reason(error)),
  );
}

/** @param {URLSearchParams} query @param {import("./api.js").Known} known @returns {import("./api.js").View} */
export function destination(query, known, { messagesOnly = false } = {}) {
  const [label, subscriber] = [query.get("destination") ?? "", query.get("subscriber") ?? undefined];
  const delayed = query.has("delayed") || undefined;
  const isTopic = /^\/(remote-temp-)?topic\//.test(label) && !subscriber;
  /** @type {Details | undefined} */
  let details;
  /** @type {unknown} */
  let error;
  /** @type {ReturnType<typeof messages> | undefined} */
  let browser;

  const subscribers = subscriberTable(
    label,
    () => known.report.time_ms,
    () => Boolean(details?.admin),
  );
  const [figures, actions, tabs, content, trouble] = [
    h("div", "tiles"),
    h("div", "actions"),
    h("nav", "tabs"),
    h("div"),
    card(""),
  ];
  const [notice, counters] = [h("div"), h("div", "card counters")];
  const unheard = empty("No subscribers", "A message that is sent now reaches nobody.");
  const listed = card("", subscribers.element, unheard);
  const barred = card("", empty("You may not read its messages", "That takes the admin right to it."));
  const cron = delayed && jobs(label);
  const title = h("h1", "", link(label), subscriber && h("span", "name", `› ${subscriber}`));
  const body = h("div", "stack", notice, ...(messagesOnly ? [] : [figures, counters, tabs]), content, cron?.element);

  /** @param {string} name @param {number} number @param {true} [isDelayed] */
  function tab(name, number, isDelayed) {
    const href = url("#/destination", { destination: label, delayed: isDelayed });
    return h("a", { href, ariaCurrent: isDelayed === delayed ? "page" : null }, name, h("span", "pill", count(number)));
  }

  /** @param {Details} details */
  function contentFor({ admin }) {
    if (isTopic && !delayed) return listed;
    if (!admin) return barred;
    const holdsDeadLetters = !delayed && known.report.dead_letter_queues.includes(label);
    return (browser ??= messages({ destination: label, subscriber, delayed }, query, holdsDeadLetters)).element;
  }

  function draw() {
    const found = known.report.destinations.find((candidate) => candidate.label === label);
    const own = found?.subscribers.find(({ name }) => name === subscriber);
    const backlog = subscriber ? own : found;
    body.hidden = actions.hidden = !details || !backlog;
    trouble.hidden = !body.hidden;
    show(trouble, error ? absence(error) : empty("Loading…"));
    if (!details || !found || !backlog) return;
    show(
      actions,
      details.send && !subscriber && button("Send…", () => send(label)),
      details.admin &&
        !subscriber &&
        (found.paused ? button("Resume", () => resume(label), "primary") : button("Pause", () => pause(label))),
      details.admin && found.retained_bytes > 0 && button("Replay…", () => replay(label)),
      details.admin && (own ? removeButton(label, own) : button("Delete", () => remove(found), "danger")),
    );
    show(figures, ...tiles(found, backlog, details, known.report.time_ms));
    show(notice, found.paused && h("p", "notice", "It is paused: sends go on, and deliveries wait."));
    show(counters, ...(subscriber ? [] : countersOf(found)));
    const first = isTopic ? tab("Subscribers", found.subscribers.length) : tab("Messages", found.messages);
    show(tabs, ...(subscriber ? [] : [first, tab("Delayed", found.delayed, true)]));
    subscribers.update(found.subscribers);
    unheard.hidden = found.subscribers.length > 0;
    const wanted = contentFor(details);
    if (!wanted.isConnected) content.replaceChildren(wanted);
  }

  const load = fetcher("api/destination", { destination: label, subscriber }, (answer, failure) => {
    // An outage leaves the page as it was, under the banner that says so.
    [details, error] = [answer ?? details, failure];
    if ([403, 404].includes(statusOf(failure) ?? 0)) details = browser = undefined;
    if (body.isConnected) draw();
  });

  return {
    element: h(
      "div",
      "stack",
      h("div", { className: "heading", tabIndex: -1 }, title, !messagesOnly && actions),
      body,
      trouble,
    ),
    update(latest) {
      known = latest;
      draw();
      load();
      if (details?.admin) cron?.update();
      if (browser?.element.isConnected) browser.update();
    },
  };
}
