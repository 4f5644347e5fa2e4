// One message on the page, with its buttons and its editor.
import { button, copyButton, element, showText } from "./dom.js";
import { count, describeReply } from "./figures.js";
import { MarkdownView } from "./markdown.js";
import { fitHeight, isComposing, setUpTextBox } from "./text_box.js";
import { TokenView } from "./token_view.js";

const ENDINGS = {
  length: "Cut short: the reply reached its token limit, or the end of the context.",
  stopped: "Stopped.",
  failed: "Cut short by an error.",
  edited: "Edited.",
};

class MessageView {
  constructor(message, conversation) {
    this.message = message;
    this.conversation = conversation;
    this.editButton = button("Edit", () => this.#openEditor());
    this.actions = element("div", { class: "actions" }, [copyButton(() => message.content), this.editButton]);
    this.speaker = element("h2");
    this.body = element("div", { class: "body" });
    this.node = element("article", { class: message.role }, [this.speaker, this.body, this.actions]);
  }

  update() {
    for (const one of this.changingButtons()) one.disabled = Boolean(this.conversation.growing);
  }

  /** Those that must wait while a reply grows. */
  changingButtons() {
    return [this.editButton, ...this.node.querySelectorAll("[type=submit]")];
  }

  /** It stays open until the change has succeeded, so a refused text is still in it when the message comes back. */
  #openEditor() {
    const box = element("textarea", { "aria-label": "Edit the message", rows: 1, dir: "auto" }, [this.message.content]);
    const close = () => {
      editor.remove();
      this.body.hidden = this.actions.hidden = false;
      this.editButton.focus();
    };
    const label = this.message.role === "user" ? "Save and send" : "Save";
    const buttons = [button("Cancel", close), element("button", { type: "submit", class: "primary" }, [label])];
    const editor = element("form", { class: "editor" }, [box, element("div", {}, buttons)]);
    editor.addEventListener("keydown", (event) => event.key === "Escape" && !isComposing(event) && close());
    editor.addEventListener("submit", async (event) => {
      event.preventDefault();
      if (this.conversation.growing || !box.value.trim()) return;
      if (await this.conversation.edit(this.message, box.value)) close();
    });
    this.body.hidden = this.actions.hidden = true;
    this.node.append(editor);
    setUpTextBox(box);
    fitHeight(box);
    box.focus();
    box.setSelectionRange(box.value.length, box.value.length);
  }
}

/** It is shown as it was typed. */
class UserView extends MessageView {
  constructor(message, conversation) {
    super(message, conversation);
    this.speaker.append("You");
    this.body.append(element("p", { dir: "auto" }, [message.content]));
  }
}

class ReplyView extends MessageView {
  #answer = new MarkdownView();
  #reasoning = new MarkdownView();
  #tokens = new TokenView();
  #summary = element("summary");
  #fold = element("details", { class: "reasoning" }, [this.#summary, this.#reasoning.node]);
  #progress = element("progress", { "aria-label": "Prompt" });
  #note = element("p", { class: "note" });
  #figures = element("p", { class: "figures" });
  #regenerate = button("Regenerate", () => this.conversation.regenerate(this.message));
  #toggle = button("Probabilities", () => this.#showTokens(this.#tokens.node.hidden));
  #isFinal = false; // it shows the whole reply

  constructor(message, conversation) {
    super(message, conversation);
    this.body.append(this.#fold, this.#answer.node, this.#tokens.node, this.#note, this.#progress, this.#figures);
    this.actions.append(this.#regenerate, this.#toggle);
    this.#fold.addEventListener("toggle", () => this.#draw());
    this.#showTokens(false);
  }

  update() {
    super.update();
    if (!this.#isFinal) this.#draw();
  }

  changingButtons() {
    return [...super.changingButtons(), this.#regenerate];
  }

  #showTokens(isShown) {
    this.#toggle.ariaPressed = String(isShown);
    this.#tokens.node.hidden = !isShown;
    this.#answer.node.hidden = isShown;
    this.#draw();
  }

  #draw() {
    const { model, content, reasoning, tokens, progress, end } = this.message;
    const isGrowing = this.conversation.growing === this.message;
    this.#isFinal = !isGrowing;
    this.node.ariaBusy = String(isGrowing);
    showText(this.speaker, model ?? "Model");
    this.#fold.hidden = !reasoning;
    showText(this.#summary, isGrowing && !content ? "Reasoning…" : "Reasoning");
    if (this.#fold.open) this.#reasoning.show(reasoning, isGrowing);
    if (this.#tokens.node.hidden) this.#answer.show(content, isGrowing);
    else this.#tokens.show(tokens);
    this.#toggle.hidden = tokens.length === 0;

    this.#progress.hidden = !isGrowing || !progress;
    if (progress) Object.assign(this.#progress, { max: progress.total, value: progress.processed });
    showText(this.#note, isGrowing ? this.#describeWait() : (ENDINGS[end] ?? ""));
    showText(this.#figures, describeReply(this.message));
  }

  #describeWait() {
    const { progress, firstTokenSeconds } = this.message;
    if (progress) return `Reading the prompt: ${count(progress.processed)} of ${count(progress.total)} tokens`;
    return firstTokenSeconds === null ? "Waiting for the model…" : "";
  }
}

export function viewOf(message, conversation) {
  return message.role === "user" ? new UserView(message, conversation) : new ReplyView(message, conversation);
}
