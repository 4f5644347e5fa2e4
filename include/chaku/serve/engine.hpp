#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/serve/batcher.hpp"
#include "chaku/serve/engine_options.hpp"
#include "chaku/serve/response_stream.hpp"

namespace chaku {

/// Serves many requests from one model, on a thread of its own. They share each step, reuse each other's prefixes, and
/// keep to one budget of memory. On a tuned back end each gets exactly the tokens that it would get alone. Any thread
/// may use it.
class Engine {
 public:
  explicit Engine(LanguageModel llm, const EngineOptions& options = {})
      : llm_(std::move(llm)),
        options_(settled(llm_.model(), options)),
        pool_(options.cache_memory),
        batcher_(llm_.model(), options_, pool_) {
    try {
      format_.emplace(llm_.tokenizer(), options.chat_format);
    } catch (const Error&) {
      if (!options.chat_format.empty()) throw;
      format_error_ = std::current_exception();  // a model with no template can still continue a text
    }
    try {
      thread_ = std::thread([this] { serve(); });
    } catch (const std::system_error& error) {
      detail::fail(ErrorCode::system_limit, "the engine's thread cannot start: ", error.what());
    }
  }
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Cancels the requests that are unfinished.
  ~Engine() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    has_work_.notify_one();
    thread_.join();
  }

  /// Queues a request, and returns at once. Throws `queue_full` beyond `max_requests`, `context_full` if the prompt
  /// does not fit, and whatever a chat or a generation would for a bad prompt or option.
  [[nodiscard]] ResponseStream submit(Request request) { return std::move(submit(std::move(request), 1).front()); }

  /// Queues `count` copies, or none, with their seeds counting up. They share the prompt's cache.
  [[nodiscard]] std::vector<ResponseStream> submit(Request request, int count) {
    detail::require(count >= 1 && count <= options_.max_requests, "the number of copies must be from 1 to ",
                    options_.max_requests, ", not ", count);
    detail::require_within("top_tokens", request.top_tokens, 0, most_top_tokens);
    {
      const std::lock_guard lock(mutex_);
      require_room(count);  // before the work of encoding, and again after it
    }
    const std::vector<Token> prompt = encode(request);
    if (std::holds_alternative<Conversation>(request.prompt) && !format_->stop_string().empty() &&
        !request.options.generation.ignore_end_tokens) {
      request.options.stop.push_back(format_->stop_string());
    }
    detail::Batcher::Requests copies;
    std::vector<ResponseStream> streams;
    for (int copy = 0; copy < count; ++copy, ++request.options.generation.sampling.seed) {
      const SessionOptions session{options_.cache, options_.context, options_.chunk, &pool_};
      streams.push_back(ResponseStream(copies.emplace_back(llm_, request, prompt, session).channel()));
    }
    {
      const std::lock_guard lock(mutex_);
      require_room(count);
      unfinished_ += count;
      arrivals_.splice(arrivals_.end(), copies);
    }
    has_work_.notify_one();
    return streams;
  }

  /// The tokens of a request's prompt. Throws as `submit` does if they do not fit.
  std::vector<Token> encode(const Request& request) const {
    std::vector<Token> prompt;
    if (const auto* text = std::get_if<std::string>(&request.prompt)) {
      check_text_size(text->size());
      prompt = llm_.tokenizer().encode(*text, {.eos = request.embed.has_value()});
    } else if (const auto* conversation = std::get_if<Conversation>(&request.prompt)) {
      std::size_t bytes = 0;
      for (const Message& message : conversation->messages) bytes += most_bytes_a_token + message.content.size();
      check_text_size(bytes);
      prompt = chat_format().encode(conversation->messages, conversation->options);
    } else {
      prompt = std::get<std::vector<Token>>(request.prompt);
    }
    detail::require(!prompt.empty(), "the prompt is empty: give at least one token");
    const bool generates = !request.embed && request.options.generation.max_tokens > 0;
    if (std::ssize(prompt) + (generates ? 1 : 0) > options_.context) {
      detail::fail(ErrorCode::context_full, "the prompt has ", prompt.size(), " tokens, and the context holds ",
                   options_.context, generates ? ", with the reply" : "");
    }
    return prompt;
  }

  /// They count a request as finished before its stream shows the end.
  EngineStats stats() const {
    const std::lock_guard lock(mutex_);
    EngineStats stats = stats_;
    stats.waiting = unfinished_ - stats.running;
    return stats;
  }

  const LanguageModel& llm() const { return llm_; }
  /// As given, but with `context` filled in.
  const EngineOptions& options() const { return options_; }
  /// Throws `unsupported` if the model has no chat template and the options name no format.
  const ChatFormat& chat_format() const {
    if (!format_) std::rethrow_exception(format_error_);
    return *format_;
  }

 private:
  static constexpr int most_top_tokens = 100;
  static constexpr std::size_t most_bytes_a_token = 32;

  static EngineOptions settled(const Model& model, EngineOptions options) {
    detail::require(options.max_running >= 1 && options.max_requests >= 1,
                    "max_running and max_requests must be at least 1");
    options.context = Session(model, {options.cache, options.context, options.chunk}).options().context;
    const std::size_t page = cache_bytes(model, 1, options.cache);
    detail::require(options.cache_memory >= page, "a cache memory of ", options.cache_memory,
                    " bytes is too small: one page of this model takes ", page);
    int fits = 1;  // the longest sequence that the memory holds at its peak, by bisection
    for (int too_long = options.context + 1; fits + 1 < too_long;) {
      const int middle = (fits + too_long) / 2;
      const std::size_t peak = peak_cache_bytes(model, middle, {.cache = options.cache, .chunk = options.chunk});
      (peak <= options.cache_memory ? fits : too_long) = middle;
    }
    options.context = fits;
    return options;
  }

  void require_room(int count) const {
    if (unfinished_ + count > options_.max_requests) {
      detail::fail(ErrorCode::queue_full, "the queue is full: it holds ", unfinished_, " of at most ",
                   options_.max_requests, " requests. Try again later");
    }
  }

  /// Encoding megabytes takes seconds, so this refuses what is plainly too long beforehand. Prose has 4 or 5 bytes to a
  /// token.
  void check_text_size(std::size_t bytes) const {
    if (bytes / most_bytes_a_token > static_cast<std::size_t>(options_.context)) {
      detail::fail(ErrorCode::context_full, "the prompt has more than the limit of ", most_bytes_a_token,
                   " bytes for each token, and the context holds ", options_.context);
    }
  }

  void serve() noexcept {
    while (take_arrivals()) deliver(batcher_.step());
    deliver(batcher_.stop_all(stopped_));
  }

  /// Waits until there is work. Returns false once the engine is to stop.
  bool take_arrivals() {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, [&] { return is_stopping_ || !arrivals_.empty() || !batcher_.is_idle(); });
    batcher_.add(arrivals_);
    return !is_stopping_;
  }

  /// A request is destroyed before its reader sees the end, so none of its callbacks outlives that.
  void deliver(detail::Batcher::Requests done) {
    {
      const std::lock_guard lock(mutex_);
      batcher_.report(stats_);
    }
    while (!done.empty()) {
      const auto channel = done.front().channel();
      Response response = done.front().finish();
      done.pop_front();
      {
        const std::lock_guard lock(mutex_);
        --unfinished_;
        ++stats_.finished;
        stats_.cancelled += response.stop_reason == StopReason::cancelled ? 1 : 0;
        stats_.failed += response.error ? 1 : 0;
      }
      channel->close(std::move(response));
    }
  }

  const LanguageModel llm_;
  const EngineOptions options_;
  const CachePool pool_;
  std::optional<ChatFormat> format_;
  std::exception_ptr format_error_;  // why there is none
  const std::exception_ptr stopped_ = std::make_exception_ptr(Error(ErrorCode::cancelled, "the engine has stopped"));
  detail::Batcher batcher_;  // only for the engine's thread

  mutable std::mutex mutex_;  // guards the next four
  detail::Batcher::Requests arrivals_;
  int unfinished_ = 0;
  EngineStats stats_;
  bool is_stopping_ = false;
  std::condition_variable has_work_;
  std::thread thread_;
};

}  // namespace chaku
