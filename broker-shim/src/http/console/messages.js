// The message browser. It holds still while it is read, and reloads after a change or when asked.

import { move, purge, retry } from "./actions.js";
import { call, url } from "./api.js";
import { button, empty, h, reason, show } from "./dom.js";
import { bytes, plural, time } from "./format.js";

const PAGE_MESSAGES = 25;
const SUMMARY_LETTERS = 200;
const HEX_BYTES = 512;

/**
 * @typedef {import("./api.js").Selection} Selection
 * @typedef {{ origin: string, subscriber: string | null, failures: number, reason: string }} Death
 * @typedef {{ id: string, timestamp_ms: number, expires_ms: number | null, priority: number, persistent: boolean,
 *   headers: [string, string][], dead_letter: Death | null, body_bytes: number, body?: string,
 *   body_base64?: string }} Intact
 * @typedef {Intact | { id: string, damage: string }} Entry
 */

/** @param {string} base64 */
function hexDump(base64) {
  const raw = atob(base64).slice(0, HEX_BYTES);
  const lines = [];
  for (let at = 0; at < raw.length; at += 16) {
    const part = raw.slice(at, at + 16);
    const digits = [...part].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${digits.padEnd(47)}  ${part.replace(/[^ -~]/g, ".")}`);
  }
  return lines.join("\n");
}

/** @param {Intact} message @param {Selection} source */
function particulars(message, { destination, subscriber }) {
  const { id, dead_letter: death, body } = message;
  const facts = [
    ["Id", id],
    ["Priority", String(message.priority)],
    ["Persistent", message.persistent ? "yes" : "no"],
    ["Expires", message.expires_ms && time(message.expires_ms)],
    ["Failed in", death && [death.origin, death.subscriber].filter(Boolean).join(" › ")],
    ["Because", death && `${death.reason} (${plural(death.failures, "failure")})`],
  ].flatMap(([name, value]) => (value ? [h("dt", "", String(name)), h("dd", "", String(value))] : []));
  const headers = message.headers.flatMap(([name, value]) => [h("dt", "header", name), h("dd", "", value)]);
  const isWhole = (body === undefined ? HEX_BYTES : new Blob([body]).size) >= message.body_bytes;
  const download = h("a", { href: url("api/body", { destination, subscriber, id }) }, "Download the body");
  const preview = h("pre", "", body ?? hexDump(message.body_base64 ?? ""));
  return [
    h("dl", "", ...facts, ...headers),
    h("div", "", preview, download, !isWhole && h("span", "quiet", " · only its start is shown")),
  ];
}

/** @param {Entry} entry @param {Selection} source @param {() => Promise<void>} reload */
function row(entry, source, reload) {
  const one = { ...source, ids: [entry.id] };
  const discard = acting("Discard", () => purge(one), reload, "danger");
  if ("damage" in entry) return h("div", "line", h("span", "preview bad", entry.damage), discard);
  const death = entry.dead_letter;
  const summary = h(
    "summary",
    "line",
    h("span", "quiet when", time(entry.timestamp_ms)),
    h(
      "code",
      entry.body ? "preview" : "preview faint",
      entry.body?.slice(0, SUMMARY_LETTERS) || (entry.body_bytes ? "binary" : "empty"),
    ),
    death && h("span", { className: "pill warn name", title: death.reason }, `${death.origin}: ${death.reason}`),
    h("span", "quiet size", bytes(entry.body_bytes)),
    death?.origin.startsWith("/queue/") && acting("Retry", () => retry(one), reload),
    acting("Move…", () => move(one), reload),
    discard,
  );
  return h("details", "", summary, h("div", "particulars", ...particulars(entry, source)));
}

/** @param {string} label @param {() => Promise<string | null>} action @param {() => Promise<void>} reload */
function acting(label, action, reload, className = "") {
  const act = async () => {
    const outcome = await action();
    if (outcome !== null) await reload();
    return outcome;
  };
  return button(label, act, className);
}

/** @param {Selection} source @param {boolean} holdsDeadLetters */
export function messages(source, holdsDeadLetters) {
  const [list, pager, bulk] = [h("div", "messages"), h("div", "pager"), h("div", "actions")];
  const search = h("input", {
    type: "search",
    ariaLabel: "Selector",
    placeholder: "Filter by header, such as region = 'eu'",
  });
  let latestRequest = 0;

  /** @param {string[]} starts Where this page and each earlier one starts. @param {string} [selector] */
  async function load(starts, selector) {
    const [request, selection] = [++latestRequest, { ...source, selector }];
    const reload = () => load(starts, selector);
    /** @type {{ messages: Entry[], next?: string | null, error?: string }} */
    const page = await call(url("api/messages", { ...selection, from: starts.at(-1), limit: PAGE_MESSAGES })).catch(
      (error) => ({ messages: [], error: reason(error) }),
    );
    if (request !== latestRequest) return;
    const { next, error } = page;
    const none = next ? "None so far: Next searches further." : "";
    list.replaceChildren(...page.messages.map((entry) => row(entry, source, reload)));
    if (page.messages.length === 0) list.append(error ? empty("Cannot browse", error) : empty("No messages", none));
    // These act on the selector that is in force, and not on what has been typed since.
    const all = selector ? "matching" : "all";
    bulk.replaceChildren();
    pager.replaceChildren();
    show(
      bulk,
      button("Refresh", reload),
      !error && holdsDeadLetters && acting(`Retry ${all}`, () => retry(selection), reload, "primary"),
      !error && acting(`Move ${all}…`, () => move(selection), reload),
      !error && acting(`Purge ${all}`, () => purge(selection), reload, "danger"),
    );
    show(
      pager,
      h("span", "quiet", `Page ${starts.length}, oldest first`),
      starts.length > 1 && button("Previous", () => load(starts.slice(0, -1), selector)),
      next && button("Next", () => load([...starts, next], selector)),
    );
  }

  search.onchange = () => load(["0"], search.value.trim() || undefined);
  load(["0"]);
  return h("section", "card", h("div", "toolbar", search, bulk), list, pager);
}
