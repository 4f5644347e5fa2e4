#pragma once

#include <vector>

#include "common/flags.hpp"

namespace programs {

/// What `prefill` does with --window or a reference: prints the text's perplexity, and the KL divergence from the
/// reference. `ids` are the whole input.
void score_long_text(const PrefillFlags& flags, const std::vector<chaku::Token>& ids);

}  // namespace programs
