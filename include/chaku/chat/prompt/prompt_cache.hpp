#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "chaku/chat/prompt/encoded_prompt.hpp"
#include "chaku/chat/prompt/turnwise.hpp"

namespace chaku::detail {

/// What a chat keeps of its last prompt, so that the next costs little more than its new turn.
struct PromptCache {
  /// A template's output, unless the messages are not plain turns or it fails on them.
  using Render = std::function<std::optional<jinja::Text>(std::span<const Message>)>;

  EncodedPrompt encoded{};
  // For a turnwise template: its output, and its input.
  std::optional<jinja::Text> text{};
  std::vector<Message> messages{};
  PromptOptions options{};

  /// The output for `next`. If that is `messages` and one more turn, only the head and the end are rendered.
  [[gnu::cold]] std::optional<jinja::Text> extended(std::span<const Message> next, const PromptOptions& next_options,
                                                    const Render& render) const {
    const bool adds_a_turn = text && messages.size() > TurnwiseCheck::head + 2 && next.size() == messages.size() + 2 &&
                             next_options.think == options.think && next_options.variables == options.variables &&
                             std::equal(messages.begin(), messages.end(), next.begin());
    if (!adds_a_turn) return render(next);
    const std::size_t head = TurnwiseCheck::head + (messages.size() - 1 - TurnwiseCheck::head) % 2;  // of whole turns
    const std::vector<Message> window = copy_messages(next.first(head), next.last(3));
    const auto before = render(std::span(window).first(head + 1));
    const auto after = render(window);
    if (!before || !after) return std::nullopt;
    // They differ only after the head, so what follows in `before` is also the end of `text`.
    const auto shared = static_cast<std::size_t>(
        std::mismatch(before->begin(), before->end(), after->begin(), after->end()).first - before->begin());
    jinja::Text whole(jinja::View(*text).substr(0, text->size() - (before->size() - shared)));
    whole += jinja::View(*after).substr(shared);
    return whole;
  }
};

}  // namespace chaku::detail
