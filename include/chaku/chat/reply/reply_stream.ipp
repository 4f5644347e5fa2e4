#pragma once

#include <algorithm>

#include "chaku/base/handle.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/chat/reply/call_parser.hpp"
#include "chaku/chat/reply/reply_stream.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku {

namespace detail {

/// The strings that end a reply in whatever section they come.
inline std::vector<std::string> stops_anywhere(const ReplyStreamOptions& options) {
  std::vector<std::string> stops = options.is_plain ? options.stop : std::vector<std::string>();
  if (!options.end_of_turn.empty()) stops.push_back(options.end_of_turn);
  return stops;
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE ReplyStream::ReplyStream(const Tokenizer& tokenizer, std::span<const Token> prompt,
                                                    ReplyStreamOptions options)
    : stream_(tokenizer.stream({.stop = detail::stops_anywhere(options)},
                               prompt.first(options.unfinished || options.is_plain ? prompt.size() : 0))),
      stop_(options.is_plain ? std::vector<std::string>() : std::move(options.stop)),
      vocabulary_size_(tokenizer.size()),
      message_(std::move(options.unfinished).value_or(Message{Role::assistant})) {
  message_.source.clear();
  if (options.is_plain) return;
  markers_ = detail::make_handle<const detail::Markers>(tokenizer);
  id_seed_ = options.id_seed.value_or(detail::hash(std::as_bytes(prompt)));
  for (const std::string& stop : stop_.strings()) {
    const auto token = tokenizer.find(stop);
    if (token && tokenizer.vocabulary().at(*token).control) stop_tokens_.emplace_back(*token, stop);
  }
  if (const auto tools = detail::read_tools(options.tools); tools.has_items()) {
    for (const auto& tool : tools.items()) tools_.push_back(detail::text_member(detail::function_of(tool), U"name"));
  }
  for (const detail::CallForm* const form : markers_->dialect().calls) {
    if (!tools_.empty()) interruptions_.push_back(markers_->marked(form->open));
  }
  begin_after(tokenizer, prompt);
  may_be_bare_call_ = !tools_.empty() && message_.content.empty();
}

[[gnu::cold]] CHAKU_INLINE void ReplyStream::begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt) {
  const std::string tail = markers_->marked_tail(tokenizer, prompt);
  if (!message_.content.empty()) {
    section_ = Section::answer;
    // A template that trims has shown the model no space at the end, so the model will write one.
    if (detail::trim_right(tail).size() == tail.size()) message_.content = detail::trim_right(message_.content);
  } else if (!message_.reasoning.empty()) {
    section_ = Section::reasoning;
    reasoning_end_ = markers_->marked(markers_->reasoning_tags().close);
  } else {
    for (const detail::Tags& tags : markers_->all_reasoning_tags()) {
      if (detail::trim_right(tail).ends_with(markers_->marked(tags.open))) held_ = markers_->marked(tags.open);
    }
  }
}

CHAKU_INLINE ReplyPiece ReplyStream::push(Token token) {
  detail::require(token < vocabulary_size_ || stopped(), "the token id ", token,
                  " is outside the tokenizer's vocabulary of ", vocabulary_size_);
  return take({token});
}

CHAKU_INLINE const ReplyPiece& ReplyStream::take(const NewToken& token) {
  clear_piece();
  if (token.is_end || token.id >= vocabulary_size_) return piece_;
  for (const auto& [id, name] : stop_tokens_) {
    if (id == token.id && !stopped()) stop_token_ = name;
  }
  if (stopped()) return piece_;
  if (markers_ && markers_->find(token.id) != nullptr) {
    waiting_.emplace_back(received_ + TextStream(stream_).finish().size(), token.id);
  }
  read(stream_.push(token.id), false);
  return piece_;
}

CHAKU_INLINE const ReplyPiece& ReplyStream::finish(Reply& reply) {
  end(reply.stop_reason);
  if (!piece_.events.empty()) reply.stop_reason = piece_.events.back().stop_reason;
  reply.stop_string = stop_.stopped() ? stop_.match() : stream_.stopped() ? stream_.stop_string() : stop_token_;
  reply.text = text_;
  reply.message = message_;
  return piece_;
}

CHAKU_INLINE const ReplyPiece& ReplyStream::end(StopReason reason) {
  clear_piece();
  if (std::exchange(has_ended_, true)) return piece_;
  if (!stop_.stopped()) read(stream_.finish(), true);
  emit({.kind = Kind::end, .stop_reason = stopped() && reason != StopReason::error ? StopReason::stop_string : reason});
  return piece_;
}

CHAKU_INLINE void ReplyStream::clear_piece() {
  for (std::string* const text : {&piece_.text, &piece_.reasoning, &piece_.answer}) text->clear();
  piece_.events.clear();
}

CHAKU_INLINE void ReplyStream::emit(const ReplyEvent& event) {
  if (event.text.empty() && event.kind != Kind::end) return;
  event.add_to(message_);
  piece_.add(event);
}

[[gnu::cold]] CHAKU_INLINE void ReplyStream::emit(const std::vector<ToolCall>& calls) {
  for (const ToolCall& call : calls) {
    if (call.id.empty()) id_seed_ = detail::hash({}, id_seed_);
    emit({Kind::call, call.name, call.id.empty() ? detail::tool_call_id(id_seed_) : call.id});
    emit({Kind::arguments, call.arguments});
  }
}

CHAKU_INLINE void ReplyStream::read(std::string_view text, bool is_last) {
  unreleased_ += text;
  if (!markers_) {
    emit({Kind::text, unreleased_});
    return release_text(is_last);
  }
  receive(text);
  if (is_last) held_ += std::exchange(unmarked_, {});
  if (section_ == Section::opening) read_opening(is_last);
  if (section_ == Section::reasoning) read_reasoning(is_last);
  if (section_ == Section::answer_opening) read_answer_opening(is_last);
  for (bool goes_on = section_ >= Section::answer; goes_on && !stop_.stopped();) {
    goes_on = section_ == Section::answer ? read_answer(is_last) : read_calls(is_last);
  }
  if (is_last) emit({Kind::text, stop_.push({}, true)});
  release_text(is_last);
}

CHAKU_INLINE void ReplyStream::release_text(bool is_last) {
  const bool is_settled = stop_.strings().empty() || section_ == Section::reasoning || (is_last && !stop_.stopped());
  // What the filter holds, what is held for a marker and what is yet to be marked are, in this order, the end of the
  // text.
  const std::size_t unsettled = is_settled ? 0 : stop_.held() + markers_->unmarked(held_).size() + unmarked_.size();
  piece_.text.assign(unreleased_, 0, unreleased_.size() - std::min(unsettled, unreleased_.size()));
  unreleased_.erase(0, piece_.text.size());
  text_ += piece_.text;
}

CHAKU_INLINE void ReplyStream::receive(std::string_view text) {
  unmarked_ += text;
  received_ += text.size();
  for (; !waiting_.empty(); waiting_.erase(waiting_.begin())) {
    const auto [offset, token] = waiting_.front();
    const detail::Markers::Marker& marker = *markers_->find(token);
    if (offset + marker.shown.size() > received_) return;
    const std::size_t before = unmarked_.size() - std::min(unmarked_.size(), received_ - offset);
    const std::size_t at = unmarked_.find(marker.shown, before);  // a token may hold a space before the marker
    if (at == std::string::npos) continue;
    held_.append(unmarked_, 0, at).append(marker.marked);
    unmarked_.erase(0, at + marker.shown.size());
  }
  held_ += std::exchange(unmarked_, {});
}

CHAKU_INLINE void ReplyStream::read_opening(bool is_last) {
  for (const detail::Tags& tags : markers_->all_reasoning_tags()) {
    const std::string_view open = markers_->marked(tags.open);
    if (skip(open)) {
      reasoning_end_ = markers_->marked(tags.close);
      section_ = Section::reasoning;
      return;
    }
    if (!is_last && open.starts_with(detail::trim_left(held_))) return;
  }
  section_ = Section::answer;
}

CHAKU_INLINE void ReplyStream::read_reasoning(bool is_last) {
  std::string text;
  if (detail::contains(held_, reasoning_end_)) {  // any call before it was only thought of
    settle_until({&reasoning_end_, 1}, text, is_last);
    skip(reasoning_end_);
    section_ = markers_->dialect().answer.open.empty() ? Section::answer : Section::answer_opening;
  } else {
    interruptions_.push_back(reasoning_end_);
    while (settle_until(interruptions_, text, is_last) && is_last) {
      const std::vector<ToolCall> calls = take_calls(text);
      emit({Kind::reasoning, std::exchange(text, {})});
      emit(calls);
    }
    interruptions_.pop_back();
  }
  emit({Kind::reasoning, std::move(text)});
}

CHAKU_INLINE void ReplyStream::read_answer_opening(bool is_last) {
  const detail::Tags& tags = markers_->dialect().answer;
  if (skip(tags.open)) {
    interruptions_.push_back(tags.close);
  } else if (!is_last && tags.open.starts_with(detail::trim_left(held_))) {
    return;
  }
  section_ = Section::answer;
}

CHAKU_INLINE bool ReplyStream::read_answer(bool is_last) {
  const std::string_view front = detail::trim_left(held_);
  if (front.empty() || !std::exchange(may_be_bare_call_, false) || !front.starts_with('{')) {
    std::string text;
    const bool is_interrupted = settle_until(interruptions_, text, is_last);
    emit({Kind::text, stop_.push(text, false)});
    if (!is_interrupted || stop_.stopped()) return false;
    if (const std::string_view close = markers_->dialect().answer.close; !close.empty() && skip(close)) {
      emit({Kind::text, stop_.push({}, true)});
      return true;
    }
  }
  section_ = Section::calls;
  return true;
}

CHAKU_INLINE bool ReplyStream::read_calls(bool is_last) {
  const std::string_view front = detail::trim_left(held_);
  if (front.empty()) return false;
  // Only a stop string in the text after a call makes it worth reading the call before the end.
  if (!is_last && (stop_.strings().empty() || detail::may_be_unfinished_call(front, *markers_))) return false;
  std::string text;
  const std::vector<ToolCall> calls = take_calls(text);
  emit({Kind::text, stop_.push(text, !calls.empty())});
  emit(calls);
  if (calls.empty()) section_ = Section::answer;
  return true;
}

[[gnu::cold]] CHAKU_INLINE std::vector<ToolCall> ReplyStream::take_calls(std::string& text) {
  if (skips_blanks_) held_ = std::string(detail::trim_left(held_));
  std::string_view rest = detail::trim_left(held_);
  std::vector<ToolCall> calls = detail::take_tool_calls(rest, *markers_, tools_);
  if (calls.empty()) {
    detail::accept_openers(rest, *markers_);
    text += markers_->unmarked(std::string_view(held_).substr(0, held_.size() - rest.size()));
  }
  held_ = std::string(rest);
  skips_blanks_ = !calls.empty();
  return calls;
}

CHAKU_INLINE bool ReplyStream::skip(std::string_view marked) {
  const std::string_view front = detail::trim_left(held_);
  if (!front.starts_with(marked)) return false;
  held_ = std::string(front.substr(marked.size()));
  skips_blanks_ = true;
  return true;
}

CHAKU_INLINE bool ReplyStream::settle_until(std::span<const std::string_view> ends, std::string& out, bool is_last) {
  if (skips_blanks_) held_ = std::string(detail::trim_left(held_));
  const std::string_view held = held_;
  std::size_t end = held.size();
  for (const std::string_view marked : ends) end = std::min(end, held.find(marked));
  const bool has_come = end < held.size();
  for (std::size_t at = 0; !has_come && !is_last && at < end; ++at) {
    for (const std::string_view marked : ends) end = marked.starts_with(held.substr(at)) ? at : end;
  }
  if (has_come || (!is_last && !ends.empty())) end = detail::trim_right(held.substr(0, end)).size();
  if (end > 0) skips_blanks_ = false;
  out += markers_->unmarked(held.substr(0, end));
  held_.erase(0, end);
  return has_come;
}

}  // namespace chaku
