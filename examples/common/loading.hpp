#pragma once

#include <optional>
#include <string>

#include "chaku/model/session.hpp"
#include "chaku/text/tokenizer.hpp"
#include "common/flags.hpp"
#include "common/terminal.hpp"

namespace programs {

chaku::Tokenizer load_tokenizer(const std::string& name);

/// Checks the model's files and reads its tokenizer: the quick steps, so that no fault waits for the weights.
/// Unless it is `needed`, a tokenizer that is absent or unsupported gives nothing.
std::optional<chaku::Tokenizer> open_model(const ModelFlags& flags, bool needed);

/// Reads or makes the weights, with a progress bar.
chaku::Model load_model(const ModelFlags& flags);

/// A `Cancel` that never cancels, and moves `bar` on with each layer of a new session's prefill.
chaku::Cancel follow(const chaku::Session& session, ProgressBar& bar);

/// The back end and the threads, for a line of speeds.
std::string describe_runtime(const chaku::Model& model);

}  // namespace programs
