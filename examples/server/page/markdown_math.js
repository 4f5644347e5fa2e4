// Finds LaTeX, which is shown as it was written. As Markdown it would lose backslashes, stars and the signs of lines.

// Delimiters, escapes, code, and the newline before a blank line or a code fence.
const MARK = /\\(?:begin|end)\{[a-z]+\*?\}|\\.|\$+|`[^`\n]*`|`|\n(?=[ \t>]*[\n`])/gi;
const CLOSERS = new Map([["$", "$"], ["$$", "$$"], ["\\(", "\\)"], ["\\[", "\\]"]]);
const DISPLAY = /(?<=^[ \t>]*)(?:\\begin|(?:\$\$|\\\[)[ \t]*\n)/my;

const closerOf = (mark) => (mark.startsWith("\\begin") ? mark.replace("begin", "end") : CLOSERS.get(mark));

/** Pandoc's rule tells it from two prices. Models also pad it with spaces, and then a command gives it away. */
function isDollarMath(text, start, end) {
  const inner = text.slice(start + 1, end - 1);
  return !/\d/.test(text[end]) && !inner.includes("\n") && (inner === inner.trim() || /\\[a-z{]/i.test(inner));
}

/** The [start, end] of what each mark would open, in order. Read backwards, no end has to be searched for. */
function candidates(text) {
  const spans = [];
  const later = new Map(); // for each mark, a stack of its ends, as environments nest
  let paragraphEnd = text.length;
  for (const { 0: mark, index: start } of [...text.matchAll(MARK)].reverse()) {
    if (mark[0] === "`") later.clear();
    if (mark[0] === "`" || mark === "\n") paragraphEnd = start;
    const end = later.get(closerOf(mark))?.pop();
    if (!later.has(mark)) later.set(mark, []);
    later.get(mark).push(start + mark.length);

    // Only a display that opens on a line of its own may hold blank lines, or be unfinished.
    DISPLAY.lastIndex = start;
    if (closerOf(mark) && DISPLAY.test(text)) spans.push([start, end ?? paragraphEnd]);
    else if (end <= paragraphEnd && (mark !== "$" || isDollarMath(text, start, end))) spans.push([start, end]);
  }
  return spans.reverse();
}

/** A map from each formula's start to its end, with its delimiters. None overlaps another, or holds a backtick. */
export function findMath(text) {
  const ends = new Map();
  let at = 0;
  for (const [start, end] of candidates(text)) if (start >= at) ends.set(start, (at = end));
  return ends;
}

/** As `text.split(separator)`, but formulas stay whole. */
export function splitOutsideMath(text, separator) {
  const parts = [""];
  let at = 0;
  for (const [start, end] of [...findMath(text), [text.length, text.length]]) {
    const [first, ...rest] = text.slice(at, start).split(separator);
    parts[parts.length - 1] += first;
    for (const part of rest) parts.push(part);
    parts[parts.length - 1] += text.slice(start, (at = end));
  }
  return parts;
}
