#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chaku/io/format_after_load.hpp"
#include "chaku/layers/rope.hpp"
#include "chaku/sharding/agreement.hpp"

// Checks that the ranks hold one model, without any of them reading all of it.
namespace chaku::detail {

/// A hash of the settings that change results, of each tensor's shape and format, of every vector, and of the first,
/// the middle and the last row of every matrix and factor of an update. Training, an adapter and another quantisation
/// all change those.
[[gnu::cold]] inline std::uint64_t sampled_fingerprint(const Config& config, const TensorSource& source,
                                                       std::optional<Format> quantize) {
  std::uint64_t fingerprint = fingerprint_of(config.shape.head_dim, config.norm_eps, config.sliding_windows,
                                             config.scoring.scale, config.scoring.soft_cap, config.embedding_scale,
                                             config.residual_scale, config.logit_scale, config.logit_soft_cap);
  for (int layer = 0; layer < config.shape.layers; ++layer) {
    fingerprint = fingerprint_of(fingerprint, Rope<>(rope_of(config, layer), config.shape.head_dim));
  }
  const auto mix_rows = [&](const Tensor& tensor) {
    std::vector<std::byte> stored(tensor.row_bytes());
    for (const int row : {0, tensor.rows / 2, tensor.rows - 1}) {
      tensor.read(row, 1, stored.data());
      fingerprint = hash(stored, fingerprint);
    }
  };
  for (const Part& part : parts_of(config)) {
    const Tensor tensor = source(part);
    fingerprint =
        fingerprint_of(fingerprint, part.kind, part.rows, part.cols, format_after_load(part, tensor.format, quantize));
    mix_rows(tensor);
    if (!tensor.update) continue;
    mix_rows(tensor.update->right);
    if (tensor.update->left) mix_rows(*tensor.update->left);
    fingerprint = fingerprint_of(fingerprint, tensor.update->replaced);
  }
  return fingerprint;
}

/// Every rank calls this. It throws on those whose fingerprint is not the commonest, or in a tie the lowest rank's.
[[gnu::cold]] inline void check_same_model(Communicator& communicator, std::uint64_t own) {
  std::vector<std::uint64_t> all = gather_all<std::uint64_t>(communicator, {&own, 1});
  all.resize(communicator.ranks());
  communicator.broadcast(std::as_writable_bytes(std::span(all)));
  const auto usual = std::ranges::max_element(all, {}, [&](std::uint64_t one) { return std::ranges::count(all, one); });
  if (*usual == own) return;
  fail(ErrorCode::bad_file, "it holds another model than rank ", usual - all.begin(),
       ". Give every rank the same files, adapter, context and quantisation");
}

}  // namespace chaku::detail
