#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/families/part_names.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/os/file.hpp"
#include "chaku/quant/tensor.hpp"

namespace chaku::detail {

/// A tensor as a header describes it. Nothing here is trusted.
struct StoredTensor {
  std::string name;
  Format format;
  std::vector<std::uint64_t> shape;  ///< slowest dimension first
  std::uint64_t offset;              ///< from the start of the file's data

  /// Throws unless a row is whole blocks and the file is long enough for that many bytes.
  [[gnu::cold]] std::uint64_t bytes(const File& file) const {
    const std::uint64_t cols = shape.empty() ? 1 : shape.back();
    if (cols % info(format).block != 0) {
      reject_damaged(file, "a row of ", printable(name), " is not a whole number of ", to_string(format), " blocks");
    }
    std::uint64_t total = info(format).block_bytes;
    const auto times = [&](std::uint64_t count) {
      if (count > 0 && total > file.size() / count) reject_cut_off(file, "the tensor " + printable(name));
      total *= count;
    };
    times(cols / info(format).block);
    for (std::size_t i = 0; i + 1 < shape.size(); ++i) times(shape[i]);
    return total;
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
      const std::uint64_t bytes = tensor.bytes(file);
      if (!file.holds(start, tensor.offset) || !file.holds(start + tensor.offset, bytes)) {
        reject_cut_off(file, "the tensor " + shown);
      }
      if (bytes > 0 && tensor.offset < end) reject_damaged(file, "the tensor ", shown, " overlaps another");
      end = std::max(end, tensor.offset + bytes);
      Entry entry{file, start + tensor.offset, tensor.format, std::move(tensor.shape)};
      if (!entries_.emplace(tensor.name, std::move(entry)).second) {
        reject_damaged(file, "the tensor ", shown, " appears twice in the model");
      }
    }
  }

  std::size_t size() const { return entries_.size(); }
  bool has(const std::string& name) const { return entries_.contains(name); }
  void erase(const std::string& name) { entries_.erase(name); }

  /// Does nothing if there is no tensor `from`, or already one called `to`.
  void rename(const std::string& from, const std::string& to) {
    if (has(from) && !has(to)) entries_.emplace(to, std::move(entries_.extract(from).mapped()));
  }

  /// Keeps the tensors whose names `is_wanted` accepts.
  template <class IsWanted>
  void keep_if(const IsWanted& is_wanted) {
    std::erase_if(entries_, [&](const auto& entry) { return !is_wanted(std::string_view(entry.first)); });
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(size());
    for (const auto& entry : entries_) names.push_back(entry.first);
    return names;
  }

  /// Slowest dimension first.
  const std::vector<std::uint64_t>& shape(const std::string& name) const { return find(name).shape; }

  /// [rows, cols] of a tensor. Throws unless that is there, in the place's shape.
  [[gnu::cold]] Tensor get(const Place& place, int rows, int cols) const {
    const Entry& entry = find(place.name);
    const bool is_vector = place.shape.size() == 1;
    const auto without_ones = [](std::vector<std::uint64_t> shape) {
      if (shape.size() == 2 && shape[0] == 1) shape.erase(shape.begin());
      return shape;
    };
    if (without_ones(entry.shape) != without_ones(place.shape)) {
      entry.file.reject("holds ", place.name, " in the shape ", describe(entry.shape),
                        ", but the model's settings call for ", describe(place.shape),
                        ". The weights and the settings must be those of one model");
    }
    if (is_vector && (place.first % info(entry.format).block != 0 || cols % info(entry.format).block != 0)) {
      reject_damaged(entry.file, "the parts of ", place.name, " are not whole ", to_string(entry.format), " blocks");
    }
    const std::size_t row_bytes = stored_bytes(entry.format, cols);
    const std::uint64_t offset =
        entry.offset + (is_vector ? stored_bytes(entry.format, place.first) : place.first * row_bytes);
    return {entry.format, rows, cols,
            [file = entry.file, offset, row_bytes](int first, int count, std::byte* out) {
              file.read(offset + first * row_bytes, count * row_bytes, out);
            },
            entry.file.name() + ": the tensor " + place.name};
  }

  /// The one of a part's places that has a tensor. If none has, the first.
  [[gnu::cold]] Place choose(const std::vector<Place>& places) const {
    const Place* chosen = nullptr;
    for (const Place& place : places) {
      if (!has(place.name)) continue;
      if (chosen != nullptr) find(place.name).file.reject("holds both ", place.name, " and its part ", chosen->name);
      chosen = &place;
    }
    return chosen != nullptr ? *chosen : places.front();
  }

  /// Checks that the tensors are exactly the parts of a model with this config. One that is left over stands for a
  /// step that chaku would skip.
  [[gnu::cold]] void check(const Config& config, const PartNames& names) const {
    std::set<std::string> used;
    for (const Part& part : parts_of(config)) {
      const std::vector<Place> places = names.places(part, config);
      for (const Place& place : places) {
        if (has(place.name)) get(place, part.rows, part.cols);
      }
      find(*used.insert(choose(places).name).first);
    }
    for (const auto& [name, entry] : entries_) {
      if (used.contains(name)) continue;
      refuse(entry.file.name(), "the tensor " + printable(name),
             concat("A ", config.family, " model with these settings has no such part, and would answer wrongly ",
                    "without it. Check that the weights and the settings are those of one model"));
    }
  }

  static std::string describe(const std::vector<std::uint64_t>& shape) {
    std::string text;
    for (const std::uint64_t size : shape) text += concat(text.empty() ? "" : ", ", size);
    return "[" + printable(text) + "]";
  }

 private:
  struct Entry {
    File file;
    std::uint64_t offset;
    Format format;
    std::vector<std::uint64_t> shape;
  };

  const Entry& find(const std::string& name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
      fail(ErrorCode::bad_file, model_, " lacks the tensor ", name, ", which its settings call for. ",
           "No file is cut off, so check that the weights and the settings are those of one model");
    }
    return found->second;
  }

  std::string model_;
  std::map<std::string, Entry> entries_;
};

}  // namespace chaku::detail
