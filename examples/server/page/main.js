// Joins the conversation to the page.
import { Conversation } from "./conversation.js";
import { guardDoubleClicks, setChildren, showText } from "./dom.js";
import { viewOf } from "./message_view.js";
import { chosenModel, showCacheSize, showModels } from "./models.js";
import { checkSettings, readSettings } from "./settings.js";
import { load, save } from "./storage.js";
import { fitHeight, isComposing, setUpTextBox } from "./text_box.js";

const DRAW_MS = 60; // the browser may share its cores with the model
const CACHE_MS = 2000;
const ADVICE = {
  context_length_exceeded: " Shorten the message, edit an earlier one, or start a new chat.",
};

const byId = (id) => document.getElementById(id);
const [scroller, draft, sendButton, keyForm] = ["scroller", "draft", "send", "key-form"].map(byId);
const conversation = new Conversation(() => ({ ...readSettings(), model: chosenModel() }));
const views = new WeakMap();
let shownGrowing = null; // `conversation.growing`, as it was last drawn
let drawTimer = null;

function draw() {
  clearTimeout(drawTimer);
  drawTimer = null;
  const { messages, growing } = conversation;
  const hasBegun = growing && !shownGrowing;
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  const focused = document.activeElement;

  for (const message of messages) if (!views.has(message)) views.set(message, viewOf(message, conversation));
  setChildren(byId("messages"), messages.map((message) => views.get(message).node));
  for (const message of messages) views.get(message).update();
  byId("welcome").hidden = messages.length > 0;
  byId("new-chat").disabled = Boolean(growing) || messages.length === 0;
  byId("undo").hidden = Boolean(growing) || !conversation.canUndo;
  showText(sendButton, growing ? "Stop" : "Send");

  if (!focused.isConnected || focused.disabled || focused.hidden) focusComposer();
  if (isAtEnd || hasBegun) scroller.scrollTop = scroller.scrollHeight;
  if (shownGrowing && !growing) {
    byId("announcer").textContent = shownGrowing.content; // a screen reader gets the reply once, and whole
    showModels().catch(showCacheSize); // the server may have been restarted with others
  }
  shownGrowing = growing;
}

/** On a phone, focusing the box would cover the reply with the keyboard. */
function focusComposer() {
  (matchMedia("(pointer: coarse)").matches ? sendButton : draft).focus();
}

function showError(error) {
  if (error.code === "invalid_api_key") {
    showText(byId("error"), load("key", "") ? "The server refused that key." : "");
    keyForm.hidden = false;
    byId("key").focus();
  } else {
    const sentence = error.message.replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
    showText(byId("error"), sentence + (ADVICE[error.code] ?? ""));
  }
}

function setDraft(text) {
  draft.value = text;
  save("draft", text);
  fitHeight(draft);
}

async function send() {
  const text = draft.value;
  if (conversation.growing || !text.trim() || !checkSettings()) return;
  setDraft("");
  if (!(await conversation.send(text))) setDraft(draft.value ? `${text}\n\n${draft.value}` : text);
}

conversation.addEventListener("change", () => {
  if (conversation.growing && conversation.growing === shownGrowing) {
    drawTimer ??= setTimeout(draw, DRAW_MS);
    return;
  }
  if (!shownGrowing) showText(byId("error"), ""); // the user has gone on to something else
  if (conversation.growing) byId("announcer").textContent = "Replying";
  draw();
});
conversation.addEventListener("failure", (event) => showError(event.detail));

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  send();
});
sendButton.addEventListener("click", () => (conversation.growing ? conversation.stop() : send()));
draft.addEventListener("input", () => save("draft", draft.value));
byId("new-chat").addEventListener("click", () => conversation.clear());
byId("undo").addEventListener("click", () => conversation.undo());
keyForm.addEventListener("submit", (event) => {
  event.preventDefault();
  save("key", byId("key").value.trim());
  keyForm.reset();
  keyForm.hidden = true;
  showText(byId("error"), "");
  focusComposer();
  showModels().catch(showError);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !isComposing(event) && !event.target.closest(".editor")) conversation.stop();
});
// Leaving the page would break the stream, which would pass for a failure. A phone may drop a hidden page unannounced.
addEventListener("beforeunload", () => conversation.stop());
document.addEventListener("visibilitychange", () => conversation.growing && conversation.save());
setInterval(() => conversation.growing && showCacheSize(), CACHE_MS);

guardDoubleClicks();
setUpTextBox(draft);
setDraft(load("draft", ""));
draw();
focusComposer();
showModels().catch(showError);
