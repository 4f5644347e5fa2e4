#pragma once

#include <vector>

#include "server/http/http.hpp"

namespace programs {

/// The chat page at "/", and the files that it loads. They hold no secret, so they need no key and take any Origin.
/// The page can thus load, and then ask for the key or say why the API refuses it.
std::vector<Route> page_routes();

}  // namespace programs
