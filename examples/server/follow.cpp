#include "server/follow.hpp"

#include <chrono>
#include <list>
#include <optional>
#include <vector>

#include "server/api_error.hpp"

namespace programs {
namespace {

/// What fails once a request has been accepted is the server's fault.
std::optional<chaku::Update> next_update(chaku::ResponseStream& stream) try {
  return stream.next();
} catch (const std::exception& error) {
  throw ApiError(500, error.what());
}

/// With the names of llama.cpp's server, which some clients know.
Json describe_progress(const chaku::PromptProgress& progress, std::chrono::steady_clock::duration time) {
  if (progress.computed == progress.total) return Json::object();
  return {{"prompt_progress",
           {{"total", progress.total},
            {"cache", progress.cached},
            {"processed", progress.computed},
            {"time_ms", std::chrono::duration_cast<std::chrono::milliseconds>(time).count()}}}};
}

}  // namespace

void follow_streams(std::span<chaku::ResponseStream> streams, int n, const Call& call, const VisitUpdate& visit,
                    const ShowLife& show_life) {
  const auto start = std::chrono::steady_clock::now();
  std::list<std::size_t> open;
  for (std::size_t index = 0; index < streams.size(); ++index) open.push_back(index);
  std::vector<bool> has_given(streams.size());
  while (!open.empty()) {
    const chaku::ResponseStream& first = streams[open.front()];
    if (show_life && call.is_silent()) {
      show_life(open.front(), describe_progress(first.progress(), std::chrono::steady_clock::now() - start));
    }
    first.wait_for(std::chrono::milliseconds(20));  // the others mostly move in the same steps
    call.require_client();
    open.remove_if([&](std::size_t index) {
      if ((index % n != 0 && !has_given[index - index % n]) || !streams[index].wait_for({})) return false;
      has_given[index] = true;
      const std::optional<chaku::Update> update = next_update(streams[index]);
      if (visit) visit(index, update ? &*update : nullptr);
      return !update;
    });
  }
}

}  // namespace programs
