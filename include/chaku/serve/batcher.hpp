#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <exception>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "chaku/serve/active_request.hpp"
#include "chaku/serve/engine_options.hpp"
#include "chaku/serve/guess_memory.hpp"
#include "chaku/serve/prefix_store.hpp"
#include "chaku/serve/shares.hpp"
#include "chaku/serve/step_runner.hpp"
#include "chaku/session/memory.hpp"
#include "chaku/session/prefix_cache.hpp"

namespace chaku::detail {

/// Continuous batching: decides which requests each step serves. It runs on one thread.
///
/// Requests begin once their prompts' pages fit: first those whose `Shares` are least, and among those in order of
/// arrival. When memory runs out, the prefix cache and checkpoints give way first, and then a request with the
/// largest share is paused: its cache moves to the prefix cache, and it computes again whatever is evicted meanwhile.
/// The same happens to make room for one with a smaller share. No sequence is longer than the whole budget holds, so
/// the oldest always goes on.
///
/// A request whose prefix is in the `PrefixStore` begins in the same way, and sits out the steps until it is read.
class Batcher {
 public:
  /// Requests move between lists without allocating, and stay where they are in memory.
  using Requests = std::list<ActiveRequest>;

  Batcher(const Model& model, const EngineOptions& options, const CachePool& pool, Clock clock = steady_seconds)
      : pool_(pool),
        page_bytes_(page_bytes_of(model, options.cache)),
        records_bytes_(layers_with_pages(model, options.cache) * page_record_bytes),
        max_running_(options.max_running),
        store_(open_store(model, options)),
        guess_memory_(model, options),
        runner_(model, clock) {}

  /// Finds what the store has of new requests' prompts. Any thread may call it, so that no step waits for that.
  void find_stored(Requests& arrivals) const {
    const ActiveRequest* last = nullptr;
    for (ActiveRequest& request : arrivals) {
      if (request.is_reading()) continue;
      const Session& session = request.session();
      const bool is_copy = last != nullptr && last->client() == request.client() &&
                           std::ranges::equal(last->session().tokens(), session.tokens());
      request.set_stored_hit(is_copy ? last->stored_hit() : store_->find(request.client(), session));
      last = &request;
    }
  }

  void add(Requests& arrivals) noexcept { waiting_.splice(waiting_.end(), arrivals); }
  bool is_idle() const { return running_.empty() && waiting_.empty(); }

  /// Runs a step, and returns the requests that are done.
  Requests step() noexcept {
    try {
      for (Requests* requests : {&running_, &waiting_}) {
        for (ActiveRequest& request : *requests) request.poll_cancel();
        retire(*requests);
      }
      finish_loads();
      fit_running();
      admit();
      if (std::ranges::any_of(running_, [](const ActiveRequest& request) { return request.load() == nullptr; })) {
        run();
      } else if (!is_idle()) {  // all wait for the disk, but others may arrive
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      for (ActiveRequest& request : running_) {
        if (request.is_done()) continue;
        request.checkpoint_reply();
        request.save(*store_);
      }
      retire(running_);
      make_room(0);  // for the new entries of the prefix cache
    } catch (...) {  // the engine's own lists have found no memory
      return stop_all(std::current_exception());
    }
    return std::exchange(done_, {});
  }

  Requests stop_all(const std::exception_ptr& error) noexcept {
    for (Requests* requests : {&running_, &waiting_}) {
      for (ActiveRequest& request : *requests) request.stop(error);
      done_.splice(done_.end(), *requests);
    }
    return std::exchange(done_, {});
  }

  /// Fills in all but the counts of requests that wait or have ended.
  void report(EngineStats& stats) const {
    stats.running = static_cast<int>(running_.size());
    stats.cache_bytes = pool_.used() + prefixes_.bytes() + guess_memory_.kept_bytes();
    stats.pauses = totals_.pauses;
    stats.steps = totals_.steps;
    stats.prompt_tokens = totals_.prompt_tokens;
    stats.cached_tokens = totals_.cached_tokens;
    stats.new_tokens = totals_.new_tokens;
    stats.disk_read_tokens = totals_.disk_read_tokens;
  }
  /// Fills in the counts that change between steps too. Any thread may call it.
  void report_store(EngineStats& stats) const { store_->report(stats); }

 private:
  /// A request lets another compute what they share, or reads the disk, if that saves it this many tokens.
  static constexpr int worth_waiting_for = 2 * page_positions;
  /// What each page of each layer has on the heap, to count its owners and to free it: 3% of a small 4-bit page.
  static constexpr std::size_t page_record_bytes = 96;

  /// What a page more of positions takes. Where no state grows so early, what the first one takes stands in for it.
  static std::size_t page_bytes_of(const Model& model, CacheType type) {
    const std::size_t first = cache_bytes(model, page_positions, type);
    const std::size_t second = cache_bytes(model, 2 * page_positions, type) - first;
    return std::max<std::size_t>(1, second > 0 ? second : first);
  }

  static int layers_with_pages(const Model& model, CacheType type) {
    const SessionCache empty = impl_of(model).empty_cache(type);
    int count = 0;
    for (int layer = 0; layer < empty.layers(); ++layer) count += empty.kv_cache(layer) != nullptr ? 1 : 0;
    return count;
  }

  void retire(Requests& requests) {
    for (auto next = requests.begin(); next != requests.end();) {
      const auto request = next++;
      if (!request->is_done()) continue;
      request->save(*store_);
      request->give_up_cache(prefixes_);
      done_.splice(done_.end(), requests, request);
      if (&requests != &running_) continue;
      // Those with equal shares take turns: even with one slot, nobody waits for all of another's requests.
      move_to_back([&](const ActiveRequest& other) { return other.client() == request->client(); });
      move_to_back([&](const ActiveRequest& other) { return other.submission() == request->submission(); });
    }
  }

  void finish_loads() {
    for (auto next = running_.begin(); next != running_.end();) {
      const auto request = next++;
      if (request->load() == nullptr || !request->load()->is_done()) continue;
      if (const std::optional<int> positions = request->finish_load()) {
        totals_.disk_read_tokens += *positions;
        begin(*request);
      } else {
        waiting_.splice(waiting_.begin(), running_, request);
      }
    }
  }

  template <class Predicate>
  void move_to_back(const Predicate& moves) {
    Requests moved;
    for (auto next = waiting_.begin(); next != waiting_.end();) {
      const auto request = next++;
      if (moves(*request)) moved.splice(moved.end(), waiting_, request);
    }
    waiting_.splice(waiting_.end(), moved);
  }

  /// Evicts until the running requests' pending tokens fit, and `spare` bytes more. Returns false if they cannot.
  /// Unfinished requests keep their checkpoints of a priority above `highest`. What has yet to be written to the disk
  /// goes last, unless it `keeps_saves`, and not for a lone request whose pages fit, which goes on in any case.
  bool make_room(std::size_t spare, Priority highest = Priority::vital, bool keeps_saves = false) {
    const bool is_alone = spare == 0 && running_.size() <= 1;
    while (const std::size_t pages = pages_lacking(spare + own_bytes())) {
      if (evict(pages, highest)) continue;
      if (keeps_saves || (is_alone && page_memory() <= pool_.budget()) || !store_->drop_newest_save()) return false;
    }
    return true;
  }

  /// What the pages and states take once the running requests' pending tokens are computed.
  std::size_t page_memory() const {
    std::size_t bytes = pool_.used();
    for (const ActiveRequest& request : running_) bytes += request.bytes_wanted();
    return bytes;
  }

  /// What the requests and their drafters hold beside that.
  std::size_t own_bytes() const {
    std::size_t bytes = guess_memory_.kept_bytes();
    for (const Requests* requests : {&running_, &waiting_}) {
      for (const ActiveRequest& request : *requests) bytes += request.own_bytes();
    }
    return bytes;
  }

  /// By how many pages the budget falls short of the pages, the tables and `other` bytes.
  std::size_t pages_lacking(std::size_t other) const {
    const std::size_t pages = page_memory();
    const std::size_t tables = prefixes_.bytes() + store_->queued_bytes();
    const std::size_t wanted = pages + pages / page_bytes_ * records_bytes_ + tables + other;
    return ceil_div(wanted - std::min(wanted, pool_.budget()), page_bytes_);
  }

  /// An unfinished request's checkpoint goes after all that the prefix cache would drop before its newest entry's.
  bool evict(std::size_t pages, Priority highest) {
    for (const Priority priority : {Priority::history, Priority::likely, Priority::vital}) {
      if (prefixes_.evict(pages, priority)) return true;
      if (priority == Priority::vital && (guess_memory_.free_kept_cache() || stop_guessing())) return true;
      const auto frees_one = [&](ActiveRequest& one) { return one.free_checkpoint(std::min(priority, highest)); };
      if (std::any_of(waiting_.begin(), waiting_.end(), frees_one)) return true;  // the one that is being admitted
      if (std::any_of(running_.rbegin(), running_.rend(), frees_one)) return true;
    }
    return false;
  }

  void pause(Requests::iterator request) {
    request->give_up_cache(prefixes_);
    waiting_.splice(waiting_.begin(), running_, request);
    ++totals_.pauses;
  }

  /// Pauses requests until the others fit.
  void fit_running() {
    while (!make_room(0) && running_.size() > 1) pause(Shares(running_).largest());
  }

  bool has_free_slot() const { return std::ssize(running_) < max_running_; }

  void admit() {
    std::deque<Requests::iterator> queue;
    for (auto request = waiting_.begin(); request != waiting_.end(); ++request) queue.push_back(request);
    std::optional<Shares> shares;
    for (; !queue.empty(); queue.pop_front()) {
      if (!shares) {
        shares.emplace(running_);
        std::ranges::stable_sort(queue, {}, [&](Requests::iterator request) { return shares->of(*request); });
      }
      const auto request = queue.front();
      if (!has_free_slot() && shares->giving_way_to(*request) == running_.end()) continue;
      if (!take_prefix(*request)) continue;
      shares.reset();
      if (!make_way_for(*request)) {
        request->give_up_cache(prefixes_);
        return fit_running();  // it may have left a share in a page, which must now be copied
      }
      running_.splice(running_.end(), waiting_, request);
      request->load() != nullptr ? request->load()->start() : begin(*request);
    }
  }

  /// Gives a waiting request its longest prefix, from memory or the store. Returns false if it should wait.
  bool take_prefix(ActiveRequest& request) {
    const auto [prefix, shared] = longest_prefix(request.query());
    const StoredHit stored = request.stored_hit();
    const int at_hand = stored.length >= prefix.length + worth_waiting_for ? stored.length : prefix.length;
    if (wait_for_others(request.query(), prefix.length, at_hand)) return false;
    request.use_cache(prefix);
    if (at_hand > prefix.length) request.plan_load(*store_);
    // Two texts diverge here, as after a system prompt, so a third may well do the same.
    if (const int end = std::max(shared, stored.shared); end >= at_hand + worth_waiting_for) request.keep_hit(end);
    return true;
  }

  void begin(ActiveRequest& request) {
    runner_.enqueue(request);
    if (!request.begin()) return;
    guess_memory_.track(request.drafters_kept_cache());
    totals_.prompt_tokens += request.session().size();
    totals_.cached_tokens += request.session().computed();
  }

  /// Pauses requests with larger shares until a waiting one has a slot and fits. Returns false if that is not enough.
  bool make_way_for(const ActiveRequest& request) {
    stop_guessing();
    // It waits for saves that will soon free their memory. Otherwise a busy engine would never write anything.
    const bool waits = store_->will_finish_soon();
    // With no page to spare for each of the others, it would be paused again at once.
    while (!has_free_slot() ||
           !make_room(request.bytes_wanted() + running_.size() * page_bytes_, Priority::likely, waits)) {
      if (waits && has_free_slot()) return false;
      const auto other = Shares(running_).giving_way_to(request);
      if (other == running_.end()) return running_.empty();
      pause(other);
    }
    return true;
  }

  PrefixMatch longest_prefix(const PrefixQuery& query) const {
    PrefixMatch match = prefixes_.find(query);
    for (const ActiveRequest& other : running_) {
      query.offer(other.session().states(), std::min(other.hit_for(query), other.session().computed()), match);
    }
    return match;
  }

  /// Whether a running request is about to compute enough of a prompt to wait for. It is then asked to keep that.
  /// `at_hand` counts the store too, but what another is reading is better shared than read twice.
  bool wait_for_others(const PrefixQuery& query, int in_memory, int at_hand) {
    for (ActiveRequest& other : running_) {
      if (!other.is_worth_caching()) continue;
      const int shared = other.hit_for(query);
      const int otherwise = other.load() != nullptr ? in_memory : at_hand;
      if (shared < otherwise + worth_waiting_for || shared <= other.session().computed()) continue;
      other.keep_hit(shared);
      return true;
    }
    return false;
  }

  void run() {
    StepRunner::Batch streams;
    StepRunner::Batch prompts;
    for (ActiveRequest& request : running_) {
      if (request.load() == nullptr) (request.is_decoding() ? streams : prompts).push_back(&request);
    }
    if (prompts.empty()) {
      allow_guesses(streams);
    } else {  // the time that they would take is the prompts'
      stop_guessing();
    }
    const int tokens_before = new_tokens();
    runner_.run(streams, std::move(prompts), Shares(running_), [&] { return make_room(0); });
    for (const ActiveRequest& request : running_) {
      if (request.load() == nullptr) request.report_progress();
    }
    totals_.new_tokens += new_tokens() - tokens_before;
    ++totals_.steps;
  }

  int new_tokens() const {
    int tokens = 0;
    for (const ActiveRequest& request : running_) tokens += request.new_tokens();
    return tokens;
  }

  /// Guesses take only what is free or in the prefix cache, and they give it back before a request would wait or be
  /// paused. A draft model whose cache does not fit rests too.
  void allow_guesses(const StepRunner::Batch& streams) {
    const int each = guess_memory_.guesses_each(static_cast<int>(streams.size()));
    int most = 0;
    for (const ActiveRequest* request : streams) most = std::max(most, std::min(each, request->most_guesses()));
    for (; most > 0; most /= 2) {
      for (ActiveRequest* request : streams) request->allow_guesses(most);
      std::size_t pages = pages_lacking(own_bytes());
      while (pages > 0 && (prefixes_.evict(pages) || guess_memory_.free_kept_cache()))
        pages = pages_lacking(own_bytes());
      if (pages == 0) return;
    }
    if (!stop_guessing() || pages_lacking(own_bytes()) == 0) return;
    for (ActiveRequest* request : streams) request->generator().pause();
  }

  /// Frees the memory of the running requests' guesses. Returns false if none was allowed any.
  bool stop_guessing() {
    bool has_freed = false;
    for (ActiveRequest& request : running_) {
      has_freed = has_freed || request.allowed_guesses() > 0;
      request.allow_guesses(0);
    }
    return has_freed;
  }

  CachePool pool_;
  std::size_t page_bytes_;     // over all layers
  std::size_t records_bytes_;  // of those pages
  int max_running_;
  std::unique_ptr<PrefixStore> store_;  // outlives the requests, whose loads use it
  Requests waiting_;                    // in the order of their turns
  Requests running_;                    // in the order in which they began
  Requests done_;
  PrefixCache prefixes_;
  GuessMemory guess_memory_;
  StepRunner runner_;
  EngineStats totals_;
};

}  // namespace chaku::detail
