#pragma once

#include <algorithm>

namespace chaku::calibrating {

/// The usual size of inputs, of which a few may be enormous. Of an even count, it is the upper of the middle two.
template <class Values>
auto median_of(Values values) {
  const auto middle = values.begin() + values.size() / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace chaku::calibrating
