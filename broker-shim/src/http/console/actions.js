// Everything that the console can change, and what it asks first.

import { call } from "./api.js";
import { ask, h } from "./dom.js";
import { bytes, plural } from "./format.js";

/** @typedef {import("./api.js").Selection} Selection */

const FOR_GOOD = "This cannot be undone.";

/** @param {string} route @param {object} request */
async function change(route, request) {
  try {
    return await call(`api/${route}`, request);
  } finally {
    // Even one that failed may have done part of its work.
    dispatchEvent(new Event("changed"));
  }
}

/** @param {Selection} selection */
function describe({ destination, subscriber, selector, ids }) {
  const which = ids ? plural(ids.length, "message") : "every message";
  const where = subscriber ? `that ${subscriber} awaits on ${destination}` : `in ${destination}`;
  return `${which} ${where}${selector && !ids ? ` where ${selector}` : ""}`;
}

/** @param {string} label @param {Partial<HTMLInputElement>} properties */
function field(label, properties) {
  const input = h("input", { spellcheck: false, ...properties });
  return { input, element: h("label", "", label, input) };
}

/** @param {Selection} selection */
export async function purge(selection) {
  const verb = selection.ids ? "Discard" : "Purge";
  const text = `This removes ${describe(selection)}. ${FOR_GOOD}`;
  if (!(await ask({ title: `${verb} messages?`, text, verb, destroys: true }))) return null;
  return `Removed ${plural((await change("purge", selection)).purged, "message")}.`;
}

/** @param {Selection} from */
export async function move(from) {
  const into = field("Into the queue", { required: true, placeholder: "/queue/parked" });
  const text = `This moves ${describe(from)}, except any that a consumer has.`;
  if (!(await ask({ title: "Move messages", text, verb: "Move", fields: [into.element] }))) return null;
  return `Moved ${plural((await change("move", { from, into: into.input.value })).moved, "message")}.`;
}

/** @param {Selection} selection */
export async function retry(selection) {
  const text = `This sends ${describe(selection)} back to the queue where it failed.`;
  if (!selection.ids && !(await ask({ title: "Retry dead letters?", text, verb: "Retry" }))) return null;
  const { moved, left } = await change("retry", selection);
  const rest = ` Left ${plural(left, "message")}: in use, or from no queue that you can send to.`;
  return `Retried ${plural(moved, "message")}.${left > 0 ? rest : ""}`;
}

/** @param {string} destination */
export async function replay(destination) {
  const [since, until] = ["Sent from", "Sent before"].map((label) => field(label, { type: "datetime-local" }));
  const into = field("Into the queue", { required: true, placeholder: "/queue/redo" });
  const text = `This sends again the consumed messages that ${destination} has retained. Leave a time empty for no limit.`;
  const fields = [since, until, into].map(({ element }) => element);
  if (!(await ask({ title: "Replay messages", text, verb: "Replay", fields }))) return null;
  const [since_ms, until_ms] = [since, until].map(({ input }) => (input.value ? Date.parse(input.value) : null));
  const { replayed } = await change("replay", { destination, into: into.input.value, since_ms, until_ms });
  return `Replayed ${plural(replayed, "message")}.`;
}

/** @param {string} destination */
export async function remove(destination) {
  const text = `This deletes ${destination} with its messages and subscribers, and disconnects its consumers. ${FOR_GOOD}`;
  if (!(await ask({ title: "Delete the destination?", text, verb: "Delete", destroys: true }))) return null;
  await change("delete", { destination });
  location.hash = "#/destinations";
  return `Deleted ${destination}.`;
}

/** @param {string} destination @param {string} subscriber */
export async function unsubscribe(destination, subscriber) {
  const text = `${subscriber} loses its backlog on ${destination}, and nothing more is kept for it. ${FOR_GOOD}`;
  if (!(await ask({ title: "Remove the subscriber?", text, verb: "Remove", destroys: true }))) return null;
  await change("unsubscribe", { destination, subscriber });
  return `Removed ${subscriber}.`;
}

/** @param {string} xid @param {boolean} commit */
export async function settle(xid, commit) {
  const verb = commit ? "Commit" : "Roll back";
  const text = `This decides ${xid} without its coordinator, which may have decided otherwise. ${FOR_GOOD}`;
  if (!(await ask({ title: `${verb} the transaction?`, text, verb, destroys: true }))) return null;
  await change("settle", { xid, commit });
  return commit ? "Committed." : "Rolled back.";
}

export async function compact() {
  return `Compaction freed ${bytes((await change("compact", {})).freed_bytes)}.`;
}

export async function backUp() {
  const name = field("Name", { required: true, value: "latest" });
  const text = "Writers carry on meanwhile. An earlier backup with this name is brought up to date.";
  if (await ask({ title: "Back up the store", text, verb: "Back up", fields: [name.element] })) {
    await change("backup", { name: name.input.value });
  }
}
