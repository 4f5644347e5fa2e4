#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/formats/tensor_table.hpp"
#include "chaku/model/config.hpp"
#include "chaku/model/validate.hpp"

// What every file format's reader ends in.
namespace chaku::detail {

/// A model whose files have been opened and checked, and whose weights have not been read.
struct Checkpoint {
  /// Throws unless `tensors` are exactly what `settings` call for.
  Checkpoint(Config settings, TensorTable tensors, const PartNames& names) : config(std::move(settings)) {
    tensors.check(config, names);
    source = [table = std::move(tensors), names, whole = config](const Part& part) {
      return table.get(table.choose(names.places(part, whole)), part.rows, part.cols);
    };
  }

  Config config;
  TensorSource source;
};

/// `validate` for a config that came from a file, where a fault is the file's and not the caller's.
inline void validate_from(const std::string& file, const Config& config) {
  try {
    validate(config);
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::bad_argument ? ErrorCode::bad_file : error.code(), file,
         " has a setting that chaku cannot run: ", error.what());
  }
}

/// Files mark "no such token" with ids such as -1, so ids outside the vocabulary are dropped, and so are repeats.
inline void set_special_tokens(Config& config, std::optional<std::int64_t> bos, const std::vector<std::int64_t>& ends) {
  const auto exists = [&](std::int64_t id) { return id >= 0 && id < config.shape.vocab; };
  if (bos && exists(*bos)) config.bos_token = static_cast<Token>(*bos);
  std::set<std::int64_t> seen;
  for (const std::int64_t id : ends) {
    if (exists(id) && seen.insert(id).second) config.end_tokens.push_back(static_cast<Token>(id));
  }
}

/// Qwen's users switch YaRN on by adding its settings, and leave the context at the length that it stretches.
inline void stretch_context_for_yarn(Config& config) {
  if (config.rope.scaling != RopeScaling::yarn) return;
  const double stretched = std::min<double>(config.rope.factor * config.rope.original_context, max_context);
  config.context = std::max(config.context, static_cast<int>(stretched));
}

}  // namespace chaku::detail
