#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "chaku/kernels/attention.hpp"

namespace chaku::detail {

/// One sequence's part of a pass.
struct Entry {
  std::span<KvPages> caches;  ///< one to each layer that is to run
  std::span<const Token> tokens;
  int wanted;  ///< how many of the last tokens give outputs
};

/// What a layer computed. Each is [tokens, width].
struct LayerValues {
  int layer;
  Rows normed, q, k, v, mixed, x;
};

using Probe = std::function<void(const LayerValues&)>;

/// The sequences of a pass, as one layer sees them.
struct Batch {
  std::span<Sequence> sequences;
  Rows turns;  ///< RoPE's table, a row to each token
  int layer = 0;
  /// In the last layer, how many of each sequence's last tokens need more than their K and V; before it, empty.
  std::span<const int> wanted{};
  const Probe* probe = nullptr;

  /// Moves the wanted rows of `x` and `q` to the front, and forgets the others.
  void keep_wanted(Rows& x, Rows& q) const {
    if (wanted.empty()) return;
    int end = 0;
    int kept = 0;
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      end += std::exchange(sequences[i].tokens, wanted[i]);
      for (const Rows& rows : {x, q}) {
        if (end - wanted[i] > kept) std::copy(rows.row(end - wanted[i]), rows.row(end), rows.row(kept));
      }
      kept += wanted[i];
    }
    x.rows = q.rows = kept;
  }
};

}  // namespace chaku::detail
