// One message in a list: a line with its actions, which opens to show its headers and body.

import { move, purge, retry } from "./actions.js";
import { request, url } from "./api.js";
import { button, focus, h, show } from "./dom.js";
import { bytes, count, indentJson, plural, span, time } from "./format.js";

const SUMMARY_CHARACTERS = 200;
const HEX_BYTES = 512;
/** A browser takes many seconds to lay out more text than this. */
const MAX_SHOWN_BYTES = 8 << 20;

/**
 * @typedef {import("./api.js").Selection} Selection
 * @typedef {{ origin: string, subscriber: string | null, failures: number, reason: string }} DeadLetter
 * @typedef {{ due_ms: number, repeats: number | null, period_ms: number }} Schedule
 * @typedef {{ id: string, timestamp_ms: number, expires_ms: number | null, priority: number, persistent: boolean,
 *   in_flight: boolean, headers: [string, string][], dead_letter: DeadLetter | null, schedule?: Schedule,
 *   body_bytes: number, body?: string, body_base64?: string }} Intact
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

/** Following a link would replace the console with an error if the message had gone. @param {string} path */
async function download(path) {
  const response = await request(path);
  const [, name] = /filename="(.*)"/.exec(response.headers.get("content-disposition") ?? "") ?? [];
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @param {Intact} message @param {Selection} source */
function bodyOf({ id, body, body_base64, body_bytes }, { destination, subscriber, delayed }) {
  const path = url("api/body", { destination, subscriber, delayed, id });
  const [text, note] = [h("pre", { tabIndex: 0 }), h("span", "quiet")];
  /** @param {string} whole */
  function showWhole(whole) {
    const formatted = indentJson(whole);
    show(text, formatted ?? whole);
    show(note, formatted && "JSON, formatted");
  }
  const more = button("Show all", async () => {
    showWhole(await (await request(path)).text());
    more.remove();
    focus(text);
  });
  const shownBytes = body === undefined ? HEX_BYTES : new Blob([body]).size;
  const isCut = shownBytes < body_bytes;
  if (body !== undefined && !isCut) showWhole(body);
  else show(text, body ?? hexDump(body_base64 ?? ""));
  if (isCut) show(note, `The first ${bytes(shownBytes)} of ${bytes(body_bytes)}`);
  const canShowMore = isCut && body !== undefined && body_bytes <= MAX_SHOWN_BYTES;
  return h(
    "div",
    "",
    text,
    h(
      "div",
      "pager",
      note,
      canShowMore && more,
      button("Download", () => download(path)),
    ),
  );
}

/** @param {Schedule} schedule */
function repeatsOf({ repeats, period_ms }) {
  return repeats !== 0 && `every ${span(period_ms)}, ${repeats === null ? "for ever" : `${count(repeats)} more times`}`;
}

/** @param {Intact} message */
function factsOf(message) {
  const { dead_letter: dead, schedule } = message;
  const facts = Object.entries({
    Id: message.id,
    Sent: time(message.timestamp_ms),
    Due: schedule && time(schedule.due_ms),
    Repeats: schedule && repeatsOf(schedule),
    Expires: message.expires_ms && time(message.expires_ms),
    Priority: String(message.priority),
    Persistent: message.persistent ? "yes" : "no",
    "Failed in": dead && [dead.origin, dead.subscriber].filter(Boolean).join(" › "),
    Because: dead && `${dead.reason} (${plural(dead.failures, "failure")})`,
  }).flatMap(([name, value]) => (value ? [h("dt", "", name), h("dd", "", String(value))] : []));
  const headers = message.headers.flatMap(([name, value]) => [h("dt", "header", name), h("dd", "", value)]);
  return h("dl", "", ...facts, ...headers);
}

/** @param {Entry} entry @param {Selection} source @param {() => void} onGone */
export function messageRow(entry, source, onGone) {
  const { destination, subscriber, delayed } = source;
  const listed = { selection: { destination, subscriber, delayed, ids: [entry.id] }, count: 1 };

  /** @param {string} label @param {typeof purge | typeof retry} action */
  function acting(label, action, className = "") {
    const act = async () => {
      const outcome = await action(listed);
      if (outcome?.left !== 0) return outcome;
      // The row keeps its room, so that no other message moves under the pointer.
      const note = h("div", { className: `line gone ${outcome.mood}`, tabIndex: -1, role: "status" }, outcome.text);
      note.style.height = `${row.getBoundingClientRect().height}px`;
      row.replaceWith(note);
      focus(note);
      onGone();
    };
    return button(label, act, className);
  }

  const discard = acting("Discard", purge, "danger");
  const row = "damage" in entry ? h("div", "line", h("span", "preview bad", entry.damage), discard) : details(entry);
  return row;

  /** @param {Intact} message */
  function details(message) {
    const { dead_letter: dead, schedule, body, body_bytes } = message;
    const summary = h(
      "summary",
      "line",
      h("span", "quiet when", schedule ? `due ${time(schedule.due_ms)}` : time(message.timestamp_ms)),
      h(
        "code",
        body ? "preview" : "preview faint",
        body?.slice(0, SUMMARY_CHARACTERS) || (body_bytes ? "binary" : "empty"),
      ),
      message.in_flight && h("span", "pill good", "held by a consumer"),
      schedule && repeatsOf(schedule) && h("span", "pill", "repeats"),
      dead && h("span", { className: "pill warn", title: dead.reason }, `${dead.origin}: ${dead.reason}`),
      h("span", "quiet size", bytes(body_bytes)),
      h(
        "span",
        "actions",
        dead?.origin.startsWith("/queue/") && !delayed && acting("Retry", retry),
        !delayed && acting("Move…", move),
        discard,
      ),
    );
    return h("details", "", summary, h("div", "particulars", factsOf(message), bodyOf(message, source)));
  }
}
