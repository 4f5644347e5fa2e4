#pragma once

namespace chaku::detail {

#if defined(__x86_64__) && !defined(__AVX2__)

template <class Work>
[[gnu::target("avx2"), gnu::flatten]] auto with_avx2(const Work& work) {
  return work();
}

template <class Work>
#ifndef __clang__
[[gnu::optimize("fp-contract=off")]]  // AVX-512 brings FMA. clang fuses only within an expression, where it is told.
#endif
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] auto
with_avx512(const Work& work) {
  return work();
}

/// Returns `work()`, whose loops are also compiled for AVX2 and AVX-512, to give the same bits sooner. It is for passes
/// over a vocabulary, which have no `Runtime` to choose a back end. clang needs `always_inline` on the loops that
/// `work` calls.
template <class Work>
auto with_wide_vectors(const Work& work) {
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return with_avx512(work);
  }
  return __builtin_cpu_supports("avx2") ? with_avx2(work) : work();
}

#else

template <class Work>
auto with_wide_vectors(const Work& work) {
  return work();
}

#endif

}  // namespace chaku::detail
