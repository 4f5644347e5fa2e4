#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/base/panel.hpp"
#include "chaku/base/quantize.hpp"
#include "chaku/base/tensor.hpp"
#include "chaku/base/thread_pool.hpp"

namespace chaku::detail {

/// An immutable matrix, [rows, cols], in panels. Copies share it.
class Weights {
 public:
  /// Reads `tensor` a panel at a time, so that it never sits in memory twice, and rounds it if `format` is not its own.
  Weights(const Tensor& tensor, Format format, ThreadPool& pool)
      : format_(format), rows_(tensor.rows), cols_(tensor.cols) {
    const bool converts = format != tensor.format;
    if (converts) check_can_narrow(format, cols_);
    buffer_ = std::make_shared<Buffer>(packed_bytes(format, rows_, cols_));
    const std::size_t row_bytes = stored_bytes(format, cols_);
    std::vector<std::uint64_t> digests(strips() * strip_panels);
    pool.run(strips(), [&](int first, int last, int) {
      const Buffer stored(panel_rows * tensor.row_bytes());
      const Buffer rounded(converts ? panel_rows * row_bytes : 0);
      std::vector<float> floats(converts ? cols_ : 0);
      for (int index = first * strip_panels; index < last * strip_panels; ++index) {
        const int rows = std::clamp(rows_ - index * panel_rows, 0, panel_rows);
        if (rows > 0) tensor.read(index * panel_rows, rows, stored.data());
        for (int row = 0; converts && row < rows; ++row) {
          widen(tensor.format, stored.data() + row * tensor.row_bytes(), cols_, floats.data());
          narrow(format, floats.data(), cols_, rounded.data() + row * row_bytes);
        }
        pack_panel(format, (converts ? rounded : stored).data(), rows, cols_, panel(index));
        // Of the bytes before rounding, whose last bits may depend on the compiler's flags.
        digests[index] = hash({stored.data(), rows * tensor.row_bytes()});
      }
    });
    digests.resize(ceil_div(rows_, panel_rows));
    digest_ = hash(std::as_bytes(std::span(digests)), hash(std::as_bytes(std::span(to_string(format)))));
  }

  Format format() const { return format_; }
  int rows() const { return rows_; }
  int cols() const { return cols_; }
  int strips() const { return ceil_div(rows_, strip_rows); }
  const std::byte* strip(int index) const { return panel(index * strip_panels); }
  std::size_t bytes() const { return buffer_->size(); }
  /// A hash of the stored weights and of the format that they are held in.
  std::uint64_t digest() const { return digest_; }

  void read_row(int row, float* out) const {
    std::array<float, widen_cols * panel_rows> floats;
    for (int first = 0; first < cols_; first += widen_cols) {
      widen_panel(format_, panel(row / panel_rows), first, cols_, floats.data());
      for (int k = 0; k < std::min(widen_cols, cols_ - first); ++k)
        out[first + k] = floats[k * panel_rows + row % panel_rows];
    }
  }

 private:
  std::byte* panel(int index) const { return buffer_->data() + index * panel_bytes(format_, cols_); }

  Format format_;
  int rows_;
  int cols_;
  std::shared_ptr<const Buffer> buffer_;
  std::uint64_t digest_ = 0;
};

}  // namespace chaku::detail
