#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chaku/quant/format.hpp"

namespace chaku::detail {

struct TensorUpdate;
struct MergedTensor;

/// A matrix as files store it, [rows, cols] row by row, that is read a few rows at a time. A vector is one row.
struct Tensor {
  Format format = Format::f32;
  int rows = 0;
  int cols = 0;
  /// Copies `count` rows, from `first` on, to `out`. Several threads call it at once.
  std::function<void(int first, int count, std::byte* out)> read;
  std::string name = "the matrix";               ///< for messages
  std::shared_ptr<const TensorUpdate> update{};  ///< not part of what `read` gives
  std::shared_ptr<const MergedTensor> merged{};
  bool is_on_disk = false;  ///< `read` holds its file open, allocates nothing, and may be called after the load
  float scale = 1;          ///< multiplies what `read` gives, but not the update

  std::size_t row_bytes() const { return stored_bytes(format, cols); }
  std::size_t bytes() const { return rows * row_bytes(); }
};

/// Where a stored tensor has each row and each column of one that a layer holds. A vector is one row, so its values are
/// its columns. An empty list stands for the same order.
struct TensorOrder {
  std::vector<int> rows{};
  std::vector<int> columns{};
  /// If not 0, those rows are this many heads' matrices, one above the other, and the layer holds each transposed.
  int transposed_heads = 0;
  std::vector<std::uint64_t> shape{};  ///< of the stored tensor, slowest dimension first, if its name does not imply it
  bool is_transposed = false;          ///< the file has the module's matrix as [in, out]
};

/// What an adapter does to a matrix, in F32. It stays beside the matrix, whose format would round a small change away.
struct TensorUpdate {
  Tensor right;                  ///< [rank, cols]
  std::optional<Tensor> left{};  ///< [rows, rank]; `left * right` is added to the matrix
  /// Without `left`, row `i` of `right` replaces the matrix's row `replaced[i]`, if the matrix has one.
  std::vector<int> replaced{};
};

/// An adapted matrix as releases that merged every update read it, and the format that they rounded it to. Their
/// session files know the model by a hash of this, and nothing else reads it.
struct MergedTensor {
  Tensor tensor;
  Format format;
};

}  // namespace chaku::detail
