// Numbers and text as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const rate = (value) => `${(value < 10 ? rough : brief).format(value)}/s`;

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value @param {number} step @param {string[]} units */
function scaled(value, step, units) {
  const power = Math.min(units.length - 1, Math.floor(Math.log(Math.max(1, value)) / Math.log(step)));
  const amount = value / step ** power;
  return `${Number(amount.toFixed(amount < 100 && power > 0 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} value */
export const bytes = (value) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** @param {number} value */
export const micros = (value) => scaled(value, 1000, ["µs", "ms", "s"]);

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

/** The two largest units, such as "2 d 23 h". @param {number} millis */
export function span(millis) {
  const seconds = Math.max(0, Math.round(millis / 1000));
  const first = TIME_UNITS.findIndex(([, length]) => seconds >= length);
  if (first < 0) return "0 s";
  const [[unit, length], smaller] = TIME_UNITS.slice(first);
  const rest = smaller ? Math.floor((seconds % length) / smaller[1]) : 0;
  return `${count(Math.floor(seconds / length))} ${unit}${rest > 0 ? ` ${rest} ${smaller[0]}` : ""}`;
}

/** @param {number | null} sinceMillis @param {number} nowMillis */
export const age = (sinceMillis, nowMillis) => (sinceMillis === null ? "–" : span(nowMillis - sinceMillis));

/** @param {number} millis */
export const time = (millis) =>
  new Date(millis).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** The broker's errors start in lower case, and have no full stop. @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`;

/**
 * Indents JSON, or returns null for other text. Parsing and printing it again would round long numbers.
 * @param {string} text
 */
export function indentJson(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|[[{]\s*[\]}]|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    else if (token === "}" || token === "]") depth -= 1;
    if (["{", "[", ","].includes(token)) return token + line();
    if (token === "}" || token === "]") return line() + token;
    return token === ":" ? ": " : token.startsWith('"') ? token : token.replace(/\s/g, "");
  });
}
