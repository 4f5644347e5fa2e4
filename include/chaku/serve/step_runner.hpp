#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "chaku/serve/active_request.hpp"
#include "chaku/serve/pacer.hpp"
#include "chaku/serve/shares.hpp"

namespace chaku::detail {

/// Runs the passes of the engine's steps: one that gives each stream a token, and then the prompts' own.
///
/// With no stream, a step takes a pass of prompts to its end. Beside streams, prompts have the time that the `Pacer`
/// allows, and so a pass lasts for several steps. Prompts that come meanwhile share a new one, and the passes take
/// turns, so a short prompt does not wait for a long one's.
class StepRunner {
 public:
  using Batch = std::vector<ActiveRequest*>;

  StepRunner(const Model& model, Clock clock) : clock_(clock), pacer_(model.config().shape.layers) {}

  /// Puts a request that has begun behind the prompts that are waiting for their turn.
  void enqueue(ActiveRequest& request) { request.prompt_pass = {.turn = ++turns_}; }

  /// `shares` say which prompts go first, if a pass cannot hold a token of each. There must be room for one pass of
  /// each request. `make_room` finds it for another, as after a checkpoint, or returns false.
  void run(const Batch& streams, Batch prompts, const Shares& shares, const std::function<bool()>& make_room) {
    const double start = clock_();
    generate(streams);
    if (prompts.empty()) return;
    if (streams.empty()) return compute(next_pass(prompts, shares, no_limit), no_limit, {});
    const double end_of_streams = clock_();
    // A pass that a cancel or an error has cut short says nothing of what one takes.
    if (std::ranges::none_of(streams, &ActiveRequest::is_done)) {
      pacer_.time_streams(static_cast<int>(streams.size()), end_of_streams - start);
    }
    const double deadline = end_of_streams + pacer_.prompt_seconds();
    do {
      run_until(deadline, prompts, shares);
      std::erase_if(prompts, [](const ActiveRequest* request) { return request->is_done() || request->is_decoding(); });
    } while (!prompts.empty() && clock_() < deadline && make_room());
    pacer_.time_prompts(clock_() - end_of_streams);
  }

 private:
  static constexpr int no_limit = std::numeric_limits<int>::max();

  /// Goes on with the pass whose turn it is, for at least a layer.
  void run_until(double deadline, const Batch& prompts, const Shares& shares) {
    Batch starting = prompts;
    std::erase_if(starting, [](const ActiveRequest* request) { return request->next_layer() > 0; });
    const int budget = pacer_.pass_tokens(work_of(starting));
    const Batch batch = next_pass(prompts, shares, budget);
    const Pacer::Work work = work_of(batch);
    const int computed_before = computed_by(batch);
    double slowest = batch.front()->next_layer() > 0 ? batch.front()->prompt_pass.slowest_layer : 0;
    double now = clock_();
    const Suspend is_time_up = [&] {
      const double before = std::exchange(now, clock_());
      slowest = std::max(slowest, now - before);
      return now >= deadline;
    };
    compute(batch, budget, is_time_up);
    is_time_up();
    for (ActiveRequest* request : batch) request->prompt_pass.slowest_layer = slowest;
    if (const int tokens = computed_by(batch) - computed_before; tokens > 0) pacer_.time_pass(work, tokens, slowest);
  }

  /// The prompt that has waited longest, with the others of its suspended pass, or else with those that have none.
  Batch next_pass(const Batch& prompts, const Shares& shares, int budget) {
    const auto turn_of = [](const ActiveRequest* request) { return request->prompt_pass.turn; };
    const ActiveRequest* const first = std::ranges::min(prompts, {}, turn_of);
    Batch batch = prompts;
    std::erase_if(batch, [&](const ActiveRequest* other) {
      return other->next_layer() != first->next_layer() ||
             (first->next_layer() > 0 && turn_of(other) != turn_of(first));
    });
    send_to_back(batch);
    budget = std::min(budget, first->session().options().chunk);
    if (first->next_layer() == 0 && std::ssize(batch) > budget) {
      std::ranges::stable_sort(batch, {}, [&](const ActiveRequest* request) { return shares.of(*request); });
      batch.resize(budget);
    }
    return batch;
  }

  void send_to_back(std::span<ActiveRequest* const> batch) {
    ++turns_;
    for (ActiveRequest* request : batch) request->prompt_pass.turn = turns_;
  }

  static Pacer::Work work_of(const Batch& prompts) {
    Pacer::Work work;
    for (const ActiveRequest* request : prompts) {
      work = {std::max(work.depth, request->session().computed()), work.scores || request->is_scoring()};
    }
    return work;
  }

  static int computed_by(const Batch& prompts) {
    int tokens = 0;
    for (const ActiveRequest* request : prompts) tokens += request->session().computed();
    return tokens;
  }

  /// If the whole pass fails, as when a user's layer throws, each runs alone to find whose fault that is.
  template <class Work>
  static void run_or_blame(std::span<ActiveRequest* const> batch, const Work& work) {
    try {
      work(batch);
    } catch (...) {
      if (batch.size() == 1) return batch.front()->stop(std::current_exception());
      for (ActiveRequest* request : batch) run_or_blame({&request, 1}, work);
    }
  }

  static void generate(std::span<ActiveRequest* const> streams) {
    run_or_blame(streams, [](std::span<ActiveRequest* const> batch) {
      std::vector<Generator*> generators;
      for (ActiveRequest* request : batch) generators.push_back(&request->generator());
      step_once(generators);
    });
  }

  /// A prompt that this completes gets its first token at once.
  void compute(const Batch& prompts, int budget, const Suspend& suspend) {
    run_or_blame(prompts, [&](std::span<ActiveRequest* const> batch) {
      send_to_back(batch);  // those that run alone after a failure must not meet again in that pass
      std::vector<StepRequest> steps;
      for (ActiveRequest* request : batch) steps.push_back(request->prompt_step());
      {
        Pass pass(batch.front()->session().model().runtime());
        run_step(pass, steps, {}, budget, suspend);
      }
      for (auto step = steps.begin(); ActiveRequest * request : batch) request->take_prompt_step(*step++);
    });
    for (ActiveRequest* request : prompts) {
      if (!request->is_done() && request->session().has_logits()) generate({&request, 1});
    }
  }

  Clock clock_;
  Pacer pacer_;
  std::uint64_t turns_ = 0;
};

}  // namespace chaku::detail
