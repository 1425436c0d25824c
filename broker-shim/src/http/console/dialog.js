// Asks before a change, and stays open to show why it failed.

import { h, reason, show } from "./dom.js";
import { sentence } from "./format.js";

/** @typedef {import("./dom.js").Outcome} Outcome */

/**
 * Enter cancels, unless there are fields to fill in. So does leaving the page, since the question is about it.
 * @param {{ title: string, text: string, verb: string, destroys?: boolean, facts?: [string, string | undefined][],
 *   fields?: HTMLElement[] }} question
 * @param {() => Promise<Outcome>} act
 * @returns {Promise<Outcome | null>} Null if nothing was tried.
 */
export function ask({ title, text, verb, destroys = false, facts = [], fields = [] }, act) {
  const close = () => dialog.close();
  const cancel = h("button", { type: "button", autofocus: fields.length === 0, onclick: close }, "Cancel");
  const agree = h("button", { className: destroys ? "primary danger" : "primary" }, verb);
  const terms = facts.flatMap(([name, value]) => (value ? [h("dt", "", name), h("dd", "", value)] : []));
  const failure = h("p", { className: "bad", role: "alert" });
  const form = h("form", "", h("h2", "", title), h("dl", "", ...terms), h("p", "", text), ...fields, failure);
  const dialog = h("dialog", { ariaLabel: title }, form);
  form.append(h("div", "actions", cancel, agree));

  /** @type {Promise<Outcome> | null} */
  let attempt = null;
  // The second click of a double click on what opened the dialog may land on this button.
  agree.onclick = (event) => void (event.detail > 1 && event.preventDefault());
  form.onsubmit = (event) => {
    event.preventDefault();
    if (agree.ariaBusy) return;
    [agree.ariaBusy, cancel.textContent] = ["true", "Close"];
    show(failure);
    attempt = act().then(
      (outcome) => (close(), outcome),
      (error) => {
        [agree.ariaBusy, cancel.textContent] = [null, "Cancel"];
        show(failure, sentence(reason(error)));
        return { text: dialog.open ? "" : sentence(reason(error)), mood: "bad" };
      },
    );
  };
  addEventListener("hashchange", close);
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", close);
      dialog.remove();
      resolve(attempt);
    }),
  );
}

/**
 * @template {"input" | "textarea"} Tag
 * @param {string} label @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 */
export function field(label, tag, properties) {
  const input = h(tag, { spellcheck: false, autocapitalize: "off", ...properties });
  return { input, element: h("label", "", label, input) };
}
