#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "chaku/formats/float_tensors.hpp"
#include "chaku/formats/gguf.hpp"
#include "chaku/formats/tensor_table.hpp"

namespace chaku::detail {

/// A GGUF file's settings for its architecture: the keys that begin with that name. It notes which were read, so that
/// any other can be refused.
class GgufSettings {
 public:
  GgufSettings(const Gguf& gguf, TensorTable& tensors)
      : gguf_(gguf), tensors_(tensors), prefix_(gguf.at<std::string>("general.architecture") + ".") {}

  template <class T>
  std::optional<T> get(const std::string& key) {
    return gguf_.get<T>(single(key));
  }

  template <class T>
  T at(const std::string& key) {
    return gguf_.at<T>(single(key));
  }

  /// A size that the file may also list layer by layer, which will do if the layers are alike.
  int size(const std::string& key, std::optional<int> absent = {}) {
    if (!gguf_.is_array(prefix_ + key)) return absent ? get<int>(key).value_or(*absent) : at<int>(key);
    ignore(key);
    const auto sizes = gguf_.at<std::vector<int>>(prefix_ + key);
    if (sizes.empty() || std::ranges::count(sizes, sizes.front()) != std::ssize(sizes)) {
      refuse_value(key, "a list of sizes that differ");
    }
    return sizes.front();
  }

  /// A switch for each of `layers` layers, if the key is a list.
  std::optional<std::vector<bool>> switches(const std::string& key, int layers) {
    if (!gguf_.is_array(prefix_ + key)) return std::nullopt;
    ignore(key);
    auto list = gguf_.at<std::vector<bool>>(prefix_ + key);
    if (std::ssize(list) != layers) refuse_value(key, "a list of another length than the layers'");
    return list;
  }

  /// Settings that are stored as a tensor, which this takes from the model's. Empty if there is none.
  std::vector<float> take_tensor(const std::string& name, int size) {
    if (!tensors_.has(name)) return {};
    const Tensor tensor = tensors_.get({name, {static_cast<std::uint64_t>(size)}}, 1, size);
    tensors_.erase(name);
    return read_floats(tensor, 0, 1);
  }

  const std::string& file() const { return gguf_.file().name(); }

  /// Refuses any value but the one that chaku implements.
  template <class T>
  void expect(const std::string& key, const T& value) {
    if (const T given = get<T>(key).value_or(value); given != value) refuse_value(key, given);
  }

  template <class T>
  [[noreturn]] void refuse_value(const std::string& key, const T& value) const {
    refuse(gguf_.file().name(), concat(prefix_, key, " = ", printable(concat(value))), would_answer_wrongly);
  }

  void ignore(const std::string& key) { read_.insert(prefix_ + key); }

  /// Converters write zero for a feature that is off.
  void refuse_unread() const {
    for (const std::string& key : gguf_.keys()) {
      if (key.starts_with(prefix_) && !read_.contains(key) && !gguf_.is_zero(key)) {
        refuse(gguf_.file().name(), "the setting " + printable(key), may_answer_wrongly);
      }
    }
  }

 private:
  std::string single(const std::string& key) {
    ignore(key);
    if (gguf_.is_array(prefix_ + key)) refuse_value(key, "a list");
    return prefix_ + key;
  }

  const Gguf& gguf_;
  TensorTable& tensors_;
  std::string prefix_;
  std::set<std::string> read_;
};

}  // namespace chaku::detail
