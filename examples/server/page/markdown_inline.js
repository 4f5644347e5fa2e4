// Markdown within a block: code, emphasis and links, by CommonMark's rules, with GitHub's ~~ and bare addresses.
import { element } from "./dom.js";
import { findMath } from "./markdown_math.js";

// These bound the search for an emphasis's start, and the depth of the elements.
const MAX_OPEN = 16;
const MAX_RUN = 6;

const SPECIAL =
  /\\[!-/:-@[-`{-~\n]|\\begin|\$+|`+|\*+|_+|~+|!?\[|\]|\n|&#?\w{1,8};|<(?:https?|mailto):[^\s<>]+>|\bhttps?:\/\//g;
const DESTINATION = /\(\s*(?:<([^<>\n]*)>|((?:[^\s()\\]|\\.|\([^\s()]*\))+))(?:\s+(?:"[^"]*"|'[^']*'))?\s*\)/y;
const ADDRESS = /[\p{L}\p{N}_\-.~:/?#@!$&'()+,;=%]*/uy;
const ENTITIES = new Map(Object.entries({ amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0" }));

function matchAt(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.exec(text);
}

function decodeEntity(entity) {
  const name = entity.slice(1, -1);
  const code = /^#(\d+|x[\da-f]+)$/i.test(name) ? Number(name.replace("#", "0")) : 0;
  return code > 0 && code <= 0x10ffff ? String.fromCodePoint(code) : (ENTITIES.get(name) ?? entity);
}

const withoutEscapes = (text) => text.replace(/\\(\W)|&#?\w{1,8};/g, (all, escaped) => escaped ?? decodeEntity(all));

/** Only a whole address with one of these schemes becomes a link. */
const isSafe = (address) => /^(https?:\/\/|mailto:)\S/i.test(address);
const link = (href, children) => element("a", { href, target: "_blank", rel: "noopener noreferrer" }, children);

/** Without the punctuation of the sentence around it. */
function trimAddress(address) {
  let unopened = address.split(")").length - address.split("(").length;
  let end = address.length;
  while (".,:;!?'_~".includes(address[end - 1]) || (address[end - 1] === ")" && unopened-- > 0)) --end;
  return address.slice(0, end);
}

/** A run of *, _ or ~ at `at`. Its neighbours say whether it can open or close an emphasis. */
function delimiterRun(text, at, run) {
  const kind = (character = " ") => (/\s/.test(character) ? 0 : /[\p{P}\p{S}]/u.test(character) ? 1 : 2);
  const before = kind([...text.slice(Math.max(0, at - 2), at)].at(-1));
  const after = kind([...text.slice(at + run.length, at + run.length + 2)][0]);
  const [mark, size] = [run[0], run.length];
  if (size > MAX_RUN || (mark === "~" && size !== 2) || (mark === "_" && before + after === 4)) return run;
  // Unlike CommonMark's, the stars of 2*3*4 are text, and those of (a)*(b)*(c) open nothing.
  const neighbours = mark === "*" ? text.charAt(at - 1) + text.charAt(at + size) : "";
  if (/[a-z\d]{2}/i.test(neighbours)) return run;
  const opens = after > 0 && after >= before && !/[a-z\d)\]][a-z\d([]/i.test(neighbours);
  return { mark, size, unused: size, opens, closes: before > 0 && before >= after };
}

function canPair(opener, closer) {
  const breaksRuleOfThree = (opener.size + closer.size) % 3 === 0 && closer.size % 3 !== 0;
  return opener.mark === closer.mark && !((opener.closes || closer.opens) && breaksRuleOfThree);
}

/** Strings and elements, in which a run that found no partner is text again. */
function settle(pieces) {
  const nodes = [];
  for (const piece of pieces) {
    const node = piece.mark ? piece.mark.repeat(piece.unused) : piece;
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else if (node !== "") nodes.push(node);
  }
  return nodes;
}

/** Pairs the runs among these pieces, and wraps what lies between each pair. */
function emphasize(pieces) {
  const done = [];
  const openers = [];
  for (const piece of pieces) {
    while (piece.closes && piece.unused > 0) {
      const index = openers.findLastIndex((opener) => canPair(opener, piece));
      if (index < 0) break;
      const opener = openers[index];
      const used = Math.min(2, opener.unused, piece.unused);
      opener.unused -= used;
      piece.unused -= used;
      openers.length = opener.unused > 0 ? index + 1 : index;
      const tag = piece.mark === "~" ? "s" : used === 2 ? "strong" : "em";
      const inner = done.splice(opener.end);
      done.push(element(tag, {}, settle(inner)));
    }
    done.push(piece);
    if (!piece.opens || piece.unused === 0) continue;
    piece.end = done.length;
    if (openers.push(piece) > MAX_OPEN) openers.shift();
  }
  return settle(done);
}

class Scanner {
  at = 0;
  pieces = []; // strings, elements and delimiter runs
  brackets = []; // where the open ones are among the pieces

  constructor(text) {
    this.text = text;
    // With this, no search for an end can fail, so none is repeated.
    this.lastBackticks = new Map([...text.matchAll(/`+/g)].map((run) => [run[0], run.index]));
    this.mathEnds = findMath(text);
  }

  scan() {
    for (let found; (found = matchAt(SPECIAL, this.text, this.at)); ) {
      this.pieces.push(this.text.slice(this.at, found.index));
      this.at = found.index + found[0].length;
      const piece = this.read(found[0], found.index);
      this.pieces.push(piece);
    }
    this.pieces.push(this.text.slice(this.at));
    return this.pieces;
  }

  read(token, start) {
    if (this.mathEnds.has(start)) return this.readMath(start);
    if (token.endsWith("\n")) return element("br");
    if (token[0] === "\\" && token.length === 2) return token[1];
    if (token[0] === "`") return this.lastBackticks.get(token) >= this.at ? this.readCode(token) : token;
    if (token[0] === "&") return decodeEntity(token);
    if (token[0] === "<") return link(token.slice(1, -1), [token.slice(1, -1)]);
    if (token[0] === "h" && this.brackets.length === 0) return this.readAddress(token);
    if (token === "]") return this.readLink();
    if ("*_~".includes(token[0])) return delimiterRun(this.text, start, token);
    if (token.endsWith("[")) this.brackets.push(this.pieces.length);
    return token;
  }

  readMath(start) {
    this.at = this.mathEnds.get(start);
    return element("span", { class: "math" }, [this.text.slice(start, this.at)]);
  }

  readCode(backticks) {
    const start = this.at;
    for (let run; run?.[0] !== backticks; this.at = run.index + run[0].length) run = matchAt(/`+/g, this.text, this.at);
    const code = this.text.slice(start, this.at - backticks.length).replaceAll("\n", " ");
    return element("code", {}, [code[0] === " " && code.endsWith(" ") && code.trim() ? code.slice(1, -1) : code]);
  }

  readAddress(scheme) {
    const address = trimAddress(scheme + matchAt(ADDRESS, this.text, this.at)[0]);
    this.at += address.length - scheme.length;
    return isSafe(address) ? link(address, [address]) : address;
  }

  /** An image becomes a link too: loading it would tell its host what the model put in the address. */
  readLink() {
    const start = this.brackets.pop();
    const found = start === undefined ? null : matchAt(DESTINATION, this.text, this.at);
    if (!found) return "]";
    const address = withoutEscapes(found[1] ?? found[2]);
    if (!isSafe(address)) return "]";
    this.at += found[0].length;
    this.brackets.length = 0; // no link holds another
    const label = emphasize(this.pieces.splice(start).slice(1));
    return link(address, label.length > 0 ? label : [address]);
  }
}

/** The strings and elements of a block's text. A newline is a line break, as models mean it. */
export const renderInline = (text) => emphasize(new Scanner(text).scan());
