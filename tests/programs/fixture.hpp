#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "programs/process.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {

using nlohmann::json;
using testing::HasSubstr;

inline Command operator+(Command front, const Command& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline std::string output_of(const Command& command, std::string_view input = "") {
  const Outcome outcome = run(command, input);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome.out;
}

inline json json_of(const Command& command) { return json::parse(output_of(command + Command{"--json"})); }

inline void expect_program_error(const Outcome& outcome, const std::string& words) {
  EXPECT_EQ(outcome.status, 1) << words;
  EXPECT_THAT(outcome.err, testing::AllOf(HasSubstr("error: "), HasSubstr(words)));
}

/// A model of random weights with one token to a character. Greedy, it writes letters and never ends.
class Programs : public testing::Test {
 protected:
  Programs() {
    std::vector<TinyTensor> tensors = tiny_tensors();
    std::fill_n(tensors.back().data.begin(), 9 * 32 * sizeof(float), '\0');
    json config = tiny_config();
    config["max_position_embeddings"] = 1'000'000;
    json tokenizer = json::parse(R"({"model": {"type": "BPE", "merges": []}, "decoder": {"type": "ByteLevel"},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
                         "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
      "added_tokens": [{"id": 0, "content": "<|im_start|>", "special": true}, {"id": 1, "content": "<s>", "special": true},
                       {"id": 2, "content": "<|im_end|>", "special": true}]})");
    // Space, LF, escape, <, > and &, as byte-level BPE spells them.
    for (int id = 3; const char* piece : {"Ġ", "Ċ", "ě", "<", ">", "&"}) tokenizer["model"]["vocab"][piece] = id++;
    for (int id = 9; const char letter : std::string("abcdehimnorstuy"))
      tokenizer["model"]["vocab"][std::string{letter}] = id++;
    write_file(model / "config.json", config.dump());
    write_file(model / "model.safetensors", SafetensorsBuilder(tensors).bytes());
    write_file(model / "tokenizer.json", tokenizer.dump());
    write_file(model / "chat_template.jinja",
               "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
               "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
  }

  std::string file(std::string_view name, std::string_view contents) const {
    write_file(folder / name, contents);
    return folder / name;
  }

  const TempFolder folder;
  const std::filesystem::path model = folder / "model";
  const Command prefill{"prefill", "-m", model};
  const Command decode{"decode", "-m", model};
  const Command chat{"chat", "-m", model};
  const Command tokenize{"tokenize", "-m", model};
};

}  // namespace chaku::test
