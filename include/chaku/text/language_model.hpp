#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "chaku/io/load.hpp"
#include "chaku/model/session.hpp"
#include "chaku/text/tokenizer.hpp"

namespace chaku {

/// How text is generated, and where it ends.
struct TextOptions {
  GenerateOptions generation{};     ///< without end tokens of its own, it gets `LanguageModel::end_tokens`
  std::vector<std::string> stop{};  ///< the text ends before the first of these, which may span tokens
};

/// What was generated, with its text. The text holds no control token and no stop string; the tokens do.
struct Completion : Generation {
  std::string text{};
};

/// Sees the text as it grows, in whole UTF-8 characters. It must not use the session that is generating.
using OnText = std::function<void(std::string_view)>;

/// A model with its tokenizer. It is immutable; copies share it, and so may threads.
class LanguageModel {
 public:
  LanguageModel(Model model, Tokenizer tokenizer)
      : model_(std::move(model)), tokenizer_(std::move(tokenizer)), end_tokens_(model_.config().end_tokens) {
    // Many files leave the token that ends a chat's turn out of their end tokens.
    for (const auto token : {tokenizer_.eos(), tokenizer_.find("<|im_end|>"), tokenizer_.find("<|eot_id|>")}) {
      if (token && *token < model_.config().shape.vocab && std::ranges::count(end_tokens_, *token) == 0) {
        end_tokens_.push_back(*token);
      }
    }
  }

  /// Loads both from a GGUF file, a folder, a name in the Hugging Face cache, or bytes. `D` is as for `chaku::load`.
  template <class D = Decoder<>>
  static LanguageModel load(const ModelSource& source, const LoadOptions& options = {}) {
    // The quick steps go first, so that no fault waits until the weights have been read.
    static_cast<void>(inspect(source));
    Tokenizer tokenizer = Tokenizer::load(source);
    return {chaku::load<D>(source, options), std::move(tokenizer)};
  }

  const Model& model() const { return model_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }
  /// Any of them ends a reply: the model's, the tokenizer's EOS, and the end of a turn in ChatML and Llama 3.
  const std::vector<Token>& end_tokens() const { return end_tokens_; }

  /// Continues `prompt`, which is plain text, in a session of its own.
  Completion generate(std::string_view prompt, const OnText& on_text = {}, const TextOptions& options = {}) const {
    Session session(model_);
    session.append(tokenizer_.encode(prompt));
    return generate(session, on_text, options);
  }

  /// Continues the text of a session of this model, and leaves the new tokens in it, as `chaku::generate` does.
  Completion generate(Session& session, const OnText& on_text = {}, const TextOptions& options = {}) const {
    return generate_one(session, on_text, options, true);
  }

  /// Continues several sessions at once, with one read of the weights to a step. `on_text` gets each one's index. Each
  /// gives what it would alone, with its index added to the seed.
  std::vector<Completion> generate(std::span<Session> sessions,
                                   const std::function<void(std::size_t, std::string_view)>& on_text = {},
                                   const TextOptions& options = {}) const {
    return generate_all(sessions, on_text, options, true);
  }

 private:
  friend class Chat;

  Completion generate_one(Session& session, const OnText& on_text, const TextOptions& options, bool continues) const {
    const auto show = [&](std::size_t, std::string_view text) {
      if (on_text) on_text(text);
    };
    return std::move(generate_all({&session, 1}, show, options, continues).front());
  }

  /// Unless it `continues` the sessions' text, the new text loses the space that SentencePiece puts in front.
  std::vector<Completion> generate_all(std::span<Session> sessions,
                                       const std::function<void(std::size_t, std::string_view)>& on_text,
                                       const TextOptions& options, bool continues) const {
    std::vector<Completion> results(sessions.size());
    std::vector<TextStream> streams;
    std::vector<Generator> generators;
    const auto show = [&](std::size_t i, const std::string& text) {
      results[i].text += text;
      if (on_text && !text.empty()) on_text(i, text);
    };
    GenerateOptions generation = options.generation;
    if (generation.end_tokens.empty()) generation.end_tokens = end_tokens_;
    for (std::size_t i = 0; i < sessions.size(); ++i, ++generation.sampling.seed) {
      detail::require(sessions[i].model() == model_, "the session is of another model");
      streams.push_back(
          tokenizer_.stream({.stop = options.stop}, sessions[i].tokens().first(continues ? sessions[i].size() : 0)));
      generators.emplace_back(sessions[i], generation, [&, i](const NewToken& token) {
        if (!token.is_end && token.id < tokenizer_.size()) show(i, streams[i].push(token.id));
        return !streams[i].stopped();
      });
    }
    for (bool running = true; running;) {
      running = step(generators);
      for (std::size_t i = 0; i < sessions.size(); ++i) {
        if (generators[i].done()) show(i, streams[i].finish());
      }
    }
    for (std::size_t i = 0; i < sessions.size(); ++i) {
      static_cast<Generation&>(results[i]) = generators[i].result();
      if (streams[i].stopped()) results[i].stop_reason = StopReason::stop_string;
    }
    return results;
  }

  Model model_;
  Tokenizer tokenizer_;
  std::vector<Token> end_tokens_;
};

}  // namespace chaku
