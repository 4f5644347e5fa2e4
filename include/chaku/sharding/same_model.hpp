#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chaku/io/model_plan.hpp"
#include "chaku/sharding/agreement.hpp"

// Checks that the ranks hold one model, without any of them reading all of it.
namespace chaku::detail {

/// A hash of the settings that change results, of each tensor's shape and format, of every vector, and of the first,
/// the middle and the last row of every matrix and factor of an update. Training, an adapter and another quantisation
/// all change those.
[[gnu::cold]] inline std::uint64_t sampled_fingerprint(const ModelPlan& plan, std::optional<Format> quantize) {
  const Config& config = plan.config;
  std::uint64_t fingerprint =
      fingerprint_of(config.norm_eps, config.embedding_scale, config.logit_scale, config.logit_soft_cap);
  // The plan's layers have their settings and their shapes.
  for (const AnyLayer& layer : plan.layers) fingerprint = fingerprint_of(fingerprint, fingerprint_of_members(layer));
  const auto mix_rows = [&](const Tensor& tensor) {
    std::vector<std::byte> stored(tensor.row_bytes());
    for (const int row : {0, tensor.rows / 2, tensor.rows - 1}) {
      tensor.read(row, 1, stored.data());
      fingerprint = hash(stored, fingerprint);
    }
  };
  for (const PlannedTensor& planned : plan.tensors) {
    const Tensor& tensor = planned.source;
    fingerprint = fingerprint_of(fingerprint, tensor.rows, tensor.cols, tensor.scale, planned.held_format(quantize));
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
