#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "chaku/io/tensor_names.hpp"
#include "chaku/quantize/metadata.hpp"

// Where a plan's tensors go in a GGUF file: fused, stacked and interleaved as the family's tables say.
namespace chaku::detail {

/// A tensor of the file, as runs of the rows of its sources.
struct FileTensor {
  struct Source {
    Tensor values;
    int planned = -1;  ///< its index in the plan, if it is that matrix as it stands there
  };
  struct Run {
    int source;
    int first;  ///< in that source
    int rows;
  };

  std::string name;
  std::vector<std::uint64_t> shape;  ///< slowest dimension first
  std::vector<Source> sources{};
  std::vector<Run> runs{};  ///< in the file's order
  bool is_exact = false;    ///< the model needs it in F32, whatever its name
  Format format = Format::f32;

  int cols() const { return shape.empty() ? 1 : static_cast<int>(shape.back()); }
  std::uint64_t rows() const {
    std::uint64_t rows = 1;
    for (std::size_t i = 0; i + 1 < shape.size(); ++i) rows *= shape[i];
    return rows;
  }
  /// Whether a source's bytes are those that the file needs.
  bool can_copy(const Source& source) const { return source.values.format == format && source.values.scale == 1; }
  std::uint64_t weights() const { return rows() * cols(); }
  std::uint64_t bytes() const { return stored_bytes(format, weights()); }

  /// N of "blk.N.", or -1.
  int block() const { return name.starts_with("blk.") ? static_cast<int>(std::strtol(&name[4], nullptr, 10)) : -1; }
};

/// One that is all of `values`.
[[gnu::cold]] inline FileTensor whole_tensor(const std::string& name, std::vector<std::uint64_t> shape,
                                             const Tensor& values) {
  return {name, std::move(shape), {{values}}, {{0, 0, values.rows}}};
}

[[gnu::cold]] inline FileTensor tensor_of_floats(const std::string& name, std::vector<std::uint64_t> shape,
                                                 std::vector<float> floats) {
  const std::size_t cols = shape.back();
  const auto held = make_handle<const std::vector<float>>(std::move(floats));
  const auto read = [held, cols](int first, int count, std::byte* out) {
    std::memcpy(out, held->data() + first * cols, sizeof(float) * count * cols);
  };
  const Tensor values{Format::f32, static_cast<int>(held->size() / cols), static_cast<int>(cols), read,
                      concat("the tensor ", name)};
  FileTensor tensor = whole_tensor(name, std::move(shape), values);
  tensor.is_exact = true;
  return tensor;
}

/// The planned tensors that share one of the file, by their indices.
using Slices = std::vector<std::pair<int, TensorSlice>>;

/// Gains, biases and the like are small, and are put together in memory.
[[gnu::cold]] inline FileTensor assemble_vectors(const ModelPlan& plan, const Slices& slices) {
  std::vector<std::uint64_t> shape = slices.front().second.shape;
  if (shape.size() == 3 && shape[1] == 1 && !slices.front().second.is_stacked)
    shape.erase(shape.begin() + 1);  // a convolution
  std::size_t size = 1;
  for (const std::uint64_t extent : shape) size *= extent;
  std::vector<float> floats(size);
  for (const auto& [index, slice] : slices) {
    const PlannedTensor& tensor = plan.tensors[index];
    const Family::Decoding encode = plan.family->gguf_encoding(tensor.name);
    if (encode == nullptr && plan.family->gguf_decoding(tensor.name) != nullptr) {
      refuse_to_write_gguf(concat("its family has a gguf_decoding for ", tensor.name, ", and no gguf_encoding"));
    }
    const std::vector<float> values = read_floats(tensor.source, 0, tensor.source.rows);
    check_in_range(Format::f32, values, tensor.source.name, ErrorCode::bad_file);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t place = slice.order.columns.empty() ? i : slice.order.columns[i];
      floats.at(slice.first + place) = encode != nullptr ? encode(values[i]) : values[i];
    }
  }
  return tensor_of_floats(slices.front().second.name, shape, std::move(floats));
}

[[gnu::cold]] inline FileTensor assemble_matrices(const ModelPlan& plan, const Slices& slices) {
  FileTensor out{slices.front().second.name, slices.front().second.shape};
  std::map<std::uint64_t, FileTensor::Run> runs;  // by their first row in the file
  for (const auto& [index, slice] : slices) {
    const PlannedTensor& tensor = plan.tensors[index];
    const TensorOrder& order = slice.order;
    if (order.is_transposed || !order.columns.empty() || plan.family->gguf_decoding(tensor.name) != nullptr) {
      refuse_to_write_gguf(concat("its family reorders the columns of ", out.name, ", or decodes its values"));
    }
    out.is_exact |= tensor.kind == TensorRequest::exact_matrix && tensor.name.ends_with(".gate.weight");
    const int source = static_cast<int>(out.sources.size());
    const bool is_as_planned = order.transposed_heads == 0;
    out.sources.push_back({is_as_planned ? tensor.source : transposed(tensor.source, order.transposed_heads),
                           is_as_planned ? index : -1});
    const int rows = out.sources.back().values.rows;
    for (int row = 0, run = 0; row < rows; row += run) {
      run = order.rows.empty() ? rows : 1;
      while (row + run < rows && order.rows[row + run] == order.rows[row] + run) ++run;
      runs[slice.first / out.cols() + (order.rows.empty() ? 0 : order.rows[row])] = {source, row, run};
    }
  }
  std::uint64_t rows = 0;
  for (const auto& [place, run] : runs) {
    if (place != rows) break;
    out.runs.push_back(run);
    rows += run.rows;
  }
  if (rows != out.rows()) refuse_to_write_gguf(concat("its family's tensors do not fill ", out.name));
  return out;
}

/// The file's tensors by name. Of the ways to store one, it takes that of the GGUF file `stored`, or else the first.
[[gnu::cold]] inline std::map<std::string, Slices> gguf_slices(const ModelPlan& plan,
                                                               const TensorTable* stored = nullptr) {
  std::map<std::string, Slices> named;
  for (int index = 0; index < std::ssize(plan.tensors); ++index) {
    const std::vector<TensorSlice> ways = TensorLocator::gguf(plan).slices(plan.tensors[index]);
    const TensorSlice* chosen = &ways.front();
    for (const TensorSlice& way : ways) {
      if (stored != nullptr && stored->has(way.name)) chosen = &way;
    }
    named[chosen->name].emplace_back(index, *chosen);
  }
  return named;
}

[[gnu::cold]] inline std::vector<FileTensor> lay_out(const ModelPlan& plan, const TensorTable* stored = nullptr) {
  std::vector<FileTensor> tensors;
  for (const auto& [name, slices] : gguf_slices(plan, stored)) {
    const bool is_matrix = plan.tensors[slices.front().first].is_matrix();
    tensors.push_back(is_matrix ? assemble_matrices(plan, slices) : assemble_vectors(plan, slices));
  }
  return tensors;
}

}  // namespace chaku::detail
