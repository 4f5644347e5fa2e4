// A reply as its tokens, shaded by probability, with the alternatives to the one that is picked.
import { element } from "./dom.js";
import { percent } from "./figures.js";

const SHADES = [0.9, 0.6, 0.3, 0.1, 0]; // the least probability of each
const SIGNS = { " ": "␣", "\n": "↵", "\t": "⇥" };
const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -10, ArrowDown: 10, Home: -Infinity, End: Infinity };

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const continuesCharacter = (token) => token.bytes[0] >> 6 === 0b10;
const spellOne = (character) => SIGNS[character] ?? `\\u{${character.codePointAt(0).toString(16)}}`;
const spell = (name) => name.replace(/[\s\p{Cc}\p{Cf}]/gu, spellOne); // so that every character can be seen

function tableOf({ name, probability, top }) {
  const rows = top.some(([other]) => other === name) ? top : [...top, [name, probability]];
  const row = ([other, share]) =>
    element("tr", other === name ? { class: "chosen" } : {}, [
      element("th", { scope: "row" }, [element("code", {}, [spell(other)])]),
      element("td", {}, [element("progress", { value: share, "aria-hidden": true })]),
      element("td", {}, [percent(share)]),
      element("td", {}, [other === name ? "chosen" : ""]),
    ]);
  return element("table", { "aria-label": "Likeliest tokens" }, [element("tbody", {}, rows.map(row))]);
}

export class TokenView {
  #list = element("div", { role: "listbox", "aria-label": "Tokens", "aria-orientation": "horizontal" });
  #alternatives = element("div", { class: "alternatives", "aria-live": "polite" }, [
    element("p", {}, ["A deeper shade is a less likely token. Pick one to see its alternatives."]),
  ]);
  node = element("div", { class: "tokens" }, [this.#list, this.#alternatives]);
  #groups = []; // a token to each, but that those which split a character are together
  #count = 0;
  #picked = null;

  constructor() {
    this.#list.addEventListener("focusin", ({ target }) => this.#pick(this.#groups.find((one) => one.node === target)));
    this.#list.addEventListener("keydown", (event) => {
      if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      const index = this.#groups.indexOf(this.#picked) + STEPS[event.key];
      this.#groups[Math.max(0, Math.min(index, this.#groups.length - 1))].node.focus();
    });
  }

  /** Adds those that are new since the last call. */
  show(tokens) {
    for (const token of tokens.slice(this.#count)) {
      if (this.#groups.length === 0 || !continuesCharacter(token)) this.#addGroup();
      const group = this.#groups.at(-1);
      group.tokens.push(token);
      const text = decoder.decode(Uint8Array.from(group.tokens.flatMap((one) => one.bytes)));
      const probability = group.tokens.reduce((product, one) => product * one.probability, 1);
      group.node.textContent = text.replaceAll("\n", "↵\n");
      group.node.className = `shade-${SHADES.findIndex((least) => probability >= least)}`;
      group.node.title = percent(probability);
      group.node.ariaLabel = `${text.trim() || spell(text)}, ${percent(probability)}`;
    }
    this.#count = tokens.length;
  }

  /** The list is one stop for the Tab key. */
  #addGroup() {
    const tabindex = this.#groups.length > 0 ? -1 : 0;
    const node = element("span", { role: "option", "aria-selected": false, tabindex });
    this.#groups.push({ node, tokens: [] });
    this.#list.append(node);
  }

  #pick(group) {
    if (!group || group === this.#picked) return;
    Object.assign((this.#picked ?? this.#groups[0]).node, { tabIndex: -1, ariaSelected: "false" });
    Object.assign(group.node, { tabIndex: 0, ariaSelected: "true" });
    this.#picked = group;
    this.#alternatives.replaceChildren(...group.tokens.map(tableOf));
    group.node.scrollIntoView({ block: "nearest" }); // from under the alternatives
  }
}
