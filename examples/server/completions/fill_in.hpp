#pragma once

#include <string>

#include "server/api.hpp"

namespace programs {

/// Makes `request` ask for the text between `prefix` and `suffix`, with the model's fill-in-the-middle tokens around
/// them. Both stay plain text. Throws an `ApiError` if the model has no such tokens.
void ask_for_middle(const chaku::Engine& engine, const std::string& prefix, const std::string& suffix,
                    chaku::Request& request);

}  // namespace programs
