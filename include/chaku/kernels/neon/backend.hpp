#pragma once

#if defined(__aarch64__)

#include <arm_neon.h>

#include "chaku/kernels/tuned/includes.hpp"
#include "chaku/os/arm_features.hpp"

// No target region: all but `sdot` is in the base instruction set, and that one is written in assembly.
namespace chaku::detail::neon {

using F = float __attribute__((vector_size(16)));
using I = std::int32_t __attribute__((vector_size(16)));
using U = std::uint32_t __attribute__((vector_size(16)));

inline constexpr int registers = 32;
inline constexpr bool sums_in_halves = false;
inline constexpr bool signed_codes = true;

template <class Vector>
inline Vector in_order(Vector x) {
  asm volatile("" : "+w"(x));
  return x;
}

inline F fma(F a, F b, F c) { return F(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b))); }
inline I nearest(F x) { return I(vcvtnq_s32_f32(float32x4_t(x))); }
inline F load_f16(const void* from) {
  return F(vcvt_f32_f16(vreinterpret_f16_u64(vcreate_u64(read_as<std::uint64_t>(from)))));
}
inline I load_i8(const void* from) {
  return I(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(read_as<std::uint32_t>(from))))));
}
inline void store_f16(void* to, F x) { write_as(to, vcvt_f16_f32(float32x4_t(x))); }
inline void store_i8(void* to, I x) {
  const int16x4_t words = vmovn_s32(int32x4_t(x));
  write_as(to, vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(words, words))), 0));
}
inline U look_up(const void* table, U codes) {
  return U(vqtbl1q_u8(vld1q_u8(static_cast<const std::uint8_t*>(table)), uint8x16_t(codes)));
}

/// An instruction on three vectors, by its encoding, with a symbol for each register's number. The assembler takes an
/// extension's mnemonic only after an `.arch`, which would stay in force for the rest of the user's file.
template <std::uint32_t Opcode>
inline U by_encoding(U sum, U a, U b) {
  asm inline(
      ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lchaku_v\\n, \\n\n"
      ".endr\n"
      ".inst %c3 | .Lchaku_%0 | (.Lchaku_%1 << 5) | (.Lchaku_%2 << 16)"
      : "+w"(sum)
      : "w"(a), "w"(b), "n"(Opcode));
  return sum;
}

inline U dot_bytes(U sum, U codes, U x) {
#ifdef __ARM_FEATURE_DOTPROD
  return U(vdotq_s32(int32x4_t(sum), int8x16_t(codes), int8x16_t(x)));
#else
  return by_encoding<0x4e809400>(sum, codes, x);  // sdot
#endif
}
inline I total(U sum) { return I(sum); }

#include "chaku/kernels/tuned/body.inc"

inline Kernels kernels() { return table<false>("neon", 4); }

inline void offer(std::vector<Kernels>& backends) {
  if (has_arm_dot_product()) backends.push_back(kernels());
}

}  // namespace chaku::detail::neon

#endif
