#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "server/api.hpp"
#include "server/api_error.hpp"
#include "server/models/footprints.hpp"
#include "server/models/loaded_model.hpp"

namespace programs {

struct ModelStatus {
  std::string name;
  std::int64_t start_time = 0;
  int context = 0;
  bool is_loaded = false;
  int loads = 0;
  int waiting = 0;               ///< requests that it has yet to admit
  chaku::EngineStats stats{};    ///< its totals are over all the loads
  std::size_t cache_memory = 0;  ///< 0 unless it is loaded
};

/// The models that are served. One alone is always loaded, and has any name. Of several, a thread loads each when a
/// request needs it, and unloads idle ones to make room. Any thread may use it.
class Models {
 public:
  /// Runs the quick checks on each, and reads no weights.
  explicit Models(const std::vector<ServedFlags>& models);
  Models(const Models&) = delete;
  Models& operator=(const Models&) = delete;
  /// Cancels a load. No result of `acquire` may be left.
  ~Models();

  /// Loads the one model, or starts the thread for several.
  void start();

  /// The model of that name, or the first if there is no name. It stays loaded while the result lives. Until it is
  /// ready, this calls `on_wait` every 20 ms, which may throw to give up. Throws an `ApiError` if the name is unknown
  /// or the model cannot be loaded.
  std::shared_ptr<const Service> acquire(const std::optional<std::string>& name, const std::function<void()>& on_wait);

  /// Of each, in the order of the flags.
  std::vector<ModelStatus> statuses() const;
  /// The error for a name that is none of theirs.
  ApiError not_found() const;

 private:
  /// Counts the claims in the order of their arrival, from 1.
  using Ticket = std::uint64_t;

  struct Entry {
    std::string name;
    ServedFlags flags;
    Footprint footprint{};
    std::shared_ptr<const Service> service{};  ///< null unless it is loaded
    std::chrono::steady_clock::time_point last_used{};
    Ticket drains_for = 0;  ///< the claim that needs its memory, and for which it admits no more; 0 for none
    int loads = 0;
    chaku::EngineStats earlier{};  ///< the totals of the engines that it has had
  };

  /// A request's use of a model, from its arrival until its answer has gone.
  struct Claim {
    Entry* entry;
    Ticket ticket;
    bool is_admitted = false;
    std::optional<ApiError> refusal{};

    bool is_waiting() const { return !is_admitted && !refusal; }
  };

  using Lock = std::unique_lock<std::mutex>;

  Entry& entry_named(const std::optional<std::string>& name);
  void release(std::list<Claim>::iterator claim);
  void run_loader();

  // These need the lock.
  bool take_step(Lock& lock);
  bool make_room(const Claim& claim, std::size_t shortfall, Lock& lock);
  std::vector<Entry*> choose_victims(std::size_t shortfall);
  void load(Entry& entry, Lock& lock);
  void unload(const std::vector<Entry*>& victims, Lock& lock);
  void answer_claims(const Entry& entry, const std::optional<ApiError>& refusal = {});
  void stop_draining(Ticket ticket);
  bool has_admitted(const Entry& entry, Ticket before) const;
  bool is_busy(const Entry& entry) const;
  std::size_t capacity() const;

  const std::int64_t start_time_;
  const std::size_t memory_limit_;     // 0 for what is free
  std::optional<CheckedModel> alone_;  // if there is one model
  std::atomic<bool> is_stopping_ = false;
  std::thread loader_;

  mutable std::mutex mutex_;  // guards the rest, but for what the constructor sets in the entries
  std::vector<Entry> entries_;
  std::list<Claim> claims_;  // the oldest first
  Ticket last_ticket_ = 0;
  std::condition_variable has_work_;
  std::condition_variable has_answers_;
};

}  // namespace programs
