// The server's API. Its paths are relative, so a proxy may put them under a prefix.
import { load } from "./storage.js";

export class ApiError extends Error {
  /** From OpenAI's error object. */
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

/** The key is not in Authorization, which a proxy's own login may need. */
async function request(path, options = {}) {
  const key = load("key", "");
  const headers = { ...options.headers, ...(key && { "x-api-key": key }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError({ message: "the server cannot be reached" });
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's errors are not JSON
  throw new ApiError(body?.error ?? { message: `the server answered with status ${response.status}` });
}

export async function listModels() {
  return (await (await request("v1/models")).json()).data;
}

/** The bytes that a model's KV cache takes, and may take. The limit is 0 unless the model is loaded. */
export async function readCacheSize(model) {
  const lines = (await (await request("metrics")).text()).split("\n");
  const label = `{model="${model.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"}`;
  const value = (name) => {
    const line = lines.find((line) => line.startsWith(`${name} `) || line.startsWith(`${name}${label} `));
    return Number(line?.split(" ").at(-1) ?? 0);
  };
  return { used: value("chaku_cache_used_bytes"), limit: value("chaku_cache_limit_bytes") };
}

/** Yields the chunks of a chat completion. `signal` closes the connection, which makes the server stop. */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const headers = { "Content-Type": "application/json" };
  const response = await request("v1/chat/completions", { method: "POST", headers, body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError({ message: "the connection was lost before the reply ended" });
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error);
      yield chunk;
    }
  }
}
