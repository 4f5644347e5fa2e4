#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "programs/fixture.hpp"
#include "support/files.hpp"
#include "support/real_model.hpp"
#include "support/tiny_files.hpp"

namespace chaku::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

int occurrences(const std::string& text, const std::string& words) {
  int count = 0;
  for (std::size_t at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) ++count;
  return count;
}

/// The rows of a .npy file that must hold a float32 matrix of this shape.
std::vector<std::vector<float>> read_npy(const std::filesystem::path& path, std::size_t rows, std::size_t cols) {
  const std::string bytes = read_file(path);
  EXPECT_EQ(bytes.substr(0, 10), std::string("\x93NUMPY\1\0\x76\0", 10));
  EXPECT_THAT(bytes.substr(10, 118), testing::StartsWith("{'descr': '<f4', 'fortran_order': False, 'shape': (" +
                                                         std::to_string(rows) + ", " + std::to_string(cols) + ")}"));
  if (bytes.size() != 128 + 4 * rows * cols) throw std::runtime_error("the size is wrong");
  std::vector matrix(rows, std::vector<float>(cols));
  for (std::size_t row = 0; row < rows; ++row) std::memcpy(matrix[row].data(), &bytes[128 + 4 * row * cols], 4 * cols);
  return matrix;
}

TEST_F(Programs, TokenizeGoesBothWaysWithoutWeights) {
  std::filesystem::remove(model / "model.safetensors");
  EXPECT_EQ(json_of(tokenize + Command{"-p", "a b"}), json({{"ids", {1, 9, 3, 10}}, {"text", "a b"}}));
  EXPECT_EQ(output_of(tokenize + Command{"--no-bos", "-p", "a<s>"}), "9,6,20,7\n");
  EXPECT_EQ(output_of(tokenize + Command{"--no-bos", "--special", "-p", "a<s>"}), "9,1\n");
  EXPECT_EQ(output_of(tokenize + Command{"--ids", "1, 9,010"}), "ab\n");
  EXPECT_EQ(output_of(tokenize + Command{"--ids", "[1, 9, 10]"}), "ab\n");
  EXPECT_EQ(output_of(tokenize + Command{"-f", "-"}, "ab"), "1,9,10\n");
}

TEST_F(Programs, AFileFromWindowsIsTheSameText) {
  const std::string windows = file("año 1.txt", "\uFEFFa\r\nb\r\n");
  EXPECT_EQ(json_of(prefill + Command{"-f", windows}), json_of(prefill + Command{"-p", "a\nb\n"}));
}

TEST_F(Programs, PrefillsLossesFollowFromItsLogits) {
  const json result = json_of(prefill + Command{"-p", std::string(68, 'a') + "bc", "--eos", "--chunk", "66",
                                                "--backend", "eigen", "--logits", folder / "logits.npy"});
  const std::vector<int> ids = result["ids"];
  ASSERT_EQ(ids.size(), 72);
  EXPECT_EQ(ids.front(), 1);
  EXPECT_EQ(ids.back(), 2);
  const auto logits = read_npy(folder / "logits.npy", 72, 24);
  ASSERT_EQ(result["losses"].size(), 71);
  double total = 0;
  for (int i = 0; i < 71; ++i) {
    double sum = 0;
    for (const double logit : logits[i]) sum += std::exp(logit);
    const double loss = std::log(sum) - logits[i][ids[i + 1]];
    EXPECT_NEAR(result["losses"][i], loss, 1e-5);
    total += loss;
  }
  EXPECT_NEAR(result["mean_loss"], total / 71, 1e-5);
  EXPECT_NEAR(std::log(double(result["perplexity"])), total / 71, 1e-5);
  EXPECT_EQ(result["next"][0]["id"], std::ranges::max_element(logits[70]) - logits[70].begin());
  EXPECT_EQ(result["backend"], "eigen");
  EXPECT_EQ(json_of(prefill + Command{"--ids", "9"}).at("perplexity"), nullptr);
}

TEST_F(Programs, QuantizeRoundsMoreWithFewerBits) {
  const Command exact = prefill + Command{"-p", "the cat sat on the mat", "--backend", "eigen", "--cache", "f32"};
  const std::vector<double> expected = json_of(exact)["losses"];
  double last_error = 0;
  for (const char* format : {"bf16", "q8_0", "q4_0"}) {
    const std::vector<double> losses = json_of(exact + Command{"--quantize", format})["losses"];
    double error = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) error += std::abs(losses.at(i) - expected[i]);
    EXPECT_GT(error, last_error) << format;
    last_error = error;
  }
}

TEST_F(Programs, LoraIsMergedAndAMemoryLimitIsKept) {
  // It replaces the last norm's gain with zeros, which makes all 24 tokens equally likely.
  const TinyTensor gain{"base_model.model.model.norm.weight", "", {32}, std::string(32 * sizeof(float), '\0')};
  file("adapter/adapter_config.json", R"({"peft_type": "LORA", "modules_to_save": ["norm"]})");
  const std::string weights = file("adapter/adapter_model.safetensors", SafetensorsBuilder({gain}).bytes());
  const Command tuned = prefill + Command{"-p", "a", "--lora", folder / "adapter"};
  EXPECT_NEAR(json_of(tuned)["losses"][0], std::log(24), 1e-5);
  expect_program_error(run(tuned + Command{"--logits", weights}), "would overwrite");
  expect_program_error(run(tuned + Command{"--memory-limit", "1K"}), "is the limit");
}

TEST_F(Programs, AttentionIsACausalTriangleWithEscapedLabels) {
  const Command command = prefill + Command{"-p", "a<&\x1b\n", "--head", "3", "--attention"};
  output_of(command + Command{folder / "map.npy"});
  for (int seen = 1; const std::vector<float>& row : read_npy(folder / "map.npy", 6, 6)) {
    EXPECT_NEAR(std::accumulate(row.begin(), row.begin() + seen, 0.0), 1, 1e-5);
    EXPECT_EQ(std::count(row.begin() + seen, row.end(), 0), 6 - seen);
    ++seen;
  }
  output_of(command + Command{folder / "map.svg"});
  const std::string svg = read_file(folder / "map.svg");
  for (const char* label : {">&lt;s&gt;<", ">a<", ">&lt;<", ">&amp;<", ">\\x1b<", ">\\n<"}) {
    EXPECT_EQ(occurrences(svg, label), 2) << label;
  }
  EXPECT_EQ(occurrences(svg, "<rect"), 1 + 11 + 6 * 7 / 2);  // the page, the key and the triangle
}

TEST_F(Programs, OnlyATerminalGetsShadesAndABarAndItGetsNoEscapeCodeOfTheText) {
  const Command command = prefill + Command{"-p", "a\033b"};
  const Outcome piped = run(command);
  EXPECT_THAT(piped.out, HasSubstr("perplexity"));
  EXPECT_THAT(piped.out + piped.err, Not(HasSubstr("\x1b")));
  const std::string shown = OnTerminal(command).read_until("perplexity");
  EXPECT_THAT(shown, HasSubstr("loading [#########################] 100%"));
  EXPECT_THAT(shown, testing::ContainsRegex("48;5;[0-9]+m\\\\x1b\x1b\\[0m"));
  EXPECT_EQ(OnTerminal(tokenize + Command{"--ids", "9,5,10"}).read_until("\n"), "a\\x1bb\r\n");
}

TEST_F(Programs, SpeculationTakesTheMtpLayerUnlessToldOtherwise) {
  const std::string file = committed("mtp") / "qwen3_5.gguf";
  const Command command{"decode", "-m", file, "--ids", "1,2,3", "-n", "8", "--ignore-eos"};
  const Outcome plain = run(command + Command{"--speculate", "0"});
  EXPECT_THAT(plain.err, Not(HasSubstr("guess")));
  for (const auto& [flags, words] : {std::pair(Command{"--speculate", "2"}, "MTP layer"),
                                     {{"--speculate", "2", "--lookup"}, "prompt lookup"},
                                     {{"--speculate", "2", "--draft", file}, "speculation: "}}) {
    const Outcome outcome = run(command + flags);
    EXPECT_EQ(outcome.out, plain.out);
    EXPECT_THAT(outcome.err, HasSubstr(words));
    EXPECT_EQ(outcome.err.find("MTP") != std::string::npos, flags.size() == 2);
  }
}

/// By default, the programs guess only on a back end that gives the same bits for any rows.
class DefaultGuesses : public Programs {
 protected:
  void SetUp() override {
    if (Runtime({.threads = 1}).backend() == "eigen") GTEST_SKIP() << "needs a tuned back end";
  }

  /// The reply of a penalty below 1 repeats itself.
  const Command repetitive{"-n", "60", "--repetition-penalty", "0.1"};
  const std::filesystem::path mtp_file = committed("mtp") / "qwen3_5.gguf";
};

TEST_F(DefaultGuesses, ChangeNoTextAndSpeculate0TurnsThemOff) {
  const Command command = decode + repetitive + Command{"-p", "the sun"};
  const json guessed = json_of(command);
  EXPECT_GT(guessed["right_guesses"], 0);
  for (const Command& flags : {Command{}, {"--lookup"}, {"--draft", model}}) {
    const json plain = json_of(command + flags + Command{"--speculate", "0"});
    EXPECT_EQ(plain["guesses"], 0);
    EXPECT_EQ(plain["ids"], guessed["ids"]);
  }
  EXPECT_EQ(json_of(command + Command{"--backend", "eigen"})["guesses"], 0);

  const Command talk = chat + repetitive + Command{"--json"};
  const json reply = json::parse(output_of(talk, "hi\n"));
  const json plain_reply = json::parse(output_of(talk + Command{"--speculate", "0"}, "hi\n"));
  EXPECT_GT(reply["right_guesses"], 0);
  EXPECT_EQ(plain_reply["guesses"], 0);
  EXPECT_EQ(reply["ids"], plain_reply["ids"]);
}

TEST_F(DefaultGuesses, ReadTheMtpLayerOnlyIfThereIsRoomForIt) {
  const Command command{"decode", "-m", mtp_file, "--ids", "1,2,3", "-n", "8", "--ignore-eos"};
  const Outcome roomy = run(command);
  EXPECT_THAT(roomy.err, HasSubstr("MTP layer"));
  const Command limit{"--memory-limit", std::to_string(inspect(mtp_file).memory_bytes(11))};
  const Outcome tight = run(command + limit);
  EXPECT_EQ(tight.out, roomy.out);
  EXPECT_THAT(tight.err, testing::AllOf(Not(HasSubstr("MTP")), Not(HasSubstr("the model needs"))));
  expect_program_error(run(command + limit + Command{"--speculate", "2"}), "the model needs");
}

TEST_F(DefaultGuesses, DoWithoutAnMtpLayerThatCannotBeRead) {
  std::string bytes = read_file(mtp_file);
  bytes.replace(bytes.find("nextn.enorm"), 11, "nextn.other");
  const Command flags{"--ids", "1,2,3", "-n", "8", "--ignore-eos"};
  const Command command = Command{"decode", "-m", file("other.gguf", bytes)} + flags;
  EXPECT_EQ(output_of(command), output_of(Command{"decode", "-m", mtp_file} + flags));
  expect_program_error(run(command + Command{"--speculate", "2"}), "enorm");
}

TEST_F(Programs, ADraftChangesNoTextAndMustHaveTheModelsVocabulary) {
  const Command command = decode + Command{"-p", "the sun", "-n", "30", "--temperature", "0.5", "--parallel", "2"};
  const json plain = json_of(command + Command{"--speculate", "0"});
  const json drafted = json_of(command + Command{"--draft", model, "--draft-quantize", "q8_0"});
  EXPECT_EQ(plain["guesses"], 0);
  EXPECT_LE(drafted["right_guesses"], drafted["guesses"]);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(drafted["sequences"][i]["ids"], plain["sequences"][i]["ids"]);
  EXPECT_EQ(output_of(chat + Command{"-n", "9", "--draft", model}, "hi\nso\n"),
            output_of(chat + Command{"-n", "9"}, "hi\nso\n"));

  const std::filesystem::path other = folder / "other";
  std::filesystem::copy(model, other);
  json tokenizer = json::parse(read_file(model / "tokenizer.json"));
  std::swap(tokenizer["model"]["vocab"]["a"], tokenizer["model"]["vocab"]["b"]);
  write_file(other / "tokenizer.json", tokenizer.dump());
  const std::string reason = R"(another vocabulary: token 9 is "b" among its 24, and "a" among the model's 24)";
  expect_program_error(run(command + Command{"--draft", other}), reason);
  expect_program_error(run(chat + Command{"--draft", other}), reason);
  expect_program_error(run(command + Command{"--draft-quantize", "q8_0"}), "--draft");
}

TEST_F(Programs, DecodeStreamsTheTextOfItsIds) {
  const Command command = decode + Command{"-p", "the sun", "-n", "30"};
  const json result = json_of(command);
  EXPECT_EQ(result["prompt_ids"], json({1, 21, 14, 13, 3, 20, 22, 17}));
  std::string text;
  for (const int id : result["ids"]) text += std::string("abcdehimnorstuy").at(id - 9);
  ASSERT_EQ(text.size(), 30);
  EXPECT_EQ(result["text"], text);
  EXPECT_EQ(result["stop_reason"], "max_tokens");
  for (const char* key : {"load_seconds", "prefill_tokens_per_second", "decode_tokens_per_second"}) {
    EXPECT_GT(result.at(key), 0);
  }
  EXPECT_EQ(output_of(command), text + "\n");
  EXPECT_EQ(output_of(command + Command{"--speculate", "4", "--threads", "3", "--chunk", "3"}), text + "\n");

  const std::string stop = text.substr(9, 3);
  const json stopped = json_of(command + Command{"--stop", stop, "--stop", "[x,a]"});
  EXPECT_EQ(stopped["text"], text.substr(0, text.find(stop)));
  EXPECT_EQ(stopped["stop_reason"], "stop_string");

  const Outcome full = run(command + Command{"--context", "12"});
  EXPECT_EQ(full.out, text.substr(0, 4) + "\n");
  EXPECT_THAT(full.err, HasSubstr("context of 12 tokens is full"));
}

TEST_F(Programs, ParallelContinuationsAreThoseOfConsecutiveSeedsWithOrWithoutATokenizer) {
  const Command command = decode + Command{"--ids", "1,9", "-n", "12", "--top-k", "20", "--ignore-eos"};
  const json batch = json_of(command + Command{"--seed", "5", "--parallel", "3"});
  EXPECT_EQ(batch["ids"], json_of(command + Command{"--seed", "5"})["ids"]);
  EXPECT_EQ(batch["sequences"][2]["ids"], json_of(command + Command{"--seed", "7"})["ids"]);
  EXPECT_NE(batch["sequences"][2]["ids"], batch["ids"]);

  std::filesystem::remove(model / "tokenizer.json");
  const auto list = [&](int i) { return batch["sequences"][i]["ids"].dump(); };
  const std::string out = output_of(command + Command{"--seed", "5", "--parallel", "2"});
  EXPECT_EQ(
      out, list(0).substr(1, list(0).size() - 2) + "\n--- 2 of 2 ---\n" + list(1).substr(1, list(1).size() - 2) + "\n");
  expect_program_error(run(decode + Command{"-p", "a"}), "tokenizer");
}

TEST_F(Programs, DecodeWritesWhatASchemaAcceptsOrNamesItsFault) {
  const Command asked = decode + Command{"-p", "hi", "--temperature", "2", "--parallel", "3", "--schema"};
  const json answer = json_of(asked + Command{file("true.json", "\uFEFF{\"const\": true}\r\n")});
  for (const json& sequence : answer["sequences"]) {
    EXPECT_EQ(json::parse(sequence["text"].get<std::string>()), true);
    EXPECT_EQ(sequence["stop_reason"], "end_token");
  }
  const Command rare = asked + Command{file("rare.json", R"({"unevaluatedProperties": false})")};
  expect_program_error(run(rare), "\"unevaluatedProperties\"");
  output_of(rare + Command{"--schema-mode", "lenient", "-n", "1"});
  expect_program_error(run(asked + Command{file("empty.json", "")}), "is empty");
  expect_program_error(run(asked + Command{folder / "true.json", "--ignore-eos"}), "--ignore-eos");
}

TEST_F(Programs, EveryMistakeExitsWith1AndItsCause) {
  const Command hi{"-p", "hi"};
  const std::string kept = file("kept.npy", "old");
  const std::vector<std::pair<Command, std::string>> cases{
      {{"prefill"}, "give a model"},
      {{"chat"}, "--model is required"},
      {prefill, "give one input"},
      {tokenize + hi + Command{"--ids", "1"}, "give one input"},
      {prefill + hi + hi, "--prompt is given 2 times"},
      {decode + hi + Command{"-m", model}, "--model is given 2 times"},
      {decode + hi + Command{"--temp", "1", "--temperature", "2"}, "is given 2 times"},
      {decode + hi + Command{"--json", "--json"}, "--json is given 2 times"},
      {decode +
           Command{"--messages", file("request.json",
                                      R"({"messages": [{"role": "user", "content": "a"}], "model": "m", "seed": 1})")},
       "\"seed\" is not read"},
      {prefill + hi + Command{"--fast"}, "--fast"},
      {Command{"decode", "-m", folder / "absent.gguf"} + hi, "absent.gguf"},
      {decode + Command{"-p", ""}, "the prompt is empty"},
      {decode + Command{"-f", file("empty", "\uFEFF")}, "the prompt is empty"},
      {decode + Command{"-p", "caf\xe9"}, "--prompt is not UTF-8"},
      {decode + Command{"-f", file("latin", "caf\xe9")}, "latin is not UTF-8"},
      {decode + Command{"-f", file("wide", std::string("h\0i\0", 4))}, "wide is not UTF-8"},
      {decode + Command{"-f", folder / "absent"}, "absent cannot be opened"},
      {decode + Command{"-f", model}, "model cannot be read"},
      {decode + Command{"--ids", "1,,2"}, "--ids: '' is not a whole number"},
      {decode + Command{"--ids", "1", "--chat"}, "a chat needs text"},
      {decode + Command{"--ids", "1", "--reasoning-budget", "9"}, "a chat needs text"},
      {decode + hi + Command{"-n", "-1"}, "'-1' is not a whole number"},
      {decode + hi + Command{"--top-p", "2"}, "top-p must be"},
      {decode + hi + Command{"--temperature", "warm"}, "--temperature"},
      {decode + hi + Command{"--stop", ""}, "--stop is empty"},
      {decode + hi + Command{"--backend", "gpu"}, "eigen"},
      {decode + hi + Command{"--context", "2"}, "context is full"},
      {{"prefill", "--random", "llama2-7b", "-p", "hi"}, "no tokenizer"},
      {prefill + Command{"--ids", "24", "--logits", kept}, "24"},
      {prefill + hi + Command{"--attention", kept, "--head", "4"}, "head"},
      {prefill + hi + Command{"--attention", kept, "--layer", "1"}, "layer"},
      {prefill + hi + Command{"--attention", "map.png"}, ".svg or .npy"},
      {prefill + Command{"-p", std::string(1024, 'a'), "--attention", folder / "big.svg"}, "at most 1024 tokens"},
      {prefill + hi + Command{"--logits", folder / "absent/x.npy"}, "x.npy cannot be written"},
      {chat + Command{"--session", folder / "absent/talk"}, "talk cannot be written"},
      {chat + Command{"--session", kept}, "not a chaku session file"}};
  for (const auto& [command, words] : cases) {
    const Outcome outcome = run(command);
    expect_program_error(outcome, words);
    EXPECT_EQ(outcome.out, "") << words;
  }
  EXPECT_EQ(read_file(kept), "old");
  if (std::filesystem::exists("/dev/full")) expect_program_error(run(decode + hi, "", "/dev/full"), "standard output");
}

TEST_F(Programs, TakeWhatPeopleTypeForOtherPrograms) {
  const Command brief = decode + Command{"-n", "9"};
  EXPECT_EQ(output_of(brief + Command{"-p", "hi", "--temp", "0.7", "--repeat-penalty", "2", "--quantize", "Q8_0"}),
            output_of(brief +
                      Command{"-p", "hi", "--temperature", "0.7", "--repetition-penalty", "2", "--quantize", "q8_0"}));
  for (const Command& command : {brief, prefill, tokenize}) {
    EXPECT_EQ(output_of(command, "hi\n"), output_of(command + Command{"-p", "hi\n"}));
  }
  for (const char* program : {"prefill", "decode", "chat", "regroup", "tokenize"}) {
    EXPECT_THAT(output_of({program, "--version"}), testing::MatchesRegex("chaku [0-9]+\\.[0-9]+\\.[0-9]+\n"));
  }
}

TEST_F(Programs, NoOutputOverwritesAnInput) {
  const std::string text = file("text.npy", "hi");
  const std::string weights = read_file(model / "model.safetensors");
  const std::string gguf = file("tiny.gguf", GgufBuilder().bytes());
  std::filesystem::create_symlink(text, folder / "link.npy");
  for (const char* flag : {"--logits", "--attention"}) {
    for (const std::string& name : {text, (folder / "link.npy").string(), (model / "../text.npy").string()}) {
      expect_program_error(run(prefill + Command{"-f", text, flag, name}), "would overwrite the input");
    }
  }
  for (const char* name : {"model.safetensors", "config.json", "tokenizer.json"}) {
    expect_program_error(run(prefill + Command{"-p", "hi", "--logits", model / name}), "would overwrite the input");
  }
  expect_program_error(run({"prefill", "-m", gguf, "--ids", "1", "--logits", gguf}), "would overwrite the input");
  expect_program_error(
      run(prefill + Command{"-p", "hi", "--logits", folder / "a.npy", "--attention", folder / "./a.npy"}), "same file");
  EXPECT_EQ(wait_for_exit(start(prefill + Command{"-f", "-", "--logits", text}, {text, "/dev/null", "/dev/null"})), 1);
  EXPECT_EQ(read_file(text), "hi");
  EXPECT_EQ(read_file(model / "model.safetensors"), weights);
  for (int again = 0; again < 2; ++again) output_of(prefill + Command{"-p", "hi", "--logits", model / "logits.npy"});
}

TEST_F(Programs, AFailedWriteKeepsTheOldFile) {
  const std::vector<Command> outputs{{"--logits", file("out/old.npy", "old")},
                                     {"--attention", folder / "out/old.npy"},
                                     {"--attention", file("out/old.svg", "old")}};
  const Command command = prefill + Command{"-p", std::string(40, 'a')};
  const auto with_small_files = [&](const Command& output) {  // which is how a full disk looks to a program
    const pid_t child = fork();
    if (child != 0) return wait_for_exit(child);
    const rlimit limit{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, SIG_IGN);
    _exit(wait_for_exit(start(command + output, {"/dev/null", "/dev/null", folder / "err"})));
  };
  for (const Command& output : outputs) {
    EXPECT_EQ(with_small_files(output), 1);
    EXPECT_THAT(read_file(folder / "err"), HasSubstr(output[1] + " cannot be written"));
    EXPECT_EQ(read_file(output[1]), "old");
  }
  EXPECT_THAT(names_in(folder / "out"), testing::ElementsAre("old.npy", "old.svg"));

  output_of(command + Command{"--logits", folder / "new.npy", "--attention", folder / "out/old.npy"});
  EXPECT_THAT(read_file(folder / "out/old.npy"), testing::StartsWith("\x93NUMPY"));
  EXPECT_EQ(status(folder / "new.npy").permissions(), status(folder / "out/old.svg").permissions());
  output_of(command + Command{"--logits", "/dev/null"});
}

TEST_F(Programs, JsonOnATerminalIsValidWhateverTheText) {
  json tokenizer = json::parse(read_file(model / "tokenizer.json"));
  tokenizer["model"]["vocab"]["ġ"] = 24;  // DEL, as byte-level BPE spells it
  write_file(model / "tokenizer.json", tokenizer.dump());
  EXPECT_EQ(json::parse(OnTerminal(tokenize + Command{"-p", "a\x7f\x1b", "--json"}).read_until("\n"))["text"],
            "a\x7f\x1b");
}

TEST_F(Programs, DamagedWeightsGiveNoText) {
  std::vector<TinyTensor> tensors = tiny_tensors();
  tensors.back().data.replace(2000, 4, little_endian(std::numeric_limits<float>::infinity()));
  write_file(model / "model.safetensors", SafetensorsBuilder(tensors).bytes());
  expect_program_error(run(decode + Command{"-p", "hi"}), "the logits hold");
  expect_program_error(run(decode + Command{"-p", "hi", "--quantize", "q8_0"}), "lm_head.weight");
}

TEST_F(Programs, PrefillScoresInWindowsAndComparesWithAReference) {
  const Command text{"-p", "some text that is more than a stretch"};
  const json whole = json_of(prefill + text);
  const json windows = json_of(prefill + text + Command{"--window", "10", "--overlap", "2", "--tokens", "30"});
  ASSERT_EQ(windows["losses"].size(), 29);
  EXPECT_NEAR(windows["losses"][9], whole["losses"][9], 1e-4);
  EXPECT_NE(windows["losses"][10], whole["losses"][10]);
  EXPECT_EQ(json_of(prefill + text + Command{"--reference", model})["mean_kl"], 0);

  const json coarse = json_of(prefill + text + Command{"--cache", "q4", "--reference-cache", "f16"});
  const json fine = json_of(prefill + text + Command{"--cache", "q8", "--reference-cache", "f16"});
  EXPECT_GT(coarse["mean_kl"], 10 * double(fine["mean_kl"]));
  EXPECT_EQ(coarse["kl"].size(), whole["losses"].size());
  EXPECT_NEAR(coarse["reference_perplexity"], whole["perplexity"], 1e-3);
  EXPECT_THAT(output_of(prefill + text + Command{"--reference-cache", "f32"}), HasSubstr("mean KL divergence"));

  expect_program_error(run(prefill + text + Command{"--window", "8", "--trace"}), "does not go with --window");
  expect_program_error(run(prefill + text + Command{"--window", "8", "--context", "7"}), "do not fit");
  expect_program_error(run(prefill + text + Command{"--window", "8", "--overlap", "8"}), "less than --window");
}

TEST_F(Programs, DecodeGivesTheBytesOfItsCache) {
  const Command words{"-p", "abc", "-n", "2"};
  const int bytes = json_of(decode + words)["cache_bytes"];
  EXPECT_GT(bytes, 0);
  EXPECT_EQ(json_of(decode + words + Command{"--cache", "f32"})["cache_bytes"], 2 * bytes);
}

TEST_F(Programs, RegroupWritesAModelOrRefusesBeforeAnyWork) {
  std::string letters;
  for (int i = 0; i < 200; ++i) letters += "abcdehimnorstuy "[i * i % 97 % 16];
  const Command on_text{"regroup", "-m", model, "-f", file("text", letters)};
  const Command regroup = on_text + Command{"--kv-heads", "1", "-o", folder / "out"};
  const auto expect_refusal = [](const Command& command, const std::string& words) {
    const Outcome outcome = run(command);
    expect_program_error(outcome, words);
    EXPECT_THAT(outcome.out + outcome.err, testing::AllOf(Not(HasSubstr("before")), Not(HasSubstr("% done"))));
  };
  expect_refusal(regroup, "too little text: it has 201 tokens");
  expect_refusal(on_text + Command{"--kv-heads", "3", "-o", folder / "out"}, "do not divide");
  expect_refusal(on_text + Command{"--kv-heads", "1", "--tokens", "100", "-o", model}, "already holds something");
  expect_refusal({"regroup", "-m", model, "--kv-heads", "1", "-o", folder / "out"}, "give -f FILE");
  EXPECT_FALSE(std::filesystem::exists(folder / "out"));

  const Outcome outcome = run(regroup + Command{"--tokens", "150"});
  EXPECT_THAT(outcome.out, testing::ContainsRegex("before: 2 KV heads, perplexity .*after: 1 KV heads.* 51 held-out"));
  EXPECT_THAT(outcome.err, HasSubstr("100% done"));
  EXPECT_EQ(json::parse(read_file(folder / "out/config.json"))["num_key_value_heads"], 1);
  EXPECT_EQ(json_of({"prefill", "-m", folder / "out", "-p", "abc"})["losses"].size(), 3);
  output_of({"regroup", "-m", model, "--kv-heads", "1", "--method", "mean", "-o", folder / "mean"});
  EXPECT_EQ(names_in(folder / "mean"), names_in(folder / "out"));
}

TEST_F(Programs, HelpAndTheManualNameTheSameFlags) {
  const std::string manual = read_file(CHAKU_SOURCE_DIR "/docs/programs.md");
  for (const char* program : {"prefill", "decode", "chat", "regroup", "tokenize"}) {
    std::istringstream help(output_of({program, "--help"}));
    int flags = 0;
    for (std::string line; std::getline(help, line);) {
      if (!line.starts_with("  -") || line.starts_with("  -h")) continue;
      const std::size_t first = line.find("--");
      std::istringstream names(line.substr(first, line.find(' ', first) - first));
      for (std::string name; std::getline(names, name, ',');) EXPECT_THAT(manual, HasSubstr('`' + name));
      ++flags;
    }
    EXPECT_GT(flags, 5) << program;
  }
}

TEST(Trace, GivesTheShapesOfLlama2With32And8And1KvHeads) {
  for (const auto& [variant, kv_heads] : {std::pair{"llama2-7b", 32}, {"llama2-7b-gqa", 8}, {"llama2-7b-mqa", 1}}) {
    const std::string x = "[4, 4096]";
    const std::string q = "[32, 4, 128]";
    const std::string s = "[32, 4, 4]";
    const std::string kv = "[" + std::to_string(kv_heads) + ", 4, 128], [" + std::to_string(kv_heads) + ", 4, 128]";
    const std::string qkv = "[32, 4, 128], " + kv;
    std::istringstream out(output_of({"prefill", "--random", variant, "--layers", "1", "--ids", "1,2,3,4", "--trace"}));
    std::vector<std::string> shapes;
    for (std::string line; std::getline(out, line) && !line.empty();) {
      EXPECT_EQ(std::stoi(line), shapes.size());
      shapes.push_back(line.substr(line.rfind("  [") + 2));
    }
    EXPECT_THAT(shapes, testing::ElementsAre(x, x, qkv, qkv, kv, s, s, s, q, x, x)) << variant;
  }
}

TEST(RealModel, TheProgramsGiveTransformersLossesAndTokens) {
  REQUIRE_PATH(real_model_folder());
  REQUIRE_PATH(shared_data("reference/smollm2-135m-instruct.json"));
  const json expected = json::parse(read_file(shared_data("reference/smollm2-135m-instruct.json")))["cases"][0];
  const Command exact{"-m", real_model_name, "--backend", "eigen", "--cache", "f32", "-p", expected["prompt"]};
  const json scored = json_of(Command{"prefill"} + exact);
  EXPECT_EQ(scored["ids"], expected["ids"]);
  EXPECT_THAT(scored["losses"].get<std::vector<double>>(),
              testing::Pointwise(testing::DoubleNear(0.002), expected["losses"].get<std::vector<double>>()));
  EXPECT_EQ(json_of(Command{"decode", "-n", "8"} + exact)["ids"],
            json(expected["greedy_ids"].begin(), expected["greedy_ids"].begin() + 8));
}

#ifdef __linux__
TEST(RealModel, RunningOutOfMemoryIsAnErrorAndNoSignal) {
  REQUIRE_PATH(real_model_folder());
  int refusals = 0;
  for (rlim_t megabytes = 12; megabytes < 40; megabytes += 2) {
    const TempFolder folder;
    const int status = wait_for_exit(start({"tokenize", "-m", real_model_name, "-p", "hi"},
                                           {"/dev/null", "/dev/null", folder / "err"}, megabytes << 20));
    if (status == 0) continue;
    expect_program_error({status, "", read_file(folder / "err")}, "out of memory");
    ++refusals;
  }
  EXPECT_GT(refusals, 0);
}
#endif

TEST(RealModel, ARoundedCopyDraftsTheSameAnswer) {
  REQUIRE_PATH(real_model_folder());
  const json result = json_of({"decode", "-m", real_model_name, "--chat", "-p", "What is the capital of France?",
                               "--draft", real_model_name, "--draft-quantize", "q8_0"});
  EXPECT_EQ(result["text"], "The capital of France is Paris.");
  EXPECT_GT(result["right_guesses"], 0);
}

}  // namespace
}  // namespace chaku::test
