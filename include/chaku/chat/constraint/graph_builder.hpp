#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/chat/constraint/pair_formats.hpp"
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
    opening,  // where reasoning may begin, or a message's header does
    answer,
    text,
    only_json,   // an answer that is resumed
    only_calls,  // after resumed text, where a call is required
    finished,
    reasoning,  // one for each of the dialect's `reasoning`; those of calls come after these
  };

  [[gnu::cold]] static ReplyGraph build(const std::shared_ptr<const ReplyRules>& rules, const Markers& markers) {
    return {{rules, &rules->grammar},
            ReplyGraphBuilder(*rules, markers).parts_,
            has_pairs(*rules->form) ? pair_format(*rules->form, markers) : PairFormat()};
  }

 private:
  using Part = ReplyGraph::Part;
  using WordList = std::vector<Words::Word>;
  static constexpr int forbidden = ReplyGraph::forbidden;

  [[gnu::cold]] ReplyGraphBuilder(const ReplyRules& rules, const Markers& markers)
      : rules_(rules), form_(*rules.form), markers_(markers), parts_(reasoning + markers.dialect().reasoning.size()) {
    parts_[finished] = {.takes_blanks = rules_.allows_trailing_blanks, .may_end = true};
    parts_[only_json] = {.json = rules_.answer, .after_json = finished};
    const int after_calls = add_part({.takes_blanks = true, .may_end = true});
    const WordList openers = add_calls(after_calls, forbidden);
    if (repeats_opener() && form_.body != CallForm::list && !openers.empty())
      parts_[after_calls].words = Words({openers.front()});
    if (const Channels* const channels = markers.dialect().channels) {
      add_messages(*channels, openers);
    } else {
      add_sections(openers);
    }
  }

  bool allows_more_calls() const { return rules_.allows_more_calls && !form_.is_single; }
  bool repeats_opener() const { return allows_more_calls() && !form_.is_group; }

  /// Phrases in a row, as marked text. A part skips the white space before its words, so they have none there.
  template <class... Phrases>
  std::string marked(Phrases... phrases) const {
    return std::string(trim_left(concat(markers_.marked(phrases)...)));
  }

  int add_part(Part part) {
    parts_.push_back(std::move(part));
    return static_cast<int>(parts_.size()) - 1;
  }

  /// A part that is this marked text, or just `next` if that is blank.
  int add_phrase(std::string_view text, int next) {
    return trim(text).empty() ? next : add_part({.words = Words({{std::string(trim(text)), next}})});
  }

  /// In text, another form's opener would begin a call that nothing checks.
  WordList in_text(WordList openers) const {
    for (const CallForm* const other : markers_.dialect().calls) {
      const std::string open = marked(other->open);
      if (!other->is_header && std::ranges::find(openers, open, &Words::Word::text) == openers.end())
        openers.push_back({open, forbidden});
    }
    return openers;
  }

  void add_answer(const WordList& words) {
    Part& part = parts_[answer] = {.words = Words(words), .json = rules_.unmarked, .after_json = finished};
    if (!rules_.allows_text) return;
    parts_[text] = {.words = part.words, .otherwise = text, .may_end = true};
    part.otherwise = text;
    part.may_end = true;
    part.json = rules_.call;  // `ReplyStream` reads a bare call from any model
    part.after_json = rules_.allows_calls ? finished : forbidden;
    part.tentative_until = rules_.naming;
  }

  /// A reply that is reasoning, and then an answer or calls.
  void add_sections(const WordList& openers) {
    parts_[only_calls] = {.words = Words(openers)};
    WordList words = rules_.allows_text ? in_text(openers) : openers;
    add_answer(words);
    for (int part = reasoning; const Tags& tags : markers_.dialect().reasoning) {
      add_reasoning(part, tags.close);
      if (markers_.is_token(tags.open) && markers_.is_token(tags.close)) words.push_back({marked(tags.open), part});
      ++part;
    }
    (parts_[opening] = parts_[answer]).words = Words(std::move(words));
  }

  /// Reasoning that is never closed has its calls read, so they must be valid, and after one the reply may end. A
  /// marker with no call after it is only mentioned.
  void add_reasoning(int part, std::string_view close) {
    const auto reasoning_with = [&](WordList words, int self) {
      words.push_back({marked(close), answer});
      return Part{.words = Words(std::move(words)), .otherwise = self, .may_end = self != part};
    };
    parts_[part] = reasoning_with({}, part);
    if (!rules_.allows_calls) return;
    const int after_calls = add_part({});
    const WordList openers = add_calls(after_calls, part);
    parts_[part] = reasoning_with(in_text(openers), part);
    parts_[after_calls] = reasoning_with(in_text(repeats_opener() ? openers : WordList()), after_calls);
  }

  /// A reply that is messages, whose headers are the words of `opening`.
  void add_messages(const Channels& channels, const WordList& openers) {
    const Words::Word end{marked(channels.end), add_phrase(marked(channels.start), opening)};
    parts_[only_calls] = {.words = Words({end})};
    WordList in_message = in_text({end});
    for (const std::string_view marker : {channels.channel, channels.body})
      in_message.push_back({marked(marker), forbidden});
    add_answer(rules_.allows_text ? in_message : WordList());
    WordList headers = openers;
    if (rules_.allows_text || rules_.answer != no_value) headers.push_back({marked(channels.answer_header), answer});
    if (rules_.allows_text)
      headers.push_back({marked(channels.channel, channels.preamble_channel, channels.body), answer});
    for (int part = reasoning; const Tags& tags : markers_.dialect().reasoning) {
      parts_[part] = {.words = Words(in_message), .otherwise = part};
      if (tags.open.starts_with(channels.channel)) headers.push_back({marked(tags.open), part});
      ++part;
    }
    parts_[opening] = {.words = Words(std::move(headers))};
  }

  /// Returns the words that open calls, the form's own first. After one, text that is no call leads to `otherwise`.
  WordList add_calls(int after_calls, int otherwise) {
    WordList openers;
    for (const CallForm* form = &form_; rules_.allows_calls && form != nullptr; form = form->alternative) {
      const int next = form->body == CallForm::object || form->body == CallForm::list
                           ? add_part({.json = rules_.calls,
                                       .after_json = add_phrase(marked(form->close), after_calls),
                                       .otherwise = otherwise})
                           : add_named_calls(*form, after_calls, otherwise);
      openers.push_back({marked(form->open), next});
      if (!form->other_open.empty()) openers.push_back({marked(form->other_open), next});
    }
    return openers;
  }

  int add_named_calls(const CallForm& form, int after_calls, int otherwise) {
    const int name = add_part({});
    const Words ends = add_ends(form, name, after_calls);
    const int after_json = has_pairs(form) ? forbidden : add_part({.words = ends});
    const std::string before_arguments(trim_right(markers_.marked(form.before_arguments)));
    WordList names;
    for (const ReplyRules::Tool& tool : rules_.tools) {
      const int arguments =
          add_part(has_pairs(form)
                       ? Part{.words = ends, .pairs = tool.arguments}
                       : Part{.json = tool.arguments, .after_json = ends.all().is_live() ? after_json : after_calls});
      names.push_back(form.has_index ? Words::Word{concat(tool.name, markers_.marked(form.before_id)),
                                                   add_index({before_arguments, arguments})}
                                     : Words::Word{tool.name + before_arguments, arguments});
    }
    parts_[name] = {.words = Words(std::move(names)), .is_joined = true};
    WordList first{{marked(form.after_open, form.before_name), name}};
    if (first.front().text.empty()) return name;
    if (form.is_group || otherwise == forbidden) return add_part({.words = Words(std::move(first))});
    first.insert(first.end(), {{"{", forbidden}, {"[", forbidden}});  // JSON would be read as a call in another form
    return add_part({.words = Words(std::move(first)), .otherwise = otherwise});
  }

  /// The words that follow a call's arguments: what ends the calls, and in a group, what leads to the next `name`.
  Words add_ends(const CallForm& form, int name, int after_calls) {
    const std::string end(trim(marked(form.after_arguments)));
    const std::string close(trim(marked(form.before_close, form.close)));
    WordList next;
    if (!close.empty()) next.push_back({close, after_calls});
    if (form.is_group && allows_more_calls()) next.push_back({marked(form.between_calls, form.before_name), name});
    if (end.empty()) return Words(std::move(next));
    if (form.body != CallForm::literals) return Words({{end, add_part({.words = Words(std::move(next))})}});
    // A string may hold the bracket, so only the text after it shows that the arguments have ended.
    for (Words::Word& word : next) word.text.insert(0, end);
    return Words(std::move(next));
  }

  /// Digits, and then `after`.
  int add_index(const Words::Word& after) {
    const int more = add_part({});
    WordList words;
    for (char digit = '0'; digit <= '9'; ++digit) words.push_back({{digit}, more});
    const int first = add_part({.words = Words(words), .is_joined = true});
    words.push_back(after);
    parts_[more] = {.words = Words(std::move(words)), .is_joined = true};
    return first;
  }

  const ReplyRules& rules_;
  const CallForm& form_;
  const Markers& markers_;
  std::vector<Part> parts_;
};

}  // namespace chaku::detail::schema
