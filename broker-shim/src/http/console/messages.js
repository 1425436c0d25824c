// The message browser. It lists the messages that were there at one moment, and acts on no others.

import { move, purge, retry } from "./actions.js";
import { get, statusOf } from "./api.js";
import { button, card, empty, focus, h, pager, reason, show } from "./dom.js";
import { filter } from "./filter.js";
import { count, plural, sentence } from "./format.js";
import { messageRow } from "./message.js";

const PAGE_MESSAGES = 25;
/** Without a filter, origins and reasons are gathered in at most this many requests of a second each. */
const MAX_FACET_REQUESTS = 5;

/**
 * @typedef {import("./api.js").Selection} Selection
 * @typedef {object} Listing
 * @property {string} key The filter that it was made with.
 * @property {Selection} selection Its `before` is set by the first answer, and shuts out later messages.
 * @property {Date} made
 * @property {string[]} starts Where the page in sight starts, and each earlier one.
 * @property {string | null} next
 * @property {number | null} count Null until it is known.
 * @property {number} searched
 * @property {boolean} isLoading
 * @property {boolean} hasNewer
 * @property {string} [checkedTo] Where the search for newer messages goes on.
 * @property {unknown} error
 */

/** @param {Selection} source @param {URLSearchParams} query @param {boolean} holdsDeadLetters */
export function messages(source, query, holdsDeadLetters) {
  const controls = filter(query, holdsDeadLetters, { onEdit: draw, onApply: () => isEdited() && refresh() });
  const [rows, state] = [h("div", "messages"), h("span", { className: "state", role: "status" })];
  const pages = pager(turn);
  const bulk = [
    ...(holdsDeadLetters ? [bulkButton("Retry", "", retry, "primary")] : []),
    ...(source.delayed ? [] : [bulkButton("Move", "…", move)]),
    bulkButton("Purge", "", purge, "danger"),
  ];
  const actions = h("div", "actions", button("Refresh", refresh), ...bulk.map(({ element }) => element));
  const element = card("", h("div", "toolbar", controls.element, actions), state, controls.hint, rows, pages.element);
  /** @type {Listing} */
  let listing;
  /** @type {Promise<void>} Resolves when the listing has been counted, or has failed. */
  let counted;
  let isChecking = false;

  const isEdited = () => JSON.stringify(controls.value()) !== listing.key;
  const isFiltered = () => Object.values(controls.value()).some(Boolean);
  /** @param {Listing} own */
  const isCurrent = (own) => own === listing && element.isConnected;

  /** @param {string} verb @param {string} suffix @param {typeof purge | typeof retry} action */
  function bulkButton(verb, suffix, action, className = "") {
    const act = async () => {
      if (isEdited()) refresh();
      const own = listing;
      await counted;
      if (!isCurrent(own) || isEdited() || own.error || !own.count) return null;
      const outcome = await action({ selection: own.selection, count: own.count });
      if (outcome && isCurrent(own)) refresh();
      return outcome;
    };
    return {
      element: button(verb, act, className),
      label: () => `${verb} ${isFiltered() ? "matching" : "all"}${suffix}`,
    };
  }

  function draw() {
    const { count: found, searched, isLoading, error, hasNewer, made, starts, next } = listing;
    const isBusy = !error && (isLoading || found === null);
    const amount = plural(found ?? 0, source.delayed ? "delayed message" : "message");
    const text = isBusy
      ? `Searching…${searched > 0 ? ` ${count(searched)} looked at` : ""}`
      : `${amount}${isFiltered() ? " matching" : ""} at ${made.toLocaleTimeString()}, oldest first`;
    show(
      state,
      isEdited() ? "Press Enter to apply the filter." : !error && text,
      hasNewer && h("span", "pill good", "More have arrived"),
    );
    rows.ariaBusy = isLoading || isEdited() ? "true" : null;
    for (const { element, label } of bulk) {
      show(element, label());
      element.ariaDisabled = !isEdited() && (error || found === 0) ? "true" : null;
    }
    pages.update(`Page ${starts.length}`, starts.length > 1, isLoading ? !pages.element.hidden : next !== null);
  }

  /** @param {Node[]} children */
  function fill(...children) {
    if (rows.contains(document.activeElement)) focus(element);
    rows.replaceChildren(...children);
  }

  /** Each request searches for a second at most, so a page may take several. @param {Listing} own */
  async function loadPage(own) {
    /** @type {import("./message.js").Entry[]} */
    const entries = [];
    let from = own.starts.at(-1) ?? null;
    own.isLoading = true;
    draw();
    while (from !== null && entries.length < PAGE_MESSAGES) {
      const page = await get("api/messages", { ...own.selection, from, limit: PAGE_MESSAGES - entries.length });
      if (!isCurrent(own)) return;
      if (!own.selection.before) [own.selection.before, own.count] = [page.before, page.total];
      entries.push(...page.messages);
      from = page.next;
      if (own.count === null) own.searched += page.searched;
      draw();
    }
    [own.next, own.isLoading] = [from, false];
    if (own.starts.length === 1 && from === null) own.count = entries.length;
    const onGone = () => {
      own.count &&= own.count - 1;
      draw();
    };
    fill(...entries.map((entry) => messageRow(entry, source, onGone)));
    const none = own.starts[1] ? "No more" : holdsDeadLetters ? "No dead letters" : "No messages";
    if (entries.length === 0) fill(empty(isFiltered() && !own.starts[1] ? "No message matches" : none));
    draw();
  }

  /** @param {Listing} own */
  async function loadCount(own) {
    const [origins, reasons] = [new Map(), new Map()];
    let [from, found, requests] = ["0", 0, 0];
    own.searched = 0;
    while (from && isCurrent(own) && (own.count === null || (holdsDeadLetters && requests++ < MAX_FACET_REQUESTS))) {
      const part = await get("api/count", { ...own.selection, from });
      if (!isCurrent(own)) return;
      [from, found, own.searched] = [part.next, found + part.count, own.searched + part.searched];
      for (const [totals, counts] of [
        [origins, part.origins],
        [reasons, part.reasons],
      ]) {
        Object.entries(counts).forEach(([name, number]) => totals.set(name, (totals.get(name) ?? 0) + number));
      }
      if (!from) own.count ??= found;
      controls.origin.offer(origins, !from);
      controls.reason.offer(reasons, !from);
      draw();
    }
  }

  /** @param {Listing} own @param {unknown} error */
  function fail(own, error) {
    if (own !== listing) return;
    [own.error, own.isLoading] = [error, false];
    fill(empty("Cannot list the messages", sentence(reason(error))));
    draw();
  }

  function refresh() {
    const [key, selection] = [JSON.stringify(controls.value()), { ...source, ...controls.value() }];
    const unknown = { next: null, count: null, searched: 0, isLoading: true, hasNewer: false, error: null };
    const own = (listing = { key, selection, made: new Date(), starts: ["0"], ...unknown });
    controls.commit();
    counted = loadPage(own)
      .then(() => {
        const counting = loadCount(own).catch((error) => fail(own, error));
        return own.count === null ? counting : undefined;
      })
      .catch((error) => fail(own, error));
  }

  /** @param {number} step */
  function turn(step) {
    const own = listing;
    if (own.isLoading) return;
    own.starts = step > 0 && own.next ? [...own.starts, own.next] : own.starts.slice(0, -1);
    loadPage(own).catch((error) => fail(own, error));
  }

  /** Recovers from an outage, and looks for newer messages. They join by themselves only an empty list. */
  async function update() {
    const own = listing;
    if (own.isLoading || own.hasNewer || isEdited() || isChecking) return;
    if (own.error) return statusOf(own.error) === 400 ? undefined : refresh();
    isChecking = true;
    const query = { ...own.selection, before: undefined, from: own.checkedTo ?? own.selection.before, limit: 1 };
    const newer = await get("api/messages", query).catch(() => null);
    isChecking = false;
    if (!newer || !isCurrent(own)) return;
    own.checkedTo = newer.next ?? newer.before;
    own.hasNewer = newer.messages.length > 0;
    if (own.hasNewer && rows.querySelector(".empty") && !isEdited()) refresh();
    else draw();
  }

  refresh();
  return { element, update };
}
