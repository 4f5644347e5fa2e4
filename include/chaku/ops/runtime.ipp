#pragma once

#include <cstdlib>

#include "chaku/base/handle.hpp"
#include "chaku/kernels/tables.hpp"
#include "chaku/ops/runtime.hpp"
#include "chaku/os/cpu_count.hpp"

namespace chaku {
namespace detail {

inline constexpr int max_threads = 1024;

[[gnu::cold]] CHAKU_INLINE Kernels choose_backend(const std::vector<Kernels>& backends, std::string_view name) {
  const char* const forced = name.empty() ? std::getenv("CHAKU_BACKEND") : nullptr;
  if (forced != nullptr) name = forced;
  std::string names;
  for (const Kernels& kernels : backends) {
    if (name.empty() || name == kernels.name)
      return kernels.request == nullptr || kernels.request() ? kernels : choose_backend(backends, kernels.fallback);
    names += concat(names.empty() ? "" : ", ", kernels.name);
  }
  fail(ErrorCode::bad_argument, forced != nullptr ? "CHAKU_BACKEND: " : "", "there is no back end \"", name,
       "\" on this CPU, which runs ", names);
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE Runtime::Runtime(const RuntimeOptions& options) : state_(detail::make_handle<State>()) {
  detail::require(options.threads >= 0 && options.threads <= detail::max_threads, "threads must be from 1 to ",
                  detail::max_threads, ", or 0 for the default, not ", options.threads);
  state_->kernels = detail::choose_backend(detail::available_backends(), options.backend);
  state_->threads = options.threads > 0 ? options.threads : detail::usable_cores();
  state_->host = options.parallel_for;
  workspace();  // starts the threads, so that a refusal shows here
}

CHAKU_INLINE std::vector<std::string_view> Runtime::backends() {
  std::vector<std::string_view> names;
  for (const detail::Kernels& kernels : detail::available_backends()) names.push_back(kernels.name);
  return names;
}

CHAKU_INLINE detail::Workspace& Runtime::workspace() const {
  return state_->workspace.get(state_->threads, state_->host);
}

}  // namespace chaku
