#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <vector>

#include "chaku/ops/pass.hpp"
#include "chaku/quantize/layout.hpp"
#include "chaku/quantize/rounding/encode.hpp"
#include "chaku/quantize/rounding/encode_block.hpp"

// The bytes of a file's tensors, a few rows at a time and on all threads.
namespace chaku::detail {

/// Calls `on_batch(pieces)` with the tensor's rows in order. A piece is one thread's work, and a batch some
/// milliseconds of them all.
template <class OnBatch>
void for_each_batch(const FileTensor& tensor, int threads, const OnBatch& on_batch) {
  const int height = block_lanes * std::max(1, (1 << 16) / block_lanes / std::max(tensor.cols(), 1));
  std::vector<FileTensor::Run> pieces;
  for (const FileTensor::Run& run : tensor.runs) {
    for (int done = 0; done < run.rows; done += height) {
      pieces.push_back({run.source, run.first + done, std::min(height, run.rows - done)});
      if (std::ssize(pieces) == 16 * threads) on_batch(std::exchange(pieces, {}));
    }
  }
  if (!pieces.empty()) on_batch(pieces);
}

/// Throws unless the tensor's format can hold them.
inline std::vector<float> checked_floats(const FileTensor& tensor, const FileTensor::Run& piece) {
  const FileTensor::Source& source = tensor.sources[piece.source];
  std::vector<float> floats = read_floats(source.values, piece.first, piece.rows);
  check_encodable(tensor.can_copy(source) ? Format::f32 : tensor.format, floats, source.values.name);
  return floats;
}

/// Reads a tensor only to check its weights. `on_read` is told how many more have been read.
inline void check_tensor(const FileTensor& tensor, const Runtime& runtime, const std::function<void(double)>& on_read) {
  for_each_batch(tensor, runtime.threads(), [&](const std::vector<FileTensor::Run>& pieces) {
    Pass(runtime).for_each(static_cast<int>(pieces.size()), 1 << 16, [&](int i) { checked_floats(tensor, pieces[i]); });
    double rows = 0;
    for (const FileTensor::Run& piece : pieces) rows += piece.rows;
    on_read(rows * tensor.cols());
  });
}

/// Gives `on_bytes` the stored rows in order, with their count. What is neither among the `rounded` nor in the format
/// already is rounded block by block, with its `costs` if it has any.
inline void encode_tensor(const FileTensor& tensor, const RoundedMatrices& rounded, const MatrixCosts& costs,
                          const Runtime& runtime,
                          const std::function<void(std::span<const std::byte>, std::size_t rows)>& on_bytes) {
  const std::size_t row_bytes = stored_bytes(tensor.format, tensor.cols());
  const auto encode = [&](const FileTensor::Run& piece, std::byte* out) {
    const FileTensor::Source& source = tensor.sources[piece.source];
    if (const auto found = rounded.find(source.planned); found != rounded.end()) {
      std::memcpy(out, &found->second[piece.first * row_bytes], piece.rows * row_bytes);
      return;
    }
    const std::vector<float> floats = checked_floats(tensor, piece);
    if (tensor.can_copy(source)) return source.values.read(piece.first, piece.rows, out);
    if (!costs.contains(source.planned)) return encode_rows(tensor.format, floats, out);
    encode_rows(tensor.format, floats, out, costs.at(source.planned));
  };
  std::vector<std::byte> bytes;
  for_each_batch(tensor, runtime.threads(), [&](const std::vector<FileTensor::Run>& pieces) {
    std::vector<std::size_t> tops{0};
    for (const FileTensor::Run& piece : pieces) tops.push_back(tops.back() + piece.rows);
    bytes.resize(tops.back() * row_bytes);
    Pass(runtime).for_each(static_cast<int>(pieces.size()), 1 << 16,
                           [&](int i) { encode(pieces[i], bytes.data() + tops[i] * row_bytes); });
    on_bytes(bytes, tops.back());
  });
}

}  // namespace chaku::detail
