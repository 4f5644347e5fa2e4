#pragma once

#include <optional>
#include <string>

#include "chaku/io/random.hpp"
#include "chaku/session/session.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
#include "common/flags.hpp"
#include "common/terminal.hpp"

namespace programs {

chaku::LoadOptions load_options(const ModelFlags& flags);

// For --random.
chaku::Config random_config(const ModelFlags& flags);
chaku::RandomOptions random_options(const ModelFlags& flags, const chaku::Runtime& runtime);

chaku::Tokenizer load_tokenizer(const std::string& name, const std::string& lora = "");

/// Checks the model's files and reads its tokenizer: the quick steps, so that no fault waits for the weights.
/// Unless it is `needed`, a tokenizer that is absent or unsupported gives nothing.
std::optional<chaku::Tokenizer> open_model(const ModelFlags& flags, bool needed);

/// Reads or makes the weights, with a progress bar.
chaku::Model load_model(const ModelFlags& flags);

/// The flags for a second model, such as a draft: it has the first one's memory limit and context.
ModelFlags second_model(const ModelFlags& first, const std::string& name);

/// Those for --draft.
ModelFlags draft_flags(const ModelFlags& model, const ReplyFlags& reply);

/// Reads a second model's weights, for the runtime of the first.
chaku::Model read_weights(const ModelFlags& flags, const chaku::Runtime& runtime);

/// The quick steps for --draft, if it is given. Returns how many ids its tokenizer shares with the model's, or 0 if
/// either has none.
int open_draft(const ModelFlags& model, const ReplyFlags& reply, const std::optional<chaku::Tokenizer>& tokenizer);

/// What the weights take in memory, with those of --draft's model.
std::size_t weight_bytes(const ModelFlags& model, const ReplyFlags& reply);

/// The reply's options, with --draft's model if there is one. Else it says what guesses, unless that is prompt lookup
/// by default. `shared_tokens` is from `open_draft`.
chaku::GenerateOptions with_draft(const ModelFlags& flags, const ReplyFlags& reply, const chaku::Model& model,
                                  int shared_tokens);

/// A `Cancel` that never cancels, and moves `bar` on with each layer of a new session's prefill.
chaku::Cancel follow(const chaku::Session& session, ProgressBar& bar);

/// The back end and the threads, for a line of speeds.
std::string describe_runtime(const chaku::Model& model);

}  // namespace programs
