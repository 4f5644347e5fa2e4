#pragma once

#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/chat/reply/literal_reader.hpp"
#include "chaku/chat/reply/tool_schemas.hpp"

namespace chaku::detail {

/// Whether the arguments of a `tagged` form end next.
inline bool sees_end_of_pairs(Scanner& in, const CallForm& form) {
  return in.sees(form.after_arguments) || in.sees(form.close);
}

/// Reads one value of a `tagged` form as its text arrives, with its closing tag, and writes it as JSON. The value is
/// held back only while it may yet be either a string or a literal of another type that the schema allows.
class RawValueReader {
 public:
  RawValueReader() = default;
  RawValueReader(const CallForm& form, ValueTypes types) : form_(&form), types_(std::move(types)) {}

  [[gnu::noinline]] Progress read(Scanner& in, std::string& out) {
    if (mode_ == Mode::opening && !open(in)) return in.verdict(false);
    if (mode_ != Mode::literal) return read_text(in, out);
    if (const Progress progress = literal_.read(in, out); progress != Progress::done) return progress;
    return in.verdict(in.accept(form_->pairs.after_value));
  }

 private:
  enum class Mode { opening, undecided, string, literal };

  static constexpr std::size_t longest_scalar = 400;  // that is held back

  bool may_be_container(std::string_view text) const {
    return (text.starts_with('[') || text.starts_with('{')) && types_.allows(ValueTypes::of(text));
  }

  bool open(Scanner& in) {
    const bool may_be_string = types_.allows(ValueTypes::string);
    if (!may_be_string) in.skip_blanks();
    if (in.at_end()) return false;
    mode_ = !may_be_string && may_be_container(in.rest) ? Mode::literal : Mode::undecided;
    return true;
  }

  Progress read_text(Scanner& in, std::string& out) {
    const std::string_view closing = trim_right(in.markers.marked(form_->pairs.after_value));
    const std::string_view tag = trim_left(closing);
    const char starts[] = {closing.front(), tag.front(), '\xFF'};
    while (true) {
      add(in.take(in.rest.find_first_of({starts, std::size(starts)})), out);
      if (in.at_end()) return in.verdict(false);
      // Nothing is escaped, so a string may hold the tag. It ends the value only before the next key or the last tags.
      const std::string_view start = in.rest;
      const bool has_ended = (in.accept_exactly(closing) || in.accept_exactly(tag)) &&
                             (in.sees(form_->pairs.before_key) || sees_end_of_pairs(in, *form_));
      if (has_ended && !in.needs_more()) return close(in.markers, out), Progress::done;
      in.rest = start;
      if (in.needs_more()) return Progress::needs_more;
      add(in.take_one(), out);
    }
  }

  void add(std::string_view text, std::string& out) {
    if (mode_ == Mode::string) return append_escaped(out, text);
    held_ += text;
    if (may_be_literal()) return;
    mode_ = Mode::string;
    append_escaped(out += '"', held_);
  }

  bool may_be_literal() const {
    if (!types_.allows(ValueTypes::string) || may_be_container(held_)) return true;
    std::string_view rest = held_;
    while (take_identifier(rest), rest.starts_with('+')) rest.remove_prefix(1);
    return types_.types != ValueTypes::string && rest.empty() && held_.size() <= longest_scalar;
  }

  void close(const Markers& markers, std::string& out) {
    if (mode_ == Mode::string) return out.push_back('"');
    const bool may_be_string = types_.allows(ValueTypes::string);
    Scanner in{markers, may_be_string ? held_ : trim(held_), true};
    std::string json;
    bool is_literal = literal_.read(in, json) == Progress::done && in.rest.empty();
    if (is_literal && may_be_string) {
      const bool is_python_word = held_ == "True" || held_ == "False" || held_ == "None";
      is_literal = types_.allows(ValueTypes::of(json)) && !includes(types_.strings, held_) &&
                   (form_->pairs.has_python_words || !is_python_word);
    }
    // Text that is no literal is passed on as a string even against the schema, so that the tool can say what is wrong.
    if (!is_literal) append_escaped(json = '"', held_);
    out.append(json).append(is_literal ? "" : "\"");
  }

  const CallForm* form_ = nullptr;
  ValueTypes types_;
  Mode mode_ = Mode::opening;
  std::string held_;  // while it is undecided
  LiteralReader literal_{LiteralReader::python};
};

}  // namespace chaku::detail
