// With WRONG defined as 1, this must not compile, and the compiler must print each "says" text.
#include "chaku/model/decoder.hpp"

#ifndef WRONG
#define WRONG 0
#endif

void use_layers(const chaku::Runtime& runtime, const chaku::Matrix& any) {
  // says: Heads must be a multiple of KvHeads
  static_assert(sizeof(chaku::Decoder<chaku::Shape{.heads = 32, .kv_heads = 8 - WRONG}>) > 0);
  // says: HeadDim must be even
  static_assert(sizeof(chaku::Rope<8 + WRONG>) > 0);
  // says: the matrix has the wrong shape for this layer
  const chaku::Linear<3, 2> linear(Eigen::Matrix<float, 2 + WRONG, 3>::Zero());
  // says: the input has the wrong width for this layer
  linear(runtime, chaku::Activations<3 + WRONG>(any));
  // says: the cache must be a KvCache<KvHeads, HeadDim> of this attention's sizes
  chaku::GroupedAttention<8, 2, 4>()(runtime, any, chaku::KvCache<2 + WRONG, 4>());
}
