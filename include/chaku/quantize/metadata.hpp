#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "chaku/formats/gguf_tensors.hpp"

// The header of a GGUF file that is being written.
namespace chaku::detail {

inline constexpr std::uint64_t gguf_alignment = 32;

[[noreturn, gnu::cold]] inline void refuse_to_write_gguf(std::string_view reason) {
  fail(ErrorCode::unsupported, "a GGUF file cannot hold this model: ", reason);
}

inline std::uint32_t ggml_type_of(Format format) {
  return static_cast<std::uint32_t>(std::find(ggml_types.begin(), ggml_types.end(), to_string(format)) -
                                    ggml_types.begin());
}

/// Keys and their values. llama.cpp insists on each key's type: a single `int` is stored as unsigned, and one in a list
/// as signed.
class GgufMetadata {
 public:
  /// `T` is bool, int, float or a string, or a std::vector of one of them.
  template <class T>
  void set(const std::string& key, const T& value) {
    std::string& stored = values_[key] = {};
    if constexpr (std::is_arithmetic_v<T> || std::is_convertible_v<T, std::string_view>) {
      put(stored, std::is_same_v<T, int> ? unsigned_type : type_of<T>());
      put(stored, value);
    } else {
      using Item = typename T::value_type;
      put(stored, list_type);
      put(stored, type_of<Item>());
      put(stored, std::uint64_t{value.size()});
      for (const Item& item : value) put(stored, item);
    }
  }

  void copy(const Gguf& from, const std::string& key) { values_[key] = from.stored_value(key); }
  bool has(const std::string& key) const { return values_.contains(key); }
  void erase_under(std::string_view prefix) {
    std::erase_if(values_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  }

  /// All that comes before the tensors' data, with its padding.
  [[gnu::cold]] std::string header(std::span<const Gguf::TensorInfo> tensors = {}) const {
    std::string out = "GGUF";
    put(out, std::uint32_t{3});
    put(out, std::uint64_t{tensors.size()});
    put(out, std::uint64_t{values_.size()});
    for (const bool is_first : {true, false}) {  // some tools look for the architecture there
      for (const auto& [key, stored] : values_) {
        if ((key == "general.architecture") != is_first) continue;
        put(out, key);
        out += stored;
      }
    }
    for (const Gguf::TensorInfo& tensor : tensors) {
      put(out, tensor.name);
      put(out, static_cast<std::uint32_t>(tensor.shape.size()));
      for (std::size_t i = tensor.shape.size(); i-- > 0;) put(out, tensor.shape[i]);
      put(out, tensor.type);
      put(out, tensor.offset);
    }
    out.resize(round_up<std::size_t>(out.size(), gguf_alignment));
    return out;
  }

 private:
  static constexpr std::uint32_t unsigned_type = 4;
  static constexpr std::uint32_t list_type = 9;

  template <class T>
  static constexpr std::uint32_t type_of() {
    static_assert(!std::is_arithmetic_v<T> || sizeof(T) == 4 || std::is_same_v<T, bool>);
    return std::is_same_v<T, int> ? 5 : std::is_same_v<T, float> ? 6 : std::is_same_v<T, bool> ? 7 : 8;
  }

  template <class T>
  static void put(std::string& out, const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      out.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      put(out, std::uint64_t{std::string_view(value).size()});
      out += value;
    }
  }

  std::map<std::string, std::string> values_;  // each with its type, as the file has it
};

/// Metadata as the readers will see it.
class MetadataReadBack {
 public:
  explicit MetadataReadBack(const GgufMetadata& metadata)
      : header_(metadata.header()), gguf_(File("the new file", std::as_bytes(std::span(header_)))) {}
  MetadataReadBack(const MetadataReadBack&) = delete;
  MetadataReadBack& operator=(const MetadataReadBack&) = delete;

  const Gguf& gguf() const { return gguf_; }

 private:
  std::string header_;
  Gguf gguf_;
};

}  // namespace chaku::detail
