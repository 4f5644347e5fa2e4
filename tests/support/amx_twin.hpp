#pragma once

#include "chaku/kernels/tables.hpp"
#include "chaku/kernels/tuned/includes.hpp"
#include "support/plain_tiles.hpp"

// A twin of the `amx` back end for any CPU: the same kernels, on vectors and tiles in plain C++.
namespace chaku::detail::amx_twin {

using F = float __attribute__((vector_size(16)));
using I = std::int32_t __attribute__((vector_size(sizeof(F))));
using U = std::uint32_t __attribute__((vector_size(sizeof(F))));
inline constexpr int width = sizeof(F) / sizeof(float);

inline constexpr int registers = 32;
inline constexpr bool sums_in_halves = false;
inline constexpr bool signed_codes = false;

template <class Vector>
Vector in_order(Vector x) {
  return x;
}

inline F fma(F a, F b, F c) {
  using Doubles = double __attribute__((vector_size(2 * sizeof(F))));
  return __builtin_convertvector(
      __builtin_convertvector(a, Doubles) * __builtin_convertvector(b, Doubles) + __builtin_convertvector(c, Doubles),
      F);
}
inline I nearest(F x) {
  I out{};
  for (int i = 0; i < width; ++i) out[i] = static_cast<std::int32_t>(std::lrint(x[i]));
  return out;
}
inline F load_f16(const void* from) {
  F out{};
  for (int i = 0; i < width; ++i) out[i] = f16_to_float(read_as<std::uint16_t>(static_cast<const char*>(from) + 2 * i));
  return out;
}
inline I load_i8(const void* from) {
  using Bytes = std::int8_t __attribute__((vector_size(width)));
  return __builtin_convertvector(read_as<Bytes>(from), I);
}
inline void store_f16(void* to, F x) {
  for (int i = 0; i < width; ++i) write_as(static_cast<char*>(to) + 2 * i, float_to_f16(x[i]));
}
inline void store_i8(void* to, I x) {
  for (int i = 0; i < width; ++i) static_cast<std::int8_t*>(to)[i] = static_cast<std::int8_t>(x[i]);
}
inline U look_up(const void* table, U codes) {
  auto* const bytes = reinterpret_cast<std::uint8_t*>(&codes);
  for (int i = 0; i < 4 * width; ++i) bytes[i] = static_cast<const std::uint8_t*>(table)[bytes[i]];
  return codes;
}
inline U dot_bytes(U sum, U codes, U x) {
  for (int at = 0; at < 32; at += 8) sum += (codes >> at & 0xffU) * U(I(x << (24 - at)) >> 24);
  return sum;
}
inline I total(U sum) { return I(sum); }

using test::plain_tiles::tile_configure, test::plain_tiles::tile_release, test::plain_tiles::tile_zero,
    test::plain_tiles::tile_load, test::plain_tiles::tile_store, test::plain_tiles::tile_multiply;

// clang-format off
#include "chaku/kernels/tuned/body.inc"
#include "chaku/kernels/amx/body.inc"
// clang-format on

/// VNNI's arithmetic, in the one loop that is quick to compile for every format.
struct PanelProducts : VectorProducts {
  template <std::size_t... Index>
  static void multiply_format(const Multiplication& job, std::index_sequence<Index...> /*unused*/) {
    ((job.format == Format(Index) ? multiply_panel_slices<DotOf<Format(Index)>>(job, unpacker_of<Format(Index)>())
                                  : void()),
     ...);
  }
  static void multiply(const Multiplication& job) { multiply_format(job, std::make_index_sequence<formats.size()>()); }
};

/// Stands for `avx512`. Only the products and attention are the twin's: the other entries stay those of `kernels`.
inline Kernels without_tiles(Kernels kernels) {
  kernels.tuning = {.streams = 4, .few_tokens = few_tokens, .widest_region = strip_panels, .unpack_cost = 3};
  kernels.round_query = round_query;
  kernels.attend = attend;
  return with_products<PanelProducts>(kernels, "avx512");
}

}  // namespace chaku::detail::amx_twin
