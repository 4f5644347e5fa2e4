#pragma once

#include <filesystem>

#include "chaku/formats/hub_cache.hpp"

namespace chaku::test {

/// The model whose real weights the tests run.
inline constexpr const char* real_model_name = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// Its folder in the Hugging Face cache; if it has not been downloaded, a path that does not exist.
inline std::filesystem::path real_model_folder() {
  return detail::hub_snapshot("HuggingFaceTB", "SmolLM2-135M-Instruct").value_or(detail::hub_cache() / real_model_name);
}

}  // namespace chaku::test
