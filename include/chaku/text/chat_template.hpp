#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/base/error.hpp"
#include "chaku/text/chat_layout.hpp"
#include "chaku/text/unicode.hpp"

namespace chaku::detail {

inline constexpr std::string_view chat_format_names = "chatml, llama2, mistral, llama3 or zephyr";

/// A model's Jinja chat template. It is never run: its words tell which format it is, and which variant of it.
class ChatTemplate {
 public:
  /// `bos` and `eos` are those tokens' spellings. An empty `source` gives each format's usual variant.
  ChatTemplate(std::string_view source, std::string bos, std::string eos)
      : text_(replace_all(replace_all(source, "\r\n", "\n"), "\\n", "\n")),
        words_(replace_all(text_, "\"", "'")),
        code_(replace_all(replace_all(words_, " ", ""), "message.content", "message['content']")),
        bos_(std::move(bos)),
        eos_(std::move(eos)) {}

  /// The format's name, or nothing if the template is of none of them.
  [[gnu::cold]] std::string_view format() const {
    if (computes_default_system()) return {};
    if (says("<|im_start|>") && says("<|im_end|>") && !says("strftime_now") &&
        marks_only({"im_start", "im_end", "endoftext", "begin_of_text"})) {
      return "chatml";
    }
    if (says("<|end_header_id|>\n\n") && says("<|eot_id|>") && says("Cutting Knowledge Date") == says("Today Date") &&
        marks_only(
            {"start_header_id", "end_header_id", "eot_id", "eom_id", "python_tag", "begin_of_text", "end_of_text"})) {
      return "llama3";
    }
    if (says("[INST]") && says("[/INST]") && marks_only({})) return says("<<SYS>>") ? "llama2" : "mistral";
    if (does("'<|user|>\n'+message['content']+eos_token") && marks_only({"system", "user", "assistant"})) {
      return "zephyr";
    }
    return {};
  }

  bool writes_bos() const { return says("bos_token") || says("<|begin_of_text|>") || says("<s>"); }

  std::optional<ChatLayout> layout(std::string_view format) const {
    if (format == "chatml") return chatml();
    if (format == "llama3") return llama3();
    if (format == "llama2") return llama2();
    if (format == "mistral") return mistral();
    if (format == "zephyr") return own_turns("<|", "|>\n", eos_ + "\n", false);
    return std::nullopt;
  }

 private:
  static constexpr std::size_t npos = std::string::npos;

  bool says(std::string_view words) const { return contains(words_, words); }
  /// `code` has no spaces.
  bool does(std::string_view code) const { return contains(code_, code); }
  bool trims() const { return does("['content']|trim") || does("['content'].strip()") || does("content.strip()"); }

  /// Whether each `<|name|>` in the template is one of these. Another marks a format that only looks alike.
  bool marks_only(std::initializer_list<std::string_view> names) const {
    for (std::size_t at = text_.find("<|"); at != npos; at = text_.find("<|", at + 2)) {
      const std::string_view rest = std::string_view(text_).substr(at + 2);
      const auto is_here = [&](std::string_view name) { return rest.starts_with(std::string(name) + "|>"); };
      if (std::ranges::none_of(names, is_here)) return false;
    }
    return true;
  }

  /// The rest of a string literal, from `at` to the closing `quote`, and the position after that.
  std::pair<std::string, std::size_t> literal(std::size_t at, char quote) const {
    std::string value;
    for (; at < text_.size() && text_[at] != quote; ++at) {
      if (text_[at] == '\\' && at + 1 < text_.size()) ++at;
      value += text_[at];
    }
    return {value, std::min(at + 1, text_.size())};
  }

  /// The literal that the template assigns to the variable `name`, and the position after it.
  std::pair<std::string, std::size_t> assigned(std::string_view name) const {
    const std::string opening = std::string(name) + " = '";
    const std::size_t at = words_.find(opening);
    if (at == npos) return {"", text_.size()};
    return literal(at + opening.size(), text_[at + opening.size() - 1]);
  }

  bool computes_default_system() const {
    const auto [message, end] = assigned("system_message");
    const std::string_view rest = trim_left(std::string_view(text_).substr(end));
    return rest.starts_with('+') || rest.starts_with('~') || contains(message, "{today}");
  }

  /// Llama 2's template holds a default that a condition of `false == true` switches off.
  std::optional<std::string> assigned_system() const {
    const std::string message = assigned("system_message").first;
    return message.empty() || does("false==true") ? std::nullopt : std::optional(message);
  }

  [[gnu::cold]] ChatLayout own_turns(const std::string& before_role, std::string_view after_role,
                                     const std::string& end, bool trim) const {
    const auto frame = [&](Role role) {
      return ChatLayout::Frame{concat(before_role, to_string(role), after_role), end, trim};
    };
    return {.system = frame(Role::system),
            .user = frame(Role::user),
            .assistant = frame(Role::assistant),
            .reply_opening = frame(Role::assistant).before,
            .default_system = assigned_system()};
  }

  [[gnu::cold]] ChatLayout chatml() const {
    ChatLayout layout = own_turns("<|im_start|>", "\n", "<|im_end|>\n", does("['content']|trim+'<|im_end|>"));
    layout.end_of_turn = "<|im_end|>";
    layout.drop_reasoning = does(".split('</think>')[-1]");
    if (says("'<|im_start|>assistant\n<think>\n'")) layout.reply_opening += "<think>\n";
    // The default system message is the system turn that the template spells out whole.
    const std::string& opening = layout.system.before;
    for (std::size_t at = text_.find(opening, 1); at != npos; at = text_.find(opening, at + 1)) {
      const char quote = words_[at - 1] == '\'' ? text_[at - 1] : '{';  // outside a literal, text runs to the next tag
      const std::string turn = literal(at + opening.size(), quote).first;
      if (contains(turn, layout.end_of_turn)) layout.default_system = turn.substr(0, turn.find(layout.end_of_turn));
    }
    return layout;
  }

  [[gnu::cold]] ChatLayout llama3() const {
    ChatLayout layout =
        own_turns("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", text_.empty() || trims());
    layout.end_of_turn = "<|eot_id|>";
    if (const std::size_t at = words_.find("'Cutting Knowledge Date"); at != npos) {  // from Llama 3.1 on
      layout.system.before +=
          concat(literal(at + 1, text_[at]).first,
                 "Today Date: ", says("strftime_now") ? today() : assigned("date_string").first, "\n\n");
      layout.default_system = layout.default_system.value_or("");
    }
    return layout;
  }

  ChatLayout llama2() const {
    const bool usual = text_.empty();
    return {.system = {"<<SYS>>\n", "\n<</SYS>>\n\n"},
            .user = {(usual || does("bos_token+'[INST]") ? bos_ : "") + "[INST] ", " [/INST]", usual || trims()},
            .assistant = {" ", (usual || does("+''+eos_token") ? " " : "") + eos_, usual || trims()},
            .default_system = assigned_system(),
            .system_place = ChatLayout::SystemPlace::first_user_turn};
  }

  /// Mistral's releases differ in their spaces, and in where the system message goes.
  [[gnu::cold]] ChatLayout mistral() const {
    const bool usual = text_.empty();
    const auto space = [](bool wanted) { return wanted ? " " : ""; };
    ChatLayout layout{.system = {"", "\n\n"},
                      .user = {concat(space(says("' [INST]")), "[INST]", space(usual || says("[INST] '"))),
                               concat(space(usual || says("' [/INST]")), "[/INST]")},
                      .assistant = {space(usual || does("''+message['content']")), eos_ + space(does("eos_token+''")),
                                    does("['content']|trim+eos_token")},
                      .default_system = assigned_system(),
                      .system_place = ChatLayout::SystemPlace::first_user_turn};
    if (does("loop.lastandsystem_message")) layout.system_place = ChatLayout::SystemPlace::last_user_turn;
    if (says("[SYSTEM_PROMPT]")) {
      layout.system = {concat("[SYSTEM_PROMPT]", space(says("[SYSTEM_PROMPT] '"))), "[/SYSTEM_PROMPT]"};
      layout.system_place = ChatLayout::SystemPlace::own_turn;
    }
    return layout;
  }

  /// In UTC, as "05 Jul 2024".
  static std::string today() {
    constexpr std::array months{"Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    const std::chrono::year_month_day date = std::chrono::floor<std::chrono::days>(std::chrono::system_clock::now());
    const auto day = static_cast<unsigned>(date.day());
    return concat(day / 10, day % 10, " ", months[static_cast<unsigned>(date.month()) - 1], " ",
                  static_cast<int>(date.year()));
  }

  std::string text_;   // with real line feeds
  std::string words_;  // the same, with one kind of quote
  std::string code_;   // the same, without spaces
  std::string bos_;
  std::string eos_;
};

}  // namespace chaku::detail
