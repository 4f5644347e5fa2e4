#pragma once

#include <span>
#include <string>
#include <string_view>

namespace programs {

/// The most tokens in a picture. Viewers refuse many more cells than this gives.
inline constexpr int max_map_tokens = 1024;

/// An SVG picture of the causal triangle of `weights`, which is [T, T] row by row, with `labels` on both axes.
std::string attention_map(const float* weights, std::span<const std::string> labels, std::string_view title);

}  // namespace programs
