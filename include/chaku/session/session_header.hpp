#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

// The format is described in docs/session-file.md.
namespace chaku::detail {

struct SessionHeader {
  std::array<char, 8> magic{'C', 'H', 'A', 'K', 'U', 'S', 'E', 'S'};
  std::uint32_t version = 1;
  std::uint32_t value_size = 0;  ///< version 1: bytes, 2 for F16 and 4 for F32; later: bits, 16, 32, 8 or 4
  std::uint64_t fingerprint = 0;
  std::uint32_t layers = 0;
  std::uint32_t kv_heads = 0;
  std::uint32_t head_dim = 0;
  std::uint32_t tokens = 0;
  std::uint32_t cached = 0;
  std::uint32_t note_bytes = 0;
};
static_assert(sizeof(SessionHeader) == 48 && std::endian::native == std::endian::little);

/// The version whose header is followed by the first position that each layer holds.
inline constexpr std::uint32_t windowed_session_version = 3;
/// The version for a model some of whose layers make their own states. It holds checkpoints too.
inline constexpr std::uint32_t stateful_session_version = 4;
/// The same, and then the state of an MTP layer.
inline constexpr std::uint32_t mtp_session_version = 5;
inline constexpr std::uint32_t latest_session_version = 5;
inline constexpr std::size_t max_session_note_bytes = std::size_t{1} << 30;

}  // namespace chaku::detail
