// The cron jobs of one destination, or of all. The card is hidden while there are none.

import { cancelJob } from "./actions.js";
import { fetcher } from "./api.js";
import { button, card, h } from "./dom.js";
import { time } from "./format.js";
import { table } from "./table.js";

const SUMMARY_CHARACTERS = 80;

/** @param {string} [destination] */
export function jobs(destination) {
  /** @type {import("./table.js").Column<import("./api.js").Job>[]} */
  const columns = [
    {
      title: "Message",
      className: "wide",
      cell: (job) => h("code", "name", job.body?.slice(0, SUMMARY_CHARACTERS) ?? "binary"),
    },
    { title: "To", className: "cause", cell: (job) => h("span", "name", job.destinations.join(", ")) },
    { title: "When", cell: (job) => h("code", "", job.cron) },
    { title: "Next", value: (job) => -job.due_ms, cell: (job) => time(job.due_ms) },
    { title: "", cell: (job) => button("Remove", () => cancelJob(job), "danger") },
  ];
  const list = table({ columns, key: (job) => job.id, sortBy: "Next", pageRows: 10 });
  const element = Object.assign(card("Cron jobs", list.element), { hidden: true });
  const update = fetcher("api/jobs", { destination }, (answer) => {
    if (!answer) return;
    list.update(answer.jobs);
    element.hidden = answer.jobs.length === 0;
  });
  return { element, update };
}
