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

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds longest_interval(100);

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

nb::object call_python(nb::handle function, const nb::tuple& arguments) {
  PyObject* result = nullptr;
  call_or_park([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

void run_signal_handlers() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

nb::handle living_callbacks() {
  static const nb::handle table = nb::dict().release();
  return table;
}

bool Callback::operator()(const std::function<nb::tuple()>& arguments) const {
  const HeldGil gil;
  const Blocking blocking(is_in_pass || !gil.is_python_thread());
  const nb::handle reference = PyDict_GetItem(living_callbacks().ptr(), nb::int_(key).ptr());
  const nb::object callback = reference.is_valid() ? reference() : nb::none();
  if (callback.is_none()) throw Error(ErrorCode::cancelled, "nothing is left that could read this request");
  try {
    run_signal_handlers();
    return call_python(callback.attr("function"), arguments()).is(Py_True);
  } catch (const nb::python_error& error) {
    if (gil.is_python_thread()) throw;
    const nb::object number = call_python(callback.attr("keep_error"), nb::make_tuple(error.value()));
    throw CallbackFailed{key, nb::cast<std::int64_t>(number)};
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
  cancel.is_in_pass = true;
  return [cancel, due = Clock::time_point()]() mutable {
    const Clock::time_point start = Clock::now();
    if (start < due) return false;
    if (cancel([] { return nb::tuple(); })) return true;
    const Clock::time_point end = Clock::now();
    due = end + std::min<Clock::duration>(500 * (end - start), longest_interval);
    return false;
  };
}

Cancel poll_signals() {
  return [due = Clock::now() + longest_interval]() mutable {
    if (Clock::now() < due) return false;
    const HeldGil gil;
    const Blocking blocking(true);
    run_signal_handlers();
    due = Clock::now() + longest_interval;
    return false;
  };
}

bool this_thread_blocks_engines() { return blocking_here > 0; }
bool any_thread_blocks_engines() { return blocking_anywhere > 0; }

}  // namespace chaku::python
