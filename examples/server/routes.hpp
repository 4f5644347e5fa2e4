#pragma once

#include <vector>

#include "server/http/http.hpp"
#include "server/models/models.hpp"

namespace programs {

/// Every path that the server answers. `models` must outlive them.
std::vector<Route> routes_of(Models& models);

}  // namespace programs
