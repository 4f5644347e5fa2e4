#pragma once

#include <span>
#include <string_view>

#include "chaku/formats/json_object.hpp"

namespace chaku {

/// Takes the settings of a GGUF file that is being written. As in `GgufSettings`, keys are given without the
/// architecture's name.
class GgufSettingsWriter {
 public:
  /// A bool, an int, a number that is stored as F32, or a string.
  using Value = JsonWriter::Value;

  virtual void set(std::string_view key, const Value& value) = 0;
  /// Adds an item to the list under `key`. The first one starts the list, in place of any single value.
  virtual void append(std::string_view key, const Value& value) = 0;
  virtual void erase(std::string_view key) = 0;
  /// For settings that are stored as a tensor.
  virtual void set_tensor(std::string_view name, std::span<const float> values) = 0;

 protected:
  ~GgufSettingsWriter() = default;
};

}  // namespace chaku
