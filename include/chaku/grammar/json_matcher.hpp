#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/grammar/grammar.hpp"
#include "chaku/grammar/pair_format.hpp"
#include "chaku/grammar/string_reader.hpp"

namespace chaku::detail::schema {

inline bool is_blank(char byte) { return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'; }

/// A run of white space. It has room for empty lines and a wide indent, but ends, as a model that is denied its words
/// may write nothing else.
class Gap {
 public:
  bool extend(char byte, int depth) { return (byte != '\n' || ++lines_ <= 4) && ++bytes_ <= 8 + 8 * depth; }
  bool operator==(const Gap&) const = default;

 private:
  std::uint16_t bytes_ = 0;
  std::uint8_t lines_ = 0;
};

/// Reads JSON a byte at a time, and refuses the first byte after which no value of a node is possible: a pushdown
/// automaton. All the alternatives of a schema read the same brackets, so there is one stack, and each level of it has
/// the *candidates*: the rules that its value may still meet. A copy shares all but the top level.
template <class = void>
class JsonMatcher {
 public:
  JsonMatcher() = default;
  JsonMatcher(const Grammar<>& grammar, NodeId root) : grammar_(&grammar) {
    top_.candidates.push_back({.value = root});
  }

  /// Once this has returned false, the matcher is of no more use. A blank may close a value that is a number.
  bool read(char byte) {
    if (top_.expects == Expects::string || top_.expects == Expects::key) return read_string(byte);
    if (top_.expects == Expects::atom) {
      if (!is_blank(byte) && byte != ',' && byte != ']' && byte != '}') return read_atom(byte);
      if (!keep([&](const Candidate& one) { return is_whole_atom(one); })) return false;
      if (top_.keeps_text && top_.number.part_size > 0) top_.text = top_.number.value().str();
      pop();
    }
    if (is_blank(byte)) return top_.gap.extend(byte, top_.depth);
    top_.gap = {};
    return read_structure(byte);
  }

  /// Whether the value has ended, so that nothing can follow.
  bool is_closed() const { return top_.expects == Expects::nothing; }

  /// Whether the text is a whole value. A number may be, and yet go on.
  bool is_complete() const {
    return is_closed() ||
           (top_.expects == Expects::atom && top_.depth == 0 &&
            std::ranges::any_of(top_.candidates, [&](const Candidate& one) { return is_whole_atom(one); }));
  }

  /// Whether the text is an object that has just had a property, and lacks none that is required.
  bool has_required_properties() const {
    return top_.depth == 1 && top_.expects == Expects::after_property && top_.candidates.front().missing == 0;
  }

  /// The arrays and objects that are open.
  int depth() const { return top_.depth; }
  bool expects_key() const { return top_.expects == Expects::first_key || top_.expects == Expects::next_key; }
  bool has_ended_property() const { return top_.expects == Expects::after_property; }

  /// In a key, keeps to the names that can be bare, and returns whether any key is left. Null lifts that.
  bool keep_names(const BareKeys* keys) {
    bare_keys_ = keys;
    return keys == nullptr || keep([&](Candidate& one) { return read_characters(one, ""); });
  }

  /// Whether it is between two characters of a string or a key.
  bool is_in_string() const {
    return (top_.expects == Expects::string || top_.expects == Expects::key) && top_.string.is_between_characters();
  }

  /// Whether the closing quote may come next.
  bool may_end_string() const {
    return is_in_string() &&
           std::ranges::any_of(top_.candidates, [&](const Candidate& one) { return is_whole_string(one); });
  }

  /// In a string: whether it may be more than a literal or a name.
  bool has_open_string() const {
    return std::ranges::any_of(top_.candidates, [&](const Candidate& one) { return open_string(one) != nullptr; });
  }

  /// In a string: whether it may go on with any so many characters.
  bool takes_any(int characters) const {
    return std::ranges::any_of(top_.candidates, [&](const Candidate& one) {
      const StringRule<>* const rule = open_string(one);
      return rule != nullptr && rule->dfa() == nullptr && rule->max_length() - top_.length > characters;
    });
  }

  /// Whether it is in a string that may lead only to ones that have been used, or are excluded.
  bool may_run_out() const {
    return (top_.expects == Expects::string || top_.expects == Expects::key) &&
           std::ranges::any_of(top_.candidates, [&](const Candidate& one) {
             const StringRule<>* const rule = open_string(one);
             return rule != nullptr && rule->may_run_out(start_of(one));
           });
  }

  /// Whether both are in one string value, at points from which they accept the same text.
  bool reads_like(const JsonMatcher& other) const {
    const auto is_in_value = [](const Level& top) {
      return top.expects == Expects::string && top.string.is_between_characters() && !top.keeps_text;
    };
    const auto is_alike = [&](const Candidate& a, const Candidate& b) {
      const StringRule<>* const rule = open_string(a);
      return a.identity() == b.identity() && a.state == b.state && rule != nullptr &&
             rule->ignores_length(std::min(top_.length, other.top_.length));
    };
    return is_in_value(top_) && is_in_value(other.top_) && top_.parent == other.top_.parent &&
           std::equal(top_.candidates.begin(), top_.candidates.end(), other.top_.candidates.begin(),
                      other.top_.candidates.end(), is_alike);
  }

  /// In a string, leaves only the candidates that match a literal or a name, and returns whether there are any. The
  /// others go to `take(rule, state, length)`.
  template <class Take>
  bool split_off_open_strings(const Take& take) {
    return keep([&](const Candidate& one) {
      const StringRule<>* const rule = open_string(one);
      if (rule != nullptr) take(*rule, one.state, top_.length);
      return rule == nullptr;
    });
  }

 private:
  enum class Expects : std::uint8_t {
    value,  // the whole text's, or a property's
    nothing,
    atom,  // more of a number, a boolean or null
    string,
    first_item,
    item,
    after_item,
    first_key,
    next_key,
    key,
    colon,
    after_property
  };

  static constexpr int named = -1;

  /// Within a key, an object's rule is one candidate for its names, and one for each of its `others`.
  struct Candidate {
    RuleId rule = 0;
    bool must_be_new = false;  // it is an item of an array whose items are unique
    int state = 0;             // of a string's or a key's DFA
    Words::Prefix word{};      // of a literal or a name
    int others = named;        // the index of those that the key is among
    int missing = 0;           // required properties
    NodeId value = no_value;   // for the item or the property that is being read

    std::pair<RuleId, bool> identity() const { return {rule, must_be_new}; }
  };

  struct Level {
    std::vector<Candidate> candidates{};  // sorted by their identity
    std::shared_ptr<const Level> parent{};
    ValueSet used{};     // an object's keys, or an array's items if they must be unique
    std::string text{};  // canonical, of a key or of a value that `keeps_text`
    NumberReader number{};
    StringReader string{};
    int depth = 0;   // the arrays and objects that are open
    int count = 0;   // items or properties
    int length = 0;  // of a string or a key
    Expects expects = Expects::value;
    bool keeps_text = false;
    Gap gap{};
  };

  template <class Kind>
  const Kind* rule_if(const Candidate& one) const {
    return std::get_if<Kind>(&grammar_->rules[one.rule].of);
  }

  template <class Kind>
  const Kind& rule_as(const Candidate& one) const {
    return std::get<Kind>(grammar_->rules[one.rule].of);
  }

  /// Keeps the candidates that pass a test, which may change them. Returns whether any are left.
  template <class Test>
  bool keep(const Test& test) {
    auto kept = top_.candidates.begin();
    for (Candidate& one : top_.candidates) {
      if (!test(one)) continue;
      if (&one != &*kept) *kept = one;
      ++kept;
    }
    top_.candidates.erase(kept, top_.candidates.end());
    return !top_.candidates.empty();
  }

  static void drop_repeats(std::vector<Candidate>& sorted) {
    sorted.erase(std::ranges::unique(sorted, {}, &Candidate::identity).begin(), sorted.end());
  }

  bool expect(Expects next) {
    top_.expects = next;
    return true;
  }

  /// Whether a value of the node has room here.
  bool fits(NodeId node) const { return grammar_->fits(node, max_answer_depth - top_.depth); }

  /// What the key or the value that is being read must not be.
  const ValueSet& taken(const Candidate& one) const {
    return top_.expects == Expects::key ? top_.used : one.must_be_new ? top_.parent->used : ValueSet::none();
  }

  bool read_structure(char byte) {
    const auto may_have_item = [&](Candidate& one) { return offer_item(one); };
    switch (top_.expects) {
      case Expects::value:
      case Expects::item:
        return push(byte);
      case Expects::first_item:
        return byte == ']' ? close_array() : keep(may_have_item) && push(byte);
      case Expects::after_item:
        return byte == ']' ? close_array() : byte == ',' && keep(may_have_item) && expect(Expects::item);
      case Expects::first_key:
        return byte == '}' ? close_object() : byte == '"' && offer_keys();
      case Expects::after_property:
        return byte == '}' ? close_object() : byte == ',' && offer_keys() && expect(Expects::next_key);
      case Expects::next_key:
        return byte == '"' && expect(Expects::key);
      case Expects::colon:
        return byte == ':' && expect(Expects::value);
      default:
        return false;
    }
  }

  bool wants_new_item(const Candidate& parent) const {
    return top_.expects != Expects::value && rule_as<ArrayRule>(parent).is_unique;
  }

  /// Begins a value with its first byte. Its candidates are the rules of all that this level's candidates want.
  bool push(char byte) {
    if (!contains("\"[{-0123456789tfn", {&byte, 1})) return false;
    std::vector<Candidate> candidates;
    bool keeps_text = false;
    for (const Candidate& parent : top_.candidates) {
      for (const RuleId rule : grammar_->nodes[parent.value].rules) {
        Candidate one{rule, wants_new_item(parent)};
        if (!may_begin(one, byte)) continue;
        const auto* const string = rule_if<StringRule<>>(one);
        keeps_text = keeps_text || one.must_be_new || (string != nullptr && string->has_exclusions());
        candidates.push_back(one);
      }
    }
    if (candidates.empty()) return false;
    std::ranges::sort(candidates, {}, &Candidate::identity);
    drop_repeats(candidates);
    const bool is_nested = byte == '[' || byte == '{';
    const int depth = top_.depth + (is_nested ? 1 : 0);
    top_.used.merge();
    top_ = {.candidates = std::move(candidates),
            .parent = std::make_shared<const Level>(std::move(top_)),
            .depth = depth,
            .keeps_text = keeps_text && !is_nested};
    if (is_nested) return expect(byte == '[' ? Expects::first_item : Expects::first_key);
    if (byte != '"') return expect(Expects::atom) && read_atom(byte);
    if (top_.keeps_text) top_.text = canonical("");
    return expect(Expects::string) && keep([&](Candidate& one) { return read_characters(one, "\""); });
  }

  /// A literal's and a number's first byte is left to be read.
  bool may_begin(Candidate& one, char byte) const {
    if (grammar_->rules[one.rule].depth > max_answer_depth - top_.depth) return false;
    if (const auto* literals = rule_if<LiteralRule>(one)) {
      one.word = literals->texts.all();
      return literals->texts.after(one.word, byte).is_live();
    }
    if (rule_if<NumberRule<>>(one) != nullptr) return byte == '-' || (byte >= '0' && byte <= '9');
    if (const auto* object = rule_if<ObjectRule>(one)) one.missing = object->required;
    return byte == (rule_if<StringRule<>>(one) != nullptr ? '"' : rule_if<ArrayRule>(one) != nullptr ? '[' : '{');
  }

  /// Ends a value, and keeps the parent's candidates that wanted any rule that it has met.
  bool pop() {
    Level child = std::move(top_);
    top_ = *child.parent;
    keep([&](const Candidate& parent) {
      return std::ranges::any_of(grammar_->nodes[parent.value].rules, [&](RuleId rule) {
        return std::ranges::binary_search(child.candidates, std::pair(rule, wants_new_item(parent)), {},
                                          &Candidate::identity);
      });
    });
    if (child.keeps_text && top_.expects != Expects::value) top_.used.insert(std::move(child.text));
    ++top_.count;
    return expect(top_.depth == 0                  ? Expects::nothing
                  : top_.expects == Expects::value ? Expects::after_property
                                                   : Expects::after_item);
  }

  bool read_atom(char byte) {
    const bool is_number = top_.number.read(byte);
    if (top_.keeps_text) top_.text += byte;
    return keep([&](Candidate& one) {
      const auto* rule = rule_if<NumberRule<>>(one);
      return rule != nullptr ? is_number && rule->is_live(top_.number, taken(one)) : read_characters(one, {&byte, 1});
    });
  }

  bool is_whole_atom(const Candidate& one) const {
    const auto* rule = rule_if<NumberRule<>>(one);
    return rule != nullptr ? rule->may_end(top_.number, taken(one)) : is_whole_word(one);
  }

  /// Null if the candidate matches a literal or a name.
  const StringRule<>* open_string(const Candidate& one) const {
    if (top_.expects != Expects::key) return rule_if<StringRule<>>(one);
    return one.others == named ? nullptr : &rule_as<ObjectRule>(one).others[one.others].keys;
  }

  StringRule<>::Start start_of(const Candidate& one) const { return {one.state, top_.length, top_.text, taken(one)}; }

  const Words& words_of(const Candidate& one) const {
    return top_.expects == Expects::key ? rule_as<ObjectRule>(one).names : rule_as<LiteralRule>(one).texts;
  }

  /// A name is not if it would put the object's required properties out of reach.
  bool is_offered(const Candidate& one, const Words::Word& word) const {
    if (top_.expects == Expects::key) {
      const auto& rule = rule_as<ObjectRule>(one);
      const ObjectRule::Property& property = rule.properties[word.value];
      const bool may_come = rule.is_ordered ? word.value == top_.count : property.is_required || has_spare_place(one);
      if (!may_come || !fits(property.value)) return false;
      if (bare_keys_ != nullptr && !bare_keys_->can_write(std::string_view(word.text).substr(1))) return false;
    }
    return !taken(one).contains(word.text);
  }

  bool has_offered(const Candidate& one, const Words::Prefix& prefix) const {
    return prefix.is_live() &&
           words_of(one).any_of(prefix, [&](const Words::Word& word) { return is_offered(one, word); });
  }

  bool is_whole_word(const Candidate& one) const {
    const Words::Word* const word = words_of(one).whole(one.word);
    return word != nullptr && is_offered(one, *word);
  }

  /// Whether the candidate is live after these bytes of canonical text. An open string's state has taken them already.
  bool read_characters(Candidate& one, std::string_view bytes) const {
    if (const StringRule<>* rule = open_string(one)) return rule->has_new(start_of(one));
    return has_offered(one, one.word = words_of(one).after(one.word, bytes));
  }

  static std::string utf8(char32_t code) {
    std::string bytes;
    append_character(bytes, static_cast<std::int32_t>(code));
    return bytes;
  }

  /// Of a string or a key.
  bool read_string(char byte) {
    const bool was_partial = !top_.string.is_between_characters();
    const StringReader::Event event = top_.string.read(byte);
    if (event == StringReader::invalid) return false;
    if (event == StringReader::end) return close_string();
    if (event == StringReader::partial) return keep([&](const Candidate& one) { return may_finish_character(one); });
    const char32_t code = top_.string.code();
    const std::string bytes = code < 0x80 ? std::string(1, static_cast<char>(code)) : utf8(code);
    if (!top_.text.empty()) top_.text += bytes;
    ++top_.length;
    return keep([&](Candidate& one) {
      if (const StringRule<>* rule = open_string(one)) {
        one.state = rule->next(one.state, code);
      } else if (was_partial && !any_writable(one, code, code, [](char32_t, char32_t) { return true; })) {
        return false;
      }
      return read_characters(one, bytes);
    });
  }

  /// Whether `test` holds for any run of these characters that a word may write in several bytes. A model that wants
  /// another word than it is offered would otherwise take to escapes, a letter at a time.
  template <class Test>
  bool any_writable(const Candidate& one, char32_t first, char32_t last, const Test& test) const {
    if (!grammar_->rules[one.rule].has_plain_words) return test(first, last);
    constexpr std::pair<char32_t, char32_t> runs[] = {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x7F, last_code}};
    return std::ranges::any_of(runs, [&](const auto& run) {
      return first <= run.second && run.first <= last && test(std::max(first, run.first), std::min(last, run.second));
    });
  }

  bool may_finish_character(const Candidate& one) const {
    const StringRule<>* const rule = open_string(one);
    const auto has_word = [&](char32_t first, char32_t last) {
      return has_offered(one, words_of(one).between(one.word, utf8(first), utf8(last)));
    };
    return top_.string.could_be([&](char32_t first, char32_t last) {
      return rule != nullptr ? rule->has_new_after(start_of(one), first, last)
                             : any_writable(one, first, last, has_word);
    });
  }

  bool is_whole_string(const Candidate& one) const {
    const StringRule<>* const rule = open_string(one);
    return rule != nullptr ? rule->may_end_new(start_of(one)) : is_whole_word(one);
  }

  bool close_string() {
    return keep([&](const Candidate& one) { return is_whole_string(one); }) &&
           (top_.expects == Expects::key ? close_key() : pop());
  }

  bool offer_item(Candidate& one) const {
    const auto& rule = rule_as<ArrayRule>(one);
    one.value = rule.item(top_.count);
    return top_.count < rule.max_items && fits(one.value) && (!rule.is_unique || has_unused_value(one.value));
  }

  bool has_unused_value(NodeId node) const {
    return std::ranges::any_of(grammar_->nodes[node].rules, [&](RuleId id) {
      const Candidate one{id};
      if (grammar_->rules[id].depth > max_answer_depth - top_.depth) return false;
      if (const auto* rule = rule_if<StringRule<>>(one)) return rule->has_new({0, 0, "\"", top_.used});
      if (const auto* rule = rule_if<NumberRule<>>(one)) return rule->numbers.has_any(top_.used);
      const auto* rule = rule_if<LiteralRule>(one);
      return rule == nullptr || rule->texts.any_of(rule->texts.all(), [&](const Words::Word& word) {
        return !top_.used.contains(word.text);
      });
    });
  }

  bool close_array() {
    return keep([&](const Candidate& one) { return top_.count >= rule_as<ArrayRule>(one).min_items; }) && pop();
  }

  bool close_object() {
    return keep([&](const Candidate& one) {
             return one.missing == 0 && top_.count >= rule_as<ObjectRule>(one).min_properties;
           }) &&
           pop();
  }

  /// Whether the object has room for a property that is not required.
  bool has_spare_place(const Candidate& one) const {
    return one.missing < rule_as<ObjectRule>(one).max_properties - top_.count;
  }

  /// Begins a key, with a candidate for each kind that may come next.
  bool offer_keys() {
    expect(Expects::key);
    top_.text = canonical("");
    top_.length = 0;
    std::vector<Candidate> offers;
    offers.reserve(2 * top_.candidates.size());
    for (Candidate one : top_.candidates) {
      const auto& rule = rule_as<ObjectRule>(one);
      const bool allows_others = has_spare_place(one) && (!rule.is_ordered || one.missing == 0);
      one.state = 0;
      for (one.others = named; one.others < (allows_others ? std::ssize(rule.others) : 0); ++one.others) {
        one.word = rule.names.all();
        if ((one.others == named || fits(rule.others[one.others].value)) && read_characters(one, "\""))
          offers.push_back(one);
      }
    }
    top_.candidates = std::move(offers);
    return !top_.candidates.empty();
  }

  bool close_key() {
    drop_repeats(top_.candidates);
    for (Candidate& one : top_.candidates) {
      const auto& rule = rule_as<ObjectRule>(one);
      if (one.others != named) {
        one.value = rule.others[one.others].value;
        continue;
      }
      const ObjectRule::Property& property = rule.properties[rule.names.whole(one.word)->value];
      one.value = property.value;
      one.missing -= property.is_required ? 1 : 0;
    }
    top_.used.insert(std::exchange(top_.text, {}));
    return expect(Expects::colon);
  }

  const Grammar<>* grammar_ = nullptr;
  const BareKeys* bare_keys_ = nullptr;
  Level top_;
};

}  // namespace chaku::detail::schema
