// The rules for names that the page and the SVG share with the terminal: shortening, and searching.
// src/explore/shorten.rs is the same rule, and gives the reasons. Both are held to tests/names.json.

const OPERATORS = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "<", ">"];
const BRACKETED_NAMES = ["<init>", "<clinit>", "<module>", "<lambda>", "<genexpr>", "<listcomp>"];
const OTHER_RUNS = [...BRACKETED_NAMES, "->", "::"];
const SUFFIXES = ["cold", "constprop", "isra", "llvm", "lto_priv", "part", "func"];

/**
 * A search is literal, and minds the case.
 * @param {string} name
 * @param {string} text
 */
export const matchesSearch = (name, text) => text !== "" && name.includes(text);

/** @param {string} text */
const lengthOf = (text) => Array.from(text).length;

/** @param {string} name */
function tokens(name) {
  const all = [];
  for (let at = 0; at < name.length; ) {
    const runs = name.endsWith("operator", at) ? OPERATORS : OTHER_RUNS;
    const run = "<>-:(".includes(name[at]) ? runs.find((known) => name.startsWith(known, at)) : undefined;
    const token = run ?? name[at];
    all.push({ at, token });
    at += token.length;
  }
  return all;
}

/** @param {string} name */
function outerTokens(name) {
  const outer = [];
  let depth = 0;
  for (const { at, token } of tokens(name)) {
    if (depth === 0) outer.push({ at, token });
    if (["<", "(", "[", "{"].includes(token)) depth++;
    if ([">", ")", "]", "}"].includes(token)) depth = Math.max(depth - 1, 0);
  }
  return outer;
}

/**
 * @param {string} name
 * @param {number} most
 */
function withoutArguments(name, most) {
  let short = "";
  let depth = 0;
  for (const { at, token } of tokens(name)) {
    if ((token === "<" || token === "(") && at > 0) {
      if (depth <= most) short += token;
      if (depth === most && name[at + 1] !== ")") short += "…";
      depth++;
      continue;
    }
    if (token === ">" || token === ")") depth = Math.max(depth - 1, 0);
    if (depth <= most) short += token;
  }
  return short;
}

/** @param {string} name */
function withoutTrait(name) {
  const next = outerTokens(name)[1];
  if (name[0] !== "<" || next?.token !== "::" || name[next.at - 1] !== ">") return name;
  return name.slice(1, next.at - 1).split(" as ")[0] + name.slice(next.at);
}

/** @param {string} name */
function withoutReturnType(name) {
  const operator = name.includes("operator") ? name.indexOf("operator") : name.length;
  let start = 0;
  for (const { at, token } of outerTokens(name)) {
    if (token === " " && at < operator) start = at + 1;
    if (token === "(" && at > start && !":.".includes(name[at - 1])) return name.slice(start);
  }
  return name;
}

/**
 * What remains of a name as its path is cut, the longest first.
 * @param {string} name
 */
function tails(name) {
  const found = [];
  for (const { at, token } of outerTokens(name)) {
    const rest = name.slice(at + token.length);
    if (token === ":" || (token === " " && !rest.startsWith("const::"))) break;
    if (!["::", ".", "/"].includes(token)) continue;
    const word = rest.split(".")[0].replace(/[0-9]+$/, "");
    if (token === "." && SUFFIXES.includes(word)) continue;
    if (word !== "" && !"{<(".includes(word[0])) found.push(rest);
  }
  return found;
}

/**
 * At most `width` characters.
 * @param {string} name
 * @param {number} width
 */
export function shorten(name, width) {
  if (lengthOf(name) <= width) return name;
  let short = name;
  for (const depth of [2, 1, 0]) {
    short = withoutArguments(name, depth);
    if (lengthOf(short) <= width) return short;
  }
  short = withoutReturnType(withoutTrait(short));
  if (lengthOf(short) <= width) return short;
  for (short of tails(short)) {
    if (lengthOf(short) < width) return `…${short}`;
  }
  if (width <= 0) return "";
  return lengthOf(short) <= width ? short : `${Array.from(short).slice(0, width - 1).join("")}…`;
}
