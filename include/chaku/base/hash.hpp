#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "chaku/base/bytes.hpp"

namespace chaku::detail {

/// XXH64. Session files store its values, so it cannot be `std::hash`, and `chaku.hpp` has nothing to link.
[[gnu::noinline]] inline std::uint64_t hash(std::span<const std::byte> bytes, std::uint64_t seed = 0) {
  using Word = std::uint64_t;
  constexpr std::array<Word, 5> prime{0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63,
                                      0x27D4EB2F165667C5};
  const auto stir = [&](Word state, Word word) { return std::rotl(state + word * prime[1], 31) * prime[0]; };
  const std::byte* at = bytes.data();
  const std::byte* const end = at + bytes.size();

  Word state = seed + prime[4];
  if (bytes.size() >= 32) {
    std::array<Word, 4> lanes{seed + prime[0] + prime[1], seed + prime[1], seed, seed - prime[0]};
    for (; end - at >= 32; at += 32) {
      lanes = {stir(lanes[0], read_as<Word>(at)), stir(lanes[1], read_as<Word>(at + 8)),
               stir(lanes[2], read_as<Word>(at + 16)), stir(lanes[3], read_as<Word>(at + 24))};
    }
    state = std::rotl(lanes[0], 1) + std::rotl(lanes[1], 7) + std::rotl(lanes[2], 12) + std::rotl(lanes[3], 18);
    for (const Word lane : lanes) state = (state ^ stir(0, lane)) * prime[0] + prime[3];
  }
  state += bytes.size();
  for (; end - at >= 8; at += 8) state = std::rotl(state ^ stir(0, read_as<Word>(at)), 27) * prime[0] + prime[3];
  for (; end - at >= 4; at += 4) {
    state = std::rotl(state ^ (read_as<std::uint32_t>(at) * prime[0]), 23) * prime[1] + prime[2];
  }
  for (; at != end; ++at) state = std::rotl(state ^ (std::to_integer<Word>(*at) * prime[4]), 11) * prime[0];
  state = (state ^ state >> 33) * prime[1];
  state = (state ^ state >> 29) * prime[2];
  return state ^ state >> 32;
}

}  // namespace chaku::detail
