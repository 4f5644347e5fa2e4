#include "callback.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include "arrays.hpp"
#include "gil.hpp"

namespace chaku::python {
namespace {

thread_local int blocking_here = 0;
std::atomic<int> blocking_anywhere = 0;

/// Counts a callback among those that block engines, for as long as it lives.
class Blocking {
 public:
  explicit Blocking(bool blocks) : count_(blocks ? 1 : 0) { add(count_); }
  Blocking(const Blocking&) = delete;
  Blocking& operator=(const Blocking&) = delete;
  ~Blocking() { add(-count_); }

 private:
  static void add(int count) {
    blocking_here += count;
    blocking_anywhere += count;
  }

  int count_;
};

/// Calls a function of _callbacks.py.
nb::object call_package(const char* name, const nb::tuple& arguments) {
  const nb::object function = nb::module_::import_("chaku._callbacks").attr(name);
  PyObject* result = nullptr;
  call_or_park([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

}  // namespace

bool Callback::operator()(const std::function<nb::tuple()>& arguments) const {
  const HeldGil gil;
  const Blocking blocking(is_in_pass || !gil.is_python_thread());
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return call_package("call", nb::make_tuple(key, arguments())).is(Py_True);
  } catch (const nb::python_error& error) {
    if (gil.is_python_thread()) throw;
    throw CallbackFailed{key, nb::cast<std::int64_t>(call_package("keep_error", nb::make_tuple(key, error.value())))};
  }
}

void Callback::edit(std::span<float> values, std::initializer_list<std::size_t> shape,
                    const std::function<nb::tuple(nb::handle)>& arguments) const {
  // The array shares the copy, which so outlasts both this call and whatever Python keeps.
  const auto copy = std::make_shared<std::vector<float>>(values.begin(), values.end());
  (*this)([&] {
    using Share = std::shared_ptr<std::vector<float>>;
    auto share = std::make_unique<Share>(copy);
    const nb::capsule owner(share.get(), [](void* held) noexcept { delete static_cast<Share*>(held); });
    return arguments(nb::cast(Array<float>((*share.release())->data(), shape, owner)));
  });
  std::copy(copy->begin(), copy->end(), values.begin());
}

Cancel poll(Callback cancel) {
  using Clock = std::chrono::steady_clock;
  cancel.is_in_pass = true;
  return [cancel, due = Clock::time_point()]() mutable {
    const Clock::time_point start = Clock::now();
    if (start < due) return false;
    if (cancel([] { return nb::tuple(); })) return true;
    const Clock::time_point end = Clock::now();
    due = end + std::min<Clock::duration>(500 * (end - start), std::chrono::milliseconds(100));
    return false;
  };
}

bool this_thread_blocks_engines() { return blocking_here > 0; }
bool any_thread_blocks_engines() { return blocking_anywhere > 0; }

}  // namespace chaku::python
