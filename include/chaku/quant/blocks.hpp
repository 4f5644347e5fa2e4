#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/base/bytes.hpp"
#include "chaku/base/half.hpp"
#include "chaku/quant/codebooks.hpp"
#include "chaku/quant/format.hpp"

// Each block format's stored layout, decoded to one common form.
namespace chaku::detail {

/// One block. Group `g` has the scale `factor * scales[g]` and the minimum `-minimum_factor * minimums[g]`; a block
/// that is one group has the two factors themselves.
struct DecodedBlock {
  std::uint16_t factor;                ///< F16, or MXFP4's exponent
  std::uint16_t minimum_factor;        ///< F16
  std::array<std::int8_t, 16> scales;  ///< NVFP4's are E4M3, and have no factor
  std::array<std::uint8_t, 16> minimums;
  std::array<std::uint8_t, 256> codes;  ///< with a codebook, the low byte of each index
  // Only with a codebook:
  std::array<std::uint8_t, 64> high_bits;  ///< of each index
  std::array<std::uint8_t, 32> signs;      ///< bit `i` is bit 3 of the code of weight `i`
};

/// MXFP4's scale of `fp4_levels`: half of an E8M0 number, which is 2^(exponent - 127), or NaN for 255.
inline float fp4_scale(std::uint32_t exponent) {
  if (exponent == 255) return std::bit_cast<float>(0x7fc00000U);
  return std::bit_cast<float>(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
}

/// Where a stored block has `bits` bits of each code. From `offset` on, its bytes come in runs of `run`, which hold as
/// many codes in their lowest bits, then as many in the next higher ones.
struct CodeField {
  int offset = 0;
  int bits = 0;
  int run = 0;
};

struct CodeFields {
  CodeField low{};
  CodeField high{};
};

/// Of the common formats. The others store their codes otherwise, and have no `low.bits`.
constexpr CodeFields code_fields(Format format) {
  switch (format) {
    // clang-format off
    case Format::q8_0:   return {{2, 8, 32}};
    case Format::q4_0:
    case Format::iq4_nl: return {{2, 4, 16}};
    case Format::q4_1:   return {{4, 4, 16}};
    case Format::q2_k:   return {{16, 2, 32}};
    case Format::q3_k:   return {{32, 2, 32}, {0, 1, 32}};
    case Format::q4_k:   return {{16, 4, 32}};
    case Format::q5_k:   return {{48, 4, 32}, {16, 1, 32}};
    case Format::q6_k:   return {{0, 4, 64}, {128, 2, 32}};
    case Format::iq4_xs: return {{8, 4, 16}};
    case Format::mxfp4:  return {{1, 4, 16}};
    case Format::tq2_0:  return {{0, 2, 32}};
    default:             return {};
      // clang-format on
  }
}

/// Gathers a field of `Count` codes into `codes`, at bit `to`. Eight go at a time. Whole bytes are stored with a sign.
template <int Count, CodeField Field>
void gather_field(const std::uint8_t* block, std::uint8_t* codes, int to) {
  using Word = std::uint64_t;
  constexpr Word mask = 0x0101010101010101U * ((1U << Field.bits) - 1);
  constexpr Word signs = Field.bits == 8 ? 0x8080808080808080U : 0;
  constexpr int fields = 8 / Field.bits;
#pragma GCC unroll 32
  for (int i = 0; i < Count; i += 8) {
    const Word stored = read_as<Word>(block + Field.offset + i / (Field.run * fields) * Field.run + i % Field.run);
    const Word word = (stored >> (i / Field.run % fields * Field.bits) & mask) ^ signs;
    write_as(codes + i, to == 0 ? word : read_as<Word>(codes + i) | word << to);
  }
}

/// Byte `i` of the result is bit `i` of `bits`.
inline std::uint64_t one_bit_to_a_byte(std::uint8_t bits) {
  const std::uint64_t in_place = bits * std::uint64_t{0x0101010101010101} & 0x8040201008040201U;
  return (in_place + 0x7f7f7f7f7f7f7f7fU) >> 7 & 0x0101010101010101U;
}

/// Sets bit 4 of 32 codes from the 32 bits at `bytes`.
inline void gather_fifth_bits(const std::uint8_t* bytes, std::uint8_t* codes) {
  for (int i = 0; i < 4; ++i) {
    write_as(codes + 8 * i, read_as<std::uint64_t>(codes + 8 * i) | one_bit_to_a_byte(bytes[i]) << 4);
  }
}

/// All of a block but its codes. With a codebook, only its factor.
template <Format Kind>
void decode_scales(const std::uint8_t* bytes, DecodedBlock& block) {
  using enum Format;
  constexpr FormatInfo spec = info(Kind);
  constexpr bool ends_in_factors = Kind == q2_k || Kind == q3_k || Kind == q6_k || Kind == tq2_0 || Kind == tq1_0;
  const std::uint8_t* const factors = bytes + (ends_in_factors ? spec.block_bytes - (spec.has_minimum ? 4 : 2) : 0);
  block.factor = Kind == mxfp4 ? bytes[0] : read_as<std::uint16_t>(factors);
  if constexpr (spec.has_minimum) block.minimum_factor = read_as<std::uint16_t>(factors + 2);
  [[maybe_unused]] const auto four = [bytes](int offset) { return read_as<std::uint32_t>(bytes + offset); };
  if constexpr (Kind == q2_k) {
    for (int g = 0; g < 16; g += 4) {
      write_as(&block.scales[g], four(g) & 0x0f0f0f0fU);
      write_as(&block.minimums[g], four(g) >> 4 & 0x0f0f0f0fU);
    }
  } else if constexpr (Kind == q3_k) {
#pragma GCC unroll 4
    for (int g = 0; g < 16; g += 4) {
      const std::uint32_t six = (four(96 + g % 8) >> (g / 8 * 4) & 0x0f0f0f0fU) | (four(104) >> (g / 2) & 0x03030303U)
                                                                                      << 4;
      write_as(&block.scales[g], (six + 0x60606060U) ^ 0x80808080U);  // each less 32
    }
  } else if constexpr (Kind == q4_k || Kind == q5_k) {  // eight 6-bit scales and minimums in twelve bytes
    write_as(&block.scales[0], four(4) & 0x3f3f3f3fU);
    write_as(&block.minimums[0], four(8) & 0x3f3f3f3fU);
    write_as(&block.scales[4], (four(12) & 0x0f0f0f0fU) | (four(4) >> 2 & 0x30303030U));
    write_as(&block.minimums[4], (four(12) >> 4 & 0x0f0f0f0fU) | (four(8) >> 2 & 0x30303030U));
  } else if constexpr (Kind == q6_k) {
    std::memcpy(block.scales.data(), bytes + 192, 16);
  } else if constexpr (Kind == iq4_xs) {
    const auto high = read_as<std::uint16_t>(bytes + 2);
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      block.scales[g] = ((bytes[4 + g / 2] >> (g % 2 * 4) & 15) | (high >> (2 * g) & 3) << 4) - 32;
    }
  } else if constexpr (Kind == nvfp4) {  // as ggml does, this ignores a scale's sign, and takes NaN for 0
    for (int g = 0; g < 4; ++g) block.scales[g] = static_cast<std::int8_t>((bytes[g] & 127) % 127);
  }
}

/// Trit `place` of the five that a byte of TQ1_0 holds, as the digits of a fraction of 256 in base 3.
inline std::uint8_t trit_of(std::uint32_t byte, int place) {
  constexpr std::uint32_t powers[]{1, 3, 9, 27, 81};
  return static_cast<std::uint8_t>((byte * powers[place] & 255) * 3 >> 8);
}

/// 32 columns of a block of IQ1 to IQ3, from column `32 * part` on. The parts come in order.
inline void decode_indices(Format format, const std::uint8_t* bytes, int part, DecodedBlock& block) {
  const int count = 32 / info(format).index.weights;
  std::uint8_t* const low = &block.codes[part * count];
  std::uint8_t* const high = &block.high_bits[part * count];
  std::uint8_t* const signs = &block.signs[4 * part];
  const auto set_scale = [&](int group, std::uint32_t stored) {
    block.scales[group] = static_cast<std::int8_t>(2 * stored + 1);
  };
  // The eighth sign makes the count of negative weights even.
  const auto with_parity = [](std::uint32_t seven) {
    return static_cast<std::uint8_t>(seven | (0x6996U >> ((seven ^ seven >> 4) & 15) & 1) << 7);
  };
  const std::uint8_t* const body = bytes + 2;  // after the factor
  if (format == Format::iq3_s) {
    std::memcpy(low, body + 8 * part, 8);
    for (int i = 0; i < 8; ++i) high[i] = body[64 + part] >> i & 1;
    std::memcpy(signs, body + 72 + 4 * part, 4);
    set_scale(part, body[104 + part / 2] >> (part % 2 * 4) & 15);
  } else if (format == Format::iq3_xxs || format == Format::iq2_xxs) {
    const auto rest = read_as<std::uint32_t>(count == 8 ? body + 64 + 4 * part : body + 8 * part + 4);
    std::memcpy(low, body + 8 * part, 8);  // IQ2_XXS has four, and the next part overwrites the others
    for (int i = 0; i < 4; ++i) signs[i] = with_parity(rest >> (7 * i) & 127);
    set_scale(part, rest >> 28);
  } else if (format == Format::iq2_s || format == Format::iq2_xs) {
    const bool is_s = format == Format::iq2_s;
    for (int i = 0, at = 4 * part; i < 4; ++i, ++at) {
      low[i] = body[is_s ? at : 2 * at];
      high[i] = is_s ? body[64 + part] >> (2 * i) & 3 : body[2 * at + 1] & 1;
      signs[i] = is_s ? body[32 + at] : with_parity(body[2 * at + 1] >> 1);
    }
    for (int i = 0; i < 2; ++i) set_scale(2 * part + i, body[(is_s ? 72 : 64) + part] >> (4 * i) & 15);
  } else if (format == Format::iq1_s) {
    const auto rest = read_as<std::uint16_t>(body + 32 + 2 * part);
    std::memcpy(low, body + 4 * part, 4);
    for (int i = 0; i < 4; ++i) high[i] = rest >> (3 * i) & 7;
    std::memset(signs, rest >> 15 != 0 ? 255 : 0, 4);
    set_scale(part, rest >> 12 & 7);
  } else {  // IQ1_M has no field for its factor: that is the top nibbles of the four words of scales
    const auto rest = read_as<std::uint16_t>(bytes + 32 + 2 * part);
    const auto scales = read_as<std::uint16_t>(bytes + 48 + part / 2 * 2);
    std::memcpy(low, bytes + 4 * part, 4);
    for (int i = 0; i < 4; ++i) {
      high[i] = rest >> (4 * i) & 7;
      signs[i] = (rest >> (4 * i) & 8) != 0 ? 255 : 0;
    }
    for (int i = 0; i < 2; ++i) set_scale(2 * part + i, scales >> (part % 2 * 6 + 3 * i) & 7);
    block.factor = static_cast<std::uint16_t>((part == 0 ? 0 : block.factor) | scales >> 12 << (part / 2 * 4));
  }
}

template <Format Kind>
void decode_codes(const std::uint8_t* bytes, std::uint8_t* codes) {
  constexpr int count = info(Kind).block;
  constexpr CodeFields fields = code_fields(Kind);
  if constexpr (fields.low.bits > 0) {
    gather_field<count, fields.low>(bytes, codes, 0);
    if constexpr (fields.high.bits > 0) gather_field<count, fields.high>(bytes, codes, fields.low.bits);
  } else if constexpr (Kind == Format::q5_0 || Kind == Format::q5_1) {
    constexpr int fifth_bits = Kind == Format::q5_0 ? 2 : 4;
    gather_field<count, CodeField{fifth_bits + 4, 4, 16}>(bytes, codes, 0);
    gather_fifth_bits(bytes + fifth_bits, codes);
  } else if constexpr (Kind == Format::tq1_0) {  // runs of 32, 16 and 4 bytes; the last has four trits to a byte
    for (int i = 0; i < 160; ++i) codes[i] = trit_of(bytes[i % 32], i / 32);
    for (int i = 0; i < 80; ++i) codes[160 + i] = trit_of(bytes[32 + i % 16], i / 16);
    for (int i = 0; i < 16; ++i) codes[240 + i] = trit_of(bytes[48 + i % 4], i / 4);
  } else if constexpr (Kind == Format::q2_0) {
    for (int i = 0; i < 16; ++i) {
      const std::uint32_t nibbles = (bytes[2 + i] | bytes[2 + i] << 12) & 0x000f000fU;
      write_as(codes + 4 * i, (nibbles | nibbles << 6) & 0x03030303U);
    }
  } else if constexpr (Kind == Format::q1_0) {
    for (int i = 0; i < 128; i += 8) write_as(codes + i, one_bit_to_a_byte(bytes[2 + i / 8]));
  } else if constexpr (Kind == Format::nvfp4) {
    gather_field<count, CodeField{4, 4, 8}>(bytes, codes, 0);
  }
}

template <Format Kind>
void decode_block(const std::byte* stored, DecodedBlock& block) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(stored);
  decode_scales<Kind>(bytes, block);
  if constexpr (info(Kind).has_codebook()) {
    for (int part = 0; part < 8; ++part) decode_indices(Kind, bytes, part, block);
  } else {
    decode_codes<Kind>(bytes, block.codes.data());
  }
}

inline void dequantize_block(Format format, const DecodedBlock& block, float* out) {
  const FormatInfo& spec = info(format);
  const std::uint8_t* codes = block.codes.data();
  std::array<std::uint8_t, 256> looked_up;
  if (spec.has_codebook()) {
    const Codebook& entries = codebook(format);
    for (int i = 0, index = 0; i < 256; ++index) {
      const std::uint32_t entry = entries[block.codes[index] | block.high_bits[index] << 8];
      for (int j = 0; j < spec.index.weights; ++j, ++i) {
        looked_up[i] = (entry >> (j % 4 * 8 + j / 4 * 4) & 7) | (block.signs[i / 8] >> i % 8 & 1) << 3;
      }
    }
    codes = looked_up.data();
  }
  const float factor = format == Format::mxfp4 ? fp4_scale(block.factor) : f16_to_float(block.factor) * spec.index.step;
  for (int g = 0; g < spec.block / spec.group; ++g) {
    const float scale = format == Format::nvfp4 ? e4m3_to_float(block.scales[g]) / 2
                                                : factor * (spec.two_level() ? block.scales[g] : 1);
    const float minimum = f16_to_float(block.minimum_factor) * (spec.two_level() ? -block.minimums[g] : 1);
    for (int i = g * spec.group; i < (g + 1) * spec.group; ++i) out[i] = scale * spec.level(codes[i]) + minimum;
  }
}

/// Turns `count` stored weights, a whole number of blocks, into floats.
inline void dequantize(Format format, const std::byte* stored, int count, float* out) {
  const FormatInfo& spec = info(format);
  if (format == Format::f32) {
    std::memcpy(out, stored, sizeof(float) * count);
  } else if (spec.is_float()) {
    for (int i = 0; i < count; ++i) {
      const auto half = read_as<std::uint16_t>(stored + 2 * i);
      out[i] = format == Format::f16 ? f16_to_float(half) : bf16_to_float(half);
    }
  } else {
    DecodedBlock block{};
    for (int first = 0; first < count; first += spec.block, stored += spec.block_bytes) {
      if (format == Format::fp8) {
        for (int i = 0; i < spec.block; ++i) {
          out[first + i] = read_as<float>(stored) * e4m3_to_float(read_as<std::uint8_t>(stored + sizeof(float) + i));
        }
      } else {
        with_format(format, [&]<Format Kind>() {
          if constexpr (!info(Kind).is_float() && Kind != Format::fp8) decode_block<Kind>(stored, block);
        });
        dequantize_block(format, block, out + first);
      }
    }
  }
}

}  // namespace chaku::detail
