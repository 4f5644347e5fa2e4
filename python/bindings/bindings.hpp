#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "exclusive.hpp"
#include "gil.hpp"
#include "options.hpp"
#include "results.hpp"

// The parts of chaku._core. Each function reads its keyword arguments, which may run Python code, then claims what it
// will use, and then works without the GIL.
namespace chaku::python {

using SharedSession = Exclusive<Session>;

void bind_model(nb::module_& module);
void bind_session(nb::module_& module);
void bind_prompts(nb::module_& module);
void bind_language_model(nb::module_& module);
void bind_chat(nb::module_& module);
void bind_engine(nb::module_& module);

}  // namespace chaku::python
