#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/chat/text_size.hpp"
#include "chaku/os/free_memory.hpp"
#include "chaku/serve/batcher.hpp"
#include "chaku/serve/cache_budget.hpp"
#include "chaku/serve/disk_cache.hpp"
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
        full_context_(Session(llm_.model(), {options.cache, options.context, options.chunk, {}, options.checkpoints})
                          .options()
                          .context),
        options_(settled(options)),
        pool_(options_.cache_memory),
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

  /// Cancels the requests that are unfinished, and finishes its writes to a `cache_dir`.
  ~Engine() {
    {
      const std::lock_guard lock(mutex_);
      is_stopping_ = true;
    }
    has_work_.notify_one();
    thread_.join();
  }

  /// Queues a request, and returns at once. Throws `context_full` if the prompt does not fit, and whatever a chat or a
  /// generation would for a bad prompt or option. Throws `queue_full` beyond `max_requests`; but so that no client can
  /// shut out the others, one that has nothing unfinished may go to twice that.
  [[nodiscard]] ResponseStream submit(Request request) { return std::move(submit(std::move(request), 1).front()); }

  /// Queues `count` copies, or none, with their seeds counting up. They share the prompt's cache, and like the requests
  /// of `submit_all` they have one share of the slots between them.
  [[nodiscard]] std::vector<ResponseStream> submit(Request request, int count) {
    check_room(request.client, count);
    prepare_embedding(request);
    const std::vector<Token> prompt = encode(request);
    detail::Batcher::Requests copies;
    const std::uint64_t submission = submissions_++;
    for (int copy = 0; copy < count; ++copy, ++request.options.generation.sampling.seed) {
      add_request(copies, request, prompt, submission);
    }
    return enqueue(copies);
  }

  /// Queues all these requests of one client, or none. They have one share of that client's slots between them, so
  /// its other requests do not wait for them all.
  [[nodiscard]] std::vector<ResponseStream> submit_all(std::vector<Request> requests) {
    if (requests.empty()) return {};
    check_room(requests.front().client, static_cast<int>(requests.size()));
    detail::Batcher::Requests all;
    const std::uint64_t submission = submissions_++;
    for (Request& request : requests) {
      detail::require(request.client == requests.front().client,
                      "requests that are submitted together have one client");
      prepare_embedding(request);
      add_request(all, request, encode(request), submission);
    }
    return enqueue(all);
  }

  /// The tokens of a request's prompt. Throws as `submit` does if they do not fit.
  std::vector<Token> encode(const Request& request) const {
    std::vector<Token> prompt;
    if (const auto* text = std::get_if<std::string>(&request.prompt)) {
      check_text_size(text->size());
      prompt = request.embed ? llm_.embed_input(*text, *request.embed).tokens
                             : llm_.tokenizer().encode(*text, {.special = request.special, .eos = false});
    } else if (const auto* conversation = std::get_if<Conversation>(&request.prompt)) {
      check_text_size(*conversation);
      prompt = chat_format().encode(conversation->messages, conversation->options, request.end);
    } else {
      prompt = std::get<std::vector<Token>>(request.prompt);
    }
    detail::require(!prompt.empty(), "the prompt is empty: give at least one token");
    const bool generates = !request.embed && request.options.generation.max_tokens > 0;
    if (std::ssize(prompt) + (generates ? 1 : 0) > options_.context) {
      detail::fail(ErrorCode::context_full, "the prompt has ", prompt.size(), " tokens, and the context holds ",
                   options_.context, generates ? ", with the reply" : "", why_context_is_cut());
    }
    return prompt;
  }

  /// Turns a text to embed into its tokens, with the model's prompt, and the options that go with those. Any other
  /// request stays as it is.
  void prepare_embedding(Request& request) const {
    const auto* const text = std::get_if<std::string>(&request.prompt);
    if (text == nullptr || !request.embed) return;
    check_text_size(text->size());
    EmbedInput input = llm_.embed_input(*text, *request.embed);
    request.prompt = std::move(input.tokens);
    request.embed = std::move(input.options);
  }

  /// Encoding megabytes takes seconds, so this throws `context_full` for a text that is plainly too long.
  void check_text_size(std::size_t bytes) const {
    detail::check_text_size(bytes, options_.context, why_context_is_cut());
  }
  void check_text_size(const Conversation& conversation) const {
    const auto& [messages, options] = conversation;
    check_text_size(messages.size() * detail::most_bytes_a_token + prompt_bytes(messages, options));
  }

  /// They count a request as finished before its stream shows the end.
  EngineStats stats() const {
    std::unique_lock lock(mutex_);
    EngineStats stats = stats_;
    stats.waiting = unfinished_ - stats.running;
    lock.unlock();
    batcher_.report_store(stats);
    return stats;
  }

  const LanguageModel& llm() const { return llm_; }
  /// As given, but with `cache_memory` and `context` filled in.
  const EngineOptions& options() const { return options_; }
  /// Throws `unsupported` if the model has no chat template and the options name no format.
  const ChatFormat& chat_format() const {
    if (!format_) std::rethrow_exception(format_error_);
    return *format_;
  }

 private:
  static constexpr int most_top_tokens = 100;

  EngineOptions settled(EngineOptions options) const {
    detail::require(options.max_running >= 1 && options.max_requests >= 1,
                    "max_running and max_requests must be at least 1");
    const Model& model = llm_.model();
    const auto peak = [&](int length) {
      return peak_cache_bytes(model, length, {.cache = options.cache, .chunk = options.chunk});
    };
    const CacheBudget budget = plan_cache_budget(peak, full_context_, options.cache_memory, free_memory());
    detail::require(budget.context > 0, "a cache memory of ", budget.bytes,
                    " bytes is too small: one page of this model takes ", peak(1));
    options.cache_memory = budget.bytes;
    options.context = budget.context;
    return options;
  }

  std::string why_context_is_cut() const {
    if (options_.context == full_context_) return "";
    return detail::concat(". No more fit in a cache memory of ", options_.cache_memory, " bytes: for up to ",
                          full_context_, ", raise --cache-memory or EngineOptions::cache_memory");
  }

  /// Before the work of encoding; `enqueue` looks again after it.
  void check_room(const std::string& client, int count) const {
    detail::require(count >= 1 && count <= options_.max_requests, "the number of copies must be from 1 to ",
                    options_.max_requests, ", not ", count);
    const std::lock_guard lock(mutex_);
    require_room(client, count);
  }

  void require_room(const std::string& client, int count) const {
    const std::int64_t limit = std::int64_t{options_.max_requests} * (unfinished_of_.contains(client) ? 1 : 2);
    if (unfinished_ + std::int64_t{count} > limit) {
      detail::fail(ErrorCode::queue_full, "the queue is full: it holds ", unfinished_, " of at most ",
                   options_.max_requests, " requests. Try again later");
    }
  }

  void add_request(detail::Batcher::Requests& requests, const Request& request, std::span<const Token> prompt,
                   std::uint64_t submission) const {
    detail::require_within("top_tokens", request.top_tokens, 0, most_top_tokens);
    const SessionOptions session{options_.cache, options_.context, options_.chunk, &pool_, options_.checkpoints};
    ReplyStreamOptions reading{.is_plain = true};
    detail::Landmarks landmarks;
    if (const auto* conversation = std::get_if<Conversation>(&request.prompt);
        conversation != nullptr && !request.embed) {
      reading = chat_format().reply_options(conversation->messages, conversation->options, request.end);
      landmarks = detail::find_landmarks(llm_, chat_format(), conversation->messages, conversation->options, prompt);
    }
    requests.emplace_back(llm_, request, prompt, session, submission, reading, landmarks);
  }

  std::vector<ResponseStream> enqueue(detail::Batcher::Requests& requests) {
    batcher_.find_stored(requests);
    std::vector<ResponseStream> streams;
    for (const detail::ActiveRequest& request : requests) streams.push_back(ResponseStream(request.channel()));
    const auto count = static_cast<int>(requests.size());
    {
      const std::lock_guard lock(mutex_);
      require_room(requests.front().client(), count);
      unfinished_of_[requests.front().client()] += count;
      unfinished_ += count;
      arrivals_.splice(arrivals_.end(), requests);
    }
    has_work_.notify_one();
    return streams;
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
      {
        const std::lock_guard lock(mutex_);
        const auto own = unfinished_of_.find(done.front().client());
        if (--own->second == 0) unfinished_of_.erase(own);
        --unfinished_;
        ++stats_.finished;
        stats_.cancelled += response.stop_reason == StopReason::cancelled ? 1 : 0;
        stats_.failed += response.error ? 1 : 0;
      }
      done.pop_front();
      channel->close(std::move(response));
    }
  }

  const LanguageModel llm_;
  const int full_context_;  // before it is cut to fit the memory
  const EngineOptions options_;
  const CachePool pool_;
  std::optional<ChatFormat> format_;
  std::exception_ptr format_error_;  // why there is none
  const std::exception_ptr stopped_ = std::make_exception_ptr(Error(ErrorCode::cancelled, "the engine has stopped"));
  detail::Batcher batcher_;  // only for the engine's thread, unless a function says otherwise
  std::atomic<std::uint64_t> submissions_ = 0;

  mutable std::mutex mutex_;  // guards the next five
  detail::Batcher::Requests arrivals_;
  int unfinished_ = 0;
  std::map<std::string, int> unfinished_of_;  // each client that has any
  EngineStats stats_;
  bool is_stopping_ = false;
  std::condition_variable has_work_;
  std::thread thread_;
};

}  // namespace chaku
