#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/io/load_options.hpp"

namespace chaku {

/// The type of a GGUF file. As in llama.cpp, each is a mix: the matrices that lose the most get more bits.
enum class QuantizeType { q8_0, q6_k, q5_k_m, q4_k_m, q4_0, iq4_xs, f16, bf16 };

/// By the enumerators' values.
inline constexpr std::array<std::string_view, 8> quantize_type_names{"q8_0", "q6_k",   "q5_k_m", "q4_k_m",
                                                                     "q4_0", "iq4_xs", "f16",    "bf16"};

/// The type's lower-case name, such as "q4_k_m".
constexpr std::string_view to_string(QuantizeType type) {
  return quantize_type_names[detail::index_of(type, quantize_type_names.size(), "QuantizeType")];
}

/// How `quantize` writes a model.
struct QuantizeOptions {
  QuantizeType type = QuantizeType::q4_k_m;
  /// UTF-8 text to calibrate the rounding on. Without it, only the scales are searched.
  std::optional<std::string> text{};
  std::vector<Token> ids{};          ///< in place of `text`, its tokens
  int tokens = 8192;                 ///< how many of those to calibrate on
  std::optional<Runtime> runtime{};  ///< unset for a new one with the defaults
  /// Told the fraction of the work that is done, on the calling thread. Returning false cancels.
  std::function<bool(double)> progress{};
  /// Told, before the long work, of each thing that the file will lack, or that llama.cpp will not follow.
  std::function<void(const std::string&)> warn{};
  std::filesystem::path lora{};        ///< a PEFT adapter to merge into the weights before they are rounded
  std::vector<FamilyType> families{};  ///< as in `LoadOptions`
};

/// What `quantize` wrote.
struct QuantizeResult {
  std::uint64_t bytes = 0;  ///< of the file
  std::uint64_t weights = 0;
  std::map<Format, int> tensors{};  ///< how many have each format
};

}  // namespace chaku
