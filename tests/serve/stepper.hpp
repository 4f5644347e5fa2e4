#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "serve/requests.hpp"

namespace chaku::test {

inline double simulated_seconds = 0;

/// Makes the engine's choices a step at a time, with no thread and a simulated clock.
class Stepper {
 public:
  Stepper(LanguageModel llm, std::size_t memory, int chunk = 256, int places = 32)
      : Stepper(std::move(llm), {.cache_memory = memory, .chunk = chunk, .max_running = places}) {}
  Stepper(LanguageModel llm, const EngineOptions& options)
      : llm_(std::move(llm)),
        pool_(options.cache_memory),
        session_{.cache = options.cache, .chunk = options.chunk, .pool = &pool_},
        batcher_(llm_.model(), options, pool_, [] { return simulated_seconds; }) {}

  /// Submits copies together, with their seeds counting up. Returns the first one's index.
  int add(Request request, int copies = 1) {
    const auto first = static_cast<int>(channels_.size());
    detail::Batcher::Requests added;
    for (int copy = 0; copy < copies; ++copy, ++request.options.generation.sampling.seed) {
      const ReplyStreamOptions reading{.is_plain = !takes_conversations};
      channels_.push_back(
          added.emplace_back(llm_, request, std::get<Tokens>(request.prompt), session_, first, reading).channel());
    }
    batcher_.find_stored(added);
    batcher_.add(added);
    return first;
  }

  void step() {
    for (detail::ActiveRequest& done : batcher_.step()) done.channel()->close(done.finish());
  }

  void cancel(int index) { channels_[index]->is_cancelled = true; }

  bool is_done(int index) const { return channels_[index]->response.has_value(); }
  PromptProgress progress(int index) const { return channels_[index]->progress; }
  int tokens_of(int index) const {
    const auto& unread = channels_[index]->unread;
    return unread ? static_cast<int>(unread->scores.size()) : 0;
  }

  Response finish(int index) {
    while (!is_done(index)) step();
    return *channels_[index]->response;
  }

  int cached_tokens(const Tokens& prompt, const std::string& client = "") {
    Request request = sampling(prompt, 1);
    request.client = client;
    return finish(add(request)).usage.cached_tokens;
  }

  EngineStats stats() const {
    EngineStats stats;
    batcher_.report(stats);
    batcher_.report_store(stats);
    return stats;
  }

  bool takes_conversations = false;  ///< whether prompts get a conversation's checkpoints

 private:
  LanguageModel llm_;
  CachePool pool_;
  SessionOptions session_;
  detail::Batcher batcher_;
  std::vector<std::shared_ptr<detail::Channel>> channels_;
};

}  // namespace chaku::test
