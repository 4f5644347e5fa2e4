#pragma once

#include <algorithm>
#include <exception>
#include <functional>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/generate/drafter.hpp"
#include "chaku/generate/sampler.hpp"
#include "chaku/model/model.hpp"

namespace chaku {

/// How `generate` chooses tokens, and when it stops.
struct GenerateOptions {
  int max_tokens = std::numeric_limits<int>::max();
  SamplerOptions sampling{};  ///< a token's random number depends on the seed and on its position alone
  /// Divides the positive logits, and multiplies the negative ones, of tokens that the text already holds.
  float repetition_penalty = 1;
  int repetition_window = 0;        ///< how many of the last tokens are penalised; 0 for all, the prompt's too
  std::vector<Token> end_tokens{};  ///< empty for the model's
  bool ignore_end_tokens = false;
  bool log_probabilities = false;  ///< report them; they are the model's own, before any penalty, edit or temperature
  int speculate = 0;               ///< the most guesses in a pass, up to 63; it changes the speed and not the output
  /// Called before each choice, after the penalties and biases, with the whole text so far. Minus infinity masks a
  /// token.
  std::function<void(std::span<const Token> text, std::span<float> logits)> edit_logits{};
  /// Polled between layers, on the generating thread; have it read an atomic flag to cancel from another.
  Cancel cancel{};
  /// Where guesses come from. With one, a `speculate` of 0 stands for 15. Without, `speculate` takes prompt
  /// lookup and, if the model has one, its MTP layer: whichever promises more in each step.
  std::optional<Drafter> drafter{};
  // As in OpenAI's API. These penalties count new tokens alone, and not the prompt's.
  float frequency_penalty = 0;          ///< taken from a token's logit for each time that it has been chosen
  float presence_penalty = 0;           ///< taken from it once, if it has been
  std::map<Token, float> logit_bias{};  ///< added to these tokens' logits

  /// Throws `bad_argument` if an option is out of range. Generation does so too; this can say so before a model loads.
  void validate() const;
};

namespace detail {

[[gnu::cold]] inline void validate(const GenerateOptions& options) {
  validate(options.sampling);
  require(options.max_tokens >= 0, "the number of new tokens must be 0 or more, not ", options.max_tokens);
  require(is_within(options.repetition_penalty, std::numeric_limits<float>::min()),
          "the repetition penalty must be a number above 0, not ", options.repetition_penalty);
  require(options.repetition_window >= 0, "the repetition window must be 0 (for all tokens) or more, not ",
          options.repetition_window);
  require(options.speculate >= 0, "the number of guesses must be 0 or more, not ", options.speculate);
  require(is_finite(options.frequency_penalty) && is_finite(options.presence_penalty),
          "the frequency and presence penalties must be finite numbers");
  for (const auto& [token, bias] : options.logit_bias)
    require(is_finite(bias), "the bias of token ", token, " is not finite");
}

/// The most guesses in a pass. More than 63 are seldom all right, and each costs a row of logits.
inline int guess_limit(const GenerateOptions& options) {
  return options.speculate > 0 ? std::min(options.speculate, 63) : options.drafter ? 15 : 0;
}

}  // namespace detail

inline void GenerateOptions::validate() const { detail::validate(*this); }

/// A token that has just been chosen.
struct NewToken {
  Token id = 0;
  float log_probability = 0;  ///< 0 unless the options ask for it
  bool is_end = false;        ///< it is an end token, and so the last
};

/// Sees each new token, and returns false to make it the last. It may read, fork or save the session.
using OnToken = std::function<bool(const NewToken&)>;

/// Why generation stopped.
enum class StopReason {
  end_token,
  max_tokens,
  context_full,
  stop_string,  ///< only where text is generated
  callback,     ///< the callback returned false
  cancelled,
  error,  ///< of this sequence, in a batch that went on without it
};

/// The reason's name as it is spelled above.
constexpr std::string_view to_string(StopReason reason) {
  constexpr std::string_view names[] = {"end_token", "max_tokens", "context_full", "stop_string",
                                        "callback",  "cancelled",  "error"};
  return names[detail::index_of(reason, std::size(names), "StopReason")];
}

/// What was generated.
struct Generation {
  std::vector<Token> tokens{};             ///< the new ones, with the end token if there was one
  std::vector<float> log_probabilities{};  ///< one a token, if the options ask for them
  StopReason stop_reason = StopReason::max_tokens;
  int guesses = 0;             ///< tokens that speculation checked
  int right_guesses = 0;       ///< each saved a pass
  std::exception_ptr error{};  ///< set if the stop reason is `error`
};

}  // namespace chaku
