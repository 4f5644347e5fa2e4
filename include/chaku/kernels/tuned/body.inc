// The tuned kernels, included once in each back end's namespace. That namespace first defines:
//
//   F, I, U              vectors of floats, signed and unsigned 32-bit integers, with the compiler's operators
//   registers            how many vectors the CPU holds
//   in_order             its argument; such values are computed in the order written, as any other spills registers
//   fma, nearest         a * b + c; the nearest integers
//   load_f16, load_i8    one value to a lane, as 32 bits; store_f16 and store_i8 convert back
//   look_up              each byte's entry in a table of 16
//   dot_bytes, total     add four products of bytes to each lane; such a sum as integers
//   signed_codes         whether dot_bytes takes the weights as signed
//   sums_in_halves       whether dot_bytes keeps two 16-bit sums to a lane; then also high_bytes and dot_words
//   dot_bf16             only for table<true>
//
// Same input, same bits: each result has one order of operations, whatever tile computes it. A product never feeds a
// bare addition, which a compiler might fuse in one tile and not in another. Lambdas would lose the region's target.

// clang-format off
#include "chaku/kernels/tuned/vector.inc"
#include "chaku/kernels/tuned/rows.inc"
#include "chaku/kernels/tuned/recurrent.inc"
#include "chaku/kernels/tuned/heads.inc"
#include "chaku/kernels/tuned/unpack.inc"
#include "chaku/kernels/tuned/float_dots.inc"
#include "chaku/kernels/tuned/multiply.inc"
#include "chaku/kernels/tuned/multiply_packed.inc"
#include "chaku/kernels/tuned/multiply_sliced.inc"
#include "chaku/kernels/tuned/attend.inc"
#include "chaku/kernels/tuned/table.inc"
// clang-format on
