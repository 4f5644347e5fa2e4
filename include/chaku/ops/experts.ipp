#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include "chaku/ops/choose_routes.hpp"
#include "chaku/ops/experts.hpp"
#include "chaku/ops/product_observer.hpp"
#include "chaku/ops/region_multiplier.hpp"
#include "chaku/ops/tiling.hpp"

// A mixture of experts as a grouped GEMM. Each token is routed to some experts, and the routes are sorted by expert, so
// that an expert's weights are read once for all its tokens. A token's sum has one order, whatever else is in the
// batch.
namespace chaku::detail {

/// One job for all the experts that have tokens: the gate and up products, or else the down product. An item is a strip
/// of one expert's matrix by a run of its tokens.
class ExpertsJob {
 public:
  enum class Stage { gate_and_up, down };

  /// Expert `e` has the rows from `starts[e]` to `starts[e + 1]` of the job's output.
  ExpertsJob(Pass& pass, Stage stage, std::span<const Expert> experts, std::span<const int> starts)
      : pass_(pass),
        stage_(stage),
        strips_((stage == Stage::down ? experts.front().down : experts.front().gate)->weights.strips()),
        runs_(pass, experts.size() + starts.back() / longest_run),
        memory_(pass.thread_memory()),
        prepared_(pass, pass.threads()) {
    for (int thread = 0; thread < pass.threads(); ++thread) prepared_.push_back(-1);
    std::size_t bytes = 0;
    for (int index = 0; index < std::ssize(experts); ++index) {
      const std::array all{experts[index].gate, experts[index].up, experts[index].down};
      const std::span<const Affine* const> affines =
          stage == Stage::down ? std::span(all).last(1) : std::span(all).first(2);
      for (int first = starts[index]; first < starts[index + 1]; first += longest_run) {
        const int tokens = std::min(longest_run, starts[index + 1] - first);
        const int panels = std::min(widest_region(pass.kernels().tuning, tokens), strips_ * strip_panels);
        runs_.push_back({{pass.kernels(), affines, tokens, panels}, experts[index].unit, first, tokens, panels});
        bytes = std::max(bytes, runs_[runs_.size() - 1].multiplier.bytes());
      }
    }
    memory_.reserve(bytes);
  }

  /// Row `i` of `out` comes from row `i` of `x` or, if there are `rows`, from row `rows[i]`.
  void run(const LazyRows& x, const int* rows, const Rows& out) const {
    pass_.pool().run(runs_.size() * strips_, [&](int first, int last, int thread) {
      for (int index = first / strips_; index * strips_ < last; ++index) {
        const auto& [multiplier, unit, first_row, tokens, region_panels] = runs_[index];
        const int end = std::min(last - index * strips_, strips_) * strip_panels;
        Region region{0, std::max(first - index * strips_, 0) * strip_panels, 0, first_row, tokens, memory_.of(thread)};
        if (prepared_[thread] != index) {
          for (int i = 0; i < multiplier.matrices(); ++i) multiplier.prefetch(i, region.first_panel);
          multiplier.prepare(region, x, rows);
          prepared_[thread] = index;
        }
        for (; region.first_panel < end; region.first_panel += region.panels) {
          region.panels = std::min(end - region.first_panel, region_panels);
          stage_ == Stage::down ? multiplier.write(region, out) : multiplier.write_gated(unit, region, out);
        }
      }
    });
  }

 private:
  /// Consecutive rows of one expert.
  struct Run {
    RegionMultiplier multiplier;
    Glu unit;
    int first_row;
    int tokens;
    int region_panels;
  };

  Pass& pass_;
  Stage stage_;
  int strips_;  // of each matrix
  List<Run> runs_;
  ThreadMemory& memory_;
  List<int> prepared_;  // the run that each thread has packed
};

CHAKU_INLINE void mix_experts(Pass& pass, const LazyRows& x, const Rows& scores, std::span<const Expert> experts,
                              const Routing& routing, const Rows& out) {
  ProductObserver* const observer = pass.product_observer;
  if (observer != nullptr) observer->before_routing(experts, scores);
  const int chosen = routing.chosen;
  const int count = out.rows * chosen;
  const Arena::Lease route_memory(pass.arena(), sizeof(Route) * count);
  const std::span routes(route_memory.data<Route>(), count);
  const auto routes_of = [&](int token) { return routes.subspan(token * chosen, chosen); };
  pass.for_each(out.rows, 4 * experts.size(), [&](int token) {
    choose_routes({scores.row(token), experts.size()}, experts, routing, routes_of(token));
  });

  // A counting sort. Each expert's end moves back to its start as its routes are placed.
  const Arena::Lease index_memory(pass.arena(), sizeof(int) * (experts.size() + 1 + count));
  const std::span starts(index_memory.data<int>(), experts.size() + 1);
  int* const token_of_row = starts.data() + starts.size();
  std::fill(starts.begin(), starts.end(), 0);
  for (const Route& route : routes) ++starts[route.expert];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (int token = out.rows; token-- > 0;) {
    for (Route& route : routes_of(token)) token_of_row[route.row = --starts[route.expert]] = token;
  }

  const Scratch gated(pass, count, experts.front().gate->weights.rows());
  if (observer != nullptr) observer->before_experts({experts, routes, starts, x, token_of_row});
  ExpertsJob(pass, ExpertsJob::Stage::gate_and_up, experts, starts).run(x, token_of_row, gated);
  const Scratch results(pass, count, out.cols);
  if (observer != nullptr) observer->before_experts({experts, routes, starts, LazyRows(gated), nullptr});
  ExpertsJob(pass, ExpertsJob::Stage::down, experts, starts).run(LazyRows(gated), nullptr, results);

  pass.for_each(out.rows, out.cols, [&](int token) {
    std::fill_n(out.row(token), out.cols, 0.0F);
    for (const Route& route : routes_of(token)) {
      pass.kernels().scale(results.row(route.row), route.weight, out.cols, results.row(route.row));
      pass.kernels().add(results.row(route.row), out.cols, out.row(token));
    }
  });
}

}  // namespace chaku::detail
