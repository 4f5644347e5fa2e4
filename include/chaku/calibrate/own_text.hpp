#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "chaku/generate/generate.hpp"

namespace chaku::calibrating {

/// Has a model write `count` sequences of `length` tokens. They are of every kind that it was trained on, as no one
/// text is: each begins with another token of the vocabulary, after BOS if it `has_bos`, and is sampled at
/// temperature 1. `progress` is told the fraction that is written, and may throw. No hook is called.
inline std::vector<std::vector<Token>> write_own_text(const Model& model, int count, int length, bool has_bos,
                                                      const std::function<void(double)>& progress) {
  constexpr int batch = 16;  // which bounds the caches' memory
  const Config& config = model.config();
  detail::ModelParts parts = detail::impl_of(model);
  parts.hooks.clear();
  const Model writer(std::move(parts));
  std::vector<std::vector<Token>> texts;
  for (int first = 0; first < count; first += batch) {
    std::vector<Session> sessions(std::min(batch, count - first), Session(writer));
    std::vector<Generator> generators;
    generators.reserve(sessions.size());
    for (std::uint64_t index = first; Session & session : sessions) {
      if (has_bos) session.append(*config.bos_token);
      // From the vocabulary's first half, where a BPE has its common tokens.
      session.append(static_cast<Token>((2 * index + 1) * config.shape.vocab / (4 * count)));
      generators.emplace_back(session, GenerateOptions{.max_tokens = length - session.size(),
                                                       .sampling = {.temperature = 1, .seed = index++},
                                                       .ignore_end_tokens = true});
    }
    while (step(generators)) {
      progress((first + static_cast<double>(sessions.size()) * sessions.front().size() / length) / count);
    }
    for (const Session& session : sessions) texts.emplace_back(session.tokens().begin(), session.tokens().end());
  }
  return texts;
}

}  // namespace chaku::calibrating
