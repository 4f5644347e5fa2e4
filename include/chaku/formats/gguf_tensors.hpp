#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/formats/gguf.hpp"
#include "chaku/formats/model_files.hpp"
#include "chaku/formats/tensor_table.hpp"

// The tensors of a GGUF model, in one file or split into several.
namespace chaku::detail {

/// ggml's types by number, under the names that `Format` gives them. Those that were withdrawn have none.
inline constexpr auto ggml_types = std::to_array<std::string_view>(
    {"f32",   "f16",    "q4_0",  "q4_1", "",     "",        "q5_0",   "q5_1",    "q8_0",  "q8_1",   "q2_k",
     "q3_k",  "q4_k",   "q5_k",  "q6_k", "q8_k", "iq2_xxs", "iq2_xs", "iq3_xxs", "iq1_s", "iq4_nl", "iq3_s",
     "iq2_s", "iq4_xs", "i8",    "i16",  "i32",  "i64",     "f64",    "iq1_m",   "bf16",  "",       "",
     "",      "tq1_0",  "tq2_0", "",     "",     "",        "mxfp4",  "nvfp4",   "q1_0",  "q2_0",   "f8_e4m3"});

[[gnu::cold]] inline Format gguf_format(const File& file, const Gguf::TensorInfo& tensor) {
  const std::string name(tensor.type < ggml_types.size() ? ggml_types[tensor.type] : "");
  if (name == "f8_e4m3") return Format::fp8;
  for (std::size_t i = 0; i < formats.size(); ++i) {
    if (formats[i].name == name) return static_cast<Format>(i);
  }
  refuse(file.name(),
         concat("the type ", name.empty() ? concat("number ", tensor.type) : upper_case(name), " of the tensor ",
                printable(tensor.name)),
         "Download another quantisation of the model, such as Q4_K_M, Q4_0 or Q8_0");
}

[[gnu::cold]] inline void add_gguf_tensors(TensorTable& table, const Gguf& gguf) {
  std::vector<StoredTensor> tensors;
  for (const Gguf::TensorInfo& tensor : gguf.tensors()) {
    const Format format = gguf_format(gguf.file(), tensor);
    tensors.push_back({gguf.file(), tensor.name, format, tensor.shape, tensor.offset, format == Format::fp8});
    if (tensor.offset % gguf.alignment() != 0) {
      reject_damaged(gguf.file(), "the tensor ", printable(tensor.name), " is not aligned to ", gguf.alignment(),
                     " bytes");
    }
  }
  table.add(gguf.file(), gguf.data_offset(), std::move(tensors));
}

/// Each part of a split file is a GGUF file with some of the tensors.
[[gnu::cold]] inline TensorTable read_gguf_tensors(const ModelFiles& files, const Gguf& first) {
  TensorTable table(files.name());
  add_gguf_tensors(table, first);
  const int count = first.get<int>("split.count").value_or(1);
  const auto split = SplitName::parse(files.gguf_name());
  for (int number = 2; number <= count; ++number) {
    const Gguf part(files.open(split->part(number)));
    if (part.get<int>("split.no") != number - 1 || part.get<int>("split.count") != count) {
      part.file().reject("is not part ", number, " of ", count,
                         ", as its name says. The parts must be those of one split");
    }
    add_gguf_tensors(table, part);
  }
  if (table.size() == 0) {
    first.file().reject("holds no tensors: it is a vocabulary without weights. Download the model's own GGUF file");
  }
  if (const auto total = first.get<std::size_t>("split.tensors.count"); total && total != table.size()) {
    first.file().reject("counts ", *total, " tensors, but its parts hold ", table.size(),
                        ". The parts must be those of one split");
  }
  return table;
}

/// Parts are found by their names, so a part that was renamed, or given alone in memory, leads nowhere.
[[gnu::cold]] inline void check_split_name(const ModelFiles& files, const Gguf& gguf) {
  const int count = gguf.get<int>("split.count").value_or(1);
  const int index = gguf.get<int>("split.no").value_or(0);
  const auto split = SplitName::parse(files.gguf_name());
  if (count <= 1 || (index == 0 && split && split->count == count)) return;
  gguf.file().reject("is part ", std::int64_t{index} + 1, " of a model that is split into ", count,
                     " files. Give all of them, under their own names: NAME-00001-of-0000N.gguf and so on");
}

}  // namespace chaku::detail
