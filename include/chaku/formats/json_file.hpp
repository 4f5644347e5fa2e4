#pragma once

#include "chaku/formats/json.hpp"
#include "chaku/formats/json_object.hpp"

namespace chaku::detail {

/// A file of settings, parsed.
class JsonFile {
 public:
  [[gnu::cold]] explicit JsonFile(const File& file)
      : document_(read_json(file, config_limits)), object_(document_.root, file.name()) {}
  JsonFile(const JsonFile&) = delete;
  JsonFile& operator=(const JsonFile&) = delete;

  const JsonObject& object() const { return object_; }

 private:
  JsonDocument document_;
  JsonObject object_;
};

}  // namespace chaku::detail
