#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "chaku/grammar/json_matcher.hpp"
#include "chaku/grammar/pair_matcher.hpp"
#include "chaku/grammar/reply_graph.hpp"

namespace chaku::detail::schema {

/// Reads a reply's marked text a byte at a time, and refuses the first byte after which it cannot be finished.
template <class = void>
class ReplyMatcher {
 public:
  /// The graph must outlive it.
  ReplyMatcher(const ReplyGraph& graph, int part) : graph_(&graph) { enter(part); }

  /// Once this has returned false, the matcher is of no more use.
  bool read(char byte) {
    const ReplyGraph::Part& part = *part_;
    if (part.pairs != no_value) return pairs_.read(byte) && (pairs_.end() == nullptr || enter(pairs_.end()->value));
    if (!has_begun_ && is_blank(byte) && !part.is_joined) {
      return is_free() || ((word_.is_live() || part.json != no_value || part.takes_blanks) && gap_.extend(byte, 0));
    }
    if (!has_begun_) begin_json(byte);
    const bool was_free = is_free();
    const bool is_first = !std::exchange(has_begun_, true);
    const Words::Word* const shorter = part.words.whole(word_);
    if (word_.is_live()) word_ = part.words.after(word_, byte);
    if (shorter != nullptr && !word_.is_live()) return enter(shorter->value) && read(byte);
    if (word_.end == word_.begin + 1 && part.words.whole(word_) != nullptr) return enter(part.words[word_.begin].value);
    in_json_ = in_json_ && json_.read(byte);
    if (tentative_ && tentative_->read(byte)) return !tentative_->has_required_properties() || commit();
    if (tentative_) in_json_ = false;
    // A blank that ends a number is no part of it.
    if (in_json_) return !json_.is_closed() || (enter(part.after_json) && (!is_blank(byte) || read(byte)));
    if (word_.is_live()) return true;
    // No marker holds the beginning of another, so only this byte can begin the next.
    return was_free && enter(part.otherwise) && ((is_first && part_ == &part) || read(byte));
  }

  bool read(std::string_view text) {
    return std::ranges::all_of(text, [&](char byte) { return read(byte); });
  }

  bool is_complete() const {
    if (is_free() || !has_begun_) return part_->may_end;
    return in_json_ && json_.is_complete();
  }

  /// Whether any text may follow, so long as it holds none of `free_text_stops`.
  bool is_free() const { return part_->otherwise != ReplyGraph::forbidden && (!in_json_ || tentative_); }

  /// In free text: whether a word that `free_text_stops` miss may be under way, or has just led out of it.
  bool is_in_word() const { return !is_free() || (has_begun_ && word_.is_live()); }

  /// The bytes that end a marker, or make JSON a call.
  static constexpr std::string_view free_text_stops = ">]{[\"";

  /// Whether the two accept the same text from here on. It sees that only in free text and within a string value.
  bool reads_like(const ReplyMatcher& other) const {
    return part_ == other.part_ && word_ == other.word_ && gap_ == other.gap_ && has_begun_ == other.has_begun_ &&
           in_json_ == other.in_json_ && !tentative_ && !other.tentative_ &&
           (!in_json_ || json_.reads_like(other.json_)) && (!is_in_pairs() || pairs_.reads_like(other.pairs_));
  }

  bool is_in_string() const { return in_json_ && json_.is_in_string(); }
  JsonMatcher<>& json() { return json_; }
  bool is_in_pairs() const { return part_->pairs != no_value; }
  PairMatcher<>& pairs() { return pairs_; }

  /// As `JsonMatcher::may_run_out`.
  bool may_run_out() const { return is_in_pairs() ? pairs_.may_run_out() : in_json_ && json_.may_run_out(); }

 private:
  bool enter(int part) {
    if (part == ReplyGraph::forbidden) return false;
    part_ = &graph_->parts[part];
    word_ = part_->words.all();
    has_begun_ = in_json_ = false;
    tentative_.reset();
    gap_ = {};
    if (is_in_pairs()) {
      pairs_ = {*graph_->grammar, part_->pairs, graph_->pair_format, part_->words};
    } else {
      pairs_ = {};
    }
    return true;
  }

  /// Among free text, only calls are JSON.
  void begin_json(char byte) {
    const bool is_tentative = part_->tentative_until != no_value;
    in_json_ = part_->json != no_value && (!is_free() || byte == '{' || (byte == '[' && !is_tentative));
    if (in_json_) json_ = JsonMatcher<>(*graph_->grammar, part_->json);
    if (in_json_ && is_tentative) tentative_.emplace(*graph_->grammar, part_->tentative_until);
  }

  /// The text has named a tool, so from here it must be a valid call.
  bool commit() {
    tentative_.reset();
    return in_json_ && part_->after_json != ReplyGraph::forbidden;
  }

  const ReplyGraph* graph_;
  const ReplyGraph::Part* part_ = nullptr;
  JsonMatcher<> json_;
  std::optional<JsonMatcher<>> tentative_;
  PairMatcher<> pairs_;
  Words::Prefix word_;
  Gap gap_;
  bool has_begun_ = false;  // the part has had more than white space
  bool in_json_ = false;
};

}  // namespace chaku::detail::schema
