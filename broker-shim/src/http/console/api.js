// The broker's API, and the latest that has been heard from it.

/**
 * @typedef {{ messages: number, bytes: number, oldest_ms: number | null, consumers: number, in_flight: number }} Backlog
 * @typedef {Backlog & { name: string, live_bytes: number, reclaimable_bytes: number }} Holder
 * @typedef {Holder & { exclusive_bytes: number }} Subscriber
 * @typedef {Holder & { topic: boolean, temporary: boolean, delayed: number, retained_bytes: number,
 *   subscribers: Subscriber[], label: string, trend: number }} Destination
 * @typedef {{ xid: string, sends: number, other_steps: number, live_bytes: number }} InDoubt
 * @typedef {Record<`${"total" | "live" | "reclaimable" | "spare" | "index" | "spill"}_bytes`, number>} Disk
 * @typedef {{ time_ms: number, destinations: Destination[], in_doubt: InDoubt[], disk: Disk }} Report
 * @typedef {{ version: string, io: string, user: string | null, operator: boolean, can_back_up: boolean,
 *   dead_letter_queues: string[], uptime_ms: number, connections: number, received: number, delivered: number,
 *   latency_bounds_us: number[], latency_counts: number[], resident_bytes: number, memory_budget_bytes: number,
 *   max_disk_bytes: number | null }} Status
 * @typedef {Status & { disk_bytes: number | null }} Sample
 * @typedef {{ destination: string, subscriber?: string, selector?: string, ids?: string[] }} Selection
 * @typedef {{ status: Status, report: Report, history: Sample[] }} Known
 * @typedef {{ element: HTMLElement, update: (known: Known) => void }} View
 */

/**
 * @param {string} path
 * @param {Record<string, unknown>} [query] Keys without a value are left out.
 */
export function url(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  return given.length > 0 ? `${path}?${search}` : path;
}

/**
 * @param {string} path
 * @param {object} [body] Makes it a POST.
 * @returns {Promise<any>}
 */
export async function call(path, body) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  // Unlike the document's own address, this never holds a password, which fetch would refuse.
  const response = await fetch(new URL(path, location.origin + location.pathname), body && post).catch(() => {
    throw new Error("The broker cannot be reached.");
  });
  const answer = await response.json().catch(() => ({ error: `${response.status} ${response.statusText}` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

/**
 * Fetches a report, and works out how fast each backlog has grown since the last.
 * @param {Report} [last]
 * @returns {Promise<Report>}
 */
export async function nextReport(last) {
  /** @type {Report} */
  const report = await call("api/report");
  const depths = new Map(last?.destinations.map((destination) => [destination.label, destination.messages]));
  const seconds = Math.max(1, last ? (report.time_ms - last.time_ms) / 1000 : 0);
  for (const destination of report.destinations) {
    const { name, topic, temporary, messages } = destination;
    destination.label = `/${temporary ? "remote-temp-" : ""}${topic ? "topic" : "queue"}/${name}`;
    destination.trend = (messages - (depths.get(destination.label) ?? messages)) / seconds;
  }
  return report;
}

/** @param {Known} known */
export function deadLetterQueues({ status, report }) {
  return report.destinations.filter(({ label }) => status.dead_letter_queues.includes(label));
}
