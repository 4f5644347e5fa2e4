#pragma once

#include <array>
#include <optional>
#include <vector>

#include "chaku/model/any_layer.hpp"
#include "chaku/model/expert_layer.hpp"
#include "chaku/model/gemma_layer.hpp"

namespace chaku::detail {

/// The parts of any of the library's own layers, in one form. What describes, saves or inspects a model works on this.
struct LayerView {
  RmsNorm<> attention_norm;
  AttentionBlock attention_block;
  RmsNorm<> ffn_norm;
  std::vector<std::array<Linear<>, 3>> ffns{};  ///< gate, up and down: of the one block, or of each expert
  std::optional<RmsNorm<>> post_attention_norm{};
  std::optional<RmsNorm<>> post_ffn_norm{};
  std::optional<Linear<>> router{};
  Routing routing{};

  bool is_gemma() const { return post_ffn_norm.has_value(); }
  int ffn() const { return ffns.front().front().out(); }
};

/// Nothing for a layer of the user's own type.
[[gnu::cold]] inline std::optional<LayerView> view_of(const AnyLayer& any) {
  std::optional<LayerView> view;
  const auto add_ffn = [&](const auto& ffn) { view->ffns.push_back({ffn.gate(), ffn.up(), ffn.down()}); };
  if (const auto* llama = any.get_if<DecoderLayer<>>()) {
    view = {llama->attention_norm, AttentionBlock::from(*llama), llama->ffn_norm};
    add_ffn(llama->ffn);
  } else if (const auto* gemma = any.get_if<GemmaLayer>()) {
    view = {gemma->attention_norm,      gemma->attention_block, gemma->ffn_norm, {},
            gemma->post_attention_norm, gemma->post_ffn_norm};
    add_ffn(gemma->ffn);
  } else if (const auto* mixture = any.get_if<ExpertLayer>()) {
    view = {mixture->attention_norm, mixture->attention_block, mixture->ffn_norm};
    view->router = mixture->ffn.router();
    view->routing = mixture->ffn.routing();
    for (const SwiGlu<>& expert : mixture->ffn.experts()) add_ffn(expert);
  }
  return view;
}

}  // namespace chaku::detail
