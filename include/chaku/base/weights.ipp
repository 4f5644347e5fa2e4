#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "chaku/base/hash.hpp"
#include "chaku/base/packing.hpp"
#include "chaku/base/quantize.hpp"
#include "chaku/base/thread_pool.hpp"
#include "chaku/base/weights.hpp"

namespace chaku::detail {

CHAKU_INLINE Weights::Weights(const Tensor& tensor, Format format, ThreadPool& pool, ErrorCode blame,
                              std::shared_ptr<std::byte> memory)
    : format_(format), rows_(tensor.rows), cols_(tensor.cols), panels_(std::move(memory)) {
  const bool converts = format != tensor.format;
  if (converts) check_can_narrow(format, cols_);
  if (panels_ == nullptr) panels_ = shared_buffer(bytes());
  const std::size_t row_bytes = stored_bytes(format, cols_);
  std::vector<std::uint64_t> digests(strips() * strip_panels);
  // Each thread writes the strips that it will read, which places their pages: see `WorkRanges`.
  pool.run(strips(), [&](int first, int last, int) {
    const Buffer stored(panel_rows * tensor.row_bytes());
    const Buffer rounded(converts ? panel_rows * row_bytes : 0);
    std::vector<float> floats(converts ? cols_ : 0);
    for (int index = first * strip_panels; index < last * strip_panels; ++index) {
      const int rows = std::clamp(rows_ - index * panel_rows, 0, panel_rows);
      if (rows > 0) tensor.read(index * panel_rows, rows, stored.data());
      for (int row = 0; converts && row < rows; ++row) {
        widen(tensor.format, stored.data() + row * tensor.row_bytes(), cols_, floats.data());
        check_in_range(format, floats, tensor.name, blame);
        narrow(format, floats.data(), cols_, rounded.data() + row * row_bytes);
      }
      pack_panel(format, (converts ? rounded : stored).data(), rows, cols_,
                 panels_.get() + index * panel_bytes(format, cols_));
      // Of the bytes before rounding, whose last bits may depend on the compiler's flags.
      digests[index] = hash({stored.data(), rows * tensor.row_bytes()});
    }
  });
  digests.resize(ceil_div(rows_, panel_rows));
  digest_ = hash(std::as_bytes(std::span(digests)), hash(std::as_bytes(std::span(to_string(format)))));
}

CHAKU_INLINE Weights Weights::from_floats(const float* values, int rows, int cols, Format format) {
  const auto read = [&](int first, int count, std::byte* out) {
    std::memcpy(out, values + std::ptrdiff_t{first} * cols, sizeof(float) * count * cols);
  };
  ThreadPool caller(1);
  return {{Format::f32, rows, cols, read}, format, caller, ErrorCode::bad_argument};
}

CHAKU_INLINE void Weights::read_rows(int first, int count, float* out) const {
  std::array<float, widen_cols * panel_rows> floats;  // [column][row]
  for (int top = first; top < first + count; top = round_up(top + 1, panel_rows)) {
    const int bottom = std::min(first + count, round_up(top + 1, panel_rows));
    for (int left = 0; left < cols_; left += widen_cols) {
      widen_panel(format_, panel(top / panel_rows), left, cols_, floats.data());
      for (int row = top; row < bottom; ++row) {
        float* const to = out + std::ptrdiff_t{row - first} * cols_ + left;
        for (int k = 0; k < std::min(widen_cols, cols_ - left); ++k) to[k] = floats[k * panel_rows + row % panel_rows];
      }
    }
  }
}

CHAKU_INLINE WeightVector::WeightVector(const Tensor& tensor) {
  std::vector<std::byte> stored(tensor.bytes());
  tensor.read(0, 1, stored.data());
  Held held{tensor.format, std::vector<float>(tensor.cols), {}};
  widen(tensor.format, stored.data(), tensor.cols, held.values.data());
  if (tensor.format != Format::f32) held.stored = std::move(stored);
  held_ = std::make_shared<const Held>(std::move(held));
}

CHAKU_INLINE WeightVector::WeightVector(std::span<const float> values) {
  if (!values.empty()) held_ = std::make_shared<const Held>(Held{Format::f32, {values.begin(), values.end()}, {}});
}

}  // namespace chaku::detail
