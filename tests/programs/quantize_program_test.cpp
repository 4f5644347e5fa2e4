#include "programs/fixture.hpp"

namespace chaku::test {
namespace {

TEST_F(Programs, QuantizeWritesAFileThatTheOtherProgramsRead) {
  const std::string out = folder / "out.gguf";
  const Command quantize{"quantize", "-m", model, "-o", out};
  const Outcome outcome = run(quantize + Command{"--type", "F16"});
  EXPECT_THAT(outcome.out, HasSubstr("tensors: 6 f32, 9 f16"));
  EXPECT_THAT(outcome.err, HasSubstr("quantising: 100%"));
  const Command question{"--chat", "-p", "a cat", "-n", "8"};
  EXPECT_EQ(output_of(Command{"decode", "-m", out} + question), output_of(decode + question));

  const Command calibrated = quantize + Command{"--type", "q4_0", "--tokens", "64", "-f"};
  output_of(calibrated +
            Command{file("long", "\uFEFF" + std::string(40, 'a') + " the cat ate\r\nthe rat and the mice")});
  expect_program_error(run(calibrated + Command{file("empty", "")}), "too little text");

  const std::string written = read_file(out);
  expect_program_error(run(quantize + Command{"--type", "q3_k"}), "is not one of q8_0");
  expect_program_error(run(quantize + Command{"--tokens", "5"}), "--file");
  expect_program_error(run({"quantize", "-m", out, "-o", out}), "read from");
  const std::string text = file("text", "a cat");
  expect_program_error(run({"quantize", "-m", model, "-f", text, "-o", text}), "the same file");
  EXPECT_TRUE(read_file(out) == written);
}

// So many tokens would take far longer than the key does to arrive.
TEST_F(Programs, CtrlCEndsQuantizeAndLeavesNoFile) {
  const std::string text = file("text", std::string(100'000, 'a'));
  OnTerminal terminal(
      {"quantize", "-m", model, "-f", text, "--tokens", "100000", "--threads", "1", "-o", folder / "out.gguf"});
  terminal.read_until("%");
  terminal.type("\x03");
  terminal.read_until("was cancelled");
  EXPECT_NE(terminal.status(), 0);
  EXPECT_THAT(names_in(folder.path()), testing::UnorderedElementsAre("model", "text"));
}

}  // namespace
}  // namespace chaku::test
