#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/handle.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/formats/float_tensors.hpp"
#include "chaku/formats/fp8.hpp"
#include "chaku/formats/stored_rows.hpp"
#include "chaku/os/file.hpp"
#include "chaku/quant/tensor.hpp"

namespace chaku::detail {

/// A tensor as a header describes it. Nothing here is trusted.
struct StoredTensor {
  File file;
  std::string name;
  Format format;
  std::vector<std::uint64_t> shape;  ///< slowest dimension first
  std::uint64_t offset;              ///< from the start of the file's data; in a `TensorTable`, from that of the file
  bool is_bytes = false;             ///< it is FP8, or the codes or the scales of MXFP4, and its shape counts bytes
  std::optional<std::size_t> scales{};  ///< once those are joined, the index of the scales in the table
  std::optional<ScaleGrid> grid{};      ///< of FP8's scales

  /// Throws unless a row is whole blocks and the file is long enough for that many bytes.
  [[gnu::cold]] std::uint64_t bytes() const {
    const std::uint64_t cols = shape.empty() ? 1 : shape.back();
    const int block = is_bytes ? 1 : info(format).block;
    if (cols % block != 0) {
      reject_damaged(file, "a row of ", printable(name), " is not a whole number of ", to_string(format), " blocks");
    }
    std::uint64_t total = is_bytes ? 1 : info(format).block_bytes;
    const auto times = [&](std::uint64_t count) {
      if (count > 0 && total > file.size() / count) reject_cut_off(file, concat("the tensor ", printable(name)));
      total *= count;
    };
    times(cols / block);
    for (std::size_t i = 0; i + 1 < shape.size(); ++i) times(shape[i]);
    return total;
  }
};

/// A run of a stored tensor's values: all of them, or one matrix of several that are fused or stacked.
struct TensorSlice {
  std::string name;
  std::vector<std::uint64_t> shape;  ///< of the whole tensor, slowest dimension first
  std::uint64_t first = 0;           ///< how many values come before the slice, were no matrix transposed
  /// If it picks the slice's values from among those of the whole tensor, or of one expert, `first` is where those
  /// begin.
  TensorOrder order{};
  bool is_stacked = false;  ///< the first dimension counts experts

  /// The count of one expert's values, or else of all.
  std::uint64_t one_size() const {
    std::uint64_t size = 1;
    for (std::size_t i = is_stacked ? 1 : 0; i < shape.size(); ++i) size *= shape[i];
    return size;
  }
};

/// The tensors of one model by name, over all of its files. Each is known to lie within its file and to overlap no
/// other, so a model can ask for little more memory than its files' size.
class TensorTable {
 public:
  /// `model` is its name in messages.
  explicit TensorTable(std::string model) : model_(std::move(model)) {}

  /// Adds the tensors of a file whose data begins at byte `start`.
  [[gnu::cold]] void add(const File& file, std::uint64_t start, std::vector<StoredTensor> tensors) {
    if (size() + tensors.size() > max_tensors)
      file.reject("takes the model over the limit of ", max_tensors, " tensors");
    std::vector<int> order(tensors.size());  // sorting indices compiles more quickly than sorting the tensors
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return tensors[a].offset < tensors[b].offset; });
    std::uint64_t end = 0;
    for (const int index : order) {
      StoredTensor& tensor = tensors[index];
      const std::string shown = printable(tensor.name);
      const std::uint64_t bytes = tensor.bytes();
      if (!file.holds(start, tensor.offset) || !file.holds(start + tensor.offset, bytes)) {
        reject_cut_off(file, concat("the tensor ", shown));
      }
      if (bytes > 0 && tensor.offset < end) reject_damaged(file, "the tensor ", shown, " overlaps another");
      end = std::max(end, tensor.offset + bytes);
      if (!indices_.insert({tensor.name, tensors_.size()}).second) {
        reject_damaged(file, "the tensor ", shown, " appears twice in the model");
      }
      tensor.offset += start;
      tensors_.push_back(std::move(tensor));
    }
  }

  std::size_t size() const { return indices_.size(); }
  bool has(const std::string& name) const { return indices_.contains(name); }
  void erase(const std::string& name) { indices_.erase(name); }

  bool has_under(const std::string& prefix) const {
    const auto next = indices_.lower_bound(prefix);
    return next != indices_.end() && next->first.starts_with(prefix);
  }

  [[gnu::cold]] void erase_under(std::string_view prefix) {
    for (const std::string& name : names()) {
      if (name.starts_with(prefix)) erase(name);
    }
  }

  /// Does nothing if there is no tensor `from`, or already one called `to`.
  [[gnu::cold]] void rename(const std::string& from, const std::string& to) {
    if (has(from) && indices_.insert({to, indices_.find(from)->second}).second) erase(from);
  }

  [[gnu::cold]] std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(size());
    for (const auto& entry : indices_) names.push_back(entry.first);
    return names;
  }

  /// Slowest dimension first.
  const std::vector<std::uint64_t>& shape(const std::string& name) const { return find(name).shape; }

  const File& file(const std::string& name) const { return find(name).file; }

  /// [rows, cols] of a tensor. Throws unless that is there, in the slice's shape. Dimensions of 1 do not count.
  [[gnu::cold]] Tensor get(const TensorSlice& slice, int rows, int cols) const {
    const StoredTensor& entry = find(slice.name);
    if (squeezed(entry.shape) != squeezed(slice.shape)) {
      entry.file.reject("holds ", slice.name, " in the shape ", describe(entry.shape),
                        ", but the model's settings call for ", describe(slice.shape),
                        ". The weights and the settings must be those of one model");
    }
    const TensorOrder& order = slice.order;
    if (!order.rows.empty()) rows = static_cast<int>(order.rows.size());
    const bool is_vector = slice.shape.size() == (slice.is_stacked ? 2U : 1U);
    if (!order.columns.empty() && is_vector) cols = static_cast<int>(slice.shape.back());
    if (order.transposed_heads > 0) cols = static_cast<int>(slice.shape.back());
    Tensor tensor{entry.format, rows, cols, {}};
    if (order.is_transposed) {
      tensor.read = transposed_rows(entry, slice, rows);
    } else if (entry.format == Format::fp8) {
      tensor = fp8_rows(entry, slice, rows, cols);
    } else {
      tensor.read = rows_of(entry, slice, cols);
    }
    tensor.name = concat(entry.file.name(), ": the tensor ", slice.name);
    tensor.is_on_disk = entry.file.is_on_disk() && entry.format != Format::fp8;
    return in_order(tensor, {.columns = order.columns, .transposed_heads = order.transposed_heads});
  }

  /// Gives each FP8 tensor its scales, NAME_scale_inv or NAME_scale: both multiply it. Drops the scales with which GPUs
  /// round activations and caches to FP8, as nothing here does that.
  [[gnu::cold]] void join_fp8(ScaleBlock block) {
    for (const std::string& name : names()) {
      for (const char* const end : {".input_scale", "activation_scale", ".k_scale", ".v_scale"}) {
        if (name.ends_with(end)) erase(name);
      }
      if (!has(name) || find(name).format != Format::fp8) continue;
      const std::string partner = concat(name, has(name + "_scale") ? "_scale" : "_scale_inv");
      const StoredTensor& scales = find(partner);
      StoredTensor& codes = tensors_[indices_.at(name)];
      codes.grid = find_scale_grid(codes.shape, scales.shape, block);
      if (!codes.grid || !info(scales.format).is_float()) {
        reject_damaged(scales.file, "the tensor ", printable(partner), " is not a float for each row of ",
                       printable(name), ", for each block of ", block.rows, " by ", block.cols, ", or for all of it");
      }
      codes.scales = indices_.at(partner);
      erase(partner);
    }
  }

  /// Makes one MXFP4 tensor of each NAME_blocks, [..., blocks, 16] bytes, and NAME_scales, which may be in another
  /// file. It keeps the first name.
  [[gnu::cold]] void join_mxfp4() {
    for (const std::string& name : names()) {
      if (!name.ends_with("_blocks") || find(name).format != Format::mxfp4) continue;
      const std::string partner = name.substr(0, name.rfind('_')) + "_scales";
      const StoredTensor& scales = find(partner);
      StoredTensor& codes = tensors_[indices_.at(name)];
      std::vector<std::uint64_t> shape = scales.shape;
      shape.push_back(16);
      if (scales.format != Format::mxfp4 || scales.shape.empty() || codes.shape != shape) {
        reject_damaged(codes.file, "the tensor ", printable(partner), " is not one byte for each 16 of ",
                       printable(name));
      }
      codes.shape.pop_back();
      codes.shape.back() *= info(Format::mxfp4).block;
      codes.is_bytes = false;
      codes.scales = indices_.at(partner);
      erase(partner);
    }
  }

  [[noreturn]] void reject_missing(const std::string& name, const std::string& other_names = {}) const {
    fail(ErrorCode::bad_file, model_, " lacks the tensor ", name, ", which its settings call for",
         other_names.empty() ? "" : ", and does not hold it as ", other_names, ". ",
         "No file is cut off, so check that the weights and the settings are those of one model");
  }

  [[gnu::cold]] static std::string describe(const std::vector<std::uint64_t>& shape) {
    std::string text;
    for (const std::uint64_t size : shape) text += concat(text.empty() ? "" : ", ", size);
    return concat("[", printable(text), "]");
  }

 private:
  [[gnu::cold]] static std::vector<std::uint64_t> squeezed(std::vector<std::uint64_t> shape) {
    erase_where(shape, [](std::uint64_t size) { return size == 1; });
    return shape;
  }

  /// Rows of `row_bytes`, from byte `start` of the tensor on.
  [[gnu::cold]] static RowReader rows_at(const StoredTensor& entry, std::uint64_t start, std::size_t row_bytes) {
    return [file = entry.file, offset = entry.offset + start, row_bytes](int first, int count, std::byte* out) {
      file.read(offset + first * row_bytes, count * row_bytes, out);
    };
  }

  /// Without scales, as in GGUF, the bytes are the weights.
  [[gnu::cold]] Tensor fp8_rows(const StoredTensor& entry, const TensorSlice& slice, int rows, int cols) const {
    const std::uint64_t width = entry.shape.empty() ? 1 : entry.shape.back();
    const ScaleGrid grid = entry.grid.value_or(ScaleGrid{entry.bytes() / width, width, {entry.bytes() / width, width}});
    Tensor scales{Format::f32, 1, static_cast<int>(grid.cols()), [](int, int, std::byte* out) { write_as(out, 1.0F); }};
    if (entry.scales) {
      scales.format = tensors_[*entry.scales].format;
      scales.read = rows_at(tensors_[*entry.scales], 0, scales.row_bytes());
    }
    Tensor joined = joined_fp8(rows_at(entry, slice.first, cols), rows, cols, slice.first, scales, grid);
    joined.read = listed_rows(joined.read, joined.row_bytes(), slice.order.rows);
    return joined;
  }

  [[gnu::cold]] RowReader rows_of(const StoredTensor& entry, const TensorSlice& slice, int cols) const {
    const int block = info(entry.format).block;
    if (entry.is_bytes) refuse(entry.file.name(), concat("the type U8 of the tensor ", slice.name), use_plain_weights);
    if (slice.first % block != 0 || cols % block != 0) {
      reject_damaged(entry.file, "the parts of ", slice.name, " are not whole ", to_string(entry.format), " blocks");
    }
    const auto reader = [&](const StoredTensor& part, std::size_t block_bytes) {
      const std::size_t row_bytes = cols / block * block_bytes;
      return listed_rows(rows_at(part, slice.first / block * block_bytes, row_bytes), row_bytes, slice.order.rows);
    };
    if (!entry.scales) return reader(entry, info(entry.format).block_bytes);
    return joined_mxfp4(reader(entry, 16), reader(tensors_[*entry.scales], 1), cols / block);
  }

  [[gnu::cold]] RowReader transposed_rows(const StoredTensor& entry, const TensorSlice& slice, int rows) const {
    const FormatInfo& spec = info(entry.format);
    if (!spec.is_float()) refuse(entry.file.name(), concat("a transposed ", spec.name, " tensor"), use_plain_weights);
    const std::uint64_t within = slice.first % slice.one_size();
    const StoredMatrix matrix{entry.file, entry.offset + stored_bytes(entry.format, slice.first - within),
                              slice.shape.end()[-2], slice.shape.back(), stored_bytes(entry.format, 1)};
    std::vector<int> columns = slice.order.rows;
    for (int row = 0; slice.order.rows.empty() && row < rows; ++row)
      columns.push_back(static_cast<int>(within / matrix.rows) + row);
    return columns_as_rows(matrix, &entry - tensors_.data(), columns, transposed_);
  }

  const StoredTensor& find(const std::string& name) const {
    const auto found = indices_.find(name);
    if (found == indices_.end()) reject_missing(name);
    return tensors_[found->second];
  }

  std::string model_;
  std::vector<StoredTensor> tensors_;
  std::map<std::string, std::size_t> indices_;  // of those that have not been erased, by their present names
  std::shared_ptr<TransposedCache> transposed_ = make_handle<TransposedCache>();
};

}  // namespace chaku::detail
