#pragma once

#include <algorithm>

#include "chaku/base/hash.hpp"
#include "chaku/chat/reply_stream.hpp"
#include "chaku/chat/tool_calls.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE ReplyStream::ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt,
                                                    ReplyStreamOptions options)
    : stream_(tokenizer.stream({.stop = std::vector(options.end_of_turn.empty() ? 0 : 1, options.end_of_turn)},
                               prompt.first(options.unfinished ? prompt.size() : 0))),
      stop_(std::move(options.stop)),
      markers_(tokenizer),
      seed_(detail::hash(std::as_bytes(prompt))),
      message_(std::move(options.unfinished).value_or(Message{Role::assistant})) {
  message_.source.clear();
  for (const std::string& stop : stop_.strings()) {
    const auto token = tokenizer.find(stop);
    if (token && tokenizer.vocabulary_->at(*token).control) stop_tokens_.push_back(*token);
  }
  if (const auto tools = detail::read_tools(options.tools); tools.has_items()) {
    for (const auto& tool : tools.items()) tools_.push_back(detail::text_member(detail::function_of(tool), U"name"));
  }
  if (!tools_.empty()) {
    for (const Markers::Name opener : Markers::call_openers) interruptions_.push_back(markers_[opener].marked);
  }
  reasoning_tags_ = {{markers_[Markers::mistral_think].marked, markers_[Markers::mistral_think_end].marked},
                     {markers_[Markers::think].marked, markers_[Markers::think_end].marked}};
  if (markers_[Markers::mistral_think].token >= 0) std::ranges::reverse(reasoning_tags_);
  const std::string& chat_template = tokenizer.vocabulary_->chat_template;
  if (detail::contains(chat_template, detail::granite_thoughts)) {
    reasoning_tags_.push_back({std::string(detail::granite_thoughts), std::string(detail::granite_response)});
  }
  tags_answer_ = detail::contains(chat_template, detail::concat(detail::response_tag, detail::response_end_tag));
  begin_after(tokenizer, prompt);
  may_be_bare_call_ = !tools_.empty() && message_.content.empty();
}

CHAKU_INLINE void ReplyStream::begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt) {
  const std::string tail = markers_.marked_tail(tokenizer, prompt);
  if (!message_.content.empty()) {
    part_ = Part::answer;
    // A template that trims has shown the model no space at the end, so the model will write one.
    if (detail::trim_right(tail).size() == tail.size()) message_.content = detail::trim_right(message_.content);
  } else if (!message_.reasoning.empty()) {
    part_ = Part::reasoning;
    reasoning_end_ = reasoning_tags_.back().close;
  }
  for (const ReasoningTags& tags : reasoning_tags_) {
    if (part_ == Part::opening && detail::trim_right(tail).ends_with(tags.open)) held_ = tags.open;
  }
}

CHAKU_INLINE ReplyPiece ReplyStream::push(Token token) {
  has_stop_token_ = has_stop_token_ || std::ranges::count(stop_tokens_, token) > 0;
  if (stopped()) return {};
  if (markers_.find(token) != nullptr) waiting_.emplace_back(received_ + TextStream(stream_).finish().size(), token);
  return take(stream_.push(token), false);
}

CHAKU_INLINE ReplyPiece ReplyStream::finish() { return stop_.stopped() ? ReplyPiece() : take(stream_.finish(), true); }

CHAKU_INLINE ReplyPiece ReplyStream::take(std::string_view text, bool is_last) {
  text_ += text;
  receive(text);
  if (is_last) held_ += std::exchange(unplaced_, {});
  ReplyPiece piece;
  if (part_ == Part::opening) read_opening(is_last);
  if (part_ == Part::reasoning) read_reasoning(piece.reasoning, is_last);
  if (part_ == Part::answer_opening) read_answer_opening(is_last);
  for (bool goes_on = part_ >= Part::answer; goes_on && !stop_.stopped();) {
    goes_on = part_ == Part::answer ? read_answer(piece.answer, is_last) : read_calls(piece.answer, is_last);
  }
  if (is_last) piece.answer += stop_.push({}, true);
  piece.text = release_text(is_last);
  message_.reasoning += piece.reasoning;
  message_.content += piece.answer;
  return piece;
}

CHAKU_INLINE std::string ReplyStream::release_text(bool is_last) {
  if (stop_.strings().empty() || part_ == Part::reasoning || (is_last && !stop_.stopped()))
    return std::exchange(text_, {});
  // What the filter holds, what is held for a marker and what is unplaced are, in this order, the end of the text.
  const std::size_t unsettled = stop_.held() + markers_.unmarked(held_).size() + unplaced_.size();
  std::string settled = text_.substr(0, text_.size() - std::min(unsettled, text_.size()));
  text_.erase(0, settled.size());
  return settled;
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
  for (const ReasoningTags& tags : reasoning_tags_) {
    if (skip(tags.open)) {
      reasoning_end_ = tags.close;
      part_ = Part::reasoning;
      return;
    }
    if (!is_last && tags.open.starts_with(detail::trim_left(held_))) return;
  }
  part_ = Part::answer;
}

CHAKU_INLINE void ReplyStream::read_reasoning(std::string& reasoning, bool is_last) {
  if (detail::contains(held_, reasoning_end_)) {  // any call before it was only thought of
    settle_until({&reasoning_end_, 1}, reasoning, is_last);
    skip(reasoning_end_);
    part_ = tags_answer_ ? Part::answer_opening : Part::answer;
    return;
  }
  std::vector<std::string> ends = interruptions_;
  ends.push_back(reasoning_end_);
  while (settle_until(ends, reasoning, is_last) && is_last) take_calls(reasoning);
}

CHAKU_INLINE void ReplyStream::read_answer_opening(bool is_last) {
  if (skip(detail::response_tag)) {
    interruptions_.emplace_back(detail::response_end_tag);
  } else if (!is_last && detail::response_tag.starts_with(detail::trim_left(held_))) {
    return;
  }
  part_ = Part::answer;
}

CHAKU_INLINE bool ReplyStream::read_answer(std::string& answer, bool is_last) {
  const std::string_view front = detail::trim_left(held_);
  if (front.empty() || !std::exchange(may_be_bare_call_, false) || !front.starts_with('{')) {
    std::string text;
    const bool is_interrupted = settle_until(interruptions_, text, is_last);
    answer += stop_.push(text, false);
    if (!is_interrupted || stop_.stopped()) return false;
    if (skip(detail::response_end_tag)) {
      answer += stop_.push({}, true);
      return true;
    }
  }
  part_ = Part::calls;
  return true;
}

CHAKU_INLINE bool ReplyStream::read_calls(std::string& answer, bool is_last) {
  const std::string_view front = detail::trim_left(held_);
  if (front.empty()) return false;
  // Only a stop string in the text after a call makes it worth reading the call before the end.
  if (!is_last && (stop_.strings().empty() || detail::may_be_unfinished_call(front, markers_))) return false;
  std::string text;
  const bool is_call = take_calls(text);
  answer += stop_.push(text, is_call);
  if (!is_call) part_ = Part::answer;
  return true;
}

CHAKU_INLINE bool ReplyStream::take_calls(std::string& text) {
  if (skips_blanks_) held_ = std::string(detail::trim_left(held_));
  std::string_view rest = detail::trim_left(held_);
  std::vector<ToolCall> calls = detail::take_tool_calls(rest, markers_, tools_);
  for (ToolCall& call : calls) {
    if (call.id.empty()) call.id = detail::tool_call_id(seed_ = detail::hash({}, seed_));
    message_.tool_calls.push_back(std::move(call));
  }
  if (calls.empty()) {
    for (const Markers::Name opener : Markers::call_openers) markers_.accept(rest, opener);
    text += markers_.unmarked(std::string_view(held_).substr(0, held_.size() - rest.size()));
  }
  held_ = std::string(rest);
  skips_blanks_ = !calls.empty();
  return !calls.empty();
}

CHAKU_INLINE bool ReplyStream::skip(std::string_view marked) {
  const std::string_view front = detail::trim_left(held_);
  if (!front.starts_with(marked)) return false;
  held_ = std::string(front.substr(marked.size()));
  skips_blanks_ = true;
  return true;
}

CHAKU_INLINE bool ReplyStream::settle_until(std::span<const std::string> ends, std::string& out, bool is_last) {
  if (skips_blanks_) held_ = std::string(detail::trim_left(held_));
  const std::string_view held = held_;
  std::size_t end = held.size();
  for (const std::string& marked : ends) end = std::min(end, held.find(marked));
  const bool has_come = end < held.size();
  for (std::size_t at = 0; !has_come && !is_last && at < end; ++at) {
    const auto begins_here = [&](const std::string& marked) { return marked.starts_with(held.substr(at)); };
    if (std::ranges::any_of(ends, begins_here)) end = at;
  }
  if (has_come || (!is_last && !ends.empty())) end = detail::trim_right(held.substr(0, end)).size();
  if (end > 0) skips_blanks_ = false;
  out += markers_.unmarked(held.substr(0, end));
  held_.erase(0, end);
  return has_come;
}

}  // namespace chaku
