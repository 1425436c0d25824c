// The first page: how the broker is doing now.

import { settle } from "./actions.js";
import { deadLetterQueues } from "./api.js";
import { destinationTable } from "./destinations.js";
import { button, card, empty, h, show, tile } from "./dom.js";
import { age, bytes, count, micros, plural, rate, sum } from "./format.js";
import { plot } from "./plot.js";
import { figure, table } from "./table.js";

const LONGEST_BACKLOGS = 6;

/** @param {"received" | "delivered"} counter @returns {import("./plot.js").Series["value"]} */
const perSecond = (counter) => (now, before) =>
  (1000 * (now[counter] - before[counter])) / Math.max(1, now.uptime_ms - before.uptime_ms);

/**
 * A quantile of the latencies between two samples, interpolated within its bucket.
 * @param {number} share
 * @returns {import("./plot.js").Series["value"]}
 */
const quantile = (share) => (now, before) => {
  const counts = now.latency_counts.map((total, bucket) => total - before.latency_counts[bucket]);
  let rank = share * sum(counts, Number);
  for (const [bucket, inBucket] of counts.entries()) {
    const low = now.latency_bounds_us[bucket - 1] ?? 0;
    if (inBucket > 0 && rank <= inBucket)
      return low + (((now.latency_bounds_us[bucket] ?? low) - low) * rank) / inBucket;
    rank -= inBucket;
  }
  return null;
};

function plots() {
  const inBytes = { format: bytes, least: 1 << 20, isBinary: true };
  return [
    plot({ title: "Messages", format: rate, least: 10 }, [
      { name: "In", value: perSecond("received") },
      { name: "Out", value: perSecond("delivered") },
    ]),
    plot({ title: "Time to confirm", format: micros, least: 1000 }, [
      { name: "Median", value: quantile(0.5) },
      { name: "99th percentile", value: quantile(0.99) },
    ]),
    plot({ title: "Memory", ...inBytes }, [
      { name: "Resident", value: (now) => now.resident_bytes },
      { name: "Store's budget", value: (now) => now.memory_budget_bytes, isLimit: true },
    ]),
    plot({ title: "Disk", ...inBytes }, [
      { name: "Files", value: (now) => now.disk_bytes },
      { name: "Limit", value: (now) => now.max_disk_bytes, isLimit: true },
    ]),
  ];
}

function inDoubtTable() {
  /** @type {import("./table.js").Column<import("./api.js").InDoubt>[]} */
  const columns = [
    { title: "Id", className: "wide", cell: ({ xid }) => h("code", { className: "name", title: xid }, xid) },
    figure("Sends", (row) => row.sends),
    figure("Other steps", (row) => row.other_steps),
    figure("On disk", (row) => row.live_bytes, bytes),
    {
      title: "",
      cell: ({ xid }) =>
        h(
          "div",
          "actions",
          button("Commit", () => settle(xid, true)),
          button("Roll back", () => settle(xid, false), "danger"),
        ),
    },
  ];
  return table({ columns, key: (row) => row.xid, sortBy: "Sends", pageRows: 10 });
}

/** @param {import("./api.js").Known} known */
function tiles(known) {
  const { destinations, time_ms } = known.report;
  const waiting = destinations.filter(({ oldest_ms }) => oldest_ms !== null);
  const oldest = waiting.reduce((a, b) => (Number(b.oldest_ms) < Number(a.oldest_ms) ? b : a), waiting[0]);
  const dead = sum(deadLetterQueues(known), (queue) => queue.messages);
  const [messages, size] = [sum(destinations, (found) => found.messages), sum(destinations, (found) => found.bytes)];
  return [
    tile("Waiting", count(messages), `${bytes(size)} in ${plural(waiting.length, "destination")}`),
    tile("Oldest message", age(oldest?.oldest_ms ?? null, time_ms), oldest?.label),
    tile(
      "Connections",
      count(known.status.connections),
      plural(
        sum(destinations, (found) => found.consumers),
        "consumer",
      ),
    ),
    tile("Dead letters", count(dead), dead > 0 ? "to retry or discard" : "", dead > 0 ? "warn" : ""),
  ];
}

/** @returns {import("./api.js").View} */
export function overview() {
  const [figures, charts, inDoubt, longest] = [h("div", "tiles"), plots(), inDoubtTable(), destinationTable()];
  const doubts = card("Transactions in doubt", inDoubt.element);
  const none = empty("Nothing is waiting", "Try: seq 1000 | stowlog send /queue/jobs --broker 127.0.0.1:61613");
  const grid = h("div", "plots", ...charts.map(({ element }) => element));
  return {
    element: h("div", "stack", figures, doubts, grid, card("Longest backlogs", longest.element, none)),
    update(known) {
      const { report, history } = known;
      const waiting = report.destinations
        .filter(({ messages }) => messages > 0)
        .sort((a, b) => b.messages - a.messages);
      show(figures, ...tiles(known));
      charts.forEach((chart) => chart.update(history));
      inDoubt.update(report.in_doubt);
      longest.update(waiting.slice(0, LONGEST_BACKLOGS), report.time_ms);
      [doubts.hidden, none.hidden] = [report.in_doubt.length === 0, waiting.length > 0];
    },
  };
}
