// Fetches the report of all destinations, and adds each one's label and trend.

import { get } from "./api.js";

/** A trend is the net change over about this long. One second would show only whole messages. */
const WINDOW_MILLIS = 30_000;
const MIN_WINDOW_MILLIS = 9000;
/** A report from before a longer pause in polling says nothing about the present. */
const MAX_WINDOW_MILLIS = 90_000;
const KEEP_EVERY_MILLIS = 3000;

/** @type {{ time_ms: number, depths: Map<string, number> }[]} Oldest first. */
let earlier = [];

export async function nextReport() {
  /** @type {import("./api.js").Report} */
  const report = await get("api/report");
  const age = (/** @type {{ time_ms: number }} */ { time_ms }) => report.time_ms - time_ms;
  earlier = earlier.filter((sample) => age(sample) >= 0 && age(sample) <= MAX_WINDOW_MILLIS);
  while (earlier[1] && age(earlier[1]) >= WINDOW_MILLIS) earlier.shift();
  const base = earlier[0] && age(earlier[0]) >= MIN_WINDOW_MILLIS ? earlier[0] : null;
  for (const destination of report.destinations) {
    const { name, topic, temporary, messages } = destination;
    destination.label = `/${temporary ? "remote-temp-" : ""}${topic ? "topic" : "queue"}/${name}`;
    destination.trend = base && (1000 * (messages - (base.depths.get(destination.label) ?? 0))) / age(base);
  }
  if (earlier.every((sample) => age(sample) >= KEEP_EVERY_MILLIS)) {
    const depths = new Map(report.destinations.map(({ label, messages }) => [label, messages]));
    earlier.push({ time_ms: report.time_ms, depths });
  }
  return report;
}
