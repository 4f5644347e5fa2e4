#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "chaku/base/handle.hpp"
#include "chaku/formats/float_tensors.hpp"
#include "chaku/quant/quantize.hpp"

// The factors of an update, as views of an adapter's tensors. PEFT transposes an embedding's, and interleaves those of
// a layer's experts.
namespace chaku::detail {

/// Element (i, j) of a factor is value `first + i * row_stride + j * col_stride` of its tensor.
struct FactorLayout {
  int rows;
  int cols;
  std::size_t first;
  std::size_t row_stride;
  std::size_t col_stride;

  FactorLayout transposed() const { return {cols, rows, first, col_stride, row_stride}; }
  FactorLayout middle_rows(std::size_t from, int count) const {
    return {count, cols, first + from * row_stride, row_stride, col_stride};
  }
};

/// Holds the last few tensors that were read, as floats, since each expert takes a little from all over one.
class FactorCache {
 public:
  using Values = std::shared_ptr<const std::vector<float>>;

  [[gnu::cold]] Values values_of(const Tensor& tensor) {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, values] : held_) {
      if (name == tensor.name) return values;
    }
    auto values = make_handle<const std::vector<float>>(read_floats(tensor, 0, tensor.rows));
    check_in_range(Format::f32, *values, tensor.name, ErrorCode::bad_file);
    held_[reads_++ % held_.size()] = {tensor.name, values};
    return values;
  }

 private:
  std::mutex mutex_;
  std::array<std::pair<std::string, Values>, 4> held_;
  std::size_t reads_ = 0;
};

/// A factor in F32, times `scale`.
inline Tensor factor_of(const std::shared_ptr<FactorCache>& cache, const Tensor& whole, const FactorLayout& layout,
                        float scale = 1) {
  const auto read = [=](int first, int count, std::byte* out) {
    const FactorCache::Values values = cache->values_of(whole);
    for (int row = first; row < first + count; ++row) {
      const float* const from = values->data() + layout.first + row * layout.row_stride;
      for (int col = 0; col < layout.cols; ++col, out += sizeof(float))
        write_as(out, from[col * layout.col_stride] * scale);
    }
  };
  return {Format::f32, layout.rows, layout.cols, read, whole.name};
}

}  // namespace chaku::detail
