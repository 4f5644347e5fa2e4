#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "chaku/base/bytes.hpp"

namespace chaku::detail {

/// XXH64, in its steps: four accumulators take the input in stripes of 32 bytes, and `finish` takes the rest.
struct Xxh64 {
  using Word = std::uint64_t;
  static constexpr std::size_t stripe = 32;
  static constexpr std::array<Word, 5> prime{0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                                             0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

  static Word stir(Word state, Word word) { return std::rotl(state + word * prime[1], 31) * prime[0]; }

  [[gnu::always_inline]] void take_stripe(const std::byte* at) {
    lanes = {stir(lanes[0], read_as<Word>(at)), stir(lanes[1], read_as<Word>(at + 8)),
             stir(lanes[2], read_as<Word>(at + 16)), stir(lanes[3], read_as<Word>(at + 24))};
  }

  /// `bytes` is the whole input, whose stripes have been taken.
  Word finish(std::span<const std::byte> bytes) const {
    const std::byte* at = bytes.data() + bytes.size() / stripe * stripe;
    const std::byte* const end = bytes.data() + bytes.size();
    Word state = seed + prime[4];
    if (bytes.size() >= stripe) {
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

  Word seed = 0;
  std::array<Word, 4> lanes{seed + prime[0] + prime[1], seed + prime[1], seed, seed - prime[0]};
};

/// XXH64. Session files store its values, so it cannot be `std::hash`, and `chaku.hpp` has nothing to link.
[[gnu::noinline]] inline std::uint64_t hash(std::span<const std::byte> bytes, std::uint64_t seed = 0) {
  Xxh64 state{seed};
  for (std::size_t at = 0; at + Xxh64::stripe <= bytes.size(); at += Xxh64::stripe) state.take_stripe(&bytes[at]);
  return state.finish(bytes);
}

#ifdef __x86_64__

/// One hash keeps the scalar multiplier busy. AVX2 does the other three meanwhile.
[[gnu::target("avx2")]] inline void hash_four_with_avx2(const std::byte* bytes, std::size_t size, std::uint64_t* out) {
  using Lanes = std::uint64_t __attribute__((vector_size(Xxh64::stripe)));
  Xxh64 scalar;
  Lanes vectors[3];
  for (Lanes& lanes : vectors) std::memcpy(&lanes, scalar.lanes.data(), sizeof lanes);
  for (std::size_t at = 0; at + Xxh64::stripe <= size; at += Xxh64::stripe) {
#pragma GCC unroll 3
    for (std::size_t i = 0; i < 3; ++i) {
      Lanes words;
      std::memcpy(&words, bytes + i * size + at, sizeof words);
      const Lanes sums = vectors[i] + words * Xxh64::prime[1];
      vectors[i] = (sums << 31 | sums >> 33) * Xxh64::prime[0];
    }
    scalar.take_stripe(bytes + 3 * size + at);
  }
  for (std::size_t i = 0; i < 4; ++i) {
    Xxh64 state = scalar;
    if (i < 3) state.lanes = {vectors[i][0], vectors[i][1], vectors[i][2], vectors[i][3]};
    out[i] = state.finish({bytes + i * size, size});
  }
}

#endif

/// The `hash` of each of four consecutive pieces of `size` bytes. If `bytes` has fewer, the last are short or empty.
inline void hash_four(std::span<const std::byte> bytes, std::size_t size, std::uint64_t* out) {
#ifdef __x86_64__
  if (bytes.size() == 4 * size && __builtin_cpu_supports("avx2")) return hash_four_with_avx2(bytes.data(), size, out);
#endif
  for (int i = 0; i < 4; ++i) {
    const std::span piece = bytes.first(size < bytes.size() ? size : bytes.size());
    out[i] = hash(piece);
    bytes = bytes.subspan(piece.size());
  }
}

}  // namespace chaku::detail
