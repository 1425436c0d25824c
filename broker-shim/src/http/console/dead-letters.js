// The page of dead letters, one of their queues at a time.

import { deadLetterQueues, url } from "./api.js";
import { destination } from "./destination.js";
import { card, empty, h, remember, show } from "./dom.js";
import { count, plural } from "./format.js";

/** @param {URLSearchParams} query @returns {import("./api.js").View} */
export function deadLetters(query) {
  const [tabs, notice, content] = [h("nav", "tabs"), h("div"), h("div")];
  /** @type {import("./api.js").View | undefined} */
  let queue;
  return {
    element: h("div", "stack", notice, tabs, content),
    update(known) {
      const [queues, hidden] = [deadLetterQueues(known), known.report.hidden.dead_letters];
      const chosen = query.get("destination") ?? queues.find(({ messages }) => messages > 0)?.label;
      show(notice, hidden > 0 && h("p", "notice", `Your rights hide ${plural(hidden, "dead letter")}.`));
      const links = queues.map(({ label, messages }) => {
        const properties = {
          href: url("#/dead-letters", { destination: label }),
          ariaCurrent: label === chosen ? "page" : null,
        };
        return h("a", properties, label, h("span", messages > 0 ? "pill warn" : "pill", count(messages)));
      });
      show(tabs, ...(links.length > 1 ? links : []));
      // The broker removes a queue that is empty and unused, which is no reason to say that it does not exist.
      if (chosen && known.report.dead_letter_queues.includes(chosen) && !queues.some(({ label }) => label === chosen)) {
        queue = undefined;
        query.delete("destination");
      } else if (chosen && !queue) {
        query.set("destination", chosen);
        remember({ destination: chosen });
        queue = destination(query, known, { messagesOnly: true });
        content.replaceChildren(queue.element);
      }
      const none = empty("No dead letters", "A message comes here when it expires, or consumers keep rejecting it.");
      if (queue) queue.update(known);
      else show(content, card("", hidden > 0 ? empty("None that you may see") : none));
    },
  };
}
