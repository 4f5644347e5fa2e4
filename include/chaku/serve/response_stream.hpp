#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>

#include "chaku/serve/request.hpp"

namespace chaku {
namespace detail {

/// Carries one request's results from the engine's thread to its reader. What is unread piles up in one `Update`, so
/// the engine never waits for a reader.
struct Channel {
  /// The `end` is left to `ResponseStream::next`, as a reader must not see it before the engine has freed the request.
  void send(const ReplyPiece& more, std::span<const ScoredToken> scores = {},
            std::span<const ScoredToken> prompt_scores = {}) {
    const auto is_end = [](const ReplyEvent& event) { return event.kind == ReplyEvent::Kind::end; };
    if (more.text.empty() && std::all_of(more.events.begin(), more.events.end(), is_end) && scores.empty() &&
        prompt_scores.empty())
      return;
    {
      const std::lock_guard lock(mutex);
      Update& all = unread ? *unread : unread.emplace();
      all.text += more.text;
      for (const ReplyEvent& event : more.events) {
        if (!is_end(event)) all.add(event);
      }
      all.scores.insert(all.scores.end(), scores.begin(), scores.end());
      all.prompt_scores.insert(all.prompt_scores.end(), prompt_scores.begin(), prompt_scores.end());
    }
    changed.notify_all();
  }

  void report(const PromptProgress& now) {
    const std::lock_guard lock(mutex);
    progress = now;
  }

  void close(Response last) noexcept {
    {
      const std::lock_guard lock(mutex);
      response = std::move(last);
    }
    changed.notify_all();
  }

  std::atomic<bool> is_cancelled = false;
  std::mutex mutex;
  std::condition_variable changed;
  PromptProgress progress;
  std::optional<Update> unread;
  std::optional<Response> response;  // set at the end
  bool has_shown_end = false;
};

}  // namespace detail

/// The reading end of a request. Any thread may use it, and it may outlive its engine. Destroying it cancels the
/// request.
class ResponseStream {
 public:
  ResponseStream(ResponseStream&&) noexcept = default;
  ResponseStream& operator=(ResponseStream other) noexcept {
    std::swap(channel_, other.channel_);
    return *this;
  }
  ~ResponseStream() { cancel(); }

  /// Waits for more, and gives all that has come since the last call. After the `end` event it gives nothing. A request
  /// that fails has no such event: this throws its error.
  std::optional<Update> next() {
    std::unique_lock lock(channel().mutex);
    channel_->changed.wait(lock, [&] { return is_ready(); });
    std::optional<Update>& unread = channel_->unread;
    if (const auto& response = channel_->response; response && !response->error && !channel_->has_shown_end) {
      (unread ? *unread : unread.emplace()).add({.kind = ReplyEvent::Kind::end, .stop_reason = response->stop_reason});
      channel_->has_shown_end = true;
    }
    if (!unread) throw_if_failed();
    return std::exchange(unread, std::nullopt);
  }

  /// Waits at most this long, and returns whether `next` would now return at once.
  bool wait_for(std::chrono::milliseconds time) const {
    std::unique_lock lock(channel().mutex);
    return time.count() <= 0 ? is_ready() : channel_->changed.wait_for(lock, time, [&] { return is_ready(); });
  }

  /// As of the last step. It does not wait.
  PromptProgress progress() const {
    const std::lock_guard lock(channel().mutex);
    return channel_->progress;
  }

  /// Waits for the end, and gives the whole, whatever has been read. Throws the request's error.
  Response get() const {
    std::unique_lock lock(channel().mutex);
    channel_->changed.wait(lock, [&] { return channel_->response.has_value(); });
    throw_if_failed();
    return *channel_->response;
  }

  /// Ends the request by the next step, with `StopReason::cancelled` and the tokens that it has.
  void cancel() const noexcept {
    if (channel_) channel_->is_cancelled = true;
  }

 private:
  friend class Engine;

  explicit ResponseStream(std::shared_ptr<detail::Channel> channel) : channel_(std::move(channel)) {}

  detail::Channel& channel() const {
    detail::require(channel_ != nullptr, "this stream has been moved from");
    return *channel_;
  }
  bool is_ready() const { return channel_->unread || channel_->response; }
  void throw_if_failed() const {
    if (channel_->response->error) std::rethrow_exception(channel_->response->error);
  }

  std::shared_ptr<detail::Channel> channel_;
};

}  // namespace chaku
