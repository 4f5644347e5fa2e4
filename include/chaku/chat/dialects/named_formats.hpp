#pragma once

#include <array>
#include <cstddef>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>

#include "chaku/base/concat.hpp"
#include "chaku/base/handle.hpp"
#include "chaku/jinja/template.hpp"

namespace chaku::detail {

/// A chat format for a model that has no template of its own.
struct NamedFormat {
  std::string_view name;
  std::string_view turn;           // a template for the message `m`, whose text is `content`
  std::string_view reply_opening;  // another
  std::string_view system;         // for a format that has no system turn: what opens the first user's instead
  std::string_view end_of_turn;    // if it is not the EOS token

  std::string source() const {
    constexpr std::string_view fold_system =
        "{% if messages and messages[0].role == 'system' %}"
        "{% set system, messages = messages[0].content, messages[1:] %}{% endif %}";
    constexpr std::string_view alternate =
        "{% if m.role != loop.cycle('user', 'assistant') %}"
        "{{ raise_exception('in this chat format, user and assistant must alternate after the system message') }}"
        "{% endif %}{% if loop.first and system is defined %}{% set content = ";
    const bool folds = !system.empty();
    return concat(folds ? fold_system : "", "{% for m in messages %}{% set content = m.content %}",
                  folds ? concat(alternate, system, " ~ content %}{% endif %}") : "", turn,
                  "{% endfor %}{% if add_generation_prompt %}", reply_opening, "{% endif %}");
  }
};

inline constexpr NamedFormat named_formats[] = {
    {"chatml", "<|im_start|>{{ m.role }}\n{{ content }}<|im_end|>\n", "<|im_start|>assistant\n", "", "<|im_end|>"},
    {"llama2",
     "{% if m.role == 'user' %}{{ bos_token }}[INST] {{ content|trim }} [/INST]"
     "{% else %} {{ content|trim }} {{ eos_token }}{% endif %}",
     "", "'<<SYS>>\n' ~ system ~ '\n<</SYS>>\n\n'", ""},
    {"mistral",
     "{% if m.role == 'user' %}[INST] {{ content }} [/INST]{% else %} {{ content }}{{ eos_token }}{% endif %}", "",
     "system ~ '\n\n'", ""},
    {"llama3", "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ content|trim }}<|eot_id|>",
     "<|start_header_id|>assistant<|end_header_id|>\n\n", "", "<|eot_id|>"},
    {"zephyr", "<|{{ m.role }}|>\n{{ content }}{{ eos_token }}\n", "<|assistant|>\n", "", ""},
};

/// `format` is one of those. Each is parsed once, as every `ChatFormat` compares its template with them.
[[gnu::cold]] inline std::shared_ptr<const jinja::Template> template_of(const NamedFormat& format) {
  static const auto templates = [] {
    std::array<std::shared_ptr<const jinja::Template>, std::size(named_formats)> all;
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = make_handle<const jinja::Template>(named_formats[i].source());
    return all;
  }();
  return templates[&format - std::begin(named_formats)];
}

inline constexpr std::string_view chat_format_names = "chatml, llama2, mistral, llama3 or zephyr";

}  // namespace chaku::detail
