// What every kernel builds on a back end's few operations.

inline constexpr int lanes = sizeof(F) / sizeof(float);
inline constexpr int panel_vectors = panel_rows / lanes;
/// The width of a tile of float sums, which has six rows.
inline constexpr int tile_vectors = registers / 8;

using Bytes = std::uint8_t __attribute__((vector_size(sizeof(U))));
using Shorts = std::uint16_t __attribute__((vector_size(sizeof(U))));

template <class Vector = F>
[[gnu::always_inline]] inline Vector load(const void* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}
[[gnu::always_inline]] inline void store(void* to, F x) { std::memcpy(to, &x, sizeof x); }

/// Up to `count` floats, and zeros after them.
[[gnu::always_inline]] inline F load(const float* from, int count) {
  if (count >= lanes) return load(from);
  F x{};
  if (count > 0) std::memcpy(&x, from, sizeof(float) * count);
  return x;
}
[[gnu::always_inline]] inline void store(float* to, F x, int count) {
  if (count >= lanes) return store(to, x);
  std::memcpy(to, &x, sizeof(float) * count);
}

[[gnu::always_inline]] inline F splat(float x) { return x - F{}; }
[[gnu::always_inline]] inline U splat(std::uint32_t x) { return x - U{}; }
[[gnu::always_inline]] inline F to_float(I x) { return __builtin_convertvector(x, F); }

[[gnu::always_inline]] inline I lane_indices() {
  constexpr std::int32_t indices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<I>(indices);
}
[[gnu::always_inline]] inline U add_bytes(U a, U b) { return U(Bytes(a) + Bytes(b)); }
[[gnu::always_inline]] inline U add_words(U a, U b) { return U(Shorts(a) + Shorts(b)); }

/// If `x` is NaN, so is the result.
template <class Vector>
[[gnu::always_inline]] inline Vector at_least(Vector x, Vector floor) {
  return floor > x ? floor : x;
}
[[gnu::always_inline]] inline F at_most(F x, F ceiling) { return ceiling < x ? ceiling : x; }

/// Lane `i` gets lane `i ^ Distance`.
template <int Distance, class Vector, std::size_t... Lane>
[[gnu::always_inline]] inline Vector swapped(Vector x, std::index_sequence<Lane...> /*unused*/) {
  return __builtin_shufflevector(x, x, (Lane ^ Distance)...);
}
template <int Distance, class Vector>
[[gnu::always_inline]] inline Vector swapped(Vector x) {
  return swapped<Distance>(x, std::make_index_sequence<lanes>());
}

/// Lane `i` gets `table[indices[Stride * i]]`. The instruction for this is slower on AMD's CPUs, and slow on
/// Intel's under the microcode against Downfall.
template <int Stride, class Index, std::size_t... Lane>
[[gnu::always_inline]] inline U gather(const std::uint32_t* table, const Index* indices,
                                       std::index_sequence<Lane...> /*unused*/) {
  return U{table[indices[Stride * Lane]]...};
}
template <int Stride, class Index>
[[gnu::always_inline]] inline U gather(const std::uint32_t* table, const Index* indices) {
  return gather<Stride>(table, indices, std::make_index_sequence<lanes>());
}

/// From a pair of E4M3 floats to each lane, a 256th of the first or the second. That makes it an F16.
[[gnu::always_inline]] inline F load_e4m3(const void* pairs, int which) {
  using Halves = std::uint16_t __attribute__((vector_size(2 * lanes)));
  using Signed = std::int16_t __attribute__((vector_size(2 * lanes)));
  const Halves halves = Halves(Signed(load<Halves>(pairs) << (which == 0 ? 8 : 0)) >> 1) & 0xbf80;
  return load_f16(&halves);
}

/// Each lane gets the sum of the lanes that are a multiple of `Distance` away.
template <int Distance = 1, class Vector>
[[gnu::always_inline]] inline Vector lane_sums(Vector x) {
  if constexpr (Distance < lanes) return lane_sums<2 * Distance>(x + swapped<Distance>(x));
  return x;
}
template <int Distance = 1, class Vector>
[[gnu::always_inline]] inline Vector lane_maximum(Vector x) {
  if constexpr (Distance < lanes) return lane_maximum<2 * Distance>(at_least(x, swapped<Distance>(x)));
  return x;
}

/// e^x = 2^n e^r, with Taylor's series for |r| <= ln(2) / 2, good to 2e-7. Below -60 it is 0, which keeps subnormal
/// floats out of later products and lets a very low score stand for a mask. `x` must be at most 60.
/// Its steps form one long chain, so several vectors take each step together.
template <int Count>
[[gnu::always_inline]] inline void exp(F (&x)[Count]) {
  I n[Count];
  F r[Count];
  F series[Count];
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) {
    n[i] = nearest(x[i] * 1.44269504F);
    r[i] = fma(to_float(n[i]), splat(2.12194440e-4F), fma(to_float(n[i]), splat(-0.693359375F), x[i]));
    series[i] = splat(1.0F / 720);
  }
  constexpr float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
#pragma GCC unroll 24
  for (int i = 0; i < 6 * Count; ++i) series[i % Count] = fma(series[i % Count], r[i % Count], splat(terms[i / Count]));
#pragma GCC unroll 4
  for (int i = 0; i < Count; ++i) x[i] = x[i] < -60.0F ? F{} : F(U(series[i]) + (U(n[i]) << 23));
}
[[gnu::always_inline]] inline F exp(F x) {
  F one[] = {x};
  exp(one);
  return one[0];
}

/// Keeps sums that live in memory there: g++ would hoist them out of a loop, only to spill them to the stack.
[[gnu::always_inline]] inline void reread_memory() { asm volatile("" ::: "memory"); }

/// The cache that a prefetch fills. The second can wait for more lines at once, so it reads memory faster.
enum class Level { first = 3, second = 2 };

/// The address is an integer because it may lie past the end of a buffer.
template <Level To = Level::first>
[[gnu::always_inline]] inline void prefetch(const void* base, std::size_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(base) + offset), 0,
                     static_cast<int>(To));
}
template <std::size_t Bytes, Level To = Level::first>
[[gnu::always_inline]] inline void prefetch_run(const void* base, std::size_t offset) {
#pragma GCC unroll 16
  for (std::size_t line = 0; line < Bytes; line += line_bytes) prefetch<To>(base, offset + line);
}
