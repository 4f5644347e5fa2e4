#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "chaku/base/handle.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/os/thread_pool.hpp"
#include "chaku/quant/packing.hpp"
#include "chaku/quant/quantize.hpp"
#include "chaku/quant/unpacking.hpp"
#include "chaku/quant/weights.hpp"

namespace chaku::detail {

/// `panels` has a hash of each panel's stored rows.
inline std::uint64_t digest_of(std::span<const std::uint64_t> panels, Format format) {
  return hash(std::as_bytes(panels), hash(std::as_bytes(std::span(to_string(format)))));
}

/// What the digest of `Weights` made from it would be.
[[gnu::cold]] inline std::uint64_t digest_of(const MergedTensor& merged, ThreadPool& pool) {
  const Tensor& tensor = merged.tensor;
  std::vector<std::uint64_t> digests(ceil_div(tensor.rows, panel_rows));
  pool.run(static_cast<int>(digests.size()), [&](int first, int last, int) {
    const Buffer stored(panel_rows * tensor.row_bytes());
    for (int index = first; index < last; ++index) {
      const int rows = std::min(tensor.rows - index * panel_rows, panel_rows);
      tensor.read(index * panel_rows, rows, stored.data());
      digests[index] = hash({stored.data(), rows * tensor.row_bytes()});
    }
  });
  return digest_of(digests, merged.format);
}

[[gnu::cold]] inline WeightUpdate read_update(const TensorUpdate& source, ThreadPool& pool) {
  const Tensor& right = source.right;
  WeightUpdate update{right.rows, std::vector<float>(right.bytes() / sizeof(float)), {}, source.replaced};
  right.read(0, right.rows, reinterpret_cast<std::byte*>(update.right.data()));
  if (source.left) update.left.emplace(*source.left, Format::f32, pool);
  return update;
}

/// Makes the update in `count` rows of `cols` floats, which are the matrix's from `first` on.
inline void update_rows(const WeightUpdate& update, int first, int count, std::ptrdiff_t cols, float* rows) {
  for (int i = 0; i < std::ssize(update.replaced); ++i) {
    const int row = update.replaced[i] - first;
    if (row >= 0 && row < count) std::copy_n(&update.right[i * cols], cols, rows + row * cols);
  }
  for (int row = first; update.left && row < first + count; ++row, rows += cols) {
    const std::byte* const panel = update.left->panel(row / panel_rows);  // F32, [column][row]
    for (int k = 0; k < update.rank; ++k) {
      // The product is exact in a double, so fused multiply-adds change no bit.
      const double factor = read_as<float>(panel + sizeof(float) * (k * panel_rows + row % panel_rows));
      for (int col = 0; col < cols; ++col)
        rows[col] = static_cast<float>(rows[col] + factor * update.right[k * cols + col]);
    }
  }
}

[[gnu::cold]] CHAKU_INLINE Weights::Weights(const Tensor& tensor, Format format, ThreadPool& pool, ErrorCode blame,
                                            std::shared_ptr<std::byte> memory)
    : format_(format), rows_(tensor.rows), cols_(tensor.cols), panels_(std::move(memory)) {
  const bool converts = format != tensor.format;
  if (converts) check_can_quantize(format, cols_);
  if (!converts) scale_ = tensor.scale;
  if (panels_ == nullptr) panels_ = shared_buffer(packed_bytes(format, rows_, cols_));
  const std::size_t row_bytes = stored_bytes(format, cols_);
  std::vector<std::uint64_t> digests(strips() * strip_panels);
  // Each thread writes the strips that it will read, which places their pages: see `WorkRanges`.
  pool.run(strips(), [&](int first, int last, int) {
    const Buffer stored(strip_rows * tensor.row_bytes());
    const Buffer rounded(converts ? strip_rows * row_bytes : 0);
    std::byte* const held = (converts ? rounded : stored).data();
    std::vector<float> floats(converts ? cols_ : 0);
    for (int strip = first; strip < last; ++strip) {
      const int rows = std::min(rows_ - strip * strip_rows, strip_rows);
      tensor.read(strip * strip_rows, rows, stored.data());
      // Of the bytes before rounding, whose last bits may depend on the compiler's flags.
      static_assert(strip_panels == 4);
      hash_four({stored.data(), rows * tensor.row_bytes()}, panel_rows * tensor.row_bytes(),
                &digests[strip * strip_panels]);
      for (int row = 0; converts && row < rows; ++row) {
        dequantize(tensor.format, stored.data() + row * tensor.row_bytes(), cols_, floats.data());
        if (tensor.scale != 1) scale_floats(floats, tensor.scale);
        check_in_range(format, floats, tensor.name, blame);
        quantize_floats(format, floats.data(), cols_, held + row * row_bytes);
      }
      std::memset(held + rows * row_bytes, 0, (strip_rows - rows) * row_bytes);  // zero weights, in every format
      for (int index = 0; index < strip_panels; ++index) {
        pack_panel(format, held + index * panel_rows * row_bytes, cols_,
                   panels_.get() + (strip * strip_panels + index) * panel_bytes(format, cols_));
      }
    }
  });
  digests.resize(ceil_div(rows_, panel_rows));
  exact_digest_ = digest_of(digests, format);
  if (tensor.scale != 1) exact_digest_ = hash(std::as_bytes(std::span(&tensor.scale, 1)), exact_digest_);
  if (tensor.update) {
    update_ = make_handle<const WeightUpdate>(read_update(*tensor.update, pool));
    exact_digest_ = hash(std::as_bytes(std::span(update_->right)), exact_digest_);
    exact_digest_ = hash(std::as_bytes(std::span(update_->replaced)), exact_digest_);
    if (update_->left) exact_digest_ ^= update_->left->digest();
  }
  digest_ = tensor.merged ? digest_of(*tensor.merged, pool) : exact_digest_;
}

[[gnu::cold]] CHAKU_INLINE Weights Weights::lookup_table(const Tensor& tensor) {
  Tensor source{tensor.format, tensor.rows, tensor.cols, {}, tensor.name, nullptr, nullptr, tensor.is_on_disk};
  const std::size_t row_bytes = tensor.row_bytes();
  if (tensor.is_on_disk) {
    source.read = [read = tensor.read](int first, int count, std::byte* out) {
      try {
        read(first, count, out);
      } catch (const Error& error) {
        fail(error.code(), "the model looks rows up in its file as it runs, and must be loaded again: ", error.what());
      }
    };
  } else {
    const std::shared_ptr<std::byte> copy = shared_buffer(tensor.bytes());
    for (int row = 0; row < tensor.rows; row += strip_rows) {
      tensor.read(row, std::min(strip_rows, tensor.rows - row), copy.get() + row * row_bytes);
    }
    source.read = [copy, row_bytes](int first, int count, std::byte* out) {
      std::memcpy(out, copy.get() + first * row_bytes, count * row_bytes);
    };
  }
  // The first and the last rows all count, as special and added tokens are the likeliest to be trained alone.
  constexpr int edge = 256;
  constexpr int samples = 256;
  const int stride = std::max(1, tensor.rows / samples);
  std::vector<std::uint64_t> digests{static_cast<std::uint64_t>(tensor.rows)};
  const Buffer stored(row_bytes);
  for (int row = 0; row < tensor.rows; ++row) {
    if (row >= edge && row < tensor.rows - edge && row % stride != 0) continue;
    (tensor.is_on_disk ? tensor : source).read(row, 1, stored.data());
    digests.push_back(hash({stored.data(), row_bytes}));
  }
  Weights table(tensor.format, tensor.rows, tensor.cols);
  table.source_ = make_handle<const LookupTable>(std::move(source));
  table.digest_ = table.exact_digest_ = digest_of(digests, tensor.format);
  return table;
}

[[gnu::cold]] CHAKU_INLINE std::uint64_t Weights::whole_digest() const {
  std::uint64_t digest = source_->whole_digest;
  if (digest != 0) return digest;
  const Buffer stored(panel_rows * source_->row_bytes());
  for (int first = 0; first < rows_; first += panel_rows) {
    const int count = std::min(panel_rows, rows_ - first);
    source_->read(first, count, stored.data());
    digest = hash({stored.data(), count * source_->row_bytes()}, digest);
  }
  return source_->whole_digest = digest;
}

CHAKU_INLINE std::size_t Weights::bytes() const {
  if (source_) return source_->is_on_disk ? 0 : source_->bytes();
  const std::size_t own = packed_bytes(format_, rows_, cols_);
  if (!update_) return own;
  return own + sizeof(float) * update_->right.size() + (update_->left ? update_->left->bytes() : 0);
}

CHAKU_INLINE Weights Weights::from_floats(const float* values, int rows, int cols, Format format) {
  const auto read = [&](int first, int count, std::byte* out) {
    std::memcpy(out, values + std::ptrdiff_t{first} * cols, sizeof(float) * count * cols);
  };
  ThreadPool caller(1);
  return {{Format::f32, rows, cols, read}, format, caller, ErrorCode::bad_argument};
}

CHAKU_INLINE void Weights::read_rows(int first, int count, float* out) const {
  if (source_) {
    const Buffer stored(count * source_->row_bytes());
    source_->read(first, count, stored.data());
    return dequantize(format_, stored.data(), count * cols_, out);
  }
  if (panels_ == nullptr) return std::fill(out, out + std::ptrdiff_t{count} * cols_, 0.0F);
  std::array<float, dequantize_cols * panel_rows> floats;  // [column][row]
  for (int top = first; top < first + count; top = round_up(top + 1, panel_rows)) {
    const int bottom = std::min(first + count, round_up(top + 1, panel_rows));
    for (int left = 0; left < cols_; left += dequantize_cols) {
      dequantize_panel(format_, panel(top / panel_rows), left, cols_, floats.data());
      for (int row = top; row < bottom; ++row) {
        float* const to = out + std::ptrdiff_t{row - first} * cols_ + left;
        for (int k = 0; k < std::min(dequantize_cols, cols_ - left); ++k)
          to[k] = floats[k * panel_rows + row % panel_rows];
      }
    }
  }
  if (scale_ != 1) scale_floats({out, static_cast<std::size_t>(count) * cols_}, scale_);
  if (update_) update_rows(*update_, first, count, cols_, out);
}

[[gnu::cold]] CHAKU_INLINE WeightVector::WeightVector(const Tensor& tensor) {
  std::vector<std::byte> stored(tensor.bytes());
  tensor.read(0, 1, stored.data());
  Held held{tensor.format, std::vector<float>(tensor.cols), {}};
  dequantize(tensor.format, stored.data(), tensor.cols, held.values.data());
  if (tensor.format != Format::f32) held.stored = std::move(stored);
  held_ = make_handle<const Held>(std::move(held));
}

[[gnu::cold]] CHAKU_INLINE WeightVector::WeightVector(std::span<const float> values) {
  if (!values.empty()) held_ = make_handle<const Held>(Held{Format::f32, {values.begin(), values.end()}, {}});
}

}  // namespace chaku::detail
