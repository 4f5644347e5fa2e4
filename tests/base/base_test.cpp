#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "chaku/base/half.hpp"
#include "chaku/base/hash.hpp"
#include "chaku/cache/page_pool.hpp"
#include "chaku/os/cpu_count.hpp"
#include "chaku/os/free_memory.hpp"
#include "chaku/os/thread_pool.hpp"
#include "chaku/quant/blocks.hpp"
#include "chaku/quant/quantize.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace chaku::test {
namespace {

TEST(Half, EveryFiniteF16HasItsIeeeValueAndRoundsBack) {
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const float value =
        std::ldexp(static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
    ASSERT_EQ(detail::f16_to_float(bits), value);
    ASSERT_EQ(detail::float_to_f16(-value), bits | 0x8000);
    if (bits == 0x7bff) break;
    const float midway = (value + detail::f16_to_float(bits + 1)) / 2;
    ASSERT_EQ(detail::float_to_f16(midway), bits + bits % 2) << "ties go to even";
  }
}

TEST(Half, F16SaturatesAndBf16RoundsToEven) {
  EXPECT_EQ(detail::f16_to_float(detail::float_to_f16(-1e9F)), -65504);
  EXPECT_TRUE(std::isnan(detail::f16_to_float(detail::float_to_f16(std::numeric_limits<float>::quiet_NaN()))));
  EXPECT_EQ(detail::bf16_to_float(detail::float_to_bf16(257)), 256);
  EXPECT_EQ(detail::bf16_to_float(detail::float_to_bf16(259)), 260);
}

TEST(Hash, GivesTheValuesOfTheXxhashPackage) {
  const auto of = [](std::string_view text, std::uint64_t seed) {
    return detail::hash(std::as_bytes(std::span(text)), seed);
  };
  EXPECT_EQ(of("", 0), 0xef46db3751d8e999U);
  EXPECT_EQ(of("vicuna!", 7), 0x5f564cd6ee388879U);
  EXPECT_EQ(of("A chaku is the round-up that herds vicunas into groups, once a year in the Andes...............", 1),
            0x386958735bbff9f1U);
}

TEST(Hash, OfFourPiecesAtOnceIsThatOfEach) {
  std::vector<std::byte> bytes(4 * 111);
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::byte>(i * i % 251);
  for (const std::size_t size : {5, 32, 111}) {
    for (const std::size_t total : {4 * size, 4 * size - 1, size + 1}) {
      std::array<std::uint64_t, 4> hashes{};
      detail::hash_four({bytes.data(), total}, size, hashes.data());
      for (std::size_t i = 0; i < 4; ++i) {
        const std::size_t first = std::min(i * size, total);
        EXPECT_EQ(hashes[i], detail::hash({bytes.data() + first, std::min(size, total - first)})) << size << " " << i;
      }
    }
  }
}

TEST(Quantize, EachWeightIsWithinHalfAStepOfItsLevel) {
  std::array<float, 64> weights{};  // the second block is all zeros
  for (int i = 0; i < 32; ++i) weights[i] = std::sin(static_cast<float>(i * i));
  weights[5] = 2;
  for (const auto& [format, step] : {std::pair{Format::q8_0, 2.0F / 127}, {Format::q4_0, 2.0F / 8}}) {
    std::array<std::byte, sizeof weights> stored{};
    std::array<float, 64> rounded{};
    detail::quantize_floats(format, weights.data(), 64, stored.data());
    detail::dequantize(format, stored.data(), 64, rounded.data());
    EXPECT_THAT(rounded, testing::Pointwise(testing::FloatNear(0.501F * step), weights));
  }
  EXPECT_THAT([] { detail::check_can_quantize(Format::q4_k, 256); }, fails(ErrorCode::unsupported, "q4_k"));
  EXPECT_THAT([] { detail::check_can_quantize(Format::q8_0, 40); }, fails(ErrorCode::bad_argument, "multiple of 32"));
}

TEST(CpuCount, FollowsTheTightestQuotaOfTheGroupAndItsAncestors) {
  const TempFolder root;
  EXPECT_EQ(detail::cgroup_cpus(root.path()), std::numeric_limits<int>::max());
  write_file(root / "proc/self/cgroup", "0::/pods/mine\n");
  write_file(root / "sys/fs/cgroup/pods/mine/cpu.max", "max 100000\n");
  write_file(root / "sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
  EXPECT_EQ(detail::cgroup_cpus(root.path()), 3);
  write_file(root / "proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/id\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  write_file(root / "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(detail::cgroup_cpus(root.path()), 1);
}

TEST(FreeMemory, IsWhatIsAvailableWithSwapWithinTheTightestGroup) {
  const TempFolder root;
  write_file(root / "proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable: 5000 kB\nSwapFree: 100 kB\n");
  EXPECT_EQ(detail::free_memory(root.path()), 5100 * 1024);
  write_file(root / "proc/self/cgroup", "0::/pods/mine\n");
  write_file(root / "sys/fs/cgroup/pods/mine/memory.max", "max\n");
  write_file(root / "sys/fs/cgroup/pods/memory.max", "3000000\n");
  write_file(root / "sys/fs/cgroup/pods/memory.stat", "anon 1000000\nfile 1900000\nanon_thp 5\n");
  EXPECT_EQ(detail::free_memory(root.path()), 2'000'000 + 100 * 1024);
  write_file(root / "proc/self/cgroup", "4:memory:/docker/id\n");
  write_file(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "500\n");
  write_file(root / "sys/fs/cgroup/memory/memory.stat", "total_rss 900000\n");
  EXPECT_EQ(detail::free_memory(root.path()), 0);
}

TEST(FreeMemory, CountsOnlyTheSwapThatTheGroupsAllow) {
  const TempFolder root;
  const auto with = [&](const std::string& name, const char* text) {
    write_file(root / ("sys/fs/cgroup/" + name), text);
    return detail::free_memory(root.path());
  };
  write_file(root / "proc/meminfo", "MemAvailable: 5000 kB\nSwapFree: 1000 kB\n");
  write_file(root / "proc/self/cgroup", "0::/pods/mine\n");
  EXPECT_EQ(with("pods/memory.swap.max", "max\n"), 6000 * 1024);
  EXPECT_EQ(with("pods/memory.swap.max", "0\n"), 5000 * 1024);
  EXPECT_EQ(with("pods/mine/memory.max", "3000\n"), 3000);
  EXPECT_EQ(with("pods/memory.swap.max", "500\n"), 3500);
  EXPECT_EQ(with("pods/memory.swap.current", "200\n"), 3300);
  EXPECT_EQ(with("pods/mine/memory.stat", "anon 1000\nfile 900\nshmem 100\n"), 2200);

  write_file(root / "proc/self/cgroup", "4:memory:/\n");
  EXPECT_EQ(with("memory/memory.limit_in_bytes", "3000\n"), 3000 + 1000 * 1024);
  EXPECT_EQ(with("memory/memory.memsw.limit_in_bytes", "5000\n"), 5000);
  EXPECT_EQ(with("memory/memory.stat", "total_rss 1000\ntotal_swap 400\n"), 3600);
  EXPECT_EQ(with("memory/memory.swappiness", "0\n"), 2000);
}

TEST(CpuCount, SharesOutCoresAndQuotaBetweenProcesses) {
  const std::array all{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(detail::share_of_cores(all, std::array{3, 3, 3, 3, 3, 3}, 100), 2);
  EXPECT_EQ(detail::share_of_cores(std::span(all).last(3), std::array{1, 1, 1, 1, 1, 1}, 100), 3);  // bound apart
  EXPECT_EQ(detail::share_of_cores(all, std::array{1, 1, 2, 2, 2, 2}, 100), 4);
  EXPECT_EQ(detail::share_of_cores(all, std::array{2, 2, 2, 2, 2, 2}, 2), 2);
  EXPECT_EQ(detail::share_of_cores(all, std::array{9, 9, 9, 9, 9, 9}, 0), 1);
}

TEST(CpuCount, CountsSmtSiblingsAsOneCore) {
  const TempFolder root;
  for (int cpu = 0; const char* siblings : {"0,4", "1,5", "2-3", "2-3", "0,4", "1,5", "6"}) {
    write_file(root / detail::concat("sys/devices/system/cpu/cpu", cpu++, "/topology/thread_siblings_list"), siblings);
  }
  EXPECT_EQ(detail::cores_of(std::array{0, 1, 2, 3, 4, 5, 6}, root.path()), (std::vector{0, 1, 2, 6}));
  EXPECT_EQ(detail::cores_of(std::array{1, 4, 5}, root.path()), (std::vector{1, 0}));
  EXPECT_EQ(detail::cores_of(std::array{8, 9}, root.path()), (std::vector{8, 9}));  // with no topology
}

#ifdef __linux__
TEST(CpuCount, FollowsTheAffinityMask) {
  int cpus = 0;
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    cpus = std::max(detail::usable_cpus(), detail::usable_cores());
  }).join();
  EXPECT_EQ(cpus, 1);
}
#endif

TEST(WorkRanges, AThreadTakesItsOwnFromTheFrontAndThenSteals) {
  detail::WorkRanges ranges(3);
  ranges.deal(12);
  std::vector<int> order;
  for (auto range = ranges.claim(1); range.size() > 0; range = ranges.claim(1)) {
    for (int item = range.first; item < range.last; ++item) order.push_back(item);
  }
  EXPECT_THAT(order, testing::ElementsAre(4, 5, 6, 7, 10, 11, 9, 8, 2, 3, 1, 0));
}

TEST(ThreadPool, RunsEachItemOnceAndOutlivesAThrow) {
  for (const int threads : {1, 2, 9}) {
    detail::ThreadPool pool(threads);
    const auto throws = [](int first, int, int) {
      if (first == 0) throw std::out_of_range("first");
    };
    EXPECT_THROW(pool.run(50, throws), std::out_of_range);
    for (int items = 0; items < 200; ++items) {
      std::vector<int> runs(items);
      std::vector<std::atomic<bool>> busy(threads);
      pool.run(items, [&](int first, int last, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        for (int item = first; item < last; ++item) ++runs[item];
        busy[thread] = false;
      });
      ASSERT_THAT(runs, testing::Each(1));
    }
  }
}

TEST(PagePool, GivesBlocksThatNeverOverlapAndReusesThoseReleased) {
  for (const std::size_t bytes : {100, 700'000, 2'100'000}) {  // 64, 2 and 1 to a slab
    const auto pool = std::make_shared<detail::PagePool>(bytes);
    std::vector<std::shared_ptr<std::byte>> blocks(bytes == 100 ? 150 : 5);
    for (auto& block : blocks) block = pool->take();
    const std::byte* const released = blocks[1].get();
    blocks[1] = nullptr;
    blocks[1] = pool->take();
    EXPECT_TRUE(bytes > detail::huge_page || blocks[1].get() == released);
    for (std::size_t i = 0; i < blocks.size(); ++i) std::fill_n(blocks[i].get(), bytes, std::byte(i));
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      EXPECT_EQ(blocks[i].get()[0], std::byte(i));
      EXPECT_EQ(blocks[i].get()[bytes - 1], std::byte(i));
    }
  }
}

}  // namespace
}  // namespace chaku::test
