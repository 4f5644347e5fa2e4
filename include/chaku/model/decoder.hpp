#pragma once

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "chaku/model/model.hpp"

namespace chaku {

namespace detail {

constexpr Shape with_layers(Shape shape, int layers) {
  shape.layers = layers;
  return shape;
}

}  // namespace detail

/// What the blocks of a `Decoder` cannot say.
struct DecoderOptions {
  int context = 4096;  ///< the most positions in a sequence
  std::optional<Token> bos_token{};
  std::vector<Token> end_tokens{};   ///< any of them ends a reply
  std::optional<Runtime> runtime{};  ///< unset for a new one with the defaults
  float logit_soft_cap = 0;          ///< as in `Config`
};

/// A `Model` whose sizes are known to the compiler, where `S` fixes them: `Decoder<>` has any shape. Build one from its
/// blocks, or with `load` or `random_model`. A `Session` runs it.
template <Shape S = Shape{}>
class Decoder : public Model {
  static_assert(detail::is_size(S.vocab) && detail::is_size(S.hidden) && detail::is_size(S.layers) &&
                    detail::is_size(S.heads) && detail::is_size(S.kv_heads) && detail::is_size(S.head_dim) &&
                    detail::is_size(S.ffn),
                "each size of a Shape must be positive or Dynamic");
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  static_assert(sizeof(DecoderLayer<S>) > 0);  // so that naming a wrong shape is enough to hear the layers' complaints

 public:
  static constexpr Shape shape = S;

  /// Of an F16 cache, over all layers; 0 where a size that it depends on is `Dynamic`.
  static constexpr std::size_t cache_bytes_per_token = S.layers == Dynamic || DecoderLayer<S>::kv_width == Dynamic
                                                           ? 0
                                                           : std::size_t{4} * S.layers * DecoderLayer<S>::kv_width;

  /// The same sizes with another depth, which may be `Dynamic`.
  template <int Layers>
  using WithLayers = Decoder<detail::with_layers(S, Layers)>;

  /// `layers` is a container of `DecoderLayer`s, of `AnyLayer`s or of a `Layer` type of your own, or a braced list of
  /// any mix. They may differ in every size that `S` leaves `Dynamic`, but for the hidden size. For a tied output,
  /// pass `embedding.as_linear()`.
  template <class Layers = std::vector<AnyLayer>>
  Decoder(const Embedding<S.vocab, S.hidden>& embedding, const Layers& layers, const RmsNorm<S.hidden>& norm,
          const Linear<S.hidden, S.vocab>& output, const DecoderOptions& options = {})
      : Decoder(Model(detail::ModelParts{.config = {.context = options.context,
                                                    .bos_token = options.bos_token,
                                                    .end_tokens = options.end_tokens,
                                                    .logit_soft_cap = options.logit_soft_cap},
                                         .runtime = options.runtime ? *options.runtime : Runtime(),
                                         .embedding = embedding,
                                         .layers = std::vector<AnyLayer>(std::begin(layers), std::end(layers)),
                                         .norm = norm,
                                         .output = output})) {
    for (const Token token : options.end_tokens) detail::check_token(token, embedding.vocab());
    if (options.bos_token) detail::check_token(*options.bos_token, embedding.vocab());
  }

  /// Another handle on `model`. Throws unless its sizes are ones that `S` allows, and names the field.
  Decoder(const Model& model) : Model(model) {
    if constexpr (S != Shape{}) detail::impl_of(model).check_fits(S);
  }
};

}  // namespace chaku
