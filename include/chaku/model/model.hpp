#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/model/model_impl.hpp"

namespace chaku {

/// Polled between layers, on the calling thread. Returning true ends the work with `ErrorCode::cancelled`.
using Cancel = std::function<bool()>;

class Model;

namespace detail {
inline const ModelImpl& impl_of(const Model& model);
}

/// Any `Decoder`: an embedding, a list of layers, a norm and an output matrix. It is immutable, so threads may share
/// it, and a copy is another handle on the same weights. Its blocks, and the models that `with_` functions make, share
/// the weights too.
class Model {
 public:
  CHAKU_INLINE explicit Model(detail::ModelParts parts);

  /// Where layers differ, the sizes and the RoPE are those of the first that lists them in its `visit`.
  const Config& config() const { return impl_->config; }
  const Runtime& runtime() const { return impl_->runtime; }
  /// The memory that the weights take.
  std::size_t weight_bytes() const { return impl_->weight_bytes; }
  /// A hash of the weights and of the settings that change results. It is the same on every CPU and back end.
  std::uint64_t fingerprint() const { return impl_->fingerprint; }

  Embedding<> embedding() const { return impl_->embedding; }
  std::vector<AnyLayer> layers() const { return impl_->layers; }
  /// The norm after the last layer.
  RmsNorm<> norm() const { return impl_->norm; }
  /// From that norm's result to the logits.
  Linear<> output() const { return impl_->output; }

  /// The layer that guesses further tokens, if it has one: see `LoadOptions::mtp`. The fingerprint does not cover it.
  std::optional<MtpLayer> mtp() const { return impl_->mtp; }

  /// Lists "embed_tokens", "layers", "norm", "lm_head" and any "mtp", for `for_each_member` and `parameters_of`.
  void visit(Visitor& visitor) const { impl_->visit(visitor); }

  /// Layer `index`, counted from 0. Throws unless it is an `L`; a `DecoderLayer` comes at any shape that fits it.
  template <class L = DecoderLayer<>>
  L layer(int index) const {
    check_layer(index);
    const auto* held =
        impl_->layers[index].get_if<std::conditional_t<detail::is_decoder_layer<L>, DecoderLayer<>, L>>();
    detail::require(
        held != nullptr, "layer ", index, " is not of the type that was asked for: name it, as in layer<T>(", index,
        "), where T may be its family's layer, ExpertLayer or a type of your own, or take it from layers()");
    return *held;
  }

  /// Each gives a model with that one block replaced, and leaves this one as it is. Hooks stay where they are, unless
  /// `with_layers` leaves no layer there. A tied output keeps the old table when the embedding is replaced.
  [[nodiscard]] CHAKU_INLINE Model with_layer(int index, AnyLayer layer) const;
  [[nodiscard]] CHAKU_INLINE Model with_layers(std::vector<AnyLayer> layers) const;
  [[nodiscard]] CHAKU_INLINE Model with_embedding(Embedding<> embedding) const;
  [[nodiscard]] CHAKU_INLINE Model with_norm(RmsNorm<> norm) const;
  [[nodiscard]] CHAKU_INLINE Model with_output(Linear<> output) const;
  [[nodiscard]] CHAKU_INLINE Model with_mtp(std::optional<MtpLayer> mtp) const;

  /// A model that calls `hook` after layer `index`, for each sequence of each pass, on the thread that runs the pass.
  /// `fingerprint` is `fingerprint_of` all that the hook computes with. Without one, a saved session opens only with
  /// this very hook, and so not after a restart.
  [[nodiscard]] CHAKU_INLINE Model with_hook(int index, Hook hook, std::optional<std::uint64_t> fingerprint = {}) const;
  /// The same for a hook that only reads. The model computes what this one does, and has its fingerprint.
  [[nodiscard]] CHAKU_INLINE Model with_observer(int index, Observer observer) const;

  /// Whether two handles are copies of one.
  bool operator==(const Model&) const = default;

 private:
  friend const detail::ModelImpl& detail::impl_of(const Model& model);

  CHAKU_INLINE void check_layer(int index) const;

  std::shared_ptr<const detail::ModelImpl> impl_;
};

inline const detail::ModelImpl& detail::impl_of(const Model& model) { return *model.impl_; }

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/model/model.ipp"
#endif
