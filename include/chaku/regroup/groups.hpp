#pragma once

#include <numeric>
#include <utility>
#include <vector>

#include "chaku/base/matrix.hpp"

namespace chaku::regrouping {

/// The old KV heads that become one.
using Group = std::vector<int>;

/// The rows that a group's heads have in K or V.
inline std::vector<int> rows_of(const Group& group, int head_dim) {
  std::vector<int> rows;
  for (const int head : group) {
    for (int dim = 0; dim < head_dim; ++dim) rows.push_back(head * head_dim + dim);
  }
  return rows;
}

/// `count` groups of one size, with a low sum of `losses(a, b)` over the pairs within each. It begins with neighbours,
/// and swaps two heads for as long as that helps.
inline std::vector<Group> choose_groups(const Matrix& losses, int count) {
  const auto heads = static_cast<int>(losses.rows());
  const int size = heads / count;
  std::vector<int> order(heads);
  std::iota(order.begin(), order.end(), 0);
  const auto loss_at = [&](int slot) {
    double loss = 0;
    for (int other = slot / size * size; other < (slot / size + 1) * size; ++other) {
      loss += other == slot ? 0 : losses(order[slot], order[other]);
    }
    return loss;
  };
  for (bool has_helped = true; std::exchange(has_helped, false);) {
    for (int a = 0; a < heads; ++a) {
      for (int b = (a / size + 1) * size; b < heads; ++b) {
        const double before = loss_at(a) + loss_at(b);
        std::swap(order[a], order[b]);
        if (loss_at(a) + loss_at(b) < before - 1e-6) {
          has_helped = true;
        } else {
          std::swap(order[a], order[b]);
        }
      }
    }
  }
  std::vector<Group> groups;
  for (auto first = order.begin(); first != order.end(); first += size) groups.emplace_back(first, first + size);
  return groups;
}

}  // namespace chaku::regrouping
