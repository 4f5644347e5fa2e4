#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "chaku/chat/markers.hpp"
#include "chaku/grammar/reply_rules.hpp"

namespace chaku::detail::schema {

/// The parts of a reply as `ReplyStream` reads them, and what leads from one to the next. It is over marked text (see
/// `Markers`).
class ReplyGraph {
 public:
  enum PartId : int {
    forbidden = -1,
    opening,  // where reasoning may begin
    think,
    mistral_think,
    answer,
    text,
    only_json,   // an answer that is resumed
    only_calls,  // after resumed text, where a call is required
    finished,
    fixed_parts  // those of calls come after these
  };

  /// After some white space, a part is one of its words or its JSON.
  struct Part {
    Words words{};  // each with the part that it leads to
    NodeId json = no_value;
    int after_json = finished;
    int otherwise = forbidden;  // where any other text leads
    /// If set, the JSON is text like any other until it has this node's required properties.
    NodeId tentative_until = no_value;
    bool takes_blanks = false;  // even if nothing else may follow
    bool may_end = false;
  };

  /// Each marker as marked text.
  using Spellings = std::array<std::string, Markers::spellings.size()>;

  [[gnu::cold]] ReplyGraph(std::shared_ptr<const ReplyRules> rules, Spellings markers)
      : rules_(std::move(rules)), markers_(std::move(markers)), parts_(fixed_parts) {
    parts_[finished] = {.takes_blanks = rules_->allows_trailing_blanks, .may_end = true};
    parts_[only_json] = {.json = rules_->answer};
    add_reasoning(think, Markers::think_end);
    add_reasoning(mistral_think, Markers::mistral_think_end);
    const int after_call = add_part({.takes_blanks = true, .may_end = true});
    const int call = rules_->allows_calls ? add_call(after_call, forbidden) : forbidden;
    if (rules_->allows_calls && rules_->allows_more_calls &&
        (rules_->style == CallStyle::hermes || rules_->style == CallStyle::mistral_named)) {
      parts_[after_call].words = Words({{markers_[own_opener()], call}});
    }
    parts_[only_calls] = {.words = Words(call_openers(call, false))};
    parts_[text] = {.words = Words(call_openers(call, true)), .otherwise = text, .may_end = true};
    add_answer(call_openers(call, rules_->allows_text));
  }

  const Grammar& grammar() const { return rules_->grammar; }
  const Part& operator[](int part) const { return parts_[part]; }

 private:
  Markers::Name own_opener() const {
    if (rules_->style == CallStyle::hermes) return Markers::tool_call;
    if (rules_->style == CallStyle::granite) return Markers::granite_call;
    return rules_->style == CallStyle::llama3 ? Markers::python_tag : Markers::tool_calls;
  }

  int add_part(Part part) {
    parts_.push_back(std::move(part));
    return static_cast<int>(parts_.size()) - 1;
  }

  /// The markers that lead to `call`. In text, another style's would open a call that nothing checks.
  std::vector<Words::Word> call_openers(int call, bool is_in_text) const {
    std::vector<Words::Word> words;
    for (const Markers::Name name : Markers::call_openers) {
      // Granite 3.1 writes Hermes' marker, though its template asks for its own.
      const bool is_own = name == own_opener() || (rules_->style == CallStyle::granite && name == Markers::tool_call);
      const bool opens_call = call != forbidden && is_own;
      if (opens_call || is_in_text) words.push_back({markers_[name], opens_call ? call : forbidden});
    }
    return words;
  }

  /// Reasoning that is never closed has its calls read, so they must be valid, and after one the reply may end. A
  /// marker with no JSON after it is only mentioned.
  void add_reasoning(int reasoning, Markers::Name end) {
    const auto reasoning_with = [&](std::vector<Words::Word> words, int self) {
      words.push_back({markers_[end], answer});
      return Part{.words = Words(std::move(words)), .otherwise = self, .may_end = self != reasoning};
    };
    parts_[reasoning] = reasoning_with({}, reasoning);
    if (!rules_->allows_calls) return;
    const int after_call = add_part({});
    const int call = add_call(after_call, reasoning);
    const bool allows_more = rules_->allows_more_calls && rules_->style != CallStyle::llama3;
    parts_[reasoning] = reasoning_with(call_openers(call, true), reasoning);
    parts_[after_call] = reasoning_with(call_openers(allows_more ? call : forbidden, true), after_call);
  }

  void add_answer(std::vector<Words::Word> words) {
    Part& part = parts_[answer] = {.words = Words(words), .json = rules_->unmarked};
    if (rules_->allows_text) {  // `ReplyStream` reads a call with no marker in any style
      part.otherwise = text;
      part.may_end = true;
      part.json = rules_->call;
      part.after_json = rules_->allows_calls ? finished : forbidden;
      part.tentative_until = rules_->naming;
    }
    for (const auto& [name, reasoning] : {std::pair(Markers::think, think), {Markers::mistral_think, mistral_think}}) {
      const auto is_token = [&](int marker) { return markers_[marker] != Markers::spellings[marker]; };
      if (is_token(name) && is_token(name + 1)) words.push_back({markers_[name], reasoning});
    }
    (parts_[opening] = part).words = Words(std::move(words));
  }

  /// Returns the part that follows an opening marker. Text that is no JSON leads from it to `otherwise`.
  int add_call(int after_call, int otherwise) {
    if (rules_->style == CallStyle::hermes)
      after_call = add_part({.words = Words({{markers_[Markers::tool_call_end], after_call}})});
    if (rules_->style != CallStyle::mistral_named)
      return add_part({.json = rules_->calls, .after_json = after_call, .otherwise = otherwise});
    std::vector<Words::Word> names;
    names.reserve(rules_->tools.size());
    for (const ReplyRules::Tool& tool : rules_->tools) {
      names.push_back(
          {tool.name + markers_[Markers::args], add_part({.json = tool.arguments, .after_json = after_call})});
    }
    return add_part({.words = Words(std::move(names))});
  }

  std::shared_ptr<const ReplyRules> rules_;
  Spellings markers_;
  std::vector<Part> parts_;
};

}  // namespace chaku::detail::schema
