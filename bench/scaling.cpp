// A simulation of many cores on one. A real step runs with a runtime of N threads, whose turns this one thread plays:
// it times each claim, and gives the next to the simulated thread that is free first. So the cuts, the claims and the
// stealing are the library's own. Memory bandwidth and traffic between cores are left out, but for a price on barriers.
#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <vector>

#include "fixtures.hpp"

namespace bench {
namespace {

/// An assumption: the time to call the threads, and then to hear from them all, between a server's chiplets.
constexpr double barrier_seconds = 2e-6;

class SimulatedCores {
 public:
  SimulatedCores(int threads, std::string_view backend)
      : runtime_({.threads = threads,
                  .backend = std::string(backend),
                  .parallel_for = [this](int tasks, const std::function<void(int)>&) { play_job(tasks); }}),
        pool_(chaku::Pass(runtime_).pool()) {}

  const chaku::Runtime& runtime() const { return runtime_; }

  struct Record {
    int barriers = 0;
    double serial = 0;    ///< seconds outside jobs
    double work = 0;      ///< seconds of all claims
    double parallel = 0;  ///< of each job, the seconds of the thread that ends last

    double critical_path() const { return serial + parallel + barriers * barrier_seconds; }
  };

  Record record(const std::function<void()>& step) {
    record_ = {};
    const double seconds = seconds_of(step);
    record_.serial += seconds;
    return record_;
  }

 private:
  /// An interrupt would land on one simulated thread and hold up the job. So a claim is charged the least that it has
  /// ever taken, and the job's length is then scaled up to the time that all its claims took in fact.
  void play_job(int threads) {
    record_.serial -= seconds_of([&] {
      std::vector<double> clocks(threads);
      double taken = 0;
      for (chaku::detail::WorkRanges::Range range{0, 1}; range.size() > 0;) {
        const auto next = std::min_element(clocks.begin(), clocks.end());
        const auto thread = static_cast<int>(next - clocks.begin());
        const double seconds = seconds_of([&] { range = pool_.take_turn(thread); });
        double& least = least_.try_emplace({record_.barriers, thread, range.first, range.last}, seconds).first->second;
        *next += least = std::min(least, seconds);
        taken += seconds;
      }
      record_.parallel +=
          *std::max_element(clocks.begin(), clocks.end()) * taken / std::reduce(clocks.begin(), clocks.end());
      record_.work += taken;
      ++record_.barriers;
    });
  }

  chaku::Runtime runtime_;
  chaku::detail::ThreadPool& pool_;
  Record record_;
  std::map<std::array<int, 4>, double> least_;  // by job, thread and items
};

/// A step of `tokens` tokens after `positions`. The efficiency is the recorded work, serial and shared, over `threads`
/// times the critical path. The speed-up is over a real run on one thread, taken in turns. It is the harsher figure, as
/// it also charges what each thread repeats, and the misses of many threads' memory in this one core's caches.
void scaling(benchmark::State& state, const Settings& settings, const Variant& variant, std::string_view backend,
             int positions, int tokens, int threads) {
  SimulatedCores cores(threads, backend);
  const chaku::Runtime one({.threads = 1, .backend = std::string(backend)});
  chaku::Session alone = session_at(model_for(settings, variant, one), settings.cache, positions);
  chaku::Session shared = session_at(model_for(settings, variant, cores.runtime()), settings.cache, positions);
  const std::vector<chaku::Token> ids = some_ids(alone.model(), tokens);
  const auto step = [&](chaku::Session& session) {
    session.rewind(positions);
    session.prefill(ids);
  };
  cores.record([&] { step(shared); });  // for the scratch memory
  step(alone);
  std::vector<double> efficiencies;
  std::vector<double> speed_ups;
  SimulatedCores::Record record;
  while (state.KeepRunning()) {
    record = cores.record([&] { step(shared); });
    efficiencies.push_back((record.serial + record.work) / threads / record.critical_path());
    speed_ups.push_back(seconds_of([&] { step(alone); }) / record.critical_path());
  }
  state.counters["efficiency"] = median(efficiencies);
  state.counters["speed_up"] = median(speed_ups);
  state.counters["barriers"] = record.barriers;
  state.counters["critical_ms"] = 1e3 * record.critical_path();
  state.counters["serial_ms"] = 1e3 * record.serial;
}

}  // namespace

void register_scaling(const Settings& settings, std::string_view backend) {
  for (const Variant& variant : variants_of(settings)) {
    for (const auto& [positions, tokens] : {std::pair{257, 1}, {4097, 1}, {0, settings.tokens}}) {
      for (const int threads : {8, 16, 32, 64}) {
        add(chaku::detail::concat("simulated/", variant.name, '/', backend, '/', positions, '/', tokens, '/', threads),
            [=, at = positions, count = tokens](benchmark::State& state) {
              scaling(state, settings, variant, backend, at, count, threads);
            });
      }
    }
  }
}

}  // namespace bench
