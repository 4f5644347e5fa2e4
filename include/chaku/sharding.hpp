#pragma once

// One model over several processes, each of which holds a share of every layer. No other header includes this one or
// sharding/. It opens no connection: a `Communicator` carries its messages, and chaku/mpi.hpp has one.

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "chaku/io/load.hpp"
#include "chaku/io/random.hpp"
#include "chaku/sharding/follower.hpp"
#include "chaku/sharding/leader.hpp"
#include "chaku/sharding/same_model.hpp"

namespace chaku {
namespace detail {

/// `open` gives the whole model's plan. The ranks compare notes after each step and each tensor, so that
/// none goes on with a long load when another has failed.
[[gnu::cold]] inline ModelShare load_share(Communicator& communicator, const LoadOptions& options,
                                           const std::function<ModelPlan()>& open) {
  std::optional<ModelPlan> plan;
  std::optional<Share> share;
  std::optional<Runtime> runtime;
  std::uint64_t fingerprint = 0;
  on_all_ranks(communicator, [&] {
    if (options.mtp) fail(ErrorCode::unsupported, "LoadOptions::mtp is not for a sharded model");
    plan = open();
    share.emplace(*plan, options.quantize, communicator.rank(), communicator.ranks());
    runtime = options.runtime ? *options.runtime : Runtime({.threads = communicator.threads()});
    fingerprint = sampled_fingerprint(*plan, options.quantize);
  });
  on_all_ranks(communicator, [&] { check_same_model(communicator, fingerprint); });

  std::optional<ModelShare> model;
  on_all_ranks(communicator, [&] {
    LoadOptions in_step = options;
    in_step.progress = [&](double fraction) {
      on_all_ranks(communicator, [&] { report_progress(options, fraction); });
      return true;
    };
    for (PlannedTensor& tensor : plan->tensors) tensor.source = share->cut(tensor);
    LoadedTensors tensors(*plan, in_step, *runtime);
    model.emplace(*plan, *share, tensors, *runtime, communicator);
  });
  return std::move(*model);
}

[[gnu::cold]] inline std::optional<Model> lead_or_follow(const std::shared_ptr<Communicator>& communicator,
                                                         const LoadOptions& options,
                                                         const std::function<ModelPlan()>& open) {
  require(communicator != nullptr, "the communicator is null");
  ModelShare model = load_share(*communicator, options, open);
  const double key_bias = model.key_bias_ratio(*communicator);
  if (communicator->rank() == 0)
    return leading_model(std::make_shared<Leader>(communicator, std::move(model), key_bias));
  Follower(*communicator, model).run();
  return std::nullopt;
}

}  // namespace detail

/// Every rank calls this, with its own copy of a dense model, and loads only its share. Rank 0 gets a `Model`, which
/// runs on all the ranks. On the others the call works for rank 0, and returns nothing once that model, its copies and
/// its sessions are gone.
///
/// If any rank cannot load, is cancelled or holds another model, all throw the same `RankError`. For that to cover a
/// missing file, pass its name, and not a `ModelSource` that was made from it.
template <std::convertible_to<ModelSource> Source>
std::optional<Model> load_sharded(const std::shared_ptr<Communicator>& communicator, const Source& source,
                                  const LoadOptions& options = {}) {
  const auto open = [&] { return detail::open_model(source, options, detail::known_families()); };
  return detail::lead_or_follow(communicator, options, open);
}

/// The same with the weights that `random_model` makes.
inline std::optional<Model> random_sharded(const std::shared_ptr<Communicator>& communicator, const Config& config,
                                           const RandomOptions& options = {}) {
  const auto open = [&] { return detail::random_plan(config, options); };
  return detail::lead_or_follow(communicator, {.quantize = options.format, .runtime = options.runtime}, open);
}

}  // namespace chaku
