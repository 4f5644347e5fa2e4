#pragma once

#include "chaku/model/any_layer.hpp"

namespace chaku {

/// A layer for multi-token prediction (MTP), as in DeepSeek-V3. From the model's final hidden state of token i, and the
/// embedding of token i + 1, it makes a hidden state that the model's output matrix turns into logits for token i + 2:
///
///   h' = norm(layer(fc([embedding_norm(e), hidden_norm(h)])))
///
/// `h'` and the token that it predicts give the next guess in the same way. It changes none of the model's results.
struct MtpLayer {
  RmsNorm<> embedding_norm;
  RmsNorm<> hidden_norm;
  Linear<> fc;     ///< from [tokens, 2 * hidden] to [tokens, hidden]
  AnyLayer layer;  ///< attends over the whole text, with a cache of its own
  RmsNorm<> norm;

  /// The input of `layer`. All three are [tokens, hidden].
  Scratch join(Pass& pass, const Rows& embedded, const Rows& hidden) const {
    const int width = hidden.cols;
    const Scratch both(pass, hidden.rows, 2 * width);
    const LazyRows first = embedding_norm.lazy(embedded);
    const LazyRows second = hidden_norm.lazy(hidden);
    pass.for_each(both.rows, both.cols, [&](int row) {
      first.read(pass.kernels(), row, 0, width, both.row(row));
      second.read(pass.kernels(), row, 0, width, both.row(row) + width);
    });
    return fc(pass, both);
  }

  void visit(Visitor& visitor) const {
    visitor("pre_fc_norm_embedding", embedding_norm);
    visitor("pre_fc_norm_hidden", hidden_norm);
    visitor("fc", fc);
    visitor("layers.0", layer);
    visitor("norm", norm);
  }

  [[gnu::cold]] void check_sizes(int hidden) const {
    for (const RmsNorm<>* one : {&embedding_norm, &hidden_norm, &norm}) {
      detail::check_size("the width of a norm of the MTP layer", one->width(), hidden);
    }
    detail::check_size("the width of the MTP layer's fc", fc.in(), 2 * hidden);
    detail::check_size("the height of the MTP layer's fc", fc.out(), hidden);
  }
};

}  // namespace chaku
