// Builds elements. A string always becomes a text node, and the page's policy forbids parsing any as markup.

import { url } from "./api.js";

const TOAST_MILLIS = 6000;

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Partial<HTMLElementTagNameMap[Tag]>} [properties] A string is the class.
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  element.append(...present(children));
  return element;
}

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Replaces only the children that differ, so that a refresh disturbs no focus, selection or click.
 * Where two look alike and would act differently, give them different `data-key`s.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  const shown = [...parent.childNodes];
  wanted.forEach((child, index) => {
    const old = shown[index];
    if (!old) parent.appendChild(child);
    else if (old.isEqualNode(child)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(child.cloneNode())) show(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  shown.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * A button that is busy while its action runs, and reports how that ended.
 * @param {string} label
 * @param {() => unknown} action Text that it returns is shown.
 * @param {string} [className]
 */
export function button(label, action, className = "") {
  const element = h("button", { type: "button", className }, label);
  element.dataset.key = label;
  element.addEventListener("click", async (event) => {
    event.preventDefault();
    // Disabling it would take the focus away.
    if (element.ariaDisabled) return;
    element.ariaDisabled = "true";
    try {
      const outcome = await action();
      if (typeof outcome === "string") toast(outcome, "good");
    } catch (error) {
      toast(reason(error), "bad");
    }
    element.ariaDisabled = null;
  });
  return element;
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} text @param {string} mood */
function toast(text, mood) {
  const element = byId("toasts").appendChild(h("div", `toast ${mood}`, text));
  setTimeout(() => element.remove(), TOAST_MILLIS);
}

/**
 * Asks before acting. Enter cancels, unless there are fields to fill in.
 * @param {{ title: string, text: string, verb: string, destroys?: boolean, fields?: HTMLElement[] }} question
 * @returns {Promise<boolean>}
 */
export function ask({ title, text, verb, destroys = false, fields = [] }) {
  const cancel = h(
    "button",
    { type: "button", autofocus: fields.length === 0, onclick: () => dialog.close() },
    "Cancel",
  );
  const agree = h("button", { value: "yes", className: destroys ? "primary danger" : "primary" }, verb);
  const form = h("form", { method: "dialog" }, h("h2", "", title), h("p", "", text), ...fields);
  const dialog = h("dialog", { ariaLabel: title }, form);
  form.append(h("div", "actions", cancel, agree));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }),
  );
}

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) => h("section", "card", h("h2", "", title), ...children);

/** @param {string} label @param {string} value @param {string} [note] @param {string} [mood] */
export const tile = (label, value, note = "", mood = "") =>
  h("div", `card tile ${mood}`, h("span", "quiet", label), h("strong", "", value), h("span", "quiet", note));

/** @param {string} title @param {string} [text] */
export const empty = (title, text = "") => h("div", "empty", h("strong", "", title), h("span", "quiet", text));

/** @param {number} share From 0 to 1. */
export function bar(share, className = "") {
  const element = h("i", className);
  element.style.width = `${(100 * (share || 0)).toFixed(1)}%`;
  return element;
}

/** @param {string} destination @param {string} [subscriber] */
export function link(destination, subscriber) {
  const href = url("#/destination", { destination, subscriber });
  const cut = destination.indexOf("/", 1) + 1;
  const name = subscriber ? [subscriber] : [h("span", "quiet", destination.slice(0, cut)), destination.slice(cut)];
  return h("a", { href, className: "name", title: subscriber ?? destination }, ...name);
}
