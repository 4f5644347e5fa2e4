// Shows Markdown that may still be growing.
import { copyButton, element, setChildren } from "./dom.js";
import { parseBlocks } from "./markdown_blocks.js";
import { renderInline } from "./markdown_inline.js";

const textOf = (block) => renderInline(block.lines.join("\n"));

function renderCode({ fence, language = "", lines }) {
  const end = fence ? lines.length : lines.findLastIndex((line) => line.trim()) + 1;
  const code = lines.slice(0, end).join("\n");
  return element("div", { class: "code" }, [
    element("div", { class: "code-bar" }, [element("span", {}, [language]), copyButton(() => code)]),
    element("pre", { tabindex: 0 }, [element("code", {}, [code])]), // the focus lets a keyboard scroll it
  ]);
}

function renderList({ start, isLoose, items }) {
  const content = (block) => (block.type === "paragraph" && !isLoose ? textOf(block) : [renderBlock(block)]);
  const children = items.map((item) => element("li", {}, item.blocks.flatMap(content)));
  return start === undefined ? element("ul", {}, children) : element("ol", { start: Number(start) }, children);
}

function renderTable({ alignments, head, rows }) {
  const cell = (tag, text, column) => element(tag, { class: alignments[column] }, renderInline(text ?? ""));
  const row = (tag, cells) => element("tr", {}, head.map((_, column) => cell(tag, cells[column], column)));
  const body = element("tbody", {}, rows.map((cells) => row("td", cells)));
  return element("table", { tabindex: 0 }, [element("thead", {}, [row("th", head)]), body]);
}

const RENDERERS = {
  paragraph: (block) => element("p", {}, textOf(block)),
  // In the page's outline, it lies under its message's own heading.
  heading: (block) => element(`h${block.level}`, { "aria-level": Math.min(6, block.level + 2) }, textOf(block)),
  quote: (block) => element("blockquote", {}, block.blocks.map(renderBlock)),
  rule: () => element("hr"),
  code: renderCode,
  list: renderList,
  table: renderTable,
};

const renderBlock = (block) => RENDERERS[block.type](block);

/** A last line of marks alone may yet become anything: "-" under a text is a heading, until its item follows. */
function withoutLastMarks(text) {
  const start = text.lastIndexOf("\n") + 1;
  return /^[-=*_+`~#|>:\s]*$/.test(text.slice(start)) ? text.slice(0, start) : text;
}

export class MarkdownView {
  node = element("div", { class: "markdown" });
  #shown = [];

  /** Blocks that have not changed keep their elements, and so the reader's selection. */
  show(text, isGrowing = false) {
    this.#shown = parseBlocks(isGrowing ? withoutLastMarks(text) : text).map((block, index) => {
      const source = JSON.stringify(block);
      return this.#shown[index]?.source === source ? this.#shown[index] : { source, node: renderBlock(block) };
    });
    setChildren(this.node, this.#shown.map((shown) => shown.node));
  }
}
