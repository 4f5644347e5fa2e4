#include "arguments.hpp"

#include <algorithm>

namespace chaku::python {
namespace {

template <class T>
void read_attribute(const Given& given, const char* name, T& field) {
  const nb::object value = given.value.attr(name);
  convert(Given{value, given.name + '.' + name}, field);
}

/// Python's TypeError does not say which argument it is about. Any other exception passes.
[[noreturn]] void refuse_after_error(const Given& given, const char* wanted) {
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();
  given.refuse(wanted);
}

}  // namespace

void Given::refuse(const char* wanted) const {
  throw nb::type_error((name + " must be " + wanted + ", not " + nb::inst_name(value).c_str()).c_str());
}

Given Arguments::at(const char* name) const {
  PyObject* const value = PyDict_GetItemString(values_.ptr(), name);
  return {value != nullptr ? value : Py_None, name};
}

nb::object to_int(const Given& given) {
  PyObject* const number = PyNumber_Index(given.value.ptr());
  if (number == nullptr) refuse_after_error(given, "an integer");
  return nb::steal(number);
}

void refuse_range(const Given& given) {
  throw Error(ErrorCode::bad_argument, given.name + " is out of range: " + nb::str(given.value).c_str());
}

nb::list items_of(const Given& given) {
  if (nb::isinstance<nb::str>(given.value) || nb::isinstance<nb::bytes>(given.value)) given.refuse("a list");
  const nb::object iterator = nb::steal(PyObject_GetIter(given.value.ptr()));
  if (!iterator.is_valid()) refuse_after_error(given, "a list");
  return nb::list(iterator);
}

int index_among(const Given& given, std::initializer_list<std::string_view> names) {
  std::string name;
  convert(given, name);
  const auto* const found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  std::string message = given.name + " must be one of ";
  for (const std::string_view known : names) message.append(known).append(", ");
  throw Error(ErrorCode::bad_argument, message + "not " + nb::repr(given.value).c_str());
}

void convert(const Given& given, bool& to) {
  if (!nb::try_cast(given.value, to)) given.refuse("True or False");
}

void convert(const Given& given, float& to) {
  to = static_cast<float>(PyFloat_AsDouble(given.value.ptr()));
  if (PyErr_Occurred() != nullptr) refuse_after_error(given, "a number");
}

void convert(const Given& given, std::string& to) {
  if (!nb::isinstance<nb::str>(given.value)) given.refuse("a str");
  Py_ssize_t size = 0;
  const char* const text = PyUnicode_AsUTF8AndSize(given.value.ptr(), &size);
  if (text == nullptr) throw nb::python_error();  // a UnicodeEncodeError, with the lone surrogate and its position
  to.assign(text, size);
}

void convert(const Given& given, std::filesystem::path& to) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(given.value.ptr(), &bytes) == 0) refuse_after_error(given, "a str or an os.PathLike");
  to = nb::steal<nb::bytes>(bytes).c_str();
}

void convert(const Given& given, std::map<Token, float>& to) {
  if (!nb::hasattr(given.value, "items")) given.refuse("a dict");
  for (const nb::handle key : items_of(given)) {
    Token token = 0;
    convert(Given{key, "a key of " + given.name}, token);
    const nb::object value = given.value[key];
    convert(Given{value, "a value of " + given.name}, to[token]);
  }
}

void convert(const Given& given, Callback& to) { read_attribute(given, "key", to.key); }

void convert(const Given& given, ToolCall& to) {
  read_attribute(given, "name", to.name);
  read_attribute(given, "arguments", to.arguments);
  read_attribute(given, "id", to.id);
}

void convert(const Given& given, Message& to) {
  const nb::object role = given.value.attr("role");
  to.role = static_cast<Role>(index_among({role, given.name + ".role"}, {"system", "user", "assistant", "tool"}));
  read_attribute(given, "content", to.content);
  read_attribute(given, "reasoning", to.reasoning);
  read_attribute(given, "tool_calls", to.tool_calls);
  read_attribute(given, "tool_call_id", to.tool_call_id);
  read_attribute(given, "name", to.name);
  read_attribute(given, "source", to.source);
}

}  // namespace chaku::python
