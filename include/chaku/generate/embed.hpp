#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <list>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "chaku/model/scheduler.hpp"
#include "chaku/model/session.hpp"

namespace chaku {

/// How a text's hidden states become one vector. What is unset is as in `Config::pooling`.
struct EmbedOptions {
  std::optional<Pooling> pooling{};
  std::optional<bool> normalize{};  ///< scale the vector to a length of 1
};

namespace detail {

/// Pools one text's hidden states as they come. The result does not depend on how they are cut into chunks.
class Pooler {
 public:
  Pooler(const Config& config, const EmbedOptions& options)
      : pooling_(options.pooling.value_or(config.pooling.method)),
        normalize_(options.normalize.value_or(config.pooling.normalize)),
        sums_(config.shape.hidden) {
    index_of(pooling_, 2, "Pooling");
    if (!options.pooling && !config.pooling.problem.empty()) fail(ErrorCode::unsupported, config.pooling.problem);
  }

  /// The first position whose hidden state counts, in a text of `size` tokens.
  int first_position(int size) const { return pooling_ == Pooling::mean ? 0 : size - 1; }

  /// `rows` is [positions, hidden].
  void add(std::span<const float> rows) {
    for (; !rows.empty(); rows = rows.subspan(sums_.size()), ++count_) {
      for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] += rows[i];
    }
  }

  std::vector<float> result() const {
    const double length = std::sqrt(std::inner_product(sums_.begin(), sums_.end(), sums_.begin(), 0.0));
    require(is_finite(length),
            "the hidden states hold a NaN or an infinity: the weights are damaged, or a layer or a hook made it");
    const double divisor = normalize_ && length > 0 ? length : count_;
    std::vector<float> vector(sums_.size());
    std::ranges::transform(sums_, vector.begin(), [&](double sum) { return static_cast<float>(sum / divisor); });
    return vector;
  }

 private:
  Pooling pooling_;
  bool normalize_;
  std::vector<double> sums_;
  int count_ = 0;
};

/// Throws, naming the text, unless each can be computed: so no fault waits for the texts before it.
inline void check_texts(const Config& config, std::span<const std::vector<Token>> texts) {
  for (std::size_t i = 0; i < texts.size(); ++i) {
    require(!texts[i].empty(), "text ", i, " is empty: give at least one token");
    for (const Token token : texts[i]) check_token(token, config.shape.vocab);
    if (std::ssize(texts[i]) > config.context) {
      fail(ErrorCode::context_full, "text ", i, " has ", texts[i].size(), " tokens, and the context holds ",
           config.context);
    }
  }
}

}  // namespace detail

/// Each text's embedding, as a row: [texts, hidden]. Short texts share a pass, and no logits are computed. A row is
/// what its text would get alone.
inline Matrix embed(const Model& model, std::span<const std::vector<Token>> texts, const EmbedOptions& options = {},
                    const Cancel& cancel = {}) {
  struct Text {
    std::size_t row;
    Session session;
    detail::Pooler pooler;
    std::vector<float> hidden{};
  };
  constexpr std::size_t most_texts = 64;  // in a pass; each session has room for a row of logits
  const detail::Pooler empty_pooler(model.config(), options);
  detail::check_texts(model.config(), texts);

  Matrix embeddings(texts.size(), model.config().shape.hidden);
  std::list<Text> batch;
  for (std::size_t next = 0; next < texts.size() || !batch.empty();) {
    int pending = 0;
    for (const Text& text : batch) pending += text.session.size() - text.session.computed();
    for (; next < texts.size() && batch.size() < most_texts && pending < SessionOptions().chunk; ++next) {
      batch.push_back({next, Session(model), empty_pooler});
      batch.back().session.append(texts[next]);
      pending += batch.back().session.size();
    }
    std::vector<detail::StepRequest> requests;
    for (Text& text : batch) {
      requests.push_back({.session = &text.session.state(),
                          .hidden_from = text.pooler.first_position(text.session.size()),
                          .outputs = &text.hidden});
    }
    Pass pass(model.runtime());
    detail::run_step(pass, requests, cancel);
    for (const detail::StepRequest& request : requests) {
      if (request.error) std::rethrow_exception(request.error);
    }
    for (Text& text : batch) text.pooler.add(text.hidden);
    batch.remove_if([&](const Text& text) {
      if (text.session.computed() < text.session.size()) return false;
      std::ranges::copy(text.pooler.result(), embeddings.row(text.row).data());
      return true;
    });
  }
  return embeddings;
}

}  // namespace chaku
