#pragma once

#include <cstddef>
#include <cstring>
#include <random>
#include <vector>

#include "chaku/ops/affine.hpp"
#include "chaku/quant/blocks.hpp"
#include "chaku/quant/quantize.hpp"
#include "support/reference.hpp"

// Random matrices in every format, and activations for them.
namespace chaku::test {

/// Where a block holds its F16 factors.
inline std::vector<int> factor_offsets(Format format) {
  if (format == Format::mxfp4 || format == Format::nvfp4 || format == Format::fp8 || format == Format::iq1_m) return {};
  if (format == Format::q2_k) return {80, 82};
  if (format == Format::q3_k || format == Format::q6_k || format == Format::tq1_0 || format == Format::tq2_0)
    return {detail::info(format).block_bytes - 2};
  return detail::info(format).has_minimum ? std::vector{0, 2} : std::vector{0};
}

/// Gives a block of random bytes finite weights of a moderate size.
inline void tame(Format format, std::byte* block, std::mt19937& bits) {
  const auto factor = [&] { return (static_cast<float>(bits() % 200) - 99.5F) / 9000; };
  for (const int offset : factor_offsets(format)) detail::write_as(block + offset, detail::float_to_f16(factor()));
  if (format == Format::mxfp4) block[0] = static_cast<std::byte>(118 + bits() % 6);
  if (format == Format::iq1_m) block[55] = (block[55] & std::byte{0x8f}) | std::byte{0x20};  // its factor's top nibble
  if (format != Format::fp8) return;
  detail::write_as(block, factor());
  for (int i = 4; i < 68; ++i) {
    if ((block[i] | std::byte{0x80}) == std::byte{0xff}) block[i] ^= std::byte{1};
  }
}

/// A matrix of random stored bytes, or with every byte but the factors' equal to `fill`.
struct Stored {
  Stored(Format kind, int rows, int cols, int fill = -1)
      : format(kind), bytes(rows * detail::stored_bytes(kind, cols)), values(rows, cols) {
    const detail::FormatInfo& spec = detail::info(format);
    std::mt19937 bits(cols);
    if (spec.is_float()) detail::quantize_floats(format, noise(rows, cols, 1).data(), rows * cols, bytes.data());
    for (std::size_t at = 0; !spec.is_float() && at < bytes.size(); at += spec.block_bytes) {
      for (int i = 0; i < spec.block_bytes; ++i) bytes[at + i] = static_cast<std::byte>(fill < 0 ? bits() : fill);
      tame(format, &bytes[at], bits);
    }
    detail::dequantize(format, bytes.data(), rows * cols, values.data());
  }

  detail::Affine affine(float scale = 1) const {
    const auto cols = static_cast<int>(values.cols());
    const std::size_t size = detail::stored_bytes(format, cols);
    const auto read = [&](int first, int count, std::byte* out) {
      std::memcpy(out, &bytes[first * size], count * size);
    };
    detail::ThreadPool pool(1);
    const auto rows = static_cast<int>(values.rows());
    return {{{.format = format, .rows = rows, .cols = cols, .read = read, .scale = scale}, format, pool}};
  }

  Format format;
  std::vector<std::byte> bytes;
  Matrix values;
};

/// Activations that no back end has to round: each 32 are 0 or plus or minus one magnitude, which BF16 holds.
inline Matrix ternary(int rows, int cols) {
  Matrix x = noise(rows, cols, 2, 1.4F).array().round();
  for (int i = 0; i < rows * cols; ++i) x.data()[i] *= static_cast<float>(1 + (i / cols * 5 + i % cols / 32) % 11) / 4;
  return x;
}

template <class Body>
void for_each_format(const Body& body) {
  for (std::size_t index = 0; index < detail::formats.size(); ++index) {
    SCOPED_TRACE(detail::formats[index].name);
    body(static_cast<Format>(index), detail::formats[index]);
  }
}

}  // namespace chaku::test
