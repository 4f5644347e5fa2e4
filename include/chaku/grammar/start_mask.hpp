#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/chat/message.hpp"
#include "chaku/grammar/mask.hpp"
#include "chaku/grammar/masked_sequence.hpp"

// Where in a reply a prompt leaves the model.
namespace chaku::detail::schema {

/// Reasoning goes on if the prompt has opened it. It may begin if the prompt is a chat's, which a control token near
/// its end shows, and has not just closed it.
[[gnu::cold]] inline int first_part(const TokenIndex& index, const Markers& markers, const MaskedSequence& sequence) {
  const std::span<const Token> prompt = sequence.prompt;
  const std::string tail = markers.marked_tail(sequence.tokenizer, prompt);
  const auto ends_with = [&](Markers::Name name) { return trim_right(tail).ends_with(markers[name].marked); };
  if (ends_with(Markers::think)) return ReplyGraph::think;
  if (ends_with(Markers::mistral_think)) return ReplyGraph::mistral_think;
  if (prompt.empty() || ends_with(Markers::think_end) || ends_with(Markers::mistral_think_end))
    return ReplyGraph::answer;
  const auto is_control = [&](Token token) {
    return token >= 0 && token < std::ssize(index.texts) && index.is_control[token];
  };
  const bool is_chat = std::ranges::any_of(Markers::tail_of(prompt.subspan(1)), is_control);
  return is_chat ? ReplyGraph::opening : ReplyGraph::answer;
}

/// A matcher that has read a message which was cut short.
[[gnu::cold]] inline ReplyMatcher resumed(const ReplyGraph& graph, const ReplyRules& rules, const Markers& markers,
                                          const Message& message) {
  if (message.content.empty()) {
    return {graph, markers[Markers::mistral_think].token >= 0 ? ReplyGraph::mistral_think : ReplyGraph::think};
  }
  // What the answer has so far is text, even if it looks like a call.
  if (rules.answer == no_value) return {graph, rules.allows_text ? ReplyGraph::text : ReplyGraph::only_calls};
  ReplyMatcher matcher(graph, ReplyGraph::only_json);
  require(matcher.read(message.content), "the answer cannot be resumed: what it has so far breaks the constraint");
  return matcher;
}

[[gnu::cold]] inline Mask start_mask(const std::shared_ptr<const ReplyRules>& rules, const MaskedSequence& sequence) {
  std::shared_ptr<const TokenIndex> index = TokenIndex::of(sequence.tokenizer);
  const Markers markers(sequence.tokenizer);
  ReplyGraph::Spellings spellings;
  for (std::size_t i = 0; i < spellings.size(); ++i) spellings[i] = markers[static_cast<Markers::Name>(i)].marked;
  auto graph = std::make_shared<const ReplyGraph>(rules, spellings);
  const Message* const message = sequence.unfinished;
  const ReplyMatcher start = message != nullptr && !(message->content.empty() && message->reasoning.empty())
                                 ? resumed(*graph, *rules, markers, *message)
                                 : ReplyMatcher(*graph, first_part(*index, markers, sequence));
  return {std::move(index),
          std::move(graph),
          start,
          sequence.prompt.size(),
          {sequence.end_tokens.begin(), sequence.end_tokens.end()}};
}

}  // namespace chaku::detail::schema
