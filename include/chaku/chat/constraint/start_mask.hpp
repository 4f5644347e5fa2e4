#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/chat/constraint/graph_builder.hpp"
#include "chaku/chat/constraint/masked_sequence.hpp"
#include "chaku/chat/message.hpp"
#include "chaku/grammar/mask.hpp"

// Where in a reply a prompt leaves the model.
namespace chaku::detail::schema {

/// The part of the graph within these markers.
template <class = void>
int reasoning_part(const Markers& markers, const Tags& tags) {
  int index = 0;
  while (markers.dialect().reasoning[index].open != tags.open) ++index;
  return ReplyGraphBuilder<>::reasoning + index;
}

/// Reasoning goes on if the prompt has opened it. It may begin if the prompt is a chat's, which a control token near
/// its end shows, and has not just closed it.
template <class = void>
[[gnu::cold]] int first_part(const TokenIndex<>& index, const Markers& markers, const MaskedSequence& sequence) {
  const std::span<const Token> prompt = sequence.prompt;
  const std::string tail = markers.marked_tail(sequence.tokenizer, prompt);
  const auto ends_with = [&](std::string_view marker) { return trim_right(tail).ends_with(markers.marked(marker)); };
  const Channels* const channels = markers.dialect().channels;
  if (channels != nullptr && ends_with(channels->start)) return ReplyGraphBuilder<>::opening;
  if (channels != nullptr && ends_with(channels->body) && !ends_with(markers.reasoning_markers().open))
    return ReplyGraphBuilder<>::answer;
  for (const Tags& tags : markers.dialect().reasoning) {
    if (ends_with(tags.open)) return reasoning_part(markers, tags);
    if (ends_with(tags.close)) return ReplyGraphBuilder<>::answer;
  }
  if (prompt.empty()) return ReplyGraphBuilder<>::answer;
  const auto is_control = [&](Token token) {
    return token >= 0 && token < std::ssize(index.texts) && index.is_control[token];
  };
  const bool is_chat = std::ranges::any_of(Markers::tail_of(prompt.subspan(1)), is_control);
  return is_chat ? ReplyGraphBuilder<>::opening : ReplyGraphBuilder<>::answer;
}

/// A matcher that has read a message which was cut short.
template <class = void>
[[gnu::cold]] ReplyMatcher<> resumed(const ReplyGraph& graph, const ReplyRules& rules, const Markers& markers,
                                     const Message& message) {
  if (message.content.empty()) return {graph, reasoning_part(markers, markers.reasoning_markers())};
  // What the answer has so far is text, even if it looks like a call.
  if (rules.answer == no_value)
    return {graph, rules.allows_text ? ReplyGraphBuilder<>::text : ReplyGraphBuilder<>::only_calls};
  ReplyMatcher<> matcher(graph, ReplyGraphBuilder<>::only_json);
  require(matcher.read(message.content), "the answer cannot be resumed: what it has so far breaks the constraint");
  return matcher;
}

template <class = void>
[[gnu::cold]] Mask<> start_mask(const std::shared_ptr<const ReplyRules>& rules, const MaskedSequence& sequence) {
  const Markers markers(sequence.tokenizer);
  std::vector<MarkedToken> marked;
  for (const Markers::Marker& marker : markers.tokens()) marked.push_back({marker.token, marker.marked});
  std::shared_ptr<const TokenIndex<>> index = TokenIndex<>::of(sequence.tokenizer, marked);
  auto graph = std::make_shared<const ReplyGraph>(ReplyGraphBuilder<>::build(rules, markers));
  const Message* const message = sequence.unfinished;
  const ReplyMatcher<> start = message != nullptr && !(message->content.empty() && message->reasoning.empty())
                                   ? resumed(*graph, *rules, markers, *message)
                                   : ReplyMatcher<>(*graph, first_part(*index, markers, sequence));
  return {std::move(index),
          std::move(graph),
          start,
          sequence.prompt.size(),
          {sequence.end_tokens.begin(), sequence.end_tokens.end()}};
}

}  // namespace chaku::detail::schema
