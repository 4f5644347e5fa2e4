#pragma once

#include <optional>
#include <vector>

#include "chaku/chat/constraint.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
#include "common/flags.hpp"
#include "common/stopwatch.hpp"

namespace programs {

/// The work of `decode` and of `sharded`, but for loading the model.
class Decoding {
 public:
  /// Takes the quick steps, so that no fault waits for the weights.
  explicit Decoding(DecodeFlags flags);

  const ModelFlags& model_flags() const { return flags_.model; }

  /// Says if the model and its sequences will not fit in one process. Fits the default speculation to what they leave.
  void plan_memory();

  /// Runs the prompt, and then streams the tokens that follow it. `ranks` is for the line of speeds.
  void run(const chaku::Model& model, int ranks = 1);

 private:
  Stopwatch watch_;
  DecodeFlags flags_;
  std::optional<chaku::Tokenizer> tokenizer_;
  std::optional<chaku::ChatFormat> format_;  // if the prompt is a conversation
  std::vector<chaku::Token> prompt_;
  chaku::ReplyStreamOptions reading_;
  std::optional<chaku::Constraint> constraint_;
  int shared_tokens_;  // with the draft model
};

}  // namespace programs
