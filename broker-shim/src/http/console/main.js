// Polls the broker while the page can be seen, and shows the view that the address names.

import { call, deadLetterQueues, nextReport } from "./api.js";
import { deadLetters, destination } from "./destination.js";
import { destinations } from "./destinations.js";
import { disk } from "./disk.js";
import { byId, h, reason, show } from "./dom.js";
import { count, span, sum } from "./format.js";
import { overview } from "./overview.js";

const POLL_MILLIS = 1000;
/** So that watching a store with many destinations costs it little. */
const REPORT_REST_FACTOR = 10;
const MAX_REST_MILLIS = 30_000;
const HISTORY_SAMPLES = 600;

/**
 * @typedef {import("./api.js").Known} Known
 * @typedef {import("./api.js").View} View
 */

/** @type {Map<string, (query: URLSearchParams, known: Known) => View>} */
const VIEWS = new Map(
  Object.entries({
    "#/destinations": destinations,
    "#/destination": destination,
    "#/dead-letters": deadLetters,
    "#/disk": disk,
  }),
);

/** @type {import("./api.js").Sample[]} */
let history = [];
/** @type {import("./api.js").Report | undefined} */
let report;
/** @type {View | undefined} */
let view;
/** @type {Map<unknown, string>} Why each poll that is failing does so. */
const troubles = new Map();

function draw() {
  const [trouble, status] = [troubles.values().next().value, history.at(-1)];
  show(byId("trouble"), trouble && `${trouble.replace(/\.$/, "")}. What is shown may be out of date.`);
  show(byId("health"), trouble ? "Not healthy" : "Healthy");
  byId("health").className = `pill ${trouble ? "bad" : "good"}`;
  if (!status || !report) return;

  const [known, [path, query]] = [{ status, report, history }, location.hash.split(/\?(.*)/s)];
  const current = VIEWS.has(path) ? path.replace(/^#\/destination$/, "$&s") : "#/";
  /** @param {string} href @param {string} name */
  const tab = (href, name, number = 0, mood = "") =>
    h(
      "a",
      { href, ariaCurrent: href === current ? "page" : null },
      name,
      number > 0 && h("span", `pill ${mood}`, count(number)),
    );
  show(
    byId("tabs"),
    tab("#/", "Overview"),
    tab("#/destinations", "Destinations", report.destinations.length),
    tab(
      "#/dead-letters",
      "Dead letters",
      sum(deadLetterQueues(known), (queue) => queue.messages),
      "warn",
    ),
    tab("#/disk", "Disk"),
  );
  show(
    byId("about"),
    [status.user, `v${status.version}`, status.io, `up ${span(status.uptime_ms)}`].filter(Boolean).join(" · "),
  );
  if (!view) {
    view = (VIEWS.get(path) ?? overview)(new URLSearchParams(query), known);
    byId("page").replaceChildren(view.element);
  }
  view.update(known);
}

/**
 * Repeats `step`, one at a time, and sooner after a change or when the page comes back into sight.
 * @param {() => Promise<unknown>} step
 * @param {number} [restFactor] It rests at least this many times as long as it took.
 */
async function poll(step, restFactor = 0) {
  let wake = () => {};
  addEventListener("changed", () => wake());
  document.addEventListener("visibilitychange", () => wake());
  for (;;) {
    const [woken, began] = [new Promise((resolve) => (wake = () => resolve(null))), performance.now()];
    if (!document.hidden) {
      await step().then(
        () => troubles.delete(step),
        (error) => troubles.set(step, reason(error)),
      );
      requestAnimationFrame(draw);
    }
    const rest = Math.min(MAX_REST_MILLIS, restFactor * (performance.now() - began));
    const timer = setTimeout(wake, Math.max(POLL_MILLIS, rest));
    await woken;
    clearTimeout(timer);
  }
}

poll(() => call("healthz"));
poll(async () => (report = await nextReport(report)), REPORT_REST_FACTOR);
poll(async () => {
  const status = { ...(await call("api/status")), disk_bytes: report?.disk.total_bytes ?? null };
  // The counters start again when the broker does.
  const hasRestarted = status.uptime_ms < (history.at(-1)?.uptime_ms ?? 0);
  history = hasRestarted ? [status] : [...history.slice(-HISTORY_SAMPLES), status];
});

addEventListener("hashchange", () => {
  view = undefined;
  draw();
  scrollTo(0, 0);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  byId("page").querySelector("input")?.focus();
});
