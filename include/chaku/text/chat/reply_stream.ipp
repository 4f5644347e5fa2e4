#pragma once

#include <algorithm>

#include "chaku/base/hash.hpp"
#include "chaku/text/chat/reply_stream.hpp"
#include "chaku/text/chat/tool_calls.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE ReplyStream::ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt,
                                                    ReplyStreamOptions options)
    : stream_(
          tokenizer.stream({.stop = std::move(options.stop)}, prompt.first(options.unfinished ? prompt.size() : 0))),
      markers_(tokenizer),
      seed_(detail::hash(std::as_bytes(prompt))),
      message_(std::move(options.unfinished).value_or(Message{Role::assistant})) {
  message_.source.clear();
  if (const auto tools = detail::read_tools(options.tools); tools.has_items()) {
    for (const auto& tool : tools.items()) tools_.push_back(detail::text_member(detail::function_of(tool), U"name"));
  }
  begin_after(tokenizer, prompt);
}

CHAKU_INLINE void ReplyStream::begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt) {
  const std::string tail = markers_.marked_tail(tokenizer, prompt);
  if (!message_.content.empty()) {
    part_ = Part::answer;
    // A template that trims has shown the model no space at the end, so the model will write one.
    if (detail::trim_right(tail).size() == tail.size()) message_.content = detail::trim_right(message_.content);
  } else if (!message_.reasoning.empty()) {
    part_ = Part::reasoning;
    if (markers_[Markers::mistral_think].token >= 0) reasoning_end_ = Markers::mistral_think_end;
  }
  for (const Markers::Name opener : {Markers::think, Markers::mistral_think}) {
    if (part_ == Part::opening && detail::trim_right(tail).ends_with(markers_[opener].marked))
      held_ = markers_[opener].marked;
  }
}

CHAKU_INLINE ReplyPiece ReplyStream::push(Token token) {
  if (markers_.find(token) != nullptr) waiting_.emplace_back(received_ + TextStream(stream_).finish().size(), token);
  return take(stream_.push(token), false);
}

CHAKU_INLINE ReplyPiece ReplyStream::finish() { return take(stream_.finish(), true); }

CHAKU_INLINE ReplyPiece ReplyStream::take(std::string text, bool is_last) {
  receive(text);
  if (is_last) held_ += std::exchange(unplaced_, {});
  ReplyPiece piece{std::move(text)};
  if (part_ == Part::opening) read_opening(is_last);
  if (part_ == Part::reasoning) read_reasoning(piece.reasoning, is_last);
  if (part_ == Part::answer) read_answer(piece.answer, is_last);
  if (part_ == Part::calls && is_last) read_calls(piece.answer);
  message_.reasoning += piece.reasoning;
  message_.content += piece.answer;
  return piece;
}

CHAKU_INLINE void ReplyStream::receive(std::string_view text) {
  unplaced_ += text;
  received_ += text.size();
  for (; !waiting_.empty(); waiting_.erase(waiting_.begin())) {
    const auto [place, token] = waiting_.front();
    const Markers::Marker& marker = *markers_.find(token);
    if (place + marker.shown.size() > received_) return;
    const std::size_t before = unplaced_.size() - std::min(unplaced_.size(), received_ - place);
    const std::size_t at = unplaced_.find(marker.shown, before);  // a token may hold a space before its spelling
    if (at == std::string::npos) continue;
    held_.append(unplaced_, 0, at).append(marker.marked);
    unplaced_.erase(0, at + marker.shown.size());
  }
  held_ += std::exchange(unplaced_, {});
}

CHAKU_INLINE void ReplyStream::read_opening(bool is_last) {
  std::string_view rest = detail::trim_left(held_);
  for (const Markers::Name opener : {Markers::think, Markers::mistral_think}) {
    if (markers_.accept(rest, opener)) {
      held_ = std::string(rest);
      reasoning_end_ = static_cast<Markers::Name>(opener + 1);
      part_ = Part::reasoning;
      skips_blanks_ = true;
      return;
    }
    if (!is_last && markers_[opener].marked.starts_with(rest)) return;
  }
  part_ = Part::answer;
}

CHAKU_INLINE void ReplyStream::read_reasoning(std::string& reasoning, bool is_last) {
  if (!settle_until({&reasoning_end_, 1}, reasoning, is_last)) return;
  held_ = std::string(detail::trim_left(held_).substr(markers_[reasoning_end_].marked.size()));
  part_ = Part::answer;
  skips_blanks_ = true;
}

CHAKU_INLINE void ReplyStream::read_answer(std::string& answer, bool is_last) {
  const bool may_be_bare_call =
      !tools_.empty() && message_.content.empty() && detail::trim_left(held_).starts_with('{');
  const std::size_t openers = tools_.empty() ? 0 : Markers::call_openers.size();
  if (may_be_bare_call || settle_until({Markers::call_openers.data(), openers}, answer, is_last)) part_ = Part::calls;
}

CHAKU_INLINE void ReplyStream::read_calls(std::string& answer) {
  while (!detail::trim_left(held_).empty()) {
    std::string_view rest = detail::trim_left(held_);
    std::vector<ToolCall> calls = detail::take_tool_calls(rest, markers_, tools_);
    for (ToolCall& call : calls) {
      if (call.id.empty()) call.id = detail::tool_call_id(seed_ = detail::hash({}, seed_));
      message_.tool_calls.push_back(std::move(call));
    }
    if (!calls.empty()) {
      held_ = std::string(rest);
      continue;
    }
    for (const Markers::Name opener : Markers::call_openers) markers_.accept(rest, opener);
    const std::size_t opened = held_.size() - rest.size();
    answer += markers_.unmarked(std::string_view(held_).substr(0, opened));
    held_.erase(0, opened);
    skips_blanks_ = false;
    settle_until(Markers::call_openers, answer, true);
  }
}

CHAKU_INLINE bool ReplyStream::settle_until(std::span<const Markers::Name> names, std::string& out, bool is_last) {
  if (skips_blanks_) held_ = std::string(detail::trim_left(held_));
  const std::string_view held = held_;
  std::size_t end = held.size();
  for (const Markers::Name name : names) end = std::min(end, held.find(markers_[name].marked));
  const bool has_come = end < held.size();
  for (std::size_t at = 0; !has_come && !is_last && at < end; ++at) {
    const auto begins_here = [&](Markers::Name name) { return markers_[name].marked.starts_with(held.substr(at)); };
    if (std::ranges::any_of(names, begins_here)) end = at;
  }
  if (has_come || (!is_last && !names.empty())) end = detail::trim_right(held.substr(0, end)).size();
  if (end > 0) skips_blanks_ = false;
  out += markers_.unmarked(held.substr(0, end));
  held_.erase(0, end);
  return has_come;
}

}  // namespace chaku
