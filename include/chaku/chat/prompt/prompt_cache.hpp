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
  std::optional<jinja::Text> extended(std::span<const Message> next, const PromptOptions& next_options,
                                      const Render& render) const {
    const bool adds_a_turn = text && messages.size() > TurnwiseCheck::head + 2 && next.size() == messages.size() + 2 &&
                             next_options.think == options.think && next_options.variables == options.variables &&
                             std::ranges::equal(messages, next.first(messages.size()));
    if (!adds_a_turn) return render(next);
    const std::size_t head = TurnwiseCheck::head + (messages.size() - 1 - TurnwiseCheck::head) % 2;  // of whole turns
    std::vector<Message> window(next.begin(), next.begin() + static_cast<std::ptrdiff_t>(head));
    window.insert(window.end(), next.end() - 3, next.end());
    const auto before = render(std::span(window).first(head + 1));
    const auto after = render(window);
    if (!before || !after) return std::nullopt;
    // They differ only after the head, so what follows in `before` is also the end of `text`.
    const auto [old_end, new_end] = std::ranges::mismatch(*before, *after);
    jinja::Text whole(text->begin(), text->end() - (before->end() - old_end));
    whole.append(new_end, after->end());
    return whole;
  }
};

}  // namespace chaku::detail
