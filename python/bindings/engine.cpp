// Engines and their streams. Nothing here waits for long: engine.py does that, in steps between which Ctrl-C works.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "bindings.hpp"

namespace chaku::python {
namespace {

/// An `Engine` that is destroyed on a thread of its own. Its destructor waits for the engine's thread, and Python may
/// drop the last reference anywhere: on that very thread, or in a hook that it is waiting for.
class EngineHandle {
 public:
  EngineHandle(const LanguageModel& llm, const EngineOptions& options)
      : engine_(new Engine(llm, options), Stop{has_stopped_}) {}

  /// A call that works without the GIL holds the result, as another thread may close the engine meanwhile.
  std::shared_ptr<Engine> engine() const {
    if (!engine_) throw std::runtime_error("this engine is closed");
    return engine_;
  }

  /// The destructor alone would let the pass in hand finish, which may be a long prompt's.
  Cancel cancel_on_close(Cancel own) const {
    return [is_closed = is_closed_, own = std::move(own)] { return *is_closed || (own && own()); };
  }

  void close() {
    *is_closed_ = true;
    engine_.reset();
  }
  bool has_stopped() const { return *has_stopped_; }

 private:
  struct Stop {
    std::shared_ptr<std::atomic<bool>> has_stopped;
    pid_t process = ::getpid();

    void operator()(Engine* engine) const {
      try {
        if (::getpid() == process) return std::thread(destroy, engine, has_stopped).detach();
      } catch (const std::system_error&) {  // with no thread to be had, a leak is better than a deadlock
      }
      *has_stopped = true;  // a forked child lacks the thread that the destructor would wait for
    }
  };

  static void destroy(Engine* engine, const std::shared_ptr<std::atomic<bool>>& has_stopped) {
    delete engine;
    *has_stopped = true;
  }

  std::shared_ptr<std::atomic<bool>> is_closed_ = std::make_shared<std::atomic<bool>>(false);
  std::shared_ptr<std::atomic<bool>> has_stopped_ = std::make_shared<std::atomic<bool>>(false);
  std::shared_ptr<Engine> engine_;
};

EngineHandle make_engine(const LanguageModel& llm, const nb::kwargs& keywords) {
  const EngineOptions options = read_engine_options(Arguments(keywords));
  return without_gil([&] { return EngineHandle(llm, options); });
}

ResponseStream submit(const EngineHandle& handle, const nb::kwargs& keywords) {
  Request request = read_request(Arguments(keywords));
  request.options.generation.cancel = handle.cancel_on_close(request.options.generation.cancel);
  return without_gil([&, engine = handle.engine()] { return engine->submit(std::move(request)); });
}

/// Appends what has come to `updates`, and returns whether the request has ended. It keeps the GIL, so that two readers
/// cannot both find one update ready, and Ctrl-C cannot lose one.
bool read_into(ResponseStream& stream, const nb::object& updates) {
  while (stream.wait_for({})) {
    std::optional<Update> update;
    try {
      update = stream.next();
    } catch (...) {  // `get` throws it again
    }
    if (!update) return true;
    updates.attr("append")(fields_of(*update));
  }
  return false;
}

/// Once the request has ended: where _callbacks.py keeps the exception, if a callback's ended it.
std::optional<std::pair<std::int64_t, std::int64_t>> callback_error(ResponseStream& stream) {
  try {
    stream.next();
  } catch (const CallbackFailed& failure) {
    return std::pair(failure.key, failure.error);
  } catch (...) {  // `get` throws it again
  }
  return std::nullopt;
}

}  // namespace

void bind_engine(nb::module_& module) {
  nb::class_<ResponseStream>(module, "ResponseStream")
      .def("wait_for",
           [](const ResponseStream& stream, int milliseconds) {
             without_gil([&] { stream.wait_for(std::chrono::milliseconds(milliseconds)); });
           })
      .def("read_into", read_into)
      .def("callback_error", callback_error)
      .def("get", [](const ResponseStream& stream) { return fields_of(stream.get()); })
      .def("progress",
           [](const ResponseStream& stream) {
             const PromptProgress progress = stream.progress();
             return std::vector{progress.total, progress.cached, progress.computed};
           })
      .def("cancel", [](const ResponseStream& stream) { stream.cancel(); });

  nb::class_<EngineHandle>(module, "Engine")
      .def_static("make", make_engine)
      .def("submit", submit)
      .def("stats",
           [](const EngineHandle& handle) {
             return fields_of(without_gil([engine = handle.engine()] { return engine->stats(); }));
           })
      .def("context", [](const EngineHandle& handle) { return handle.engine()->options().context; })
      .def("cache_memory", [](const EngineHandle& handle) { return handle.engine()->options().cache_memory; })
      .def("close", &EngineHandle::close)
      .def("has_stopped", &EngineHandle::has_stopped);

  module.def("this_thread_blocks_engines", this_thread_blocks_engines);
  module.def("any_thread_blocks_engines", any_thread_blocks_engines);
  module.def("begin_exit", [] { is_exiting = true; });
}

}  // namespace chaku::python
