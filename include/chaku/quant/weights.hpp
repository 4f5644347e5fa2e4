#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/base/buffer.hpp"
#include "chaku/base/compiled.hpp"
#include "chaku/quant/panel.hpp"
#include "chaku/quant/tensor.hpp"

namespace chaku::detail {

class ThreadPool;
struct WeightUpdate;

/// The rows of a `Weights::lookup_table`.
struct LookupTable : Tensor {
  explicit LookupTable(Tensor source) : Tensor(std::move(source)) {}

  mutable std::atomic<std::uint64_t> whole_digest = 0;  ///< 0 until it is asked for
};

/// An immutable matrix, [rows, cols], in panels, and perhaps an adapter's update beside them. Copies share it.
class Weights {
 public:
  /// Reads `tensor` strip by strip, so that it never sits in memory twice, and rounds it if `format` is not its own.
  /// A weight that cannot be rounded throws an error of the kind `blame`. `memory`, if given, holds its `packed_bytes`.
  CHAKU_INLINE Weights(const Tensor& tensor, Format format, ThreadPool& pool, ErrorCode blame = ErrorCode::bad_file,
                       std::shared_ptr<std::byte> memory = {});
  /// A shape without values, as on PyTorch's meta device. It reads as zeros, and nothing may multiply by it.
  Weights(Format format, int rows, int cols) : format_(format), rows_(rows), cols_(cols) {}
  /// A table that only has its rows looked up, and that nothing may multiply by. It keeps the layout of its file and,
  /// if that is on disk, stays there. So that loading does not read it whole, its `digest` covers a sample of rows.
  CHAKU_INLINE static Weights lookup_table(const Tensor& tensor);
  /// From row-major floats of the caller's.
  CHAKU_INLINE static Weights from_floats(const float* values, int rows, int cols, Format format);

  Format format() const { return format_; }
  int rows() const { return rows_; }
  int cols() const { return cols_; }
  bool has_values() const { return panels_ != nullptr; }
  int strips() const { return ceil_div(rows_, strip_rows); }
  const std::byte* panel(int index) const { return panels_.get() + index * panel_bytes(format_, cols_); }
  /// Multiplies the panels' values.
  float scale() const { return scale_; }
  /// Null if there is none.
  const WeightUpdate* update() const { return update_.get(); }
  /// With the update's.
  CHAKU_INLINE std::size_t bytes() const;
  /// A hash of the stored weights, of the format that they are held in, and of the update.
  std::uint64_t exact_digest() const { return exact_digest_; }
  /// The same, unless the tensor had a `MergedTensor`, and then that of this.
  std::uint64_t digest() const { return digest_; }
  /// What copies have in common.
  const void* identity() const { return source_ ? static_cast<const void*>(source_.get()) : panels_.get(); }
  bool is_shared_with(const Weights& other) const { return identity() == other.identity(); }
  /// Null unless this is a `lookup_table`.
  const Tensor* lookup_source() const { return source_.get(); }
  /// Of all of a `lookup_table`'s rows, which the first call reads.
  CHAKU_INLINE std::uint64_t whole_digest() const;

  /// A view of the first `count` rows, to multiply by. That is all of them, or whole strips.
  Weights first_rows(int count) const {
    Weights view = *this;
    view.rows_ = count;
    return view;
  }

  /// Dequantises `count` rows, from `first` on, to [count, cols], with the update made.
  CHAKU_INLINE void read_rows(int first, int count, float* out) const;

 private:
  Format format_;
  int rows_;
  int cols_;
  float scale_ = 1;
  std::shared_ptr<std::byte> panels_;
  std::shared_ptr<const LookupTable> source_;
  std::shared_ptr<const WeightUpdate> update_;
  std::uint64_t exact_digest_ = 0;
  std::uint64_t digest_ = 0;
};

/// A `TensorUpdate` in memory.
struct WeightUpdate {
  int rank;
  std::vector<float> right;  ///< row-major
  std::optional<Weights> left;
  std::vector<int> replaced;
};

/// An immutable norm's gain or bias, which may be empty. Copies share it.
class WeightVector {
 public:
  WeightVector() = default;
  /// From a tensor of one row.
  CHAKU_INLINE explicit WeightVector(const Tensor& tensor);
  CHAKU_INLINE explicit WeightVector(std::span<const float> values);

  bool empty() const { return held_ == nullptr; }
  int size() const { return static_cast<int>(values().size()); }
  std::span<const float> values() const { return empty() ? std::span<const float>() : held_->values; }
  /// The format and the bytes that it was made from. Fingerprints cover those, and `save_model` keeps the format.
  Format format() const { return empty() ? Format::f32 : held_->format; }
  std::span<const std::byte> stored() const {
    return format() == Format::f32 ? std::as_bytes(values()) : held_->stored;
  }

 private:
  struct Held {
    Format format;
    std::vector<float> values;
    std::vector<std::byte> stored;  ///< empty for F32
  };

  std::shared_ptr<const Held> held_;
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/quant/weights.ipp"
#endif
