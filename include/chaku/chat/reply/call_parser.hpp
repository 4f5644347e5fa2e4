#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/chat/reply/raw_value_reader.hpp"
#include "chaku/chat/reply/reply.hpp"

namespace chaku::detail {

/// Takes a tool's name: an identifier, or a longer name that one of the tools has.
[[gnu::cold]] inline std::string take_tool_name(Scanner& in, const ToolSchemas& tools) {
  in.skip_blanks();
  const std::string_view start = in.rest;
  std::string name = in.identifier();
  for (const std::string& own : tools.names()) {
    in.rest = start;
    if (own.size() > name.size() && in.accept_exactly(own)) name = own;
  }
  in.rest = start.substr(name.size());
  return name;
}

/// Reads the calls that follow one opener as their text arrives, in the first of some `CallForm`s that fits, and turns
/// them into events. It reads each byte of a value once. The brace that closes a call's arguments is written only when
/// the call is whole, so those of a call that is dropped are never valid JSON.
class CallParser {
 public:
  /// A bare call counts only if it names one of `tools`. Both references must outlive the parser.
  CallParser(const Markers& markers, const ToolSchemas& tools, std::vector<const CallForm*> forms)
      : markers_(&markers), tools_(&tools), forms_(std::move(forms)) {}

  /// For the JSON of one call that a header of `header_size` bytes has named.
  CallParser(const Markers& markers, const ToolSchemas& tools, std::string name, std::size_t header_size)
      : markers_(&markers), tools_(&tools), forms_{&after_header}, position_(header_size), due_(Due::body) {
    call_.name = std::move(name);
  }

  /// Reads on in the marked text, which may only have grown at its end, and erases each whole call from its front.
  [[gnu::noinline]] Progress read(std::string& text, bool is_last, std::vector<ReplyEvent>& events) {
    while (due_ != Due::nothing) {
      Scanner in{*markers_, std::string_view(text).substr(position_), is_last};
      const Due was_due = due_;
      const Progress progress = step(in);
      if (progress == Progress::done || was_due >= Due::member_key) position_ = text.size() - in.rest.size();
      send(events);
      if (progress == Progress::needs_more) return progress;
      if (progress == Progress::failed && !try_next_form()) {
        if (call_.is_sent) events.push_back({ReplyEvent::Kind::call_dropped});
        return progress;
      }
      if (due_ == Due::after_call || was_due == Due::after_call) {
        text.erase(0, std::exchange(position_, 0));
        furthest_ = 0;
        has_read_call_ = true;
        call_ = {};
      }
    }
    return Progress::done;
  }

  /// After a failure, the bytes at the text's front that are no call. What they hold is never read again, as a call
  /// that a value only quotes must not be run.
  std::size_t failed_size() const { return std::max(position_, furthest_); }
  bool has_read_call() const { return has_read_call_; }

 private:
  /// A step is taken whole or not at all, but from `member_key` on it keeps what it has read.
  enum class Due {
    opener,
    head,  // what stands before the arguments
    body,  // the brace of JSON arguments
    member_colon,
    member_comma,
    pair,
    after_call,
    nothing,
    member_key,  // of a call that is a JSON object
    member_value,
    member_arguments,
    arguments,
    raw_value,
  };

  struct Call {
    std::string name{};
    std::string id{};
    std::string json{};  // of the arguments, as far as it has not been sent
    bool has_begun = false;
    bool is_sent = false;  // its `call` event
    bool has_arguments = false;
    std::string key{};    // of a member, as JSON
    std::string value{};  // the same
  };

  static constexpr CallForm after_header{.open = "", .body = CallForm::named};

  const CallForm& form() const { return *forms_[form_]; }
  bool is_json() const { return form().body == CallForm::object || form().body == CallForm::list; }

  Progress step(Scanner& in) {
    switch (due_) {
      case Due::opener:
        return read_opener(in);
      case Due::head:
        return is_json() ? expect(in, "{", Due::member_key) : read_head(in);
      case Due::body:
        return open_arguments(in, in.sees("{"));
      case Due::arguments:
        return then(literal_.read(in, call_.json), Due::after_call);
      case Due::pair:
        return read_pair(in);
      case Due::raw_value:
        return then(raw_.read(in, call_.json), Due::pair);
      case Due::member_key:
        return then(literal_.read(in, call_.key), Due::member_colon);
      case Due::member_colon:
        return open_member(in);
      case Due::member_value:
        return read_member(in);
      case Due::member_arguments:
        return read_member_arguments(in);
      case Due::member_comma:
        return close_member(in);
      default:
        return read_after_call(in);
    }
  }

  Progress then(Progress progress, Due next) {
    if (progress != Progress::done) return progress;
    due_ = next;
    literal_ = LiteralReader();
    return progress;
  }

  Progress expect(Scanner& in, std::string_view phrase, Due next) { return then(in.verdict(in.accept(phrase)), next); }

  void send(std::vector<ReplyEvent>& events) {
    if (!call_.has_begun) return;
    if (!std::exchange(call_.is_sent, true)) events.push_back({ReplyEvent::Kind::call, call_.name, call_.id});
    if (!call_.json.empty()) events.push_back({ReplyEvent::Kind::arguments, std::exchange(call_.json, {})});
  }

  bool try_next_form() {
    if (call_.is_sent || has_read_call_ || form_ + 1 == forms_.size()) return false;
    furthest_ = failed_size();
    position_ = 0;
    ++form_;
    call_ = {};
    due_ = Due::opener;
    return true;
  }

  /// Models mix up the JSON forms: they write one's opener after another's, and an object for a list or the reverse.
  [[gnu::cold]] Progress read_opener(Scanner& in) {
    is_bare_ = !in.accept(form().open);
    if (is_bare_) return then(in.verdict(form().may_be_bare && in.sees("{")), Due::head);
    for (const CallForm* const other : markers_->dialect().calls) {
      if (is_json() && other->open != form().open) in.accept(other->open);
    }
    is_list_ = is_json() && in.accept("[");
    in.accept(form().after_open);
    return then(in.verdict(true), Due::head);
  }

  [[gnu::cold]] Progress read_head(Scanner& in) {
    if (!in.accept(form().before_name)) return in.verdict(false);
    call_.name = take_tool_name(in, *tools_);
    const std::string id = in.accept_some(form().before_id) ? in.identifier() : "";
    call_.id = form().has_index ? "" : id;  // a number would not be unique
    const bool is_opened = in.accept(form().before_arguments);
    if (call_.name.empty()) return in.verdict(false);
    if (form().body == CallForm::named) return then(in.verdict(true), Due::body);
    const bool may_be_pairs =
        form().body != CallForm::tagged || in.sees(form().pairs.before_key) || sees_end_of_pairs(in, form());
    return open_arguments(in, is_opened && may_be_pairs);
  }

  /// The `call` event comes with the opening brace, as a client may take empty arguments for whole ones.
  Progress open_arguments(Scanner& in, bool is_there) {
    const Progress progress = then(in.verdict(is_there), form().body == CallForm::tagged ? Due::pair : Due::arguments);
    if (progress != Progress::done) return progress;
    call_.has_begun = true;
    if (form().body != CallForm::named) call_.json = "{";
    if (form().body == CallForm::literals) literal_ = LiteralReader(form());
    return progress;
  }

  [[gnu::cold]] Progress read_pair(Scanner& in) {
    const PairSyntax& pairs = form().pairs;
    if (sees_end_of_pairs(in, form()) && !in.needs_more()) {
      call_.json += '}';
      return then(Progress::done, Due::after_call);
    }
    const std::string_view key = in.accept(pairs.before_key) ? in.key_before(pairs.before_value) : "";
    in.accept_exactly(pairs.before_value.substr(trim_right(pairs.before_value).size()));
    const Progress progress = then(in.verdict(!key.empty()), Due::raw_value);
    if (progress != Progress::done) return progress;
    append_escaped(call_.json += std::exchange(call_.has_arguments, true) ? ", \"" : "\"", key);
    call_.json += "\": ";
    raw_ = RawValueReader(form(), tools_->types_of(call_.name, key));
    return progress;
  }

  /// Models mix up the two keys, so either is read.
  bool is_arguments_key() const { return call_.key == "\"arguments\"" || call_.key == "\"parameters\""; }

  /// Arguments stream if they are an object that comes after the name. Any other value is collected.
  [[gnu::cold]] Progress open_member(Scanner& in) {
    const bool has_colon = call_.key.starts_with('"') && in.accept(":");
    const bool streams = is_arguments_key() && !call_.name.empty() && !call_.has_arguments && in.sees("{");
    const Progress progress = then(in.verdict(has_colon), streams ? Due::member_arguments : Due::member_value);
    if (progress == Progress::done && streams) call_.has_begun = call_.has_arguments = true;
    return progress;
  }

  Progress read_member_arguments(Scanner& in) {
    const Progress progress = then(literal_.read(in, call_.json), Due::member_comma);
    if (progress == Progress::done) call_.json.pop_back();  // until the call's own brace has come
    return progress;
  }

  /// An id that comes after streamed arguments is too late for the `call` event, and is ignored.
  [[gnu::cold]] Progress read_member(Scanner& in) try {
    const Progress progress = then(literal_.read(in, call_.value), Due::member_comma);
    if (progress != Progress::done || call_.value == "null") return progress;
    const jinja::Value value = jinja::from_json(call_.value, "a tool call");
    if (call_.key == "\"id\"") call_.id = jinja::to_utf8(value.text());
    if (call_.key == "\"name\"") {
      call_.name = jinja::to_utf8(value.text());
      if (call_.has_begun || (is_bare_ && !includes(tools_->names(), call_.name))) return Progress::failed;
    }
    if (is_arguments_key()) {
      if (std::exchange(call_.has_arguments, true)) return Progress::failed;
      call_.json = jinja::to_json(read_arguments(value).dict());
      call_.json.pop_back();
    }
    return progress;
  } catch (const Error&) {  // the value has another type
    return Progress::failed;
  }

  [[gnu::cold]] Progress close_member(Scanner& in) {
    call_.key.clear();
    call_.value.clear();
    if (in.sees(",")) return expect(in, ",", Due::member_key);
    const Progress progress = then(in.verdict(in.accept("}") && !call_.name.empty()), Due::after_call);
    if (progress != Progress::done) return progress;
    call_.has_begun = true;
    call_.json += call_.has_arguments ? "}" : "{}";
    return progress;
  }

  /// The call is whole, so all that should close it is optional. Models mix up the forms' endings too.
  [[gnu::cold]] Progress read_after_call(Scanner& in) {
    if (form().body != CallForm::literals) in.accept(form().after_arguments);
    bool has_more = (is_list_ || form().is_group) && in.accept(is_list_ ? "," : form().between_calls);
    if (in.accept_some(is_list_ ? "]" : form().before_close)) has_more = false;
    const auto closes = [&](const CallForm* any) {
      return in.accept_some(any->close) || in.accept_some(any->separator);
    };
    if (any_of(markers_->dialect().calls, closes)) has_more = false;
    return then(in.verdict(true), has_more ? Due::head : Due::nothing);
  }

  const Markers* markers_;
  const ToolSchemas* tools_;
  std::vector<const CallForm*> forms_;
  std::size_t form_ = 0;
  std::size_t position_ = 0;  // in the text
  std::size_t furthest_ = 0;  // at which an earlier form failed
  Due due_ = Due::opener;
  bool is_bare_ = false;
  bool is_list_ = false;
  bool has_read_call_ = false;
  Call call_;
  LiteralReader literal_;
  RawValueReader raw_;
};

/// Nine letters and digits, as some templates demand.
inline std::string tool_call_id(std::uint64_t bits) {
  std::string id;
  for (; id.size() < 9; bits /= 62) id += "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"[bits % 62];
  return id;
}

}  // namespace chaku::detail
