// The controls that narrow a list of messages. What they hold is kept in the page's address.

import { h, remember, show } from "./dom.js";
import { count } from "./format.js";

/** The two mistakes with quotes that give a valid selector, which then matches the wrong messages. @param {string} text */
function hintFor(text) {
  const bare = text.replace(/'[^']*'?/g, "''");
  const [name] = /[A-Za-z_]\w*(-\w+)+/.exec(bare.replace(/"[^"]*"?/g, "")) ?? [];
  if (name) return `${name} is read as a subtraction. For the header of that name, use double quotes: "${name}"`;
  const [, value] = /(?:=|<>|LIKE)\s*"([^"]*)"/i.exec(bare) ?? [];
  return value && `"${value}" is read as the name of a header. For text, use single quotes: '${value}'`;
}

/** @param {string} label @param {string | null} chosen @param {() => void} onchange */
function facet(label, chosen, onchange) {
  const option = (/** @type {string} */ value, text = value) => h("option", { value }, text);
  const any = () => option("", `Any ${label.toLowerCase()}`);
  const element = h("select", { ariaLabel: label, onchange }, any(), chosen && option(chosen));
  element.value = chosen ?? "";
  return {
    element,
    /** @param {Map<string, number>} counts Of the messages that are selected now. @param {boolean} isWhole */
    offer(counts, isWhole) {
      // With one chosen, the counts say nothing of the others, which stay on offer.
      if (element.value) return [...element.options].forEach((old) => old.value && (old.text = old.value));
      const options = [...counts].sort(([, a], [, b]) => b - a);
      element.replaceChildren(
        any(),
        ...options.map(([value, number]) => option(value, `${value} (${count(number)}${isWhole ? "" : "+"})`)),
      );
    },
  };
}

/**
 * @param {URLSearchParams} query
 * @param {boolean} forDeadLetters
 * @param {{ onEdit: () => void, onApply: () => void }} listeners
 */
export function filter(query, forDeadLetters, { onEdit, onApply }) {
  const hint = h("p", "hint");
  const search = h("input", {
    type: "search",
    value: query.get("selector") ?? "",
    spellcheck: false,
    autocapitalize: "off",
    ariaLabel: "Selector",
    placeholder: "Filter by header, such as region = 'eu'",
    oninput: onEdit,
    onchange: onApply,
  });
  const [origin, reason] = ["Origin", "Reason"].map((label) =>
    facet(label, forDeadLetters ? query.get(label.toLowerCase()) : null, onApply),
  );
  const value = () => ({
    selector: search.value.trim() || undefined,
    origin: origin.element.value || undefined,
    reason: reason.element.value || undefined,
  });
  return {
    element: h("div", "filter", search, forDeadLetters && origin.element, forDeadLetters && reason.element),
    hint,
    origin,
    reason,
    value,
    /** Notes that what the controls hold is now in force. */
    commit() {
      remember(value());
      show(hint, hintFor(search.value));
    },
  };
}
