// The first page: how the broker is doing now.

import { reload, settle } from "./actions.js";
import { deadLetterQueues } from "./api.js";
import { destinationTable, hiddenNotice } from "./destinations.js";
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
    plot({ title: "Messages, 10 s average", format: rate, least: 10 }, [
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

/** @param {() => boolean} mayDecide */
function inDoubtTable(mayDecide) {
  /** @type {import("./table.js").Column<import("./api.js").InDoubt>[]} */
  const columns = [
    { title: "Id", className: "wide", cell: ({ xid }) => h("code", { className: "name", title: xid }, xid) },
    figure("Sends", (row) => row.sends),
    figure("Other steps", (row) => row.other_steps),
    figure("On disk", (row) => row.live_bytes, bytes),
    {
      title: "",
      cell: ({ xid }) =>
        mayDecide() &&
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
  const { destinations, time_ms, hidden } = known.report;
  const waiting = destinations.filter(({ oldest_ms }) => oldest_ms !== null);
  const oldest = waiting.reduce((a, b) => (Number(b.oldest_ms) < Number(a.oldest_ms) ? b : a), waiting[0]);
  const dead = sum(deadLetterQueues(known), (queue) => queue.messages) + hidden.dead_letters;
  const [messages, size] = [sum(destinations, (found) => found.messages), sum(destinations, (found) => found.bytes)];
  const consumers = plural(
    sum(destinations, (found) => found.consumers),
    "consumer",
  );
  const isPartial = hidden.messages > 0;
  return [
    tile(
      "Waiting",
      count(messages + hidden.messages),
      isPartial
        ? `${count(hidden.messages)} of them hidden from you`
        : `${bytes(size)} in ${plural(waiting.length, "destination")}`,
    ),
    tile(
      isPartial ? "Oldest that you may see" : "Oldest message",
      age(oldest?.oldest_ms ?? null, time_ms),
      oldest?.label,
    ),
    tile("Connections", count(known.status.connections), hidden.destinations > 0 ? "" : consumers),
    tile("Dead letters", count(dead), dead > 0 ? "to retry or discard" : "", dead > 0 ? "warn" : ""),
  ];
}

/** @param {import("./api.js").Report} report */
function noBacklog({ destinations, hidden }) {
  if (hidden.messages > 0) return empty("None that you may see");
  const delayed = sum(destinations, (found) => found.delayed);
  if (delayed > 0) return empty("Nothing is due yet", `${plural(delayed, "delayed message")} will follow.`);
  return empty("Nothing is waiting", "Messages show here from when they are sent until they are acknowledged.");
}

/** @param {URLSearchParams} _query @param {import("./api.js").Known} first @returns {import("./api.js").View} */
export function overview(_query, first) {
  const [figures, charts, inDoubt, longest] = [
    h("div", "tiles"),
    plots(),
    inDoubtTable(() => first.status.operator),
    destinationTable(),
  ];
  const doubts = card("Transactions in doubt", inDoubt.element);
  const [none, notice, footer] = [h("div"), h("div"), h("div", "pager")];
  const grid = h("div", "plots", ...charts.map(({ element }) => element));
  return {
    element: h("div", "stack", notice, figures, doubts, grid, card("Longest backlogs", longest.element, none), footer),
    update(known) {
      const { report, history, status } = known;
      const waiting = report.destinations
        .filter(({ messages }) => messages > 0)
        .sort((a, b) => b.messages - a.messages);
      show(figures, ...tiles(known));
      charts.forEach((chart) => chart.update(history));
      inDoubt.update(report.in_doubt);
      longest.update(waiting.slice(0, LONGEST_BACKLOGS), report.time_ms);
      doubts.hidden = report.in_doubt.length === 0;
      show(notice, hiddenNotice(report));
      show(
        footer,
        h("span", "quiet", `stowlog ${status.version} on ${status.io}`),
        status.operator && button("Reload the settings…", reload),
      );
      show(none, waiting.length === 0 && noBacklog(report));
    },
  };
}
