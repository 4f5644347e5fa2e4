#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "chaku/model/model_fingerprint.hpp"
#include "chaku/model/model_impl.hpp"

// A session file names the arithmetic that made its cache. That is mostly all of its model's.
namespace chaku::detail {

/// With LongRoPE, the fingerprint of a model that has only the table which the cache's keys took.
[[gnu::cold]] inline std::uint64_t cache_fingerprint(const ModelImpl& network, bool is_long,
                                                     std::uint64_t (*of)(const ModelParts&) = model_fingerprint) {
  if (network.config.rope.short_context == 0) {
    const std::uint64_t whole = of == model_fingerprint ? network.fingerprint : of(network);
    return is_long ? fingerprint_of(whole, "long") : whole;
  }
  ModelParts stack = network;
  stack.config.rope = with_one_table(stack.config.rope, is_long);
  for (AnyLayer& any : stack.layers) {
    const auto* const held = any.get_if<DecoderLayer<>>();
    if (held == nullptr) continue;
    DecoderLayer<> layer = *held;
    layer.rope = Rope<>(with_one_table(layer.rope.config(), is_long), layer.rope.head_dim());
    any = AnyLayer(std::move(layer));
  }
  return of(stack);
}

/// How many of a file's `cached` positions, from the first, are what this model computes for a sequence whose table
/// `is_long` or not. Nothing if the file is another model's.
[[gnu::cold]] inline std::optional<int> usable_positions(const ModelImpl& network, std::uint64_t fingerprint,
                                                         int cached, bool is_long) {
  if (fingerprint == cache_fingerprint(network, is_long)) return cached;
  // Earlier releases gave all of a model's sequences one table, and applied no window that its file did not record.
  if (fingerprint == cache_fingerprint(network, !is_long)) return 0;
  // They also merged an adapter's updates into the weights, and rounded those.
  for (const bool table : {false, true}) {
    if (fingerprint == cache_fingerprint(network, table, merged_fingerprint)) return 0;
  }
  if (!network.config.has_implied_window) return std::nullopt;
  ModelParts unwindowed = network;
  unwindowed.config.sliding_windows.clear();
  if (fingerprint == model_fingerprint(unwindowed)) return std::min(cached, window_of(network.config, 0));
  return fingerprint == merged_fingerprint(unwindowed) ? std::optional(0) : std::nullopt;
}

}  // namespace chaku::detail
