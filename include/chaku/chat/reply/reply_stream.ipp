#pragma once

#include <algorithm>

#include "chaku/base/handle.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/chat/reply/call_parser.hpp"
#include "chaku/chat/reply/message_header.hpp"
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
  tools_ = detail::make_handle<const detail::ToolSchemas>(options.tools);
  const bool has_tools = !tools_->names().empty();
  for (const detail::CallForm* const form : markers_->dialect().calls) {
    if (has_tools && !form->is_header) openers_.push_back(markers_->marked(form->open));
  }
  interruptions_ = openers_;
  if (const detail::Channels* const channels = markers_->dialect().channels)
    interruptions_.push_back(markers_->marked(channels->end));
  begin_after(tokenizer, prompt);
  may_be_bare_call_ = has_tools && message_.content.empty();
}

[[gnu::cold]] CHAKU_INLINE void ReplyStream::begin_after(const Tokenizer& tokenizer, std::span<const Token> prompt) {
  const std::string tail = markers_->marked_tail(tokenizer, prompt);
  if (!message_.content.empty()) {
    section_ = Section::answer;
    // A template that trims has shown the model no space at the end, so the model will write one.
    if (detail::trim_right(tail).size() == tail.size()) message_.content = detail::trim_right(message_.content);
  } else if (!message_.reasoning.empty()) {
    section_ = Section::reasoning;
    const detail::Channels* const channels = markers_->dialect().channels;
    reasoning_end_ = markers_->marked(channels != nullptr ? channels->end : markers_->reasoning_tags().close);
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
  if (event.text.empty() && event.kind != Kind::call_dropped && event.kind != Kind::end) return;
  event.add_to(message_);
  piece_.add(event);
}

CHAKU_INLINE void ReplyStream::emit_calls(std::vector<ReplyEvent> events) {
  for (ReplyEvent& event : events) {
    if (event.kind == Kind::call) emit({Kind::text, stop_.push({}, true)});
    if (event.kind == Kind::call && event.call_id.empty()) {
      id_seed_ = detail::hash({}, id_seed_);
      event.call_id = detail::tool_call_id(id_seed_);
    }
    emit(event);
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
  const std::size_t held = held_.size();
  while (!stop_.stopped() && read_section(is_last)) {
  }
  if (is_last) emit({Kind::text, stop_.push({}, true)});
  // A long call is held whole, in case it is text after all, and counting it again for each token would be quadratic.
  if (is_last || held_.size() < held || !can_stop()) release_text(is_last);
}

CHAKU_INLINE void ReplyStream::release_text(bool is_last) {
  const bool is_settled = !can_stop() || (is_last && !stop_.stopped());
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

CHAKU_INLINE bool ReplyStream::read_section(bool is_last) {
  switch (section_) {
    case Section::opening:
      return read_opening(is_last);
    case Section::header:
      return read_header(is_last);
    case Section::reasoning:
      return read_reasoning(is_last);
    case Section::call_in_reasoning:
      return read_call_in_reasoning(is_last);
    case Section::answer_opening:
      return read_answer_opening(is_last);
    case Section::answer:
      return read_answer(is_last);
    default:
      return read_calls(is_last);
  }
}

CHAKU_INLINE bool ReplyStream::read_opening(bool is_last) {
  if (const detail::Channels* const channels = markers_->dialect().channels) {
    detail::Scanner in{*markers_, held_, is_last};
    const bool has_header = in.sees(channels->channel) || in.sees(channels->recipient) || in.sees(channels->start);
    if (has_header) section_ = Section::header;
    if (has_header || in.needs_more()) return has_header;
  }
  for (const detail::Tags& tags : markers_->all_reasoning_tags()) {
    const std::string_view open = markers_->marked(tags.open);
    if (skip(open)) {
      reasoning_end_ = markers_->marked(tags.close);
      section_ = Section::reasoning;
      return true;
    }
    if (!is_last && open.starts_with(detail::trim_left(held_))) return false;
  }
  section_ = Section::answer;
  return true;
}

[[gnu::cold]] CHAKU_INLINE bool ReplyStream::read_header(bool is_last) {
  const detail::Channels& channels = *markers_->dialect().channels;
  detail::Scanner in{*markers_, held_, is_last};
  in.accept(channels.start);
  const std::size_t start = held_.size() - in.rest.size();
  const detail::MessageHeader header = detail::MessageHeader::take(in, channels, *tools_);
  if (in.needs_more()) return false;
  const std::size_t size = held_.size() - in.rest.size();
  skips_blanks_ = false;
  if (header.is_whole && !header.tool.empty() && !tools_->names().empty()) {
    held_.erase(0, start);
    parser_ = detail::make_handle<detail::CallParser>(*markers_, *tools_, header.tool, size - start);
    section_ = Section::calls;
    return true;
  }
  // A call that cannot be made stays text with its header, and so do words that are no header. One that is only cut
  // short says nothing.
  held_.erase(0, header.has_recipient ? start : header.is_whole ? size : in.ran_out ? held_.size() : start);
  const bool is_reasoning = header.is_whole && !header.has_recipient && header.channel == channels.reasoning_channel;
  section_ = is_reasoning ? Section::reasoning : Section::answer;
  reasoning_end_ = markers_->marked(channels.end);
  emit({Kind::text, stop_.push({}, true)});
  const bool follows_another = !(is_reasoning ? message_.reasoning : message_.content).empty();
  if (header.is_whole && follows_another) emit({is_reasoning ? Kind::reasoning : Kind::text, "\n"});
  return true;
}

CHAKU_INLINE bool ReplyStream::read_reasoning(bool is_last) {
  std::string text;
  const bool is_closed = detail::contains(held_, reasoning_end_);  // any call before that was only thought of
  openers_.push_back(reasoning_end_);
  const bool is_interrupted = settle_until(std::span(openers_).last(is_closed ? 1 : openers_.size()), text, is_last);
  openers_.pop_back();
  emit({Kind::reasoning, std::move(text)});
  if (is_closed) {
    skip(reasoning_end_);
    const detail::Channels* const channels = markers_->dialect().channels;
    const bool ends_message = channels != nullptr && reasoning_end_ == markers_->marked(channels->end);
    section_ = ends_message ? Section::header : Section::answer_opening;
  } else if (is_interrupted) {
    section_ = Section::call_in_reasoning;
    searched_ = 0;
  }
  return is_interrupted;
}

[[gnu::cold]] CHAKU_INLINE bool ReplyStream::read_call_in_reasoning(bool is_last) {
  const std::size_t from = searched_ - std::min(searched_, reasoning_end_.size());
  searched_ = held_.size();
  const bool is_closed = held_.find(reasoning_end_, from) != std::string::npos;
  if (!is_closed && !is_last) return false;
  if (!is_closed) {
    open_calls();
    std::vector<ReplyEvent> events;
    const bool has_failed = parser_->read(held_, true, events) == detail::Progress::failed;
    if (!events.empty() && events.back().kind == Kind::call_dropped) {  // nobody has seen it begin
      while (events.back().kind != Kind::call) events.pop_back();
      events.pop_back();
    }
    emit_calls(std::move(events));
    emit({Kind::reasoning, close_calls(has_failed)});
  }
  section_ = Section::reasoning;
  return true;
}

CHAKU_INLINE bool ReplyStream::read_answer_opening(bool is_last) {
  const detail::Tags& tags = markers_->dialect().answer;
  if (!tags.open.empty() && skip(tags.open)) {
    interruptions_.push_back(tags.close);
  } else if (!tags.open.empty() && !is_last && tags.open.starts_with(detail::trim_left(held_))) {
    return false;
  }
  section_ = Section::answer;
  return true;
}

CHAKU_INLINE bool ReplyStream::read_answer(bool is_last) {
  const std::string_view front = detail::trim_left(held_);
  if (front.empty() || !std::exchange(may_be_bare_call_, false) || !front.starts_with('{')) {
    std::string text;
    const bool is_interrupted = settle_until(interruptions_, text, is_last);
    emit({Kind::text, stop_.push(text, false)});
    if (!is_interrupted || stop_.stopped()) return false;
    const detail::Dialect& dialect = markers_->dialect();
    if (dialect.channels != nullptr && skip(markers_->marked(dialect.channels->end))) section_ = Section::header;
    if (section_ == Section::header || (!dialect.answer.close.empty() && skip(dialect.answer.close))) {
      emit({Kind::text, stop_.push({}, true)});
      return true;
    }
  }
  open_calls();
  section_ = Section::calls;
  return true;
}

CHAKU_INLINE bool ReplyStream::read_calls(bool is_last) {
  if (parser_.use_count() > 1) parser_ = detail::make_handle<detail::CallParser>(*parser_);
  std::vector<ReplyEvent> events;
  const detail::Progress progress = parser_->read(held_, is_last, events);
  emit_calls(std::move(events));
  if (progress == detail::Progress::needs_more) return false;
  may_be_bare_call_ = progress == detail::Progress::done;
  emit({Kind::text, stop_.push(close_calls(progress == detail::Progress::failed), false)});
  section_ = Section::answer;
  return true;
}

[[gnu::cold]] CHAKU_INLINE void ReplyStream::open_calls() {
  std::vector<const detail::CallForm*> forms;
  for (const detail::CallForm* const form : markers_->dialect().calls) {
    if (!form->is_header) forms.push_back(form);
  }
  parser_ = detail::make_handle<detail::CallParser>(*markers_, *tools_, std::move(forms));
}

[[gnu::cold]] CHAKU_INLINE std::string ReplyStream::close_calls(bool has_failed) {
  const std::size_t size = has_failed ? parser_->failed_size() : 0;
  std::string text = markers_->unmarked(std::string_view(held_).substr(0, size));
  if (skips_blanks_ || parser_->has_read_call()) text = std::string(detail::trim_left(text));
  held_.erase(0, size);
  skips_blanks_ = size == 0 && (skips_blanks_ || parser_->has_read_call());
  parser_.reset();
  return text;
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
