// What holds the disk, and the ways to free it or copy it.

import { backUp, compact } from "./actions.js";
import { get } from "./api.js";
import { hiddenNotice } from "./destinations.js";
import { bar, button, card, empty, h, link, reason, show } from "./dom.js";
import { bytes, time } from "./format.js";
import { figure, gauge, table } from "./table.js";

const PARTS = /** @type {const} */ ([
  ["live_bytes", "Live", "messages that are still needed"],
  ["reclaimable_bytes", "Reclaimable", "consumed, not yet compacted"],
  ["index_bytes", "Index", "where each message is"],
  ["spill_bytes", "Spill", "non-persistent messages"],
  ["spare_bytes", "Spare", "set aside for future writes"],
]);

/**
 * @typedef {import("./api.js").Destination} Destination
 * @typedef {{ name: string, started_ms: number } & ({ state: "running", done_bytes: number, total_bytes: number }
 *   | { state: "done", copied_bytes: number, unchanged_bytes: number } | { state: "failed", error: string })} Backup
 */

/** @param {Destination} destination */
function cause({ label, topic, subscribers, retained_bytes, live_bytes, delayed, messages, consumers, paused }) {
  const slowest = subscribers.reduce((a, b) => (b.live_bytes > a.live_bytes ? b : a), subscribers[0]);
  if (retained_bytes > live_bytes / 2) return "retained for replay";
  if (paused) return "paused";
  if (delayed > messages) return "delayed messages";
  if (!topic || !slowest?.name) return consumers > 0 ? "consumers are behind" : "no consumer";
  return h("span", "name", link(label, slowest.name), slowest.consumers > 0 ? " is behind" : " is away");
}

/** @param {Backup | null} backup */
function progress(backup) {
  if (!backup) return [h("p", "quiet", "None has been made since the broker started.")];
  const begun = `“${backup.name}”, begun ${time(backup.started_ms)}`;
  if (backup.state === "failed") return [h("p", "bad", `${begun}, failed: ${backup.error}`)];
  if (backup.state === "running")
    return [h("p", "", begun), h("div", "parts", bar(backup.done_bytes / backup.total_bytes))];
  return [
    h(
      "p",
      "",
      `${begun}, is complete: ${bytes(backup.copied_bytes)} copied, ${bytes(backup.unchanged_bytes)} unchanged.`,
    ),
  ];
}

/** @param {URLSearchParams} _query @param {import("./api.js").Known} first @returns {import("./api.js").View} */
export function disk(_query, { status: { operator, can_back_up } }) {
  /** @type {import("./table.js").Column<Destination>[]} */
  const columns = [
    { title: "Name", className: "wide", value: (row) => row.label, cell: (row) => link(row.label) },
    { title: "Why", className: "cause", cell: cause },
    figure("Live", (row) => row.live_bytes, bytes),
    figure("Reclaimable", (row) => row.reclaimable_bytes, bytes),
    gauge("Holds", (row) => row.live_bytes + row.reclaimable_bytes, bytes),
  ];
  const holders = table({ columns, key: (row) => row.label, sortBy: "Holds", pageRows: 15 });
  const [title, parts, legend, none, notice] = [h("h1"), h("div", "parts"), h("div", "breakdown"), h("div"), h("div")];
  const backup = h("div", "", h("p", "quiet", "To make backups from here, set “backups” in the configuration file."));
  const actions = h(
    "div",
    "actions",
    can_back_up && button("Back up…", backUp),
    operator && button("Compact now", compact),
  );
  return {
    element: h(
      "div",
      "stack",
      h("div", "heading", title, actions),
      h("section", "card", parts, legend),
      operator && card("Backup", backup),
      card("What holds the disk", notice, holders.element, none),
    ),
    update({ report, status }) {
      const { total_bytes } = report.disk;
      show(
        title,
        `${bytes(total_bytes)} on disk`,
        !!status.max_disk_bytes && h("span", "quiet", `of ${bytes(status.max_disk_bytes)}`),
      );
      show(parts, ...PARTS.map(([part], at) => bar(report.disk[part] / total_bytes, `series-${at}`)));
      const keys = PARTS.map(([part, name, meaning], at) =>
        h(
          "div",
          "",
          h("span", `key series-${at}`, name),
          h("strong", "", bytes(report.disk[part])),
          h("span", "quiet", meaning),
        ),
      );
      show(legend, ...keys);
      const holding = report.destinations.filter(({ live_bytes }) => live_bytes > 0);
      holders.update(holding);
      show(notice, hiddenNotice(report));
      const nothing = report.hidden.destinations > 0 ? "None that you may see" : "No messages are on the disk";
      show(none, holding.length === 0 && empty(nothing));
      if (can_back_up) {
        get("api/backup").then(
          (latest) => show(backup, ...progress(latest)),
          (error) => show(backup, h("p", "bad", reason(error))),
        );
      }
    },
  };
}
