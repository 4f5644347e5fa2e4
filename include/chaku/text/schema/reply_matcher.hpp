#pragma once

#include <algorithm>
#include <string_view>

#include "chaku/text/schema/json_matcher.hpp"
#include "chaku/text/schema/reply_graph.hpp"

namespace chaku::detail::schema {

/// Reads a reply's marked text a byte at a time, and refuses the first byte after which it cannot be finished.
class ReplyMatcher {
 public:
  /// The graph must outlive it.
  ReplyMatcher(const ReplyGraph& graph, int part) : graph_(&graph) { enter(part); }

  /// Once this has returned false, the matcher is of no more use.
  bool read(char byte, Budget& budget) {
    const ReplyGraph::Part& part = *part_;
    if (!has_begun_ && is_blank(byte)) {
      return is_free() || ((word_.is_live() || part.json != no_value) && gap_.widen(byte, 0));
    }
    if (!has_begun_) begin_json(byte);
    const bool was_free = is_free();
    const bool is_first = !std::exchange(has_begun_, true);
    if (word_.is_live()) word_ = part.words.after(word_, byte);
    if (const Words::Word* word = part.words.whole(word_)) return enter(word->value);
    in_json_ = in_json_ && json_.read(byte, budget);
    if (in_json_) return after_json_byte(byte);
    if (word_.is_live()) return true;
    // No marker holds the beginning of another, so only this byte can begin the next.
    return was_free && enter(part.otherwise) && ((is_first && part_ == &part) || read(byte, budget));
  }

  bool read(std::string_view text) {
    return std::ranges::all_of(text, [&](char byte) {
      Budget budget = Budget::for_one_token();
      return read(byte, budget);
    });
  }

  bool is_complete() const {
    if (is_free() || !has_begun_) return part_->may_end;
    return in_json_ && json_.is_complete();
  }

  /// Whether any text may follow, so long as it holds none of `free_text_stops`.
  bool is_free() const {
    return part_->otherwise != ReplyGraph::forbidden && (!in_json_ || !has_begun_ || quotes_ < part_->tentative_quotes);
  }

  /// The bytes that end a marker, or make JSON a call.
  static constexpr std::string_view free_text_stops = ">]{\"";

  bool is_in_string() const { return in_json_ && json_.is_in_string(); }
  JsonMatcher& json() { return json_; }

 private:
  bool enter(int part) {
    if (part == ReplyGraph::forbidden) return false;
    part_ = &(*graph_)[part];
    word_ = part_->words.all();
    has_begun_ = in_json_ = false;
    quotes_ = 0;
    gap_ = {};
    return true;
  }

  /// Among free text, only a call is JSON.
  void begin_json(char byte) {
    in_json_ = part_->json != no_value && (!is_free() || byte == '{');
    if (in_json_) json_ = JsonMatcher(graph_->grammar(), part_->json);
  }

  bool after_json_byte(char byte) {
    if (byte == '"' && quotes_ < part_->tentative_quotes) ++quotes_;
    if (!is_free() && part_->after_json == ReplyGraph::forbidden) return false;
    return !json_.is_closed() || enter(part_->after_json);
  }

  const ReplyGraph* graph_;
  const ReplyGraph::Part* part_ = nullptr;
  JsonMatcher json_;
  Words::Prefix word_;
  int quotes_ = 0;
  Gap gap_;
  bool has_begun_ = false;  // the part has had more than white space
  bool in_json_ = false;
};

}  // namespace chaku::detail::schema
