#pragma once

#include <nanobind/nanobind.h>

#include "chaku/engine.hpp"

// The library's results as dicts of their fields, from which the package makes its dataclasses.
namespace chaku::python {

namespace nb = nanobind;

using Fields = nb::typed<nb::dict, nb::str, nb::any>;

Fields fields_of(const Config& config);
Fields fields_of(const GenerateOptions& options);  ///< those that a model's files may suggest
Fields fields_of(const Message& message);
Fields fields_of(const ReplyEvent& event);
Fields fields_of(const Usage& usage);
Fields fields_of(const Generation& generation);
Fields fields_of(const Completion& completion);
Fields fields_of(const Reply& reply);
Fields fields_of(const ScoredToken& token);
Fields fields_of(const Update& update);
Fields fields_of(const Response& response);
Fields fields_of(const EngineStats& stats);

template <class Items>
nb::list fields_of_each(const Items& items) {
  nb::list list;
  for (const auto& item : items) list.append(fields_of(item));
  return list;
}

}  // namespace chaku::python
