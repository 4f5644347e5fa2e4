#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/families/family.hpp"
#include "chaku/io/load_options.hpp"
#include "chaku/model/model_parts.hpp"

// A model is loaded in three steps. Its family builds the layers from placeholders, which lists the tensors. Files, a
// random generator, an adapter or a rank's share then say where each one's values come from. Last, all are read, and
// the family builds the layers again.
namespace chaku::detail {

struct PlannedTensor : TensorRequest {
  int expert = -1;  ///< whose it is, in a mixture
  Tensor source{};

  /// The format that it is held in, given `LoadOptions::quantize`, if its source has the format `stored`.
  CHAKU_INLINE Format held_format(Format stored, std::optional<Format> quantize) const;
  Format held_format(std::optional<Format> quantize) const { return held_format(source.format, quantize); }
};

/// All that can be known of a model before its weights are read.
struct ModelPlan {
  /// Lists the tensors, with no sources. Throws unless a model can have this config.
  CHAKU_INLINE ModelPlan(std::shared_ptr<const Family> model_family, Config settings);

  /// Null if there is none of that name.
  CHAKU_INLINE const PlannedTensor* find(const std::string& name) const;

  /// In memory, once loaded.
  CHAKU_INLINE std::size_t weight_bytes(std::optional<Format> quantize) const;

  std::shared_ptr<const Family> family;
  Config config;
  std::vector<AnyLayer> layers;        ///< of placeholders
  std::optional<MtpLayer> mtp;         ///< the same
  std::vector<PlannedTensor> tensors;  ///< from the embedding to the output matrix, if that is not tied
  std::map<std::string, std::size_t> indices;
};

/// A plan's tensors in memory.
class LoadedTensors final : public TensorSupply {
 public:
  /// Reads them all, unless they would not fit.
  CHAKU_INLINE LoadedTensors(const ModelPlan& plan, const LoadOptions& options, const Runtime& runtime);

  /// Whatever shape the tensor's source had.
  CHAKU_INLINE Parameter take(const TensorRequest& request) override;

 private:
  const ModelPlan& plan_;
  std::vector<Parameter> values_;
};

/// The model without its layers.
CHAKU_INLINE ModelParts outer_parts(const ModelPlan& plan, TensorSupply& supply, const Runtime& runtime);

/// Reads the weights and builds the model. Before it reads any, it throws unless `fixed` allows the shape.
CHAKU_INLINE ModelParts assemble(const ModelPlan& plan, const LoadOptions& options, const Shape& fixed = {});

inline void report_progress(const LoadOptions& options, double fraction) {
  if (options.progress && !options.progress(fraction)) fail(ErrorCode::cancelled, "the load was cancelled");
}

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/io/model_plan.ipp"
#endif
