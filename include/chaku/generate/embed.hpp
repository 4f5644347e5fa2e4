#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <list>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chaku/session/scheduler.hpp"
#include "chaku/session/session.hpp"

namespace chaku {

/// How a text's hidden states become one vector. What is unset is as in `Config::pooling`.
struct EmbedOptions {
  std::optional<Pooling> pooling{};
  std::optional<bool> normalize{};  ///< scale the vector to a length of 1
  std::optional<int> dimensions{};  ///< keep this many of the vector's first values
  // Only for text, as token ids are taken as they are:
  std::optional<std::string> prompt_name{};  ///< one of the model's prompts, such as "query", in place of its default
  std::optional<std::string> prompt{};       ///< or one of your own; empty for none
  std::optional<int> max_length{};           ///< cut the text to this many tokens; 0 never to cut it
  /// Only for token ids: this many of the first are a prompt, whose hidden states are not pooled.
  int skip_tokens = 0;
};

namespace detail {

inline int untruncated_embedding_size(const Config& config) {
  return config.pooling.dense.empty() ? config.shape.hidden : config.pooling.dense.back().out;
}

}  // namespace detail

/// The length of a model's embeddings, unless `EmbedOptions::dimensions` gives another.
inline int embedding_size(const Config& config) {
  const int whole = detail::untruncated_embedding_size(config);
  return config.pooling.truncate_dim > 0 ? std::min(config.pooling.truncate_dim, whole) : whole;
}

namespace detail {

/// Pools one text's hidden states as they come. The result does not depend on how they are cut into chunks.
class Pooler {
 public:
  /// `config` must outlive it.
  Pooler(const Config& config, const EmbedOptions& options)
      : settings_(&config.pooling),
        pooling_(options.pooling.value_or(config.pooling.method)),
        normalize_(options.normalize),
        dimensions_(options.dimensions.value_or(embedding_size(config))),
        skip_tokens_(options.skip_tokens),
        sums_(config.shape.hidden) {
    index_of(pooling_, 2, "Pooling");
    if (!options.pooling && !config.pooling.problem.empty()) fail(ErrorCode::unsupported, config.pooling.problem);
    require(!options.prompt_name && !options.prompt && !options.max_length,
            "prompt_name, prompt and max_length are for text: token ids are embedded as they are");
    require(skip_tokens_ >= 0, "skip_tokens cannot be negative, as ", skip_tokens_, " is");
    require_within("an embedding's dimensions", dimensions_, 1, untruncated_embedding_size(config));
    for (int width = config.shape.hidden; const DenseModule& dense : settings_->dense) {
      require(dense.in == width && dense.weight && std::ssize(*dense.weight) == std::ptrdiff_t{dense.out} * width &&
                  (dense.bias.empty() || std::ssize(dense.bias) == dense.out),
              "a Dense module's sizes do not fit its input, of ", width, " values");
      width = dense.out;
    }
  }

  int dimensions() const { return dimensions_; }

  /// The first position whose hidden state counts, in a text of `size` tokens. Throws if none does.
  int first_position(int size) const {
    require(size > skip_tokens_, "the text is empty after its prompt: give at least one token");
    return pooling_ == Pooling::mean ? skip_tokens_ : size - 1;
  }

  /// `rows` is [positions, hidden].
  void add(std::span<const float> rows) {
    for (; !rows.empty(); rows = rows.subspan(sums_.size()), ++count_) {
      for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] += rows[i];
    }
  }

  /// As in sentence-transformers, the files' own normalising comes before the cut, and the caller's after it.
  std::vector<float> result() const {
    std::vector<double> vector = sums_;
    for (double& value : vector) value /= count_;
    for (const DenseModule& dense : settings_->dense) {
      if (dense.normalizes_input) normalize(vector);
      vector = project(dense, vector);
    }
    require(is_finite(length_of(vector)),
            "the hidden states hold a NaN or an infinity: the weights are damaged, or a layer or a hook made it");
    if (!normalize_.has_value() && settings_->normalize) normalize(vector);
    vector.resize(dimensions_);
    if (normalize_.value_or(false)) normalize(vector);
    std::vector<float> rounded(vector.size());
    std::transform(vector.begin(), vector.end(), rounded.begin(),
                   [](double value) { return static_cast<float>(value); });
    return rounded;
  }

 private:
  static double length_of(const std::vector<double>& x) {
    return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
  }

  static void normalize(std::vector<double>& x) {
    const double length = length_of(x);
    for (double& value : x) value = length > 0 ? value / length : value;
  }

  static std::vector<double> project(const DenseModule& dense, const std::vector<double>& x) {
    std::vector<double> y(dense.out);
    for (std::size_t row = 0; row < y.size(); ++row) {
      const double bias = dense.bias.empty() ? 0 : dense.bias[row];
      const double sum = std::inner_product(x.begin(), x.end(), dense.weight->data() + row * x.size(), bias);
      y[row] = dense.has_tanh ? std::tanh(sum) : sum;
    }
    return y;
  }

  const PoolingSettings* settings_;
  Pooling pooling_;
  std::optional<bool> normalize_;
  int dimensions_;
  int skip_tokens_;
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

/// Each text's embedding, as a row: [texts, dimensions]. Short texts share a pass, and no logits are computed. A row is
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

  Matrix embeddings(texts.size(), empty_pooler.dimensions());
  std::list<Text> batch;
  for (std::size_t next = 0; next < texts.size() || !batch.empty();) {
    int pending = 0;
    for (const Text& text : batch) pending += text.session.size() - text.session.computed();
    for (; next < texts.size() && batch.size() < most_texts && pending < SessionOptions().chunk; ++next) {
      batch.push_back({next, Session(model), empty_pooler});
      batch.back().session.append(texts[next]);
      pending += batch.back().session.size();
    }
    Pass pass(model.runtime());
    detail::List<detail::StepRequest> requests(pass, batch.size());
    for (Text& text : batch) {
      requests.push_back({.session = &text.session,
                          .hidden_from = text.pooler.first_position(text.session.size()),
                          .outputs = &text.hidden});
    }
    detail::run_step(pass, requests, cancel);
    for (const detail::StepRequest& request : requests) {
      if (request.error) std::rethrow_exception(request.error);
    }
    for (Text& text : batch) text.pooler.add(text.hidden);
    batch.remove_if([&](const Text& text) {
      if (text.session.computed() < text.session.size()) return false;
      const std::vector<float> vector = text.pooler.result();
      std::copy(vector.begin(), vector.end(), embeddings.data() + text.row * vector.size());
      return true;
    });
  }
  return embeddings;
}

}  // namespace chaku
