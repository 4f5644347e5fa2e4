#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "chaku/formats/diagnose.hpp"
#include "chaku/os/file.hpp"

namespace chaku::detail {

static_assert(std::endian::native == std::endian::little, "chaku reads model files on little-endian CPUs only");

inline constexpr std::size_t max_gguf_header_bytes = std::size_t{128} << 20;
inline constexpr std::size_t max_gguf_keys = 1 << 16;
inline constexpr std::size_t max_gguf_array = 1 << 22;

/// The header of one GGUF file: its metadata, and the list of its tensors, which may be empty.
class Gguf {
 public:
  /// A tensor as the header gives it. Nothing here has been checked against the file's size yet.
  struct TensorInfo {
    std::string name;
    std::vector<std::uint64_t> shape;  ///< slowest dimension first, as in PyTorch
    std::uint32_t type;                ///< ggml's number for it
    std::uint64_t offset;              ///< from `data_offset()`
  };

  [[gnu::cold]] explicit Gguf(File file) : file_(std::move(file)) {
    read_version();
    const std::size_t tensor_count = take_count(max_tensors, "tensors");
    const std::size_t key_count = take_count(max_gguf_keys, "metadata keys");
    for (std::size_t i = 0; i < key_count; ++i) read_key();
    tensors_ = std::vector<TensorInfo>(tensor_count);
    for (TensorInfo& tensor : tensors_) read_tensor_info(tensor);
    alignment_ = get<std::uint32_t>("general.alignment").value_or(32);
    if (!std::has_single_bit(alignment_))
      reject_damaged(file_, "general.alignment is ", alignment_, ", not a power of two");
  }

  const File& file() const { return file_; }
  const std::vector<TensorInfo>& tensors() const { return tensors_; }
  std::uint64_t alignment() const { return alignment_; }
  std::uint64_t data_offset() const { return (end_ + alignment_ - 1) / alignment_ * alignment_; }

  bool has(std::string_view key) const { return find(key).has_value(); }
  bool is_array(std::string_view key) const { return find(key).value_or(Value{}).is_array; }

  /// Whether `key`, which must be there, is the number zero, false or an empty list.
  bool is_zero(std::string_view key) const {
    const Value value = *find(key);
    if (value.is_array || value.type == Type::string) return value.count == 0;
    return std::string_view(header_).substr(value.offset, size_of(value.type)).find_first_not_of('\0') ==
           std::string::npos;
  }

  /// For a key that is only advice: its value if that is one finite number, and else nothing.
  [[gnu::cold]] std::optional<double> number(std::string_view key) const {
    if (!has(key)) return std::nullopt;
    const Value value = *find(key);
    if (value.is_array || value.type == Type::string || value.type == Type::boolean) return std::nullopt;
    const double number =
        value.type == Type::u64 ? static_cast<double>(peek<std::uint64_t>(value.offset)) : at<double>(key);
    return is_finite(number) ? std::optional(number) : std::nullopt;
  }

  [[gnu::cold]] std::vector<std::string> keys() const {
    std::vector<std::string> keys;
    keys.reserve(values_.size());
    for (const auto& entry : values_) keys.push_back(entry.first);
    return keys;
  }

  /// The type and the value of `key`, which must be there, as the file has them.
  std::string_view stored_value(const std::string& key) const {
    const Value value = *find(key);
    std::size_t end = value.offset + value.count * size_of(value.type);
    for (std::size_t i = 0; value.type == Type::string && i < value.count; ++i) end += 8 + peek<std::uint64_t>(end);
    return std::string_view(header_).substr(values_.at(key), end - values_.at(key));
  }

  /// The value of `key`, if the file has one. `T` is bool, an integer type, float, double, std::string, or a
  /// std::vector of one of them. Any stored integer that fits will do; a value of another kind throws `bad_file`.
  template <class T>
  [[gnu::cold]] std::optional<T> get(std::string_view key) const {
    constexpr bool is_single = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
    std::optional<Value> value = find_as(key, !is_single);
    if (!value) return std::nullopt;
    if constexpr (is_single) {
      return decode<T>(key, value->type, value->offset);
    } else {
      T list;
      while (list.size() < value->count)
        list.push_back(decode<typename T::value_type>(key, value->type, value->offset));
      return list;
    }
  }

  /// As `get`, but a missing key throws `bad_file` too.
  template <class T>
  [[gnu::cold]] T at(std::string_view key) const {
    std::optional<T> value = get<T>(key);
    if (!value) reject_missing(key);
    return std::move(*value);
  }

 private:
  enum class Type : std::uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

  /// Values stay as bytes of the header until they are asked for, so a vocabulary costs nothing to those who skip it.
  struct Value {
    Type type;
    bool is_array;
    std::size_t count;
    std::size_t offset;
  };

  static std::size_t size_of(Type type) {
    constexpr std::array<std::uint8_t, 13> sizes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    return sizes[static_cast<std::size_t>(type)];
  }

  [[gnu::cold]] std::optional<Value> find(std::string_view key) const {
    const auto found = values_.find(std::string(key));
    if (found == values_.end()) return std::nullopt;
    const std::size_t at = found->second;  // of the type, which in a list the items' type and their count follow
    if (peek<Type>(at) != Type::array) return Value{peek<Type>(at), false, 1, at + 4};
    return Value{peek<Type>(at + 4), true, peek<std::uint64_t>(at + 8), at + 16};
  }

  [[gnu::cold]] std::optional<Value> find_as(std::string_view key, bool is_array) const {
    const std::optional<Value> value = find(key);
    if (value && value->is_array != is_array)
      reject_value(key, is_array ? " is not a list" : " is a list, not a single value");
    return value;
  }

  [[noreturn, gnu::cold]] void reject_value(std::string_view key, std::string_view fault) const {
    reject_damaged(file_, printable(key), fault);
  }

  [[noreturn, gnu::cold]] void reject_missing(std::string_view key) const {
    file_.reject("lacks the key ", printable(key),
                 ", which its converter must write. Convert the model with llama.cpp");
  }

  /// Reads the header's next `count` bytes into memory, and returns their offset.
  std::size_t consume(std::uint64_t count) {
    if (!file_.holds(end_, count)) reject_cut_off(file_, "its header");
    if (end_ + count > max_gguf_header_bytes)
      reject_damaged(file_, "its header is over the limit of ", max_gguf_header_bytes, " bytes");
    if (const std::size_t held = header_.size(); end_ + count > held) {
      header_.resize(std::min<std::uint64_t>(end_ + count + (1 << 18), file_.size()));
      file_.read(held, header_.size() - held, header_.data() + held);
    }
    return std::exchange(end_, end_ + count);
  }

  template <class T>
  T peek(std::size_t offset) const {
    T value;
    std::memcpy(&value, header_.data() + offset, sizeof value);
    return value;
  }

  template <class T>
  T take() {
    return peek<T>(consume(sizeof(T)));
  }

  [[gnu::cold]] std::size_t take_count(std::size_t limit, const char* what) {
    const auto count = take<std::uint64_t>();
    if (count > limit) reject_damaged(file_, "it claims ", count, " ", what, ", over the limit of ", limit);
    return count;
  }

  [[gnu::cold]] std::string take_name() {
    const std::size_t length = take_count(0xffff, "bytes in a name");
    const std::size_t offset = consume(length);
    return header_.substr(offset, length);
  }

  Type take_type() {
    const auto type = take<std::uint32_t>();
    if (type > static_cast<std::uint32_t>(Type::f64))
      reject_damaged(file_, "a metadata value has the unknown type ", type);
    return static_cast<Type>(type);
  }

  [[gnu::cold]] void read_version() {
    if (file_.head(4) != "GGUF") {
      reject_known_impostor(file_);
      file_.reject("is not a GGUF file. Give a .gguf file, or a folder with config.json and safetensors files");
    }
    consume(4);
    const auto version = take<std::uint32_t>();
    if (version == 2U << 24 || version == 3U << 24) {
      fail(ErrorCode::unsupported, file_.name(), " is a big-endian GGUF file. Download the little-endian one");
    }
    if (version != 2 && version != 3) {
      fail(ErrorCode::unsupported, file_.name(), " is GGUF version ", version,
           ", and chaku reads versions 2 and 3. Use a file that a current llama.cpp has converted");
    }
  }

  [[gnu::cold]] void read_key() {
    const std::string key = take_name();
    const std::size_t start = end_;
    Value value{take_type(), false, 1, 0};
    if (value.type == Type::array) {
      value = {take_type(), true, take_count(max_gguf_array, "items in a list"), 0};
      if (value.type == Type::array) {
        fail(ErrorCode::unsupported, file_.name(), ": ", printable(key), " is a list of lists, which is not supported");
      }
    }
    consume(value.count * size_of(value.type));
    for (std::size_t i = 0; value.type == Type::string && i < value.count; ++i) consume(take<std::uint64_t>());
    if (!values_.insert({key, start}).second) reject_damaged(file_, "the key ", printable(key), " appears twice");
  }

  [[gnu::cold]] void read_tensor_info(TensorInfo& tensor) {
    tensor.name = take_name();
    const auto rank = take<std::uint32_t>();
    if (rank > 4) reject_damaged(file_, "the tensor ", printable(tensor.name), " has ", rank, " dimensions");
    tensor.shape = std::vector<std::uint64_t>(rank);
    for (std::size_t i = rank; i-- > 0;) tensor.shape[i] = take<std::uint64_t>();
    tensor.type = take<std::uint32_t>();
    tensor.offset = take<std::uint64_t>();
  }

  /// The item at `at`, which then moves on to the next.
  template <class T>
  T decode(std::string_view key, Type type, std::size_t& at) const {
    const std::size_t offset = std::exchange(at, at + size_of(type));
    if constexpr (std::is_same_v<T, std::string>) {
      if (type != Type::string) reject_value(key, " is not text");
      at += 8 + peek<std::uint64_t>(offset);
      return header_.substr(offset + 8, at - offset - 8);
    } else if constexpr (std::is_same_v<T, bool>) {
      if (type != Type::boolean) reject_value(key, " is not true or false");
      return header_[offset] != 0;
    } else if constexpr (std::is_floating_point_v<T>) {
      if (type == Type::f32) return peek<float>(offset);
      return static_cast<T>(type == Type::f64 ? peek<double>(offset) : static_cast<double>(integer(key, type, offset)));
    } else {
      const std::int64_t number = integer(key, type, offset);
      if (!std::in_range<T>(number)) reject_value(key, concat(" is ", number, ", which is out of range"));
      return static_cast<T>(number);
    }
  }

  std::int64_t integer(std::string_view key, Type type, std::size_t offset) const {
    if (type == Type::u8) return peek<std::uint8_t>(offset);
    if (type == Type::i8) return peek<std::int8_t>(offset);
    if (type == Type::u16) return peek<std::uint16_t>(offset);
    if (type == Type::i16) return peek<std::int16_t>(offset);
    if (type == Type::u32) return peek<std::uint32_t>(offset);
    if (type == Type::i32) return peek<std::int32_t>(offset);
    if (type != Type::u64 && type != Type::i64) reject_value(key, " is not a number of the right kind");
    const auto number = peek<std::int64_t>(offset);
    if (type == Type::u64 && number < 0) reject_value(key, " is out of range");
    return number;
  }

  File file_;
  std::string header_;   // the start of the file, read ahead of `end_`
  std::size_t end_ = 0;  // of what has been parsed
  std::uint64_t alignment_ = 32;
  std::map<std::string, std::size_t> values_;  // where each begins in `header_`
  std::vector<TensorInfo> tensors_;
};

}  // namespace chaku::detail
