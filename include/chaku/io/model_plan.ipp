#pragma once

#include <cstdlib>
#include <string_view>
#include <utility>

#include "chaku/io/model_plan.hpp"
#include "chaku/model/describe.hpp"
#include "chaku/model/lenders.hpp"
#include "chaku/model/validate.hpp"
#include "chaku/os/free_memory.hpp"
#include "chaku/quant/quantize.hpp"

namespace chaku::detail {

[[gnu::cold]] CHAKU_INLINE Format PlannedTensor::held_format(Format stored, std::optional<Format> quantize) const {
  if (kind == exact_matrix) return Format::f32;
  if (!quantize || !is_matrix() || kind == table) return stored;
  check_can_quantize(*quantize, 256);
  // Four bits cost the most in the output matrix, which the embedding may be too.
  const Format format = *quantize == Format::q4_0 && layer < 0 ? Format::q8_0 : *quantize;
  const bool gains =
      info(stored).is_float() || stored == Format::fp8 || stored_bytes(format, 256) < stored_bytes(stored, 256);
  return gains && cols % info(format).block == 0 ? format : stored;
}

/// Adds each request to a plan, and answers with a placeholder.
class TensorLister final : public TensorSupply {
 public:
  explicit TensorLister(ModelPlan& plan) : plan_(plan) {}

  [[gnu::cold]] Parameter take(const TensorRequest& request) override {
    if (plan_.indices.insert({request.name, plan_.tensors.size()}).second) {
      plan_.tensors.push_back({request, expert_in(request.name)});
    }
    if (request.is_matrix()) return {.matrix = Weights(Format::f32, request.rows, request.cols)};
    for (const Parameter& zeros : vectors_) {
      if (zeros.cols() == request.cols) return zeros;
    }
    vectors_.push_back({.vector = WeightVector(std::vector<float>(request.cols))});
    return vectors_.back();
  }

 private:
  static int expert_in(const std::string& name) {
    constexpr std::string_view before = ".experts.";
    const std::size_t at = name.find(before);
    const char* const number = at != std::string::npos ? name.c_str() + at + before.size() : "";
    return *number >= '0' && *number <= '9' ? static_cast<int>(std::strtol(number, nullptr, 10)) : -1;
  }

  ModelPlan& plan_;
  std::vector<Parameter> vectors_;  // one of each size, as the files have not yet vouched for any size
};

[[gnu::cold]] inline Linear<> read_token_matrix(const LayerReader& read, const char* name) {
  return read.linear(name, read.config().shape.hidden, read.config().shape.vocab);
}

[[gnu::cold]] inline std::optional<MtpLayer> read_mtp(const ModelPlan& plan, TensorSupply& supply) {
  const Config& config = plan.config;
  if (!config.has_mtp) return std::nullopt;
  const FamilyTraits& traits = *plan.family->type().traits;
  if (!traits.has_mtp) fail(ErrorCode::unsupported, "a ", traits.name, " model has no MTP layer");
  const LayerReader read(config, config.shape.layers, supply);
  return MtpLayer{read.norm("mtp.pre_fc_norm_embedding"), read.norm("mtp.pre_fc_norm_hidden"),
                  read.linear("mtp.fc", 2 * config.shape.hidden, config.shape.hidden), plan.family->layer(read),
                  read.norm("mtp.norm")};
}

[[gnu::cold]] CHAKU_INLINE ModelPlan::ModelPlan(std::shared_ptr<const Family> model_family, Config settings)
    : family(std::move(model_family)), config(std::move(settings)) {
  validate(config);
  TensorLister lister(*this);
  const LayerReader outer(config, -1, lister);
  read_token_matrix(outer, "embed_tokens");
  for (int index = 0; index < config.shape.layers; ++index) layers.push_back(family->layer({config, index, lister}));
  check_lenders(layers);
  describe_states(layers, config);
  mtp = read_mtp(*this, lister);
  outer.norm("norm");
  if (!config.tied_output) read_token_matrix(outer, "lm_head");
}

CHAKU_INLINE const PlannedTensor* ModelPlan::find(const std::string& name) const {
  const auto found = indices.find(name);
  return found != indices.end() ? &tensors[found->second] : nullptr;
}

[[gnu::cold]] CHAKU_INLINE std::size_t ModelPlan::weight_bytes(std::optional<Format> quantize) const {
  std::size_t bytes = 0;
  for (const PlannedTensor& tensor : tensors) {
    const Tensor& source = tensor.source;
    if (tensor.kind == TensorRequest::table) {
      bytes += source.is_on_disk ? 0 : source.bytes();
      continue;
    }
    bytes += tensor.is_matrix() ? packed_bytes(tensor.held_format(quantize), source.rows, source.cols)
                                : sizeof(float) * source.cols;
    if (const TensorUpdate* const update = source.update.get()) {
      bytes += update->right.bytes() + (update->left ? packed_bytes(Format::f32, source.rows, update->right.rows) : 0);
    }
  }
  return bytes;
}

/// Without this check, the system would end the process late in the load, and without a word.
[[gnu::cold]] inline void check_weights_fit(std::size_t bytes, std::size_t limit) {
  const std::size_t room = limit != 0 ? limit : free_memory("/");
  if (bytes <= room) return;
  constexpr std::size_t mebibyte = 1 << 20;
  fail(ErrorCode::system_limit, "out of memory: the model's weights need ", ceil_div(bytes, mebibyte), " MiB, and ",
       room / mebibyte, limit != 0 ? " MiB is the limit" : " MiB is free",
       ". Use a smaller file or --quantize, or set another --memory-limit, which is LoadOptions::memory_limit in the "
       "API");
}

[[gnu::cold]] CHAKU_INLINE LoadedTensors::LoadedTensors(const ModelPlan& plan, const LoadOptions& options,
                                                        const Runtime& runtime)
    : plan_(plan) {
  check_weights_fit(plan.weight_bytes(options.quantize), options.memory_limit);
  // Huge pages are read a tenth faster, and filled with fewer faults, but the end of a buffer has none. So a layer's
  // experts share one buffer, and its other matrices another.
  const auto shared_bytes = [&](const PlannedTensor& tensor) -> std::size_t {
    if (!has_huge_pages || tensor.layer < 0 || !tensor.is_matrix() || tensor.kind == TensorRequest::table) return 0;
    return packed_bytes(tensor.held_format(options.quantize), tensor.source.rows, tensor.source.cols);
  };
  const auto group_of = [](const PlannedTensor& tensor) {
    return 2 * (tensor.layer + 1) + (tensor.expert >= 0 ? 1 : 0);
  };
  const auto work_of = [](const PlannedTensor& tensor) {
    return tensor.kind == TensorRequest::table && tensor.source.is_on_disk
               ? 1
               : static_cast<double>(tensor.rows) * tensor.cols;
  };
  std::vector<std::size_t> unallocated(2 * (plan.config.shape.layers + 2));
  double total = 0;
  for (const PlannedTensor& tensor : plan.tensors) {
    total += work_of(tensor);
    unallocated[group_of(tensor)] += shared_bytes(tensor);
  }

  double done = 0;
  report_progress(options, 0);
  std::shared_ptr<std::byte> places[2];  // where the next matrix of each of the layer's groups goes
  for (const PlannedTensor& tensor : plan.tensors) {
    if (tensor.kind == TensorRequest::table) {
      values_.push_back({.matrix = Weights::lookup_table(tensor.source)});
    } else if (tensor.is_matrix()) {
      const std::size_t bytes = shared_bytes(tensor);
      const int group = group_of(tensor);
      std::shared_ptr<std::byte>& place = places[group % 2];
      if (bytes > 0 && unallocated[group] > 0) place = shared_buffer(std::exchange(unallocated[group], 0));
      Pass pass(runtime);
      values_.push_back({.matrix = Weights(tensor.source, tensor.held_format(options.quantize), pass.pool(),
                                           ErrorCode::bad_file, bytes > 0 ? buffer_part(place, bytes) : nullptr)});
      place = {place, place.get() + bytes};
    } else {
      values_.push_back({.vector = WeightVector(tensor.source)});
    }
    done += work_of(tensor);
    report_progress(options, done / total);
  }
}

[[gnu::cold]] CHAKU_INLINE Parameter LoadedTensors::take(const TensorRequest& request) {
  const PlannedTensor* const tensor = plan_.find(request.name);
  require(tensor != nullptr && tensor->is_matrix() == request.is_matrix(), "the family ", plan_.config.family,
          " asks for ", request.name, " now, and did not when its tensors were listed");
  return values_[tensor - plan_.tensors.data()];
}

[[gnu::cold]] CHAKU_INLINE ModelParts outer_parts(const ModelPlan& plan, TensorSupply& supply, const Runtime& runtime) {
  const Config& config = plan.config;
  const LayerReader read(config, -1, supply);
  const Linear<> table = read_token_matrix(read, "embed_tokens");
  const Linear<> output = config.tied_output ? table : read_token_matrix(read, "lm_head");
  return {config, runtime,           Embedding<>(table.affine().weights, config.embedding_scale),
          {},     read.norm("norm"), output.scaled(config.logit_scale)};
}

[[gnu::cold]] CHAKU_INLINE ModelParts assemble(const ModelPlan& plan, const LoadOptions& options, const Shape& fixed) {
  check_fixed_sizes(plan.config.shape, fixed, "the model's");
  const Runtime runtime = options.runtime ? *options.runtime : Runtime();
  LoadedTensors tensors(plan, options, runtime);
  ModelParts parts = outer_parts(plan, tensors, runtime);
  for (int index = 0; index < plan.config.shape.layers; ++index) {
    parts.layers.push_back(plan.family->layer({plan.config, index, tensors}));
  }
  parts.mtp = read_mtp(plan, tensors);
  return parts;
}

}  // namespace chaku::detail
