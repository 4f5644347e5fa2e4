#pragma once

#include <utility>

#include "chaku/layers/batch.hpp"

namespace chaku::detail {

/// Runs a layer on a batch of one sequence. If it throws, the cache is as it was.
template <class Layer>
void run_alone(const Layer& layer, const Runtime& runtime, const Rows& x, KvPages& pages) {
  Pass pass(runtime);
  KvCache<> cache(std::move(pages));  // a batch holds caches of dynamic sizes
  const Sequence sequence{.rows = x.rows, .position = cache.size(), .cache = &cache};
  try {
    Batch batch({&sequence, 1});
    layer.forward(pass, x, batch);
  } catch (...) {
    pages = std::move(cache.pages());
    pages.truncate(sequence.position);
    throw;
  }
  pages = std::move(cache.pages());
}

}  // namespace chaku::detail
