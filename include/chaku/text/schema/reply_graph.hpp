#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "chaku/text/chat/markers.hpp"
#include "chaku/text/schema/reply_rules.hpp"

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
    call,
    call_end,
    after_call,
    finished,
    first_arguments  // one part for each tool, in Mistral's style with the name outside the JSON
  };

  /// After some white space, a part is one of its words or its JSON.
  struct Part {
    Words words{};  // each with the part that it leads to
    NodeId json = no_value;
    int after_json = finished;
    int otherwise = forbidden;  // where any other text leads
    /// JSON is text like any other until it has had so many quotes. Four show that it names a tool.
    int tentative_quotes = 0;
    bool may_end = false;
  };

  /// Each marker as marked text.
  using Spellings = std::array<std::string, Markers::spellings.size()>;

  [[gnu::cold]] ReplyGraph(std::shared_ptr<const ReplyRules> rules, Spellings markers)
      : rules_(std::move(rules)), markers_(std::move(markers)), parts_(first_arguments) {
    parts_[think] = {.words = Words({{markers_[Markers::think_end], answer}}), .otherwise = think};
    parts_[mistral_think] = {.words = Words({{markers_[Markers::mistral_think_end], answer}}),
                             .otherwise = mistral_think};
    parts_[text] = {.words = Words(call_openers()), .otherwise = text, .may_end = true};
    parts_[finished] = {.may_end = true};
    add_answer();
    if (rules_->allows_calls) add_calls();
  }

  const Grammar& grammar() const { return rules_->grammar; }
  const Part& operator[](int part) const { return parts_[part]; }

 private:
  Markers::Name own_opener() const {
    if (rules_->style == CallStyle::hermes) return Markers::tool_call;
    if (rules_->style == CallStyle::granite) return Markers::granite_call;
    return rules_->style == CallStyle::llama3 ? Markers::python_tag : Markers::tool_calls;
  }

  /// In text, another style's marker would open a call that nothing checks.
  std::vector<Words::Word> call_openers() const {
    std::vector<Words::Word> words;
    for (const Markers::Name name : Markers::call_openers) {
      // Granite 3.1 writes Hermes' marker, though its template asks for its own.
      const bool is_own = name == own_opener() || (rules_->style == CallStyle::granite && name == Markers::tool_call);
      const bool opens_call = rules_->allows_calls && is_own;
      if (opens_call || rules_->allows_text) words.push_back({markers_[name], opens_call ? call : forbidden});
    }
    return words;
  }

  void add_answer() {
    std::vector<Words::Word> words = call_openers();
    Part& part = parts_[answer] = {.words = Words(words), .json = rules_->unmarked};
    if (rules_->allows_text) {
      part.otherwise = text;
      part.may_end = true;
    }
    if (rules_->allows_text && part.json == no_value) {  // `ReplyStream` reads a call with no marker in any style
      part.json = rules_->call;
      part.after_json = rules_->allows_calls ? finished : forbidden;
      part.tentative_quotes = 4;
    }
    for (const auto& [name, reasoning] : {std::pair(Markers::think, think), {Markers::mistral_think, mistral_think}}) {
      const auto is_token = [&](int marker) { return markers_[marker] != Markers::spellings[marker]; };
      if (is_token(name) && is_token(name + 1)) words.push_back({markers_[name], reasoning});
    }
    (parts_[opening] = part).words = Words(std::move(words));
  }

  void add_calls() {
    parts_[after_call] = {.may_end = true};
    if (rules_->allows_more_calls) parts_[after_call].words = Words({{markers_[own_opener()], call}});
    parts_[call_end] = {.words = Words({{markers_[Markers::tool_call_end], after_call}})};
    parts_[call] = {.json = rules_->calls, .after_json = rules_->style == CallStyle::hermes ? call_end : finished};
    if (rules_->style != CallStyle::mistral_named) return;
    std::vector<Words::Word> names;
    for (const ReplyRules::Tool& tool : rules_->tools) {
      names.push_back({tool.name + markers_[Markers::args], static_cast<int>(parts_.size())});
      parts_.push_back({.json = tool.arguments, .after_json = after_call});
    }
    parts_[call] = {.words = Words(std::move(names))};
  }

  std::shared_ptr<const ReplyRules> rules_;
  Spellings markers_;
  std::vector<Part> parts_;
};

}  // namespace chaku::detail::schema
