#pragma once

#include "server/http/http.hpp"
#include "server/models/models.hpp"

// What the server says of itself. None of these loads a model.
namespace programs {

Answer list_models(const Models& models, const Call& call);
Answer show_model(const Models& models, const Call& call);
/// In Prometheus's text format.
Answer metrics(const Models& models, const Call& call);

}  // namespace programs
