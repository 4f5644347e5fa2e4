#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "chaku/os/cpu_count.hpp"

namespace chaku {

/// How the ranks of a sharded model reach each other. `chaku/mpi.hpp` has one over MPI. The three operations are
/// collective: every rank makes the same calls in the same order, with the same sizes, and waits for what it needs.
/// Calls never overlap, but on rank 0 they may come from any thread. If a rank is lost, they must end the process.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// This process's number, from 0 to `ranks() - 1`.
  virtual int rank() const = 0;
  virtual int ranks() const = 0;
  /// What messages call this rank.
  virtual std::string name() const { return "rank " + std::to_string(rank()); }
  /// `RuntimeOptions::threads` for a model that is given no runtime. Ranks on one machine should share out its cores.
  virtual int threads() const { return 0; }

  /// Replaces each value with its sum over the ranks. Add them in the order of the ranks: a sum's bits then depend on
  /// neither its place nor the count of values, and so logits on neither the chunk nor the batch.
  virtual void all_reduce(std::span<float> values) = 0;
  /// Copies rank 0's bytes to the others.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Copies each rank's bytes to `all` on rank 0, in the order of the ranks. On the others, `all` is empty.
  virtual void gather(std::span<const std::byte> own, std::span<std::byte> all) = 0;

 protected:
  /// For `threads`: this rank's share of the cores and of the CPU quota. A launcher may bind each rank to cores of its
  /// own, to a socket that some share, or to nothing. All the `ranks` of one machine call it together, and `sum`
  /// replaces each value with its sum over them.
  static int share_cores(int ranks, const std::function<void(std::span<int>)>& sum) {
    const std::vector<int> cores = detail::allowed_cores();
    int bound = 1;  // on the cores' numbers
    for (const int core : cores) bound = std::max(bound, core + 1);
    sum({&bound, 1});
    std::vector<int> users(bound);
    for (const int core : cores) users[core] = 1;
    sum(users);
    return detail::share_of_cores(cores, users, detail::cgroup_cpus("/") / ranks);
  }
};

}  // namespace chaku
