#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/formats/diagnose.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/formats/json_object.hpp"
#include "chaku/formats/tensor_table.hpp"
#include "chaku/os/file.hpp"

// A safetensors file is the length of a JSON header in eight bytes, the header, and the tensors' bytes.
namespace chaku::detail {

inline constexpr std::size_t max_safetensors_header_bytes = std::size_t{16} << 20;

[[gnu::cold]] inline std::string read_safetensors_header(const File& file) {
  const std::string head = file.head(9);
  std::uint64_t length = 0;
  if (head.size() == 9) file.read(0, sizeof length, &length);
  if (length == 0 || length >> 32 != 0 || head[8] != '{') {
    reject_known_impostor(file);
    if (head.starts_with("GGUF")) file.reject("is a GGUF file. Give it a name that ends in .gguf");
    if (head.size() < 9) reject_cut_off(file, "its header");
    file.reject("is not a safetensors file, though it is named as one. ", compare_with_source);
  }
  if (length > max_safetensors_header_bytes) {
    reject_damaged(file, "its header claims ", length, " bytes, over the limit of ", max_safetensors_header_bytes);
  }
  if (!file.holds(sizeof length, length)) reject_cut_off(file, "its header");
  return file.head(sizeof length + length).substr(sizeof length);
}

[[gnu::cold]] inline Format safetensors_format(const File& file, const std::string& tensor, const std::string& dtype) {
  if (dtype == "F32") return Format::f32;
  if (dtype == "F16") return Format::f16;
  if (dtype == "BF16") return Format::bf16;
  if (dtype == "F8_E4M3") return Format::fp8;
  if (dtype == "U8" && (tensor.ends_with("_blocks") || tensor.ends_with("_scales"))) return Format::mxfp4;
  refuse(file.name(), concat("the type ", printable(dtype), " of the tensor ", printable(tensor)), use_plain_weights);
}

/// Older files store buffers that follow from the config.
inline bool is_stored_buffer(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with("position_ids");
}

[[gnu::cold]] inline void add_safetensors(TensorTable& table, const File& file) {
  const std::string text = read_safetensors_header(file);
  const JsonDocument header = parse_json(text, file.name(), {.values = 1 << 19});
  const auto& members = header.root.get_ref<const Json::object_t&>();
  for (const auto& [name, value] : members) {
    if (name.ends_with(".qweight")) refuse(file.name(), "a GPTQ or AWQ model", use_plain_weights);
  }
  std::vector<StoredTensor> tensors;
  for (const auto& [name, value] : members) {
    if (name == "__metadata__" || is_stored_buffer(name)) continue;
    const JsonObject entry(value, concat(file.name(), ", tensor ", printable(name)));
    const Format format = safetensors_format(file, name, entry.at<std::string>("dtype"));
    const auto span = entry.at<std::vector<std::uint64_t>>("data_offsets");
    StoredTensor tensor{file,
                        name,
                        format,
                        entry.at<std::vector<std::uint64_t>>("shape"),
                        span.empty() ? 0 : span[0],
                        !info(format).is_float()};
    if (span.size() != 2 || span[1] - span[0] != tensor.bytes()) {
      reject_damaged(file, "the data_offsets of the tensor ", printable(name), " do not match its shape");
    }
    tensors.push_back(std::move(tensor));
  }
  table.add(file, sizeof(std::uint64_t) + text.size(), std::move(tensors));
}

}  // namespace chaku::detail
