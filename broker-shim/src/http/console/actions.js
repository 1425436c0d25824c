// Everything that the console can change, and what it asks first.

import { post, statusOf } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, count, plural } from "./format.js";

/**
 * @typedef {import("./api.js").Selection} Selection
 * @typedef {import("./dom.js").Outcome} Outcome
 * @typedef {{ selection: Selection, count: number }} Listed Messages that the operator has been shown.
 */

const FOR_GOOD = "This cannot be undone.";
const ONLY_LISTED = "Messages that have arrived since the list was made are not touched.";

/** @param {Selection} selection @returns {[string, string | undefined][]} */
function factsOf({ destination, subscriber, selector, origin, reason, ids }) {
  /** @type {[string, string | undefined][]} */
  const filters = [
    ["Where", selector],
    ["Failed in", origin],
    ["Because", reason],
  ];
  return [["In", destination], ["Subscriber", subscriber], ["Id", ids?.join(", ")], ...(ids ? [] : filters)];
}

/** @param {Listed} listed */
const amount = ({ selection, count }) => plural(count, selection.delayed ? "delayed message" : "message");

/**
 * Only doing all that was asked counts as a success.
 * @param {string} verb @param {Listed} listed @param {number} done
 * @param {Record<string, number>} [reasons] How many stayed, for each reason.
 * @returns {Outcome}
 */
function outcome(verb, listed, done, reasons = {}) {
  const stayed = Object.entries(reasons);
  const left = stayed.reduce((total, [, number]) => total + number, 0);
  const gone = listed.count - done - left;
  const sentences = [
    done > 0 ? `${verb} ${plural(done, "message")}.` : `Nothing was ${verb.toLowerCase()}.`,
    ...stayed.map(([why, number]) => `${count(number)} stayed: ${why}.`),
    ...(gone > 0 ? [`${count(gone)} had already gone.`] : []),
  ];
  return { text: sentences.join(" "), mood: sentences.length === 1 && done > 0 ? "good" : "warn", left };
}

/**
 * A field for a destination. One that does not exist is created only once the operator has agreed to that.
 * @param {string} label
 */
function target(label, value = "") {
  const { input, element } = field(label, "input", { required: true, value, placeholder: "/queue/NAME" });
  const create = h("input", { type: "checkbox" });
  const offer = h("label", { className: "check", hidden: true }, create, "Create it");
  input.oninput = () => ([offer.hidden, create.checked] = [true, false]);
  return {
    elements: [element, offer],
    /** @param {string} route @param {(name: string) => object} request */
    post: (route, request) =>
      post(route, { ...request(input.value.trim()), create: create.checked }).catch((error) => {
        offer.hidden &&= statusOf(error) !== 404;
        throw error;
      }),
  };
}

/** @param {Listed} listed */
export function purge(listed) {
  const { selection } = listed;
  const verb = selection.ids ? "Discard" : "Purge";
  const scope = selection.delayed
    ? "Their repeats go too."
    : "That includes any that a consumer holds, and no delayed ones.";
  const text = selection.ids ? FOR_GOOD : `${scope} ${ONLY_LISTED} ${FOR_GOOD}`;
  const question = { title: `${verb} ${amount(listed)}?`, facts: factsOf(selection), text, verb, destroys: true };
  return ask(question, async () => outcome("Removed", listed, (await post("purge", selection)).purged));
}

/** @param {Listed} listed */
export function move(listed) {
  const [from, into] = [listed.selection, target("Into the queue")];
  const text = `A message that a consumer holds stays. ${from.ids ? "" : ONLY_LISTED}`;
  const question = { title: `Move ${amount(listed)}`, facts: factsOf(from), text, verb: "Move", fields: into.elements };
  return ask(question, async () => {
    const { moved, reasons } = await into.post("move", (into) => ({ from, into }));
    return outcome("Moved", listed, moved, reasons);
  });
}

/** @param {Listed} listed */
export function retry(listed) {
  const { selection } = listed;
  const act = async () => {
    const { moved, reasons } = await post("retry", selection);
    return outcome("Retried", listed, moved, reasons);
  };
  const text = `Each goes back to the queue where it failed. ${ONLY_LISTED}`;
  const question = { title: `Retry ${amount(listed)}?`, facts: factsOf(selection), text, verb: "Retry" };
  return selection.ids ? act() : ask(question, act);
}

/** @param {string} text One `name: value` on each line. */
function parseHeaders(text) {
  const pairs = text
    .split("\n")
    .filter((line) => line.trim())
    .map((line) => {
      const [name, value] = line.split(/:(.*)/s);
      if (value === undefined) throw new Error(`a header is written as name: value, unlike “${line}”`);
      return [name.trim(), value.trim()];
    });
  return Object.fromEntries(pairs);
}

/** @param {string} [destination] */
export function send(destination) {
  const to = target("Destination", destination);
  const body = field("Body", "textarea", { rows: 6, autofocus: Boolean(destination) });
  const headers = field("Headers, one on each line", "textarea", { rows: 3, placeholder: "region: eu\npriority: 9" });
  const fields = [...to.elements, body.element, headers.element];
  return ask({ title: "Send a message", text: "", verb: "Send", fields }, async () => {
    const message = { body: body.input.value, headers: parseHeaders(headers.input.value) };
    const { sent } = await to.post("send", (destination) => ({ destination, ...message }));
    return { text: `Sent to ${sent}.` };
  });
}

/** @param {string} destination */
export function replay(destination) {
  const times = ["Sent from", "Sent before"].map((label) => field(label, "input", { type: "datetime-local" }));
  const into = target("Into the queue");
  const text = `This sends again the consumed messages that ${destination} has retained. Leave a time empty for no limit.`;
  const fields = [...times.map(({ element }) => element), ...into.elements];
  return ask({ title: "Replay messages", text, verb: "Replay", fields }, async () => {
    const [since_ms, until_ms] = times.map(({ input }) => (input.value ? Date.parse(input.value) : null));
    const { replayed } = await into.post("replay", (into) => ({ destination, into, since_ms, until_ms }));
    if (replayed === 0) return { text: "Nothing was replayed: no retained message is from that period.", mood: "warn" };
    return { text: `Replayed ${plural(replayed, "message")}.` };
  });
}

/** @param {string} destination */
export function pause(destination) {
  const text =
    "Sends go on, and deliveries wait until it is resumed, also after a restart. Consumers keep what they hold.";
  return ask({ title: `Pause ${destination}?`, text, verb: "Pause" }, async () => {
    await post("pause", { destination });
    return { text: `Paused ${destination}.` };
  });
}

/** @param {string} destination */
export function resume(destination) {
  return ask(
    { title: `Resume ${destination}?`, text: "Its consumers get messages again.", verb: "Resume" },
    async () => {
      await post("resume", { destination });
      return { text: `Resumed ${destination}.` };
    },
  );
}

/** @param {import("./api.js").Destination} found As the page shows it. */
export function remove({ label, messages, delayed, subscribers, consumers }) {
  /** @type {[string, string | undefined][]} */
  const facts = Object.entries({
    Messages: messages,
    Delayed: delayed,
    Subscribers: subscribers.length,
    Consumers: consumers,
  }).map(([name, number]) => [name, number > 0 || name === "Messages" ? count(number) : undefined]);
  const text = `All that it holds goes with it, and its consumers are disconnected. ${FOR_GOOD}`;
  return ask({ title: `Delete ${label}?`, facts, text, verb: "Delete", destroys: true }, async () => {
    const page = location.hash;
    await post("delete", { destination: label, at_most: messages + delayed });
    if (location.hash === page) location.hash = "#/destinations";
    return { text: `Deleted ${label}.` };
  });
}

/** @param {string} destination @param {import("./api.js").Subscriber} subscriber */
export function unsubscribe(destination, { name, messages }) {
  const text = `${name} loses its backlog on ${destination}, now ${plural(messages, "message")}, and all that is sent from now on. ${FOR_GOOD}`;
  return ask({ title: "Remove the subscriber?", text, verb: "Remove", destroys: true }, async () => {
    await post("unsubscribe", { destination, subscriber: name });
    return { text: `Removed ${name}.` };
  });
}

/** @param {import("./api.js").Job} job */
export function cancelJob({ id, cron, destinations }) {
  const facts = Object.entries({ To: destinations.join(", "), When: cron, Id: id });
  const text = `It fires no more. What it has already sent stays. ${FOR_GOOD}`;
  return ask({ title: "Remove the cron job?", facts, text, verb: "Remove", destroys: true }, async () => {
    await post("cancel", { id });
    return { text: "Removed the job." };
  });
}

/** @param {import("./api.js").Connection} connection */
export function drop({ id, address, user, client_id, unacknowledged }) {
  const facts = Object.entries({
    Client: client_id ?? "",
    Address: address,
    User: user ?? "",
    Holds: plural(unacknowledged, "message"),
  });
  const text =
    "What it holds is delivered again, and its open transactions roll back. Most clients reconnect by themselves.";
  return ask({ title: "Drop the connection?", facts, text, verb: "Drop", destroys: true }, async () => {
    const { freed } = await post("drop", { id });
    return { text: `Dropped ${client_id ?? address}, which freed ${plural(freed, "message")}.` };
  });
}

export function reload() {
  const text =
    "The broker reads its configuration file and certificates again, and drops the clients that have lost their rights. A bad file changes nothing.";
  return ask({ title: "Reload the settings?", text, verb: "Reload" }, async () => {
    const { needs_restart } = await post("reload", {});
    if (needs_restart.length === 0) return { text: "Reloaded the settings." };
    return {
      text: `Reloaded the settings, but these change only at a restart: ${needs_restart.join(", ")}.`,
      mood: "warn",
    };
  });
}

/** @param {string} xid @param {boolean} commit */
export function settle(xid, commit) {
  const verb = commit ? "Commit" : "Roll back";
  const text = `This decides ${xid} without its coordinator, which may have decided otherwise. ${FOR_GOOD}`;
  return ask({ title: `${verb} the transaction?`, text, verb, destroys: true }, async () => {
    await post("settle", { xid, commit });
    return { text: commit ? "Committed." : "Rolled back." };
  });
}

/** @returns {Promise<Outcome>} */
export async function compact() {
  const { freed_bytes } = await post("compact", {});
  if (freed_bytes > 0) return { text: `Compaction freed ${bytes(freed_bytes)}.` };
  return { text: "Compaction freed nothing: no segment has enough garbage to be worth copying.", mood: "warn" };
}

export function backUp() {
  const name = field("Name", "input", { required: true, value: "latest" });
  const text = "Writers carry on meanwhile. An earlier backup with this name is brought up to date.";
  return ask({ title: "Back up the store", text, verb: "Back up", fields: [name.element] }, async () => {
    await post("backup", { name: name.input.value });
    return { text: "" };
  });
}
