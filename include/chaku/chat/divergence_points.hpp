#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "chaku/base/loops.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/language_model.hpp"
#include "chaku/session/prefix_query.hpp"

namespace chaku::detail {

/// A position at which a later prompt is likely to diverge from this one; 0 stands for none.
struct DivergencePoint {
  int position;
  Priority priority;
};

/// How many end tokens a conversation has up to the end of the user's last message, if other messages follow that and
/// the model needs checkpoints; else 0. Templates of reasoning models rewrite all the replies after it, through any
/// number of tool calls, once the user writes again.
[[gnu::cold]] inline int ends_through_query(const LanguageModel& llm, const ChatFormat& format,
                                            std::span<const Message> messages, const PromptOptions& options) {
  std::size_t count = messages.size();
  while (count > 0 && messages[count - 1].role != Role::user) --count;
  if (count == 0 || count == messages.size()) return 0;
  if (impl_of(llm.model()).empty_cache(CacheType::f32).rewind_margin() == LayerState::unlimited) return 0;
  int ends = 0;
  for (const Token token : format.encode(messages.first(count), options)) ends += includes(llm.end_tokens(), token);
  return ends;
}

/// Where to take checkpoints in the prompt that a session holds. Messages are found by their end tokens:
/// - after the user's last message, for the next turn; `query_ends` is as `ends_through_query` gives it;
/// - after the first message, the system's with the tools, for a new conversation;
/// - before the last message, for an edit;
/// - at the last two blocks of that message, for another question after the same document, if it is long and the layers
///   cannot go back at all;
/// - before the opening of the reply, which templates rewrite once the reply is history;
/// - at the end, for another try.
inline std::array<DivergencePoint, 7> divergence_points(const Session& session, std::span<const Token> end_tokens,
                                                        int query_ends) {
  const std::span<const Token> prompt = session.tokens();
  constexpr int longest_opening = 48;
  constexpr int usual_opening = 16;  // for a template that has no end token after the user's message
  const int size = session.size();
  const auto is_message_end = [&](int position) { return position > 0 && includes(end_tokens, prompt[position - 1]); };
  int opening = size;
  while (opening > std::max(size - longest_opening, 0) && !is_message_end(opening)) --opening;
  const bool has_opening = is_message_end(opening);
  if (!has_opening) opening = std::max(size - usual_opening, 0);
  int last = std::max(opening - 1, 0);
  while (last > 0 && !is_message_end(last)) --last;
  int first = std::min(last, 2);  // a BOS token may be an end token too
  while (first < last && !is_message_end(first)) ++first;
  const int end = has_opening ? opening : size;
  const bool is_long = end - last > 4 * hit_block && session.states().rewind_margin() == 0;
  const int block = (end - 1) / hit_block * hit_block;
  int query = query_ends > 0 ? 0 : end;
  while (query_ends > 0 && query < opening) query_ends -= is_message_end(++query) ? 1 : 0;
  using enum Priority;
  return {{{query, vital},
           {first, vital},
           {last, likely},
           {is_long ? block - hit_block : 0, likely},
           {is_long ? block : 0, likely},
           {opening, has_opening ? vital : likely},
           {size, has_opening ? likely : vital}}};
}

}  // namespace chaku::detail
