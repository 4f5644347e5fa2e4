#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/unicode.hpp"
#include "chaku/chat/dialects/list.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku::detail {

/// A model's dialect, with the tokens of the markers that divide its replies. Where the vocabulary has a token for one,
/// only that token counts, so a model that quotes a user's "</think>" has not ended its reasoning. In *marked* text
/// such a token is a byte that UTF-8 never has, and then its text.
class Markers {
 public:
  struct Marker {
    Token token;
    std::string marked;
    std::string_view shown;  // in a reply's text; a control token is not
  };

  /// For text in which each marker is plain text.
  explicit Markers(Dialect dialect)
      : dialect_(std::move(dialect)), all_reasoning_(dialect_.reasoning), own_reasoning_(all_reasoning_.front()) {
    if (!dialect_.reasoning_words.open.empty()) all_reasoning_.push_back(dialect_.reasoning_words);
  }

  [[gnu::cold]] explicit Markers(const Tokenizer& tokenizer)
      : Markers(dialect_of(tokenizer.vocabulary().chat_template)) {
    for (const std::string_view marker : dialect_.markers) add_token(tokenizer, marker);
    for (const Tags& tags : dialect_.reasoning) {
      add_phrases({tags.open, tags.close});
      if (is_token(tags.open) || contains(tokenizer.vocabulary().chat_template, tags.open)) own_reasoning_ = tags;
    }
    if (const Channels* const channels = dialect_.channels) {
      add_phrases({channels->start, channels->channel, channels->body, channels->end, channels->answer_header});
    }
    for (const CallForm* const form : dialect_.calls) {
      const PairSyntax& pairs = form->pairs;
      add_phrases({form->open, form->close, form->before_name, form->before_id, form->before_arguments,
                   form->after_arguments, pairs.before_key, pairs.before_value, pairs.after_value, pairs.quote});
    }
  }

  const Dialect& dialect() const { return dialect_; }
  /// Those that are tokens.
  std::span<const Marker> tokens() const { return tokens_; }

  /// All that may enclose reasoning, markers or words.
  std::span<const Tags> all_reasoning_tags() const { return all_reasoning_; }
  /// The markers around this model's reasoning: the last that its vocabulary or its template has, or else the first.
  const Tags& reasoning_markers() const { return own_reasoning_; }
  /// The same, unless it uses plain words.
  const Tags& reasoning_tags() const {
    return dialect_.reasoning_words.open.empty() ? own_reasoning_ : dialect_.reasoning_words;
  }

  /// One of the dialect's markers or phrases as marked text.
  [[gnu::noinline]] std::string_view marked(std::string_view text) const {
    for (const auto& [phrase, marked_phrase] : phrases_) {
      if (phrase == text) return marked_phrase;
    }
    return text;
  }

  /// Whether it is a token, or holds one.
  bool is_token(std::string_view text) const { return marked(text).size() > text.size(); }

  /// Null for any other token.
  const Marker* find(Token token) const {
    for (const Marker& marker : tokens_) {
      if (marker.token == token) return &marker;
    }
    return nullptr;
  }

  /// Takes a marker from the front of the marked `text`, if it is there. An empty one never is.
  bool accept(std::string_view& text, std::string_view marker) const {
    if (marker.empty() || !text.starts_with(marked(marker))) return false;
    text.remove_prefix(marked(marker).size());
    return true;
  }

  /// The end of a prompt: as much as tells where its reply begins.
  static std::span<const Token> tail_of(std::span<const Token> prompt) {
    return prompt.last(std::min<std::size_t>(prompt.size(), 32));
  }

  /// The same as marked text.
  std::string marked_tail(const Tokenizer& tokenizer, std::span<const Token> prompt) const {
    std::string tail;
    for (const Token token : tail_of(prompt)) {
      const Marker* const marker = find(token);
      tail += marker != nullptr ? marker->marked : token < tokenizer.size() ? tokenizer.bytes(token) : "";
    }
    return tail;
  }

  [[gnu::noinline]] std::string unmarked(std::string_view marked) const {
    std::string text(marked);
    if (!contains(text, "\xFF")) return text;
    for (const Marker& marker : tokens_) text = replace_all(text, marker.marked, marker.shown);
    return text;
  }

 private:
  [[gnu::cold]] void add_token(const Tokenizer& tokenizer, std::string_view text) {
    const auto token = is_token(text) ? std::nullopt : tokenizer.find(text);
    if (!token) return;
    tokens_.push_back({*token, concat("\xFF", text), tokenizer.decode({&*token, 1}).empty() ? "" : text});
    phrases_.emplace_back(text, tokens_.back().marked);
  }

  [[gnu::cold]] void add_phrases(std::initializer_list<std::string_view> phrases) {
    for (const std::string_view phrase : phrases) {
      std::string text(phrase);
      for (const Marker& marker : tokens_) text = replace_all(text, marker.marked.substr(1), marker.marked);
      if (text != phrase && !is_token(phrase)) phrases_.emplace_back(phrase, std::move(text));
    }
  }

  Dialect dialect_;
  std::vector<Tags> all_reasoning_;
  Tags own_reasoning_;
  std::vector<Marker> tokens_;
  std::vector<std::pair<std::string_view, std::string>> phrases_;  // those that hold a token, and their marked text
};

}  // namespace chaku::detail
