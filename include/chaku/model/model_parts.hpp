#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chaku/layers/embedding.hpp"
#include "chaku/model/any_layer.hpp"
#include "chaku/model/hook.hpp"
#include "chaku/model/mtp_layer.hpp"
#include "chaku/model/other_ranks.hpp"

namespace chaku {
class Family;  // families/family.hpp
}

namespace chaku::detail {

/// A hook or an observer, and the layer that it follows.
struct PlacedHook {
  int layer;
  std::shared_ptr<const Hook> call;
  std::optional<std::uint64_t> fingerprint;  ///< unset for an observer, which changes nothing
  bool is_unique = false;                    ///< the caller gave no fingerprint
};

/// The tokenizer's files, and the like, of the folder that a model came from. `save_model` writes them again.
struct CompanionFiles {
  std::map<std::string, std::string> contents{};
  std::string problem{};  ///< why one could not be read, which matters only to `save_model`
};

/// All that a model is made of.
struct ModelParts {
  Config config;
  Runtime runtime;
  Embedding<> embedding;
  std::vector<AnyLayer> layers;
  RmsNorm<> norm;
  Linear<> output;
  std::vector<PlacedHook> hooks{};
  std::shared_ptr<const CompanionFiles> files{};
  /// Null unless the model is sharded. The embedding, the layers and the output are then rank 0's share.
  std::shared_ptr<OtherRanks> other_ranks{};
  std::shared_ptr<const chaku::Family> family{};  ///< that of a loaded model, for `save_model`
  std::optional<MtpLayer> mtp{};

  /// A tied output is listed too, and shares the embedding's table.
  void visit(Visitor& visitor) const {
    visitor("embed_tokens", embedding);
    visitor("layers", layers);
    visitor("norm", norm);
    visitor("lm_head", output);
    if (mtp) visitor("mtp", *mtp);
  }

  /// For what needs all the weights, or all of a cache.
  void refuse_if_sharded(const char* call) const {
    if (other_ranks)
      fail(ErrorCode::unsupported, call, " is not for a sharded model, of which rank 0 holds only a share");
  }
};

}  // namespace chaku::detail
