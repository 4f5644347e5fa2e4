// Replays the fuzzers' seeds, so that the targets cannot rot between runs of tests/fuzz/run.
#include <gtest/gtest.h>

#include <random>
#include <string>

#include "fuzz/targets.hpp"

namespace chaku::test {
namespace {

TEST(FuzzSeeds, AreAcceptedAndTheirMutationsWorkOrThrowAnError) {
  std::mt19937 bits(1);
  for (const auto& named : fuzz::targets()) {
    const fuzz::Target& target = named.second;
    for (const std::string& seed : target.seeds()) {
      EXPECT_NO_THROW(target.run(seed)) << named.first;
      for (int round = 0; round < 20; ++round) {
        std::string mutated = seed;
        mutated[bits() % seed.size()] ^= static_cast<char>(1 << bits() % 8);
        EXPECT_NO_THROW(fuzz::unless_refused([&] { target.run(mutated); })) << named.first;
      }
    }
  }
}

}  // namespace
}  // namespace chaku::test
