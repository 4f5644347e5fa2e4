#pragma once

#include <string>
#include <vector>

namespace programs {

enum class Needs { weights, tokenizer };

/// At a terminal, offers to pull each of these models that has a name on the hub, does not begin with a folder that
/// exists, and is not in the cache. Throws if a pull fails. A refusal ends the offers, and leaves it to the model's
/// loading to say what is missing.
void offer_to_pull(const std::vector<std::string>& names, Needs needs = Needs::weights);

}  // namespace programs
