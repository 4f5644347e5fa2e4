#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/ops/runtime.hpp"
#include "chaku/quant/format.hpp"

namespace chaku {

struct LoadOptions;

namespace detail {
struct CompanionFiles;
struct Lora;
struct ModelPlan;
}  // namespace detail

/// The path or the name of a LoRA adapter. Only a program that gives one compiles the code for adapters, and it must
/// include <chaku/chaku.hpp> or <chaku/text.hpp>.
class LoraPath {
 public:
  LoraPath() = default;
  template <std::convertible_to<std::filesystem::path> Name, class Lora = detail::Lora>
  LoraPath(const Name& name)
      : apply(Lora::apply),  // an adapter needs <chaku/text.hpp> or <chaku/chaku.hpp>
        add_files(Lora::add_files),
        path_(name) {}

  bool empty() const { return path_.empty(); }
  const std::filesystem::path& path() const { return path_; }
  operator const std::filesystem::path&() const { return path_; }

  // For the loader.
  detail::ModelPlan (*apply)(const detail::ModelPlan&, const LoadOptions&) = nullptr;
  void (*add_files)(detail::CompanionFiles&, const LoadOptions&) = nullptr;

 private:
  std::filesystem::path path_;
};

/// How `load` reads a model.
struct LoadOptions {
  /// Rounds the matrices to q8_0, q4_0, f16, bf16 or f32 as they are read. See docs/models.md for those it spares.
  std::optional<Format> quantize{};
  std::optional<Runtime> runtime{};  ///< unset for a new one with the defaults
  /// Told the fraction of the weights that has been read, on the calling thread. Returning false cancels the load.
  std::function<bool(double)> progress{};
  /// A PEFT adapter to apply: a folder, or a name in the Hugging Face cache. See docs/lora.md.
  LoraPath lora{};
  int longest_sequence = 0;  ///< has no effect: with LongRoPE, each sequence picks its own table
  /// A model whose weights need more bytes is refused before any is read. 0 for the memory that the system has free.
  std::size_t memory_limit = 0;
  /// Families of your own, which come before those of the library: `{family_of<Mine>}`. See docs/families.md.
  std::vector<FamilyType> families{};
  /// Also reads the layer that guesses further tokens, where the files have one. See docs/generation.md.
  bool mtp = false;
};

}  // namespace chaku
