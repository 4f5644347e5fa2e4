#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/text/schema/grammar.hpp"
#include "chaku/text/schema/string_reader.hpp"

namespace chaku::detail::schema {

inline bool is_blank(char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

/// A run of white space, which has room for an empty line and an indent.
class Gap {
 public:
  bool widen(char byte, int depth) { return (byte != '\n' || ++lines_ <= 2) && ++bytes_ <= 4 + 4 * depth; }

 private:
  std::uint8_t bytes_ = 0;
  std::uint8_t lines_ = 0;
};

/// Reads JSON a byte at a time, and refuses the first byte after which no value of a node is possible: a pushdown
/// automaton. All the alternatives of a schema read the same brackets, so there is one stack, and each level of it has
/// the *candidates*: the rules that its value may still meet. A copy shares all but the top level.
class JsonMatcher {
 public:
  JsonMatcher() = default;
  JsonMatcher(const Grammar& grammar, NodeId root) : grammar_(&grammar) { top_.candidates.push_back({.value = root}); }

  /// Once this has returned false, the matcher is of no more use.
  bool read(char byte, Budget& budget) {
    budget.spend(2 * top_.candidates.size());
    if (top_.expects == Expects::string) return read_string(byte, budget);
    if (top_.expects == Expects::key) return read_key(byte, budget);
    if (top_.expects == Expects::atom) {
      if (!is_blank(byte) && byte != ',' && byte != ']' && byte != '}') return read_atom(byte, budget);
      if (!keep([&](const Candidate& one) { return is_whole_atom(one); })) return false;
      pop(budget);
    }
    if (is_blank(byte)) return top_.depth > 0 && top_.gap.widen(byte, top_.depth);
    top_.gap = {};
    return read_structure(byte, budget);
  }

  /// Whether the value has ended, so that nothing can follow.
  bool is_closed() const { return top_.expects == Expects::nothing; }

  /// Whether the text is a whole value. A number may be, and yet go on.
  bool is_complete() const {
    return is_closed() ||
           (top_.expects == Expects::atom && top_.depth == 0 &&
            std::ranges::any_of(top_.candidates, [&](const Candidate& one) { return is_whole_atom(one); }));
  }

  /// Whether it is between two characters of a string or a key.
  bool is_in_string() const {
    return (top_.expects == Expects::string || top_.expects == Expects::key) && top_.string.is_between_characters();
  }

  /// In a string, leaves only the candidates that spell a literal or a name, and returns whether there are any. The
  /// others go to `take(rule, state, length)`.
  template <class Take>
  bool split_off_open_strings(const Take& take) {
    static const StringRule any_string;
    return keep([&](Candidate& one) {
      if (const auto* rule = rule_if<StringRule>(one)) take(*rule, one.state, top_.count);
      if (std::exchange(one.may_be_other_key, false)) take(any_string, 0, 0);
      return one.word.is_live();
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

  struct Candidate {
    RuleId rule = 0;
    int state = 0;            // of a string, its DFA's; of an object, the first property that may come next
    int last_property = 0;    // that may come next
    Words::Prefix word{};     // of a literal or a name
    NodeId value = no_value;  // for the item or the property that is being read
    bool may_be_other_key = false;
  };

  using Keys = std::vector<std::uint64_t>;  // hashes, sorted

  struct Level {
    std::vector<Candidate> candidates{};  // sorted by rule
    std::shared_ptr<const Level> parent{};
    std::shared_ptr<const Keys> earlier_keys{};  // of the other properties, so that none comes twice
    std::uint64_t key = 0;                       // the hash of the last key, if it is such a one
    NumberReader number{};
    StringReader string{};
    int depth = 0;  // the arrays and objects that are open
    int count = 0;  // characters, items or properties
    Expects expects = Expects::value;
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

  bool expect(Expects next) {
    top_.expects = next;
    return true;
  }

  /// Whether a value of the node has room here.
  bool fits(NodeId node) const { return grammar_->fits(node, max_answer_depth - top_.depth); }

  bool read_structure(char byte, Budget& budget) {
    const auto may_have_item = [&](Candidate& one) { return offer_item(one); };
    const auto may_have_key = [&](Candidate& one) { return offer_keys(one, budget); };
    switch (top_.expects) {
      case Expects::value:
      case Expects::item:
        return push(byte, budget);
      case Expects::first_item:
        return byte == ']' ? close_array(budget) : keep(may_have_item) && push(byte, budget);
      case Expects::after_item:
        return byte == ']' ? close_array(budget) : byte == ',' && keep(may_have_item) && expect(Expects::item);
      case Expects::first_key:
        return byte == '}' ? close_object(budget) : byte == '"' && keep(may_have_key) && open_key(budget);
      case Expects::after_property:
        return byte == '}' ? close_object(budget) : byte == ',' && keep(may_have_key) && expect(Expects::next_key);
      case Expects::next_key:
        return byte == '"' && open_key(budget);
      case Expects::colon:
        return byte == ':' && expect(Expects::value);
      default:
        return false;
    }
  }

  /// Begins a value with its first byte. Its candidates are the rules of all that this level's candidates want.
  bool push(char byte, Budget& budget) {
    if (!contains("\"[{-0123456789tfn", {&byte, 1})) return false;
    std::vector<Candidate> candidates;
    for (const Candidate& parent : top_.candidates) {
      budget.spend(8 * grammar_->nodes[parent.value].rules.size());
      for (const RuleId rule : grammar_->nodes[parent.value].rules) {
        if (Candidate one{rule}; may_begin(one, byte)) candidates.push_back(one);
      }
    }
    if (candidates.empty()) return false;
    std::ranges::sort(candidates, {}, &Candidate::rule);
    candidates.erase(std::ranges::unique(candidates, {}, &Candidate::rule).begin(), candidates.end());
    const int depth = top_.depth + (byte == '[' || byte == '{' ? 1 : 0);
    top_ = {
        .candidates = std::move(candidates), .parent = std::make_shared<const Level>(std::move(top_)), .depth = depth};
    if (byte == '[' || byte == '{') return expect(byte == '[' ? Expects::first_item : Expects::first_key);
    return byte == '"' ? expect(Expects::string) : expect(Expects::atom) && read_atom(byte, budget);
  }

  /// An atom's first byte is left for `read_atom`.
  bool may_begin(Candidate& one, char byte) const {
    if (grammar_->rules[one.rule].depth > max_answer_depth - top_.depth) return false;
    if (const auto* literals = rule_if<LiteralRule>(one)) {
      const Words::Prefix first = literals->spellings.after(literals->spellings.all(), byte);
      one.word = byte == '"' ? first : literals->spellings.all();
      return first.is_live();
    }
    if (rule_if<NumberRule>(one) != nullptr) return byte == '-' || (byte >= '0' && byte <= '9');
    return byte == (rule_if<StringRule>(one) != nullptr ? '"' : rule_if<ArrayRule>(one) != nullptr ? '[' : '{');
  }

  /// Ends a value, and keeps the parent's candidates that wanted any rule that it has met.
  bool pop(Budget& budget) {
    const Level child = std::move(top_);
    top_ = *child.parent;
    budget.spend(16 + 2 * top_.candidates.size() * child.candidates.size());
    keep([&](const Candidate& parent) {
      return std::ranges::any_of(child.candidates, [&](const Candidate& met) {
        return std::ranges::binary_search(grammar_->nodes[parent.value].rules, met.rule);
      });
    });
    ++top_.count;
    return expect(top_.depth == 0                  ? Expects::nothing
                  : top_.expects == Expects::value ? Expects::after_property
                                                   : Expects::after_item);
  }

  bool read_literal(Candidate& one, char byte) const {
    return (one.word = rule_as<LiteralRule>(one).spellings.after(one.word, byte)).is_live();
  }

  bool read_atom(char byte, Budget& budget) {
    const bool is_number = top_.number.read(byte);
    return keep([&](Candidate& one) {
      const auto* rule = rule_if<NumberRule>(one);
      if (rule != nullptr && is_number) budget.spend(64);
      return rule != nullptr ? is_number && rule->is_live(top_.number) : read_literal(one, byte);
    });
  }

  bool is_whole_atom(const Candidate& one) const {
    const auto* rule = rule_if<NumberRule>(one);
    return rule != nullptr ? rule->may_end(top_.number)
                           : rule_as<LiteralRule>(one).spellings.whole(one.word) != nullptr;
  }

  bool read_string(char byte, Budget& budget) {
    const StringReader::Event event = top_.string.read(byte);
    if (event == StringReader::invalid) return false;
    if (event == StringReader::character) ++top_.count;
    const bool is_live = keep([&](Candidate& one) {
      const auto* rule = rule_if<StringRule>(one);
      if (rule == nullptr) return read_literal(one, byte);
      if (event == StringReader::end) return rule->may_end(one.state, top_.count);
      if (event == StringReader::character)
        return rule->is_live(one.state = rule->next(one.state, top_.string.code()), top_.count);
      return top_.string.could_be(
          [&](char32_t first, char32_t last) { return rule->may_take(one.state, top_.count, first, last); });
    });
    return is_live && (event != StringReader::end || pop(budget));
  }

  bool offer_item(Candidate& one) const {
    const auto& rule = rule_as<ArrayRule>(one);
    one.value = rule.item(top_.count);
    return top_.count < rule.max_items && fits(one.value);
  }

  bool close_array(Budget& budget) {
    return keep([&](const Candidate& one) { return top_.count >= rule_as<ArrayRule>(one).min_items; }) && pop(budget);
  }

  bool close_object(Budget& budget) {
    const auto is_whole = [&](const Candidate& one) {
      const auto& rule = rule_as<ObjectRule>(one);
      return rule.required[one.state].count == 0 && top_.count >= rule.min_properties;
    };
    return keep(is_whole) && pop(budget);
  }

  /// Settles which keys may come next: none that skips a required one, or puts the object's counts out of reach.
  bool offer_keys(Candidate& one, Budget& budget) const {
    const auto& rule = rule_as<ObjectRule>(one);
    const ObjectRule::Required required = rule.required[one.state];
    const bool has_spare_place = required.count < rule.max_properties - top_.count;
    if (!has_spare_place) one.state = required.first;
    one.may_be_other_key = has_spare_place && required.count == 0 && fits(rule.others);
    int last = rule.size();
    for (int missing = fits(rule.others) ? 0 : rule.min_properties - top_.count; missing > 0 && last > 0;) {
      if (fits(rule.properties[--last].value)) --missing;
    }
    one.last_property = std::min({last, required.first, rule.size() - 1});
    one.word = rule.names.after(rule.names.all(), '"');
    int first = one.state;
    while (first <= one.last_property && !fits(rule.properties[first].value)) ++first;
    budget.spend(8 + rule.size() - last + first - one.state);
    return one.may_be_other_key || first <= one.last_property;
  }

  bool is_offered(const Candidate& one, int property) const {
    return property >= one.state && property <= one.last_property &&
           fits(rule_as<ObjectRule>(one).properties[property].value);
  }

  bool open_key(Budget& budget) {
    if (top_.key != 0) {
      Keys keys = top_.earlier_keys ? *top_.earlier_keys : Keys();
      budget.spend(keys.size() / 4);
      keys.insert(std::ranges::lower_bound(keys, top_.key), top_.key);
      top_.earlier_keys = std::make_shared<const Keys>(std::move(keys));
    }
    top_.key = 0xCBF29CE484222325;  // FNV-1a
    top_.string = {};
    return expect(Expects::key);
  }

  bool read_key(char byte, Budget& budget) {
    const StringReader::Event event = top_.string.read(byte);
    if (event == StringReader::invalid) return false;
    top_.key = (top_.key ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
    const bool is_live = keep([&](Candidate& one) {
      const Words& names = rule_as<ObjectRule>(one).names;
      if (one.word.is_live()) one.word = names.after(one.word, byte);
      one.may_be_other_key = one.may_be_other_key && !top_.string.has_other_spelling();
      if (one.may_be_other_key) return true;
      int name = one.word.begin;
      while (name < one.word.end && !is_offered(one, names[name].value)) ++name;
      budget.spend(name - one.word.begin);
      return name < one.word.end;
    });
    return is_live && (event != StringReader::end || close_key());
  }

  bool close_key() {
    const bool is_new = !top_.earlier_keys || !std::ranges::binary_search(*top_.earlier_keys, top_.key);
    bool is_other = false;
    const bool is_live = keep([&](Candidate& one) {
      const auto& rule = rule_as<ObjectRule>(one);
      const Words::Word* const name = rule.names.whole(one.word);
      if (name != nullptr ? !is_offered(one, name->value) : !is_new) return false;
      is_other = is_other || name == nullptr;
      one.value = name != nullptr ? rule.properties[name->value].value : rule.others;
      one.state = name != nullptr ? name->value + 1 : rule.size();
      return true;
    });
    if (!is_other) top_.key = 0;
    return is_live && expect(Expects::colon);
  }

  const Grammar* grammar_ = nullptr;
  Level top_;
};

}  // namespace chaku::detail::schema
