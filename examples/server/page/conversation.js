// The messages, and every way in which they change. It sends "change" after each, and "failure" with an error.
import { newReply, receiveReply } from "./reply.js";
import { load, save } from "./storage.js";

const forServer = ({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning || undefined });

export class Conversation extends EventTarget {
  messages = load("messages", []);
  growing = null; // the reply that is being received
  #earlier = []; // what `messages` was before each change that dropped something
  #request = null;
  #settings;

  /** `settings()` gives the `system` message, and the request's other fields. */
  constructor(settings) {
    super();
    this.#settings = settings;
  }

  get canUndo() {
    return this.#earlier.length > 0;
  }

  /** This, `edit` and `regenerate` give false, and leave the messages as they were, if no reply comes. */
  send(content) {
    return this.#reply([...this.messages, { role: "user", content }], []);
  }

  /** A user's message gets a new reply, in place of all that followed it. A model's only has its text replaced. */
  async edit(message, content) {
    const index = this.messages.indexOf(message);
    if (message.role === "user") return this.#reply([...this.messages.slice(0, index), { role: "user", content }]);
    const edited = { ...newReply(message.model), content, reasoning: message.reasoning, end: "edited" };
    this.#set(this.messages.with(index, edited), [...this.#earlier, this.messages]);
    return true;
  }

  regenerate(reply) {
    return this.#reply(this.messages.slice(0, this.messages.indexOf(reply)));
  }

  stop() {
    this.#request?.abort();
  }

  clear() {
    this.#set([], [...this.#earlier, this.messages]);
  }

  undo() {
    this.#set(this.#earlier.at(-1), this.#earlier.slice(0, -1));
  }

  /** The probabilities take most of the room, so they are the first to go. */
  save() {
    if (save("messages", this.messages)) return;
    if (save("messages", this.messages.map((message) => ({ ...message, tokens: [] })))) return;
    this.#fail(new Error("the browser cannot store this conversation, so a reload would lose it"));
  }

  async #reply(prompt, earlier = [...this.#earlier, this.messages]) {
    const before = [this.messages, this.#earlier];
    const { system, ...fields } = this.#settings();
    fields.messages = [...(system ? [{ role: "system", content: system }] : []), ...prompt.map(forServer)];
    const reply = (this.growing = newReply(fields.model));
    const { signal } = (this.#request = new AbortController());
    this.#set([...prompt, reply], earlier);
    try {
      await receiveReply(reply, fields, signal, () => this.dispatchEvent(new Event("change")));
    } catch (error) {
      if (!signal.aborted) {
        reply.end = "failed";
        this.#fail(error);
      }
    }
    this.growing = null;
    const hasCome = reply.firstTokenSeconds !== null;
    this.#set(...(hasCome ? [this.messages, earlier] : before));
    return hasCome;
  }

  #set(messages, earlier) {
    this.messages = messages;
    this.#earlier = earlier;
    this.dispatchEvent(new Event("change"));
    this.save();
  }

  #fail(error) {
    this.dispatchEvent(new CustomEvent("failure", { detail: error }));
  }
}
