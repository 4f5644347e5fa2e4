// Numbers in words.

export const count = (number) => number.toLocaleString("en");
const rounded = (number) => number.toLocaleString("en", { maximumSignificantDigits: number < 1 ? 2 : 3 });

/** It never rounds to certainty, either way. */
export function percent(probability) {
  if (probability < 0.0001) return "<0.01%";
  return probability > 0.999 ? ">99.9%" : `${rounded(100 * probability)}%`;
}

export function size(bytes) {
  const power = [0, 1, 2].find((power) => bytes < 1024 ** (power + 2)) ?? 2;
  return `${rounded(bytes / 1024 ** (power + 1))} ${["KiB", "MiB", "GiB"][power]}`;
}

/** What is known of a reply's speed and size. One that was stopped has no `usage`. */
export function describeReply({ usage, tokens, tokensPerSecond, firstTokenSeconds }) {
  const parts = [];
  const length = usage?.completion_tokens ?? tokens.length;
  if (length > 0) parts.push(`${count(length)} ${length === 1 ? "token" : "tokens"}`);
  if (tokensPerSecond !== null) parts.push(`${rounded(tokensPerSecond)} tokens/s`);
  if (firstTokenSeconds !== null) parts.push(`first in ${rounded(firstTokenSeconds)} s`);
  if (usage) {
    const [cached, total] = [usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens];
    parts.push(`${count(cached)} of ${count(total)} prompt tokens cached (${Math.floor((100 * cached) / total)}%)`);
  }
  return parts.join(" · ");
}
