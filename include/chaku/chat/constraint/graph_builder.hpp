#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/chat/constraint/reply_rules.hpp"
#include "chaku/chat/reply/markers.hpp"
#include "chaku/grammar/reply_graph.hpp"

namespace chaku::detail::schema {

/// Builds the graph of a reply's sections, as `ReplyStream` reads them. It is over marked text (see `Markers`).
template <class = void>
class ReplyGraphBuilder {
 public:
  /// The parts of the graph at which a reply may begin.
  enum PartId : int {
    opening,  // where reasoning may begin
    answer,
    text,
    only_json,   // an answer that is resumed
    only_calls,  // after resumed text, where a call is required
    finished,
    reasoning,  // one for each of the dialect's `reasoning`; those of calls come after these
  };

  [[gnu::cold]] static ReplyGraph build(const std::shared_ptr<const ReplyRules>& rules, const Markers& markers) {
    return {{rules, &rules->grammar}, ReplyGraphBuilder(*rules, markers).parts_};
  }

 private:
  using Part = ReplyGraph::Part;
  static constexpr int forbidden = ReplyGraph::forbidden;

  [[gnu::cold]] ReplyGraphBuilder(const ReplyRules& rules, const Markers& markers)
      : rules_(rules), form_(*rules.form), markers_(markers), parts_(reasoning + markers.dialect().reasoning.size()) {
    parts_[finished] = {.takes_blanks = rules_.allows_trailing_blanks, .may_end = true};
    parts_[only_json] = {.json = rules_.answer, .after_json = finished};
    for (int part = reasoning; const Tags& tags : markers.dialect().reasoning) add_reasoning(part++, tags.close);
    const int after_call = add_part({.takes_blanks = true, .may_end = true});
    const int call = rules_.allows_calls ? add_call(after_call, forbidden) : forbidden;
    if (rules_.allows_calls && allows_more_calls() && form_.body != CallForm::list) {
      parts_[after_call].words = Words({word(form_.open, call)});
    }
    parts_[only_calls] = {.words = Words(call_openers(call, false))};
    parts_[text] = {.words = Words(call_openers(call, true)), .otherwise = text, .may_end = true};
    add_answer(call_openers(call, rules_.allows_text));
  }

  bool allows_more_calls() const { return rules_.allows_more_calls && !form_.is_single; }

  Words::Word word(std::string_view marker, int next) const { return {std::string(markers_.marked(marker)), next}; }

  int add_part(Part part) {
    parts_.push_back(std::move(part));
    return static_cast<int>(parts_.size()) - 1;
  }

  /// The markers that lead to `call`. In text, another form's would open a call that nothing checks.
  std::vector<Words::Word> call_openers(int call, bool is_in_text) const {
    std::vector<Words::Word> words;
    const auto add = [&](std::string_view marker, int next) {
      const auto is_same = [&](const Words::Word& other) { return other.text == markers_.marked(marker); };
      if (!marker.empty() && std::none_of(words.begin(), words.end(), is_same)) words.push_back(word(marker, next));
    };
    if (call != forbidden) {
      add(form_.open, call);
      add(form_.other_open, call);
    }
    for (const CallForm* const other : markers_.dialect().calls) {
      if (is_in_text) add(other->open, forbidden);
    }
    return words;
  }

  /// Reasoning that is never closed has its calls read, so they must be valid, and after one the reply may end. A
  /// marker with no JSON after it is only mentioned.
  void add_reasoning(int part, std::string_view close) {
    const auto reasoning_with = [&](std::vector<Words::Word> words, int self) {
      words.push_back(word(close, answer));
      return Part{.words = Words(std::move(words)), .otherwise = self, .may_end = self != part};
    };
    parts_[part] = reasoning_with({}, part);
    if (!rules_.allows_calls) return;
    const int after_call = add_part({});
    const int call = add_call(after_call, part);
    parts_[part] = reasoning_with(call_openers(call, true), part);
    parts_[after_call] = reasoning_with(call_openers(allows_more_calls() ? call : forbidden, true), after_call);
  }

  void add_answer(std::vector<Words::Word> words) {
    Part& part = parts_[answer] = {.words = Words(words), .json = rules_.unmarked, .after_json = finished};
    if (rules_.allows_text) {  // `ReplyStream` reads a bare call from any model
      part.otherwise = text;
      part.may_end = true;
      part.json = rules_.call;
      part.after_json = rules_.allows_calls ? finished : forbidden;
      part.tentative_until = rules_.naming;
    }
    for (int next = reasoning; const Tags& tags : markers_.dialect().reasoning) {
      if (markers_.is_token(tags.open) && markers_.is_token(tags.close)) words.push_back(word(tags.open, next));
      ++next;
    }
    (parts_[opening] = part).words = Words(std::move(words));
  }

  /// Returns the part that follows an opening marker. Text that is no JSON leads from it to `otherwise`.
  int add_call(int after_call, int otherwise) {
    if (!form_.close.empty()) after_call = add_part({.words = Words({word(form_.close, after_call)})});
    if (form_.body != CallForm::named)
      return add_part({.json = rules_.calls, .after_json = after_call, .otherwise = otherwise});
    std::vector<Words::Word> names;
    names.reserve(rules_.tools.size());
    for (const ReplyRules::Tool& tool : rules_.tools) {
      names.push_back({concat(tool.name, markers_.marked(form_.before_arguments)),
                       add_part({.json = tool.arguments, .after_json = after_call})});
    }
    return add_part({.words = Words(std::move(names))});
  }

  const ReplyRules& rules_;
  const CallForm& form_;
  const Markers& markers_;
  std::vector<Part> parts_;
};

}  // namespace chaku::detail::schema
