#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/io/random.hpp"
#include "chaku/model/decoder.hpp"
#include "chaku/session/session.hpp"

namespace chaku::test {

inline constexpr int toy_vocab = 100;

inline Config toy_config() {
  return {.shape = {.vocab = toy_vocab, .hidden = 32, .layers = 2, .heads = 4, .kv_heads = 2, .head_dim = 8, .ffn = 64},
          .context = 4096};
}

struct ToyOptions {
  std::string_view backend{};
  int threads = 1;
  Config config = toy_config();
  bool fine_tuned = false;  ///< one weight, in the middle of the last layer, is a little larger
};

/// A model whose weights are the same on every platform and in every release, as a committed session file needs.
inline Model toy_model(const ToyOptions& options = {}) {
  detail::ModelPlan plan = detail::random_plan(options.config);
  for (detail::PlannedTensor& tensor : plan.tensors) {
    std::mt19937 bits(100 * (tensor.layer + 1) + detail::role_number(plan, tensor));
    std::vector<float> values(static_cast<std::size_t>(tensor.rows) * tensor.cols);
    for (float& value : values)
      value = (static_cast<float>(bits() % 257) - 128) / 512 + (tensor.is_matrix() ? 0.F : 1.F);
    if (options.fine_tuned && tensor.name == "layers.1.mlp.up_proj.weight") values[values.size() / 2 + 5] += 0x1p-8F;
    tensor.source.read = [values, cols = tensor.cols](int first, int count, std::byte* out) {
      std::memcpy(out, &values[first * cols], sizeof(float) * count * cols);
    };
  }
  const Runtime runtime({.threads = options.threads, .backend = std::string(options.backend)});
  return Model(detail::assemble(plan, {.runtime = runtime}));
}

/// Wide enough that a pass is shared between the pool's threads.
inline Model wide_toy_model(std::string_view backend = {}, int threads = 3) {
  Config config = toy_config();
  config.shape.hidden = config.shape.ffn = 256;
  config.shape.head_dim = 32;
  return toy_model({.backend = backend, .threads = threads, .config = config});
}

inline std::vector<Token> some_tokens(std::size_t count, unsigned seed = 1) {
  std::mt19937 bits(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(bits() % toy_vocab);
  return tokens;
}

inline Session session_of(const Model& model, std::span<const Token> tokens, const SessionOptions& options = {}) {
  Session session(model, options);
  session.append(tokens);
  return session;
}

inline std::vector<Token> tokens_of(const Session& session) {
  return {session.tokens().begin(), session.tokens().end()};
}

inline std::vector<Token> joined(std::vector<Token> front, std::span<const Token> back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// Whether the session's logits are those of a new session given the same tokens in one pass. On `eigen` the order of
/// a sum depends on the number of rows, and a cache may then round a value the other way.
inline testing::AssertionResult is_like_fresh(Session& session) {
  const CacheType cache = session.options().cache;
  Session fresh = session_of(session.model(), session.tokens(), {.cache = cache, .chunk = session.size()});
  const float gap = (session.logits() - fresh.logits()).cwiseAbs().maxCoeff<Eigen::PropagateNaN>();
  constexpr std::array gaps{2e-3F, 1e-4F, 2e-2F, 2e-1F};  // by cache type, in step with its rounding
  const float allowed = session.model().runtime().backend() != "eigen" ? 0 : gaps.at(static_cast<int>(cache));
  if (gap <= allowed) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "after " << session.size() << " tokens, a logit is off by " << gap;
}

}  // namespace chaku::test
