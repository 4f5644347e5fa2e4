#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "chaku/sharding/communicator.hpp"

namespace chaku::test {

/// Ranks that are threads. Unlike MPI, it notices when they disagree on an operation or a size.
class ThreadRank : public Communicator {
 public:
  struct Table {
    explicit Table(int ranks) : offers(ranks) {}

    std::mutex mutex;
    std::condition_variable changed;
    int arrivals = 0;
    std::vector<std::pair<char, std::vector<std::byte>>> offers;  ///< each rank's operation and bytes
  };

  ThreadRank(Table& table, int rank) : table_(table), rank_(rank) {}

  int rank() const override { return rank_; }
  int ranks() const override { return static_cast<int>(table_.offers.size()); }

  void all_reduce(std::span<float> values) override {
    ++all_reduces;
    std::vector<float> terms(values.size());
    exchange('r', std::as_bytes(values), [&](int rank, const std::vector<std::byte>& bytes) {
      std::memcpy(terms.data(), bytes.data(), bytes.size());
      for (std::size_t i = 0; i < terms.size(); ++i) values[i] = rank == 0 ? terms[i] : values[i] + terms[i];
    });
  }

  void broadcast(std::span<std::byte> own) override {
    ++other_calls;
    exchange('b', own, [&](int rank, const std::vector<std::byte>& bytes) {
      if (rank == 0 && rank_ != 0) std::ranges::copy(bytes, own.begin());
    });
  }

  void gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    ++other_calls;
    EXPECT_EQ(all.size(), rank_ == 0 ? own.size() * ranks() : 0);
    exchange('g', own, [&](int rank, const std::vector<std::byte>& bytes) {
      if (rank_ == 0) std::ranges::copy(bytes, &all[rank * bytes.size()]);
    });
  }

  int all_reduces = 0;
  int other_calls = 0;

 private:
  void exchange(char operation, std::span<const std::byte> own,
                const std::function<void(int, const std::vector<std::byte>&)>& take) {
    table_.offers[rank_] = {operation, {own.begin(), own.end()}};
    wait_for_all();
    for (int rank = 0; const auto& [their_operation, bytes] : table_.offers) {
      if (their_operation != operation || bytes.size() != own.size()) {
        ADD_FAILURE() << "ranks " << rank_ << " and " << rank << " are out of step";
        std::abort();
      }
      take(rank++, bytes);
    }
    wait_for_all();
  }

  void wait_for_all() {
    std::unique_lock lock(table_.mutex);
    const int goal = (table_.arrivals / ranks() + 1) * ranks();
    if (++table_.arrivals == goal) table_.changed.notify_all();
    table_.changed.wait(lock, [&] { return table_.arrivals >= goal; });
  }

  Table& table_;
  int rank_;
};

using Rank = std::shared_ptr<ThreadRank>;

/// Runs `body` once for each rank, all at the same time.
inline void run_ranks(int ranks, const std::function<void(const Rank&)>& body) {
  ThreadRank::Table table(ranks);
  std::vector<std::jthread> others;
  for (int rank = 1; rank < ranks; ++rank) others.emplace_back(body, std::make_shared<ThreadRank>(table, rank));
  body(std::make_shared<ThreadRank>(table, 0));
}

}  // namespace chaku::test
