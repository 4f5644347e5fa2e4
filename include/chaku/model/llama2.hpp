#pragma once

#include "chaku/model/decoder.hpp"

namespace chaku {

namespace detail {

constexpr Shape llama2_7b(int kv_heads) {
  return {
      .vocab = 32000, .hidden = 4096, .layers = 32, .heads = 32, .kv_heads = kv_heads, .head_dim = 128, .ffn = 11008};
}

}  // namespace detail

/// Llama 2 7B as published, with a KV head to each of its 32 query heads.
using Llama2_7B = Decoder<detail::llama2_7b(32)>;
/// The same with 8 KV heads, and so a quarter of the cache.
using Llama2_7B_Gqa = Decoder<detail::llama2_7b(8)>;
/// The same with one KV head.
using Llama2_7B_Mqa = Decoder<detail::llama2_7b(1)>;

}  // namespace chaku
