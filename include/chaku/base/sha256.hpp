#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace chaku::detail {

using Sha256 = std::array<std::byte, 32>;

/// SHA-256 (FIPS 180-4) of a short text, for names that nobody can make collide, as they could with `hash`. The library
/// has nothing to link.
[[gnu::cold]] inline Sha256 sha256(std::span<const std::byte> bytes) {
  using Word = std::uint32_t;
  struct Constants {
    std::array<Word, 8> start;
    std::array<Word, 64> rounds;
  };
  // The first 32 bits after the point, in the square roots and the cube roots of the first primes.
  static const Constants constants = [] {
    const auto fraction = [](double root) { return static_cast<Word>(std::ldexp(root - std::floor(root), 32)); };
    Constants found{};
    for (int number = 2, count = 0; count < 64; ++number) {
      int divisor = 2;
      while (number % divisor != 0) ++divisor;
      if (divisor < number) continue;
      if (count < 8) found.start[count] = fraction(std::sqrt(number));
      found.rounds[count++] = fraction(std::cbrt(number));
    }
    return found;
  }();

  std::vector<std::byte> padded((bytes.size() + 8) / 64 * 64 + 64);
  *std::copy(bytes.begin(), bytes.end(), padded.begin()) = std::byte{0x80};
  for (int i = 0; i < 8; ++i) padded.end()[-1 - i] = static_cast<std::byte>(std::uint64_t{8} * bytes.size() >> 8 * i);

  std::array<Word, 8> state = constants.start;
  for (const std::byte* at = padded.data(); at != padded.data() + padded.size();) {
    Word w[64] = {};
    for (int i = 0; i < 64; ++i) w[i / 4] = w[i / 4] << 8 | static_cast<Word>(*at++);
    for (int t = 16; t < 64; ++t) {
      const Word x = w[t - 15];
      const Word y = w[t - 2];
      w[t] = w[t - 16] + (std::rotr(x, 7) ^ std::rotr(x, 18) ^ x >> 3) + w[t - 7] +
             (std::rotr(y, 17) ^ std::rotr(y, 19) ^ y >> 10);
    }
    std::array<Word, 8> next = state;
    for (int t = 0; t < 64; ++t) {
      const auto [a, b, c, d, e, f, g, h] = next;
      const Word first = h + (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) + (g ^ (e & (f ^ g))) +
                         constants.rounds[t] + w[t];
      const Word second = (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22)) + ((a & b) | (c & (a | b)));
      next = {first + second, a, b, c, d + first, e, f, g};
    }
    for (int i = 0; i < 8; ++i) state[i] += next[i];
  }
  Sha256 digest;
  for (int i = 0; i < 32; ++i) digest[i] = static_cast<std::byte>(state[i / 4] >> (24 - i % 4 * 8));
  return digest;
}

}  // namespace chaku::detail
