// What the readers of vocabularies give a chat: its templates, their variables, and markers that a message cannot
// spell.
#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "chaku/tokenizer/encoder.hpp"
#include "chaku/tokenizer/read_gguf_vocabulary.hpp"
#include "chaku/tokenizer/read_json_vocabulary.hpp"
#include "support/small_tokenizer.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

using Spellings = std::map<std::string, std::string>;

detail::Vocabulary vocabulary_of(Spellings contents, const Json& tokenizer = small_tokenizer_json()) {
  contents["tokenizer.json"] = tokenizer.dump();
  MemoryFiles files;
  for (const auto& [name, bytes] : contents) files[name] = bytes_of(bytes);
  return detail::read_json_vocabulary(detail::ModelFiles(files));
}

detail::Vocabulary vocabulary_of(const GgufBuilder& gguf) {
  const std::string bytes = gguf.bytes();
  return detail::read_gguf_vocabulary(detail::File("model.gguf", bytes_of(bytes)));
}

TEST(Vocabulary, TakesItsTemplatesFromTheFilesThatTransformersPrefers) {
  const Spellings::value_type listed{"tokenizer_config.json", R"({"chat_template": [
    {"name": "tool_use", "template": "T"}, {"name": "default", "template": "D"}, {"name": "rag", "template": "R"}]})"};
  const Spellings::value_type legacy{"chat_template.json", R"({"chat_template": "L"})"};
  const Spellings::value_type file{"chat_template.jinja", "F"};
  const Spellings::value_type tools{"additional_chat_templates/tool_use.jinja", "G"};
  const auto templates = [](const Spellings& files) {
    const detail::Vocabulary vocabulary = vocabulary_of(files);
    return vocabulary.chat_template + "/" + vocabulary.tool_template;
  };
  EXPECT_EQ(templates({}), "/");
  EXPECT_EQ(templates({legacy}), "L/");
  EXPECT_EQ(templates({listed, legacy}), "D/T");
  EXPECT_EQ(templates({listed, legacy, file}), "F/");
  EXPECT_EQ(templates({listed, file, tools}), "F/G");
  EXPECT_EQ(templates({{"tokenizer_config.json", R"({"chat_template": {"default": "D", "tool_use": "T"}})"}}), "D/T");
}

TEST(Vocabulary, NamesTheTokensThatTransformersPassesToATemplate) {
  Json config = Json::parse(R"({"bos_token": null, "eos_token": {"content": "</s>"}, "add_bos_token": true,
    "image_token": "<s>", "extra_special_tokens": {"audio": "<|im_end|>"}, "additional_special_tokens": ["<s>"]})");
  const auto named = [&] {
    return vocabulary_of({{"tokenizer_config.json", config.dump()},
                          {"special_tokens_map.json", R"({"eos_token": "<|im_end|>"})"}})
        .named_tokens;
  };
  EXPECT_EQ(named(), (Spellings{{"eos_token", "<|im_end|>"}, {"image_token", "<s>"}, {"audio", "<|im_end|>"}}));
  config["added_tokens_decoder"] = Json::object();
  EXPECT_EQ(named(), (Spellings{{"eos_token", "</s>"}, {"image_token", "<s>"}, {"audio", "<|im_end|>"}}));
}

TEST(Vocabulary, OfAGgufHasItsTemplatesNamedTokensAndMarkers) {
  using G = GgufBuilder;
  G gguf;
  gguf.set("tokenizer.ggml.model", G::text("llama"));
  gguf.set("tokenizer.ggml.tokens", G::list({G::text("<unk>"), G::text("<s>"), G::text("</s>"), G::text("<think>")}));
  gguf.set("tokenizer.ggml.token_type", G::list({G::number(2), G::number(3), G::number(3), G::number(4)}));
  gguf.set("tokenizer.ggml.padding_token_id", G::number(2)).set("tokenizer.ggml.mask_token_id", G::number(-1));
  gguf.set("tokenizer.chat_template", G::text("D")).set("tokenizer.chat_template.tool_use", G::text("T"));
  const detail::Vocabulary vocabulary = vocabulary_of(gguf);
  EXPECT_EQ(vocabulary.chat_template + vocabulary.tool_template, "DT");
  EXPECT_EQ(vocabulary.named_tokens,
            (Spellings{{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}, {"pad_token", "</s>"}}));
  EXPECT_FALSE(vocabulary.entries[2].marker);
  EXPECT_TRUE(vocabulary.entries[3].marker);
}

TEST(Vocabulary, KnowsGemmasTurnsAndHtmlTagsWhateverTheirTypes) {
  using G = GgufBuilder;
  const auto kinds = [](const char* last) {
    G gguf;
    gguf.set("tokenizer.ggml.model", G::text("llama"));
    std::vector<std::string> tokens;
    for (const char* token :
         {"<unk>", "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>", "<unused0>", "</s>", last}) {
      tokens.push_back(G::text(token));
    }
    std::vector types(tokens.size(), G::number(4));
    types[3] = G::number(1);
    gguf.set("tokenizer.ggml.tokens", G::list(tokens)).set("tokenizer.ggml.token_type", G::list(types));
    std::string letters;
    for (const auto& entry : vocabulary_of(gguf).entries) letters += entry.control ? 'c' : entry.marker ? 'm' : 'w';
    return letters.substr(3);
  };
  EXPECT_EQ(kinds("<table>"), "ccmww");
  EXPECT_EQ(kinds("<code>"), "ccmmm");
}

TEST(Marker, IsAnAddedNameInBrackets) {
  const auto is_marker = [](const char* spelling) {
    Json json = small_tokenizer_json();
    json["added_tokens"][2]["content"] = spelling;
    return vocabulary_of({}, json).entries[small_start].marker;
  };
  for (const char* spelling : {"<think>", "</tool_call>", "[THINK]", "[/THINK]", "◁think▷", "<think>\n"}) {
    EXPECT_TRUE(is_marker(spelling)) << spelling;
  }
  for (const char* spelling : {"<|im_start|>", "think", "    ", "\n\n", "<>", "<=>", "[]", "[1]", "<think", "◁▷"}) {
    EXPECT_FALSE(is_marker(spelling)) << spelling;
  }
}

constexpr Token small_marker = 268;

/// A vocabulary in which BPE too can make the marker `<K>`. NFC turns the Kelvin sign into that K.
detail::Vocabulary vocabulary_with_marker(bool normalized, bool ignore_merges, bool marks_in_normalizer) {
  Json json = small_tokenizer_json();
  json["model"]["vocab"].update({{"<", 264}, {"K", 265}, {">", 266}, {"<K", 267}, {"<K>", small_marker}});
  json["model"]["merges"] = {"a b", "< K", "<K >"};
  json["model"]["ignore_merges"] = ignore_merges;
  json["added_tokens"].push_back({{"id", small_marker}, {"content", "<K>"}, {"normalized", normalized}});
  json["normalizer"] = {{"type", "NFC"}};
  if (marks_in_normalizer) {
    json["pre_tokenizer"] = nullptr;
    json["normalizer"] = Json::parse(R"({"type": "Sequence", "normalizers": [{"type": "NFC"},
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})");
  }
  return vocabulary_of({}, json);
}

TEST(Marker, IsMadeInAChatOnlyWhereTheFormatWroteIt) {
  // Each decomposed letter and each space moves the offsets of the normalized text.
  const std::string message = "<K></s>e\u0301e\u0301e\u0301 <K> <\u212A> ";
  const std::string text = "</s>" + message + "<K>a";
  for (int variant = 0; variant < 8; ++variant) {
    const detail::Vocabulary vocabulary = vocabulary_with_marker(variant & 1, variant & 2, variant & 4);
    const auto encode = [&](const std::string& whole, std::size_t first_allowed, bool chat) {
      const auto allow = [&](std::size_t begin, std::size_t end) {
        return whole.substr(begin, end - begin) == "</s>" || begin >= first_allowed;
      };
      return detail::Encoder{vocabulary, allow, chat}.encode(whole, false);
    };
    const Tokens tokens = encode(text, 4 + message.size(), true);
    EXPECT_THAT(tokens, testing::Contains(small_marker).Times(1)) << variant;
    EXPECT_THAT(Tokens(tokens.end() - 3, tokens.end()), testing::Contains(small_marker)) << variant;
    EXPECT_THAT(encode(text, text.size(), true), testing::Not(testing::Contains(small_marker))) << variant;
    EXPECT_THAT(encode(text, text.size(), false), testing::Contains(small_marker).Times(4)) << variant;
    EXPECT_EQ(encode("</s><K>e\u0301 <K> a", 0, true), encode("</s><K>e\u0301 <K> a", 0, false)) << variant;
  }
}

}  // namespace
}  // namespace chaku::test
