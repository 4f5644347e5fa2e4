// chaku._core, on which the package in src/chaku builds its classes.
#include <cstring>
#include <exception>

#include "bindings.hpp"

namespace chaku::python {
namespace {

/// Raises the exception of errors.py that goes with an `Error`'s code.
void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("chaku.errors").attr("_BY_CODE")[static_cast<int>(error.code())];
    // A message may quote a path, which need not be UTF-8.
    const auto size = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), size, "backslashreplace"));
    if (message.is_valid()) PyErr_SetObject(type.ptr(), message.ptr());
  }
}

}  // namespace
}  // namespace chaku::python

NB_MODULE(_core, module) {
  using namespace chaku::python;
  // Python does not free what a daemon thread holds at exit, so as with ResourceWarning, only `-X dev` reports leaks.
  nb::set_leak_warnings(nb::cast<bool>(nb::module_::import_("sys").attr("flags").attr("dev_mode")));
  nb::register_exception_translator(translate_error);
  module.attr("version") = CHAKU_VERSION;
  module.def("living_callbacks", living_callbacks);
  bind_model(module);
  bind_session(module);
  bind_prompts(module);
  bind_language_model(module);
  bind_chat(module);
  bind_engine(module);
}
