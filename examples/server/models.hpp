#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "server/api.hpp"

namespace programs {

/// The models that the server offers. Any thread may use it.
class Models {
 public:
  explicit Models(std::shared_ptr<const Service> only) : only_(std::move(only)) {}

  /// The model that a request names. It is in use while the result is held. Until it is ready, this calls `on_wait`
  /// often, which may throw.
  std::shared_ptr<const Service> acquire(const std::optional<std::string>& /*name*/,
                                         const std::function<void()>& /*on_wait*/) {
    return only_;
  }

 private:
  std::shared_ptr<const Service> only_;
};

}  // namespace programs
