#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "chaku/calibrate/calibration.hpp"
#include "chaku/generate/generate.hpp"

namespace chaku::calibrating {

/// A sequence begins with up to two tokens that the model does not choose.
inline bool can_write_own_text(const Config& config) { return !config.embeds_only && config.context > 2; }

/// Adds some `tokens` tokens that the model writes, which keep a fit from holding only on one kind of text. They are of
/// every kind that it was trained on: each sequence begins with another token of the vocabulary, and is sampled at
/// temperature 1. `progress` is told the fraction that is written, and may throw. No hook is called.
inline void add_own_text(Calibration& calibration, const Model& model, int tokens,
                         const std::function<void(double)>& progress) {
  constexpr int batch = 16;  // which bounds the caches' memory
  const Config& config = model.config();
  const int length = std::min({128, config.context, tokens});
  const int count = tokens / length;
  detail::ModelParts parts = detail::impl_of(model);
  parts.hooks.clear();
  const Model writer(std::move(parts));
  for (int first = 0; first < count; first += batch) {
    std::vector<Session> sessions(std::min(batch, count - first), Session(writer));
    std::vector<Generator> generators;
    generators.reserve(sessions.size());
    for (std::uint64_t index = first; Session & session : sessions) {
      if (calibration.has_bos) session.append(*config.bos_token);
      // From the vocabulary's first half, where a BPE has its common tokens.
      session.append(static_cast<Token>((2 * index + 1) * config.shape.vocab / (4 * count)));
      generators.emplace_back(session, GenerateOptions{.max_tokens = length - session.size(),
                                                       .sampling = {.temperature = 1, .seed = index++},
                                                       .ignore_end_tokens = true});
    }
    while (step(generators)) {
      progress((first + static_cast<double>(sessions.size()) * sessions.front().size() / length) / count);
    }
    for (const Session& session : sessions) calibration.append(session.tokens());
  }
}

}  // namespace chaku::calibrating
