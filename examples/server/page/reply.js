// A model's message, gathered from the chunks of its stream.
import { streamChat } from "./api.js";

/** Plain data, so that it can be stored. */
export function newReply(model) {
  return {
    role: "assistant",
    model,
    content: "",
    reasoning: "",
    tokens: [], // each with its `name`, `bytes`, `probability` and `top`, a list of [name, probability]
    end: "stopped", // until the server gives its finish_reason
    progress: null, // through the prompt
    usage: null,
    firstTokenSeconds: null,
    tokensPerSecond: null,
  };
}

const probabilityOf = ({ logprob }) => (logprob === null ? 0 : Number(Math.exp(logprob).toPrecision(4)));

function tokenOf(score) {
  const top = score.top_logprobs.map((other) => [other.token, probabilityOf(other)]);
  return { name: score.token, bytes: score.bytes, probability: probabilityOf(score), top };
}

/** Fills in `reply`, and calls `onChunk` each time. If it throws, `reply` has all that came before. */
export async function receiveReply(reply, fields, signal, onChunk) {
  const asked = performance.now();
  let first = null; // the time of the first chunk with tokens, and how many it had
  for await (const chunk of streamChat(fields, signal)) {
    const now = performance.now();
    const { delta = {}, logprobs, finish_reason } = chunk.choices[0] ?? {};
    reply.model = chunk.model; // a server with one model takes any name
    reply.content += delta.content ?? "";
    reply.reasoning += delta.reasoning_content ?? "";
    for (const score of logprobs?.content ?? []) reply.tokens.push(tokenOf(score));
    reply.end = finish_reason ?? reply.end;
    reply.progress = chunk.prompt_progress ?? null;
    reply.usage = chunk.usage ?? null;

    const count = reply.usage?.completion_tokens ?? reply.tokens.length;
    if (!first && (count > 0 || reply.content || reply.reasoning)) {
      first = { time: now, count: Math.max(1, reply.tokens.length) };
      reply.firstTokenSeconds = (now - asked) / 1000;
    } else if (first && count > first.count && now - first.time >= 50) {
      reply.tokensPerSecond = (1000 * (count - first.count)) / (now - first.time); // a shorter time is mostly noise
    }
    onChunk();
  }
}
