// Markdown's blocks, by CommonMark's rules, with GitHub's tables. HTML and link definitions are ordinary text.
import { splitOutsideMath } from "./markdown_math.js";

// With these limits, no line costs more than a constant times its length. What is beyond them is text.
const MAX_DEPTH = 24;
const MAX_COLUMNS = 64;

const QUOTE = /^ {0,3}>/;
const ITEM = /^(?:[-+*]|(\d{1,9})[.)])(?=[ \t]|$)/;
const RULE = /^([-*_])(?:[ \t]*\1){2,}$/;
const HEADING = /^#{1,6}(?=[ \t]|$)/;
const FENCE = /^(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const PIPE = /(?<!\\)\|/;

const isBlank = (line) => !/\S/.test(line);
const nextColumn = (column, space) => (space === "\t" ? column + 4 - (column % 4) : column + 1);
const indentOf = (line) => [.../^[ \t]*/.exec(line)[0]].reduce(nextColumn, 0);

/** Without up to this many columns of its indentation. */
function dedent(line, columns) {
  let [column, at] = [0, 0];
  while (column < columns && (line[at] === " " || line[at] === "\t")) column = nextColumn(column, line[at++]);
  return " ".repeat(Math.max(0, column - columns)) + line.slice(at);
}

/** A pipe is taken for a formula's only in a row with too many cells: "Price ($) | Tax ($)" holds no formula. */
function cellsOf(row, columns = Infinity) {
  const inner = row.trim().replace(/^\||(?<!\\)\|$/g, "");
  const cells = inner.split(PIPE).length > columns ? splitOutsideMath(inner, PIPE) : inner.split(PIPE);
  return cells.map((cell) => splitOutsideMath(cell.trim(), "\\|").join("|"));
}

/** The table that begins with these two lines, or null. */
function tableOf(first, second) {
  if (!/^[-|: \t]+$/.test(second) || second.startsWith("- ") || !first.includes("|")) return null;
  const rules = cellsOf(second);
  const head = cellsOf(first, rules.length);
  if (head.length !== rules.length || head.length > MAX_COLUMNS) return null;
  if (!rules.every((rule) => /^:?-+:?$/.test(rule))) return null;
  const alignment = (rule) => (!rule.endsWith(":") ? "left" : rule.startsWith(":") ? "center" : "right");
  return { type: "table", alignments: rules.map(alignment), head, rows: [] };
}

/** What is left of a line within this quote or list item, or null if the line does not continue it. */
function within(container, line) {
  if (container.type === "quote") return QUOTE.test(line) ? dedent(line.replace(QUOTE, ""), 1) : null;
  const continues = isBlank(line) ? container.blocks.length > 0 : indentOf(line) >= container.indent;
  return continues ? dedent(line, container.indent) : null;
}

class Parser {
  open = [{ blocks: [] }]; // the document, and the quotes and list items that the last line was in
  lists = new Map(); // of each item
  depth = 1; // how many of `open` this line is in
  leaf = null; // the paragraph, table or code that a line may add to
  followsBlank = false;

  /** A line, and those that its formula runs on to. They join its paragraph as they are, if in the same containers. */
  readLines([first, ...rest]) {
    this.readLine(first);
    const { leaf, depth } = this;
    for (const line of rest) this.readLine(line, leaf?.type === "paragraph" && leaf === this.leaf ? depth : Infinity);
  }

  readLine(line, mathDepth = Infinity) {
    for (this.depth = 1; this.depth < this.open.length; ++this.depth) {
      const rest = within(this.open[this.depth], line);
      if (rest === null) break;
      line = rest;
    }
    if (this.depth >= mathDepth) return void this.leaf.lines.push(line);
    if (this.continues("code") && this.continueCode(line)) return;
    for (let rest; this.depth < MAX_DEPTH && (rest = this.openContainer(line)) !== null; ) line = rest;
    if (!isBlank(line)) return this.readLeaf(line);
    this.open.length = this.depth;
    this.leaf = null;
    const container = this.open.at(-1);
    this.followsBlank = container.type !== "quote" && !container.isNew;
    container.isNew = false;
  }

  continues(type) {
    return this.leaf?.type === type && this.depth === this.open.length;
  }

  continueCode(line) {
    const { fence, indent, lines } = this.leaf;
    if (!fence && !isBlank(line) && indentOf(line) < 4) return false;
    const text = line.trim();
    if (fence && indentOf(line) < 4 && text.startsWith(fence) && /^(`+|~+)$/.test(text)) this.leaf = null;
    else lines.push(dedent(line, indent));
    return true;
  }

  /** Opens the quote or the list item that begins here, and gives the rest of the line; or null. */
  openContainer(line) {
    const indent = indentOf(line);
    if (indent >= 4) return null;
    const text = dedent(line, indent);
    if (text.startsWith(">")) {
      this.enter(this.add({ type: "quote", blocks: [] }));
      return dedent(text.slice(1), 1);
    }
    const [marker, number] = ITEM.exec(text) ?? [];
    if (!marker || RULE.test(text.trimEnd())) return null;
    const rest = text.slice(marker.length);
    if (this.continues("paragraph") && (isBlank(rest) || Number(number ?? 1) !== 1)) return null;

    let list = this.open[this.depth - 1].blocks.at(-1);
    if (list?.mark === marker.at(-1)) list.isLoose ||= this.followsBlank;
    else list = this.add({ type: "list", mark: marker.at(-1), start: number, isLoose: false, items: [] });
    const padded = " ".repeat(indent + marker.length) + rest; // as a tab's width depends on its column
    const gap = indentOf(padded) - indent - marker.length;
    const item = { indent: indent + marker.length + (isBlank(rest) || gap > 4 ? 1 : gap), blocks: [] };
    item.isNew = isBlank(rest);
    list.items.push(item);
    this.lists.set(item, list);
    this.enter(item);
    return dedent(padded, item.indent);
  }

  readLeaf(line) {
    const indent = indentOf(line);
    const text = line.trim();
    if (indent < 4 && (this.convertParagraph(text) || this.openLeaf(text, indent))) return;
    if (this.leaf?.type === "paragraph") this.leaf.lines.push(text); // even without its containers' marks
    else if (indent >= 4) this.leaf = this.add({ type: "code", indent: 4, lines: [dedent(line, 4)] });
    else if (this.continues("table")) this.leaf.rows.push(cellsOf(text, this.leaf.head.length));
    else this.leaf = this.add({ type: "paragraph", lines: [text] });
  }

  /** A line of dashes makes a heading of the paragraph above it, or a table of its last line. */
  convertParagraph(text) {
    if (!this.continues("paragraph")) return false;
    const paragraph = this.leaf;
    const table = tableOf(paragraph.lines.at(-1), text);
    if (table) {
      paragraph.lines.pop();
      if (paragraph.lines.length === 0) this.open.at(-1).blocks.pop();
      this.leaf = this.add(table);
    } else if (/^(=+|-+)$/.test(text)) {
      Object.assign(paragraph, { type: "heading", level: text[0] === "=" ? 1 : 2 });
    } else {
      return false;
    }
    return true;
  }

  openLeaf(text, indent) {
    const [, fence, language] = FENCE.exec(text) ?? [];
    const level = HEADING.exec(text)?.[0].length;
    if (fence) this.leaf = this.add({ type: "code", fence, language, indent, lines: [] });
    else if (level) this.add({ type: "heading", level, lines: [text.slice(level).replace(/[ \t]#+$/, "").trim()] });
    else if (RULE.test(text)) this.add({ type: "rule" });
    else return false;
    return true;
  }

  /** Closes what this line does not continue, and adds a block to what it does. */
  add(block) {
    this.open.length = this.depth;
    const container = this.open.at(-1);
    if (this.followsBlank && this.lists.has(container)) this.lists.get(container).isLoose = true;
    container.blocks.push(block);
    this.leaf = null;
    this.followsBlank = false;
    return block;
  }

  enter(container) {
    this.open.length = this.depth++;
    this.open.push(container);
    this.leaf = null;
    this.followsBlank = false;
  }
}

/** A tree of plain objects, each with its `type`. Their `lines` and cells are yet to be parsed as inline text. */
export function parseBlocks(text) {
  const parser = new Parser();
  const plain = text.replace(/\r?\n$/, "").replace(/\r\n?/g, "\n");
  for (const lines of splitOutsideMath(plain, "\n")) parser.readLines(lines.split("\n"));
  return parser.open[0].blocks;
}
