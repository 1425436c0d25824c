// Builds elements. A string always becomes a text node, and the page's policy forbids parsing any as markup.

import { url } from "./api.js";
import { sentence } from "./format.js";

const TOAST_MILLIS = 6000;
const WARNING_MILLIS = 20_000;

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {{ text: string, mood?: "good" | "warn" | "bad", left?: number }} Outcome `left` counts messages that stayed.
 */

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
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const identify = (/** @type {Element} */ control) =>
    [control.closest("tr")?.dataset.key, control.getAttribute("data-key"), control.getAttribute("href")].join();
  const identity = focused && identify(focused);
  patch(parent, children);
  if (!focused || focused.isConnected) return;
  focus([...parent.querySelectorAll("a, button")].find((control) => identify(control) === identity) ?? parent);
}

/** @param {Element} parent @param {Child[]} children */
function patch(parent, children) {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  const shown = [...parent.childNodes];
  wanted.forEach((child, index) => {
    const old = shown[index];
    const isSameButton =
      old instanceof HTMLButtonElement && child instanceof HTMLElement && old.dataset.key === child.dataset.key;
    if (!old) parent.appendChild(child);
    // The old button keeps its focus and busy state, and takes the new one's action, which has the latest figures.
    else if (isSameButton) old.onclick = child.onclick;
    else if (old instanceof Text && old.isEqualNode(child)) return;
    else if (old instanceof Element && old.cloneNode().isEqualNode(child.cloneNode()))
      patch(old, [...child.childNodes]);
    else old.replaceWith(child);
  });
  shown.slice(wanted.length).forEach((old) => old.remove());
}

/**
 * Gives the focus to an element, or to the nearest thing around it that can take it.
 * @param {Element | null} element
 */
export function focus(element) {
  /** @type {HTMLElement | null | undefined} */ (element?.closest("a, button, [tabindex]"))?.focus({
    preventScroll: true,
  });
}

/**
 * A button that is busy while its action runs, and reports how that ended.
 * @param {string} label
 * @param {() => Promise<Outcome | null | void> | void} action
 * @param {string} [className]
 */
export function button(label, action, className = "") {
  const element = h("button", { type: "button", className }, label);
  element.dataset.key = label;
  element.onclick = async (event) => {
    const clicked = /** @type {HTMLElement} */ (event.currentTarget);
    event.preventDefault();
    // The second click of a double click was aimed at whatever was here before the first.
    if (clicked.ariaBusy || clicked.ariaDisabled || event.detail > 1) return;
    const around = clicked.closest("[tabindex]");
    clicked.ariaBusy = "true";
    try {
      const outcome = await action();
      if (outcome?.text) toast(outcome);
    } catch (error) {
      toast({ text: sentence(reason(error)), mood: "bad" });
    }
    clicked.ariaBusy = null;
    if (document.activeElement === document.body) focus(clicked.isConnected ? clicked : around);
  };
  return element;
}

/**
 * Previous and Next. They stay in place when they lead nowhere, so that they keep the focus.
 * @param {(step: number) => void} turn
 */
export function pager(turn) {
  const place = h("span", "quiet");
  const [previous, next] = Object.entries({ Previous: -1, Next: 1 }).map(([label, step]) => {
    const control = h("button", { type: "button" }, label);
    control.onclick = () => control.ariaDisabled || turn(step);
    return control;
  });
  const element = h("div", { className: "pager", hidden: true }, place, previous, next);
  return {
    element,
    /** @param {string} text @param {boolean} hasPrevious @param {boolean} hasNext */
    update(text, hasPrevious, hasNext) {
      show(place, text);
      [previous.ariaDisabled, next.ariaDisabled] = [hasPrevious ? null : "true", hasNext ? null : "true"];
      if (!hasPrevious && !hasNext && element.contains(document.activeElement)) focus(element);
      element.hidden = !hasPrevious && !hasNext;
    },
  };
}

/**
 * One choice among a few, all in sight.
 * @param {string} name @param {string[]} options @param {string} chosen @param {(option: string) => void} choose
 */
export function choices(name, options, chosen, choose) {
  const radio = (/** @type {string} */ option) =>
    h("input", { type: "radio", name, checked: option === chosen, onchange: () => choose(option) });
  const labels = options.map((option) => h("label", "", radio(option), option));
  return h("div", { className: "choices", role: "radiogroup", ariaLabel: name }, ...labels);
}

/**
 * Puts a view's settings in the page's address, so that they survive Back and a reload.
 * @param {Record<string, string | undefined>} settings An empty one is removed.
 */
export function remember(settings) {
  const [path, query] = location.hash.split(/\?(.*)/s);
  const all = Object.entries({ ...Object.fromEntries(new URLSearchParams(query)), ...settings });
  history.replaceState(null, "", url(path || "#/", Object.fromEntries(all.filter(([, value]) => value))));
}

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Outcome} outcome */
function toast({ text, mood = "good" }) {
  const element = h("div", { className: `toast ${mood}`, onclick: () => element.remove() }, text);
  byId("toasts").append(element);
  setTimeout(() => element.remove(), mood === "good" ? TOAST_MILLIS : WARNING_MILLIS);
}

/** @param {string} title @param {Child[]} children */
export const card = (title, ...children) =>
  h("section", { className: "card", tabIndex: -1 }, h("h2", "", title), ...children);

/** @param {string} label @param {string} value @param {Child} [note] @param {string} [mood] */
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
  return h("a", { href, className: "name" }, ...name);
}
