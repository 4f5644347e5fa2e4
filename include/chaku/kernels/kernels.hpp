#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/kernels/hadamard.hpp"
#include "chaku/quant/format.hpp"

// What a back end provides. Only pointers and sizes cross this boundary, and each call runs on one thread.
namespace chaku::detail {

/// What suits a back end on this CPU.
struct Tuning {
  /// How many far-apart panels one thread reads at once, for the most memory bandwidth: 1 on Zen 4 and 5, else 4.
  int streams;
  int few_tokens;     ///< up to this many have loops of their own, which overlap memory and arithmetic
  int widest_region;  ///< the most panels in a product of more tokens than that
  int unpack_cost;    ///< such a product takes as long to unpack its weights as to multiply this many tokens
};

/// A GEMM, or for one token a GEMV: `sums += input * weights^T`, for some panels of a matrix. One token takes any
/// number of panels, and a few take two or four. More tokens come in even numbers, and take whole strips.
struct Multiplication {
  Format format;
  const std::byte* weights;  ///< the first panel
  int panels;
  int cols;
  const std::byte* input;  ///< as `prepare` wrote it
  int tokens;
  float* sums;  ///< [tokens, the panels' rows rounded up to whole strips]
  int streams;  ///< `Tuning::streams`
  /// Where the caller will put the sums, which a GEMM may prefetch while it works; null for nowhere.
  const float* destination = nullptr;
  std::size_t destination_stride = 0;  ///< between tokens
};

/// `out = scale * start + left * right`, in F32, for matrices that fit in the cache. All but `left` are row-major with
/// no gaps. `out` may be `start`, and overlaps nothing else.
struct SmallProduct {
  int rows;
  int depth;
  int cols;
  const float* left;  ///< [rows, depth]
  int row_stride = 0;
  int depth_stride = 1;
  const float* right;            ///< [depth, cols]
  bool is_cold = false;          ///< `right` comes from memory
  const float* start = nullptr;  ///< null for zeros
  float scale = 1;
  float* out;
};

inline constexpr int max_head_dim = 1024;
/// The positions in a cache page, whose contents cache_layout.hpp describes.
inline constexpr int page_positions = 16;
/// Attention takes the cache in segments that start at multiples of this, whatever the queries. So a query's sums
/// have one order, however the work is divided.
inline constexpr int segment_pages = 8;
inline constexpr int segment_positions = segment_pages * page_positions;
/// Kernels may read and write this many values at once, so buffers end with as much slack.
inline constexpr int widest_tile = 64;
inline constexpr int tallest_tile = 6;

/// A partial result is the state of an online softmax, for one query's attention over some positions: [sum of weight *
/// V, padded][highest score][sum of weights], where a weight is exp(score - highest score). If the sum of weights is 0,
/// the rest is unset.
constexpr int partial_tail(int value_dim) { return round_up(value_dim, widest_tile); }
constexpr int partial_size(int value_dim) { return partial_tail(value_dim) + 16; }

/// Enough for a segment's values in any type.
constexpr int latent_room_floats(int value_dim) { return segment_positions * value_dim + widest_tile; }

/// The positions [first, last) that a query sees.
struct Visible {
  int first;
  int last;
};

/// One KV head's slice of each of a segment's pages; past the end of the cache, of the last page again.
using SegmentPages = std::array<const std::byte*, segment_pages>;

/// The attention of some queries of one KV head over one segment.
struct SegmentAttention {
  CacheType type;
  int head_dim;
  int value_dim;  ///< `head_dim`, unless the cache is a latent one
  /// Null, or for a latent cache `latent_room_floats` of the thread's own, where its values are laid out as V is.
  std::byte* latent_room;
  float scale;
  float soft_cap;  ///< of the scaled scores; 0 for none
  int rows;
  const float* queries;    ///< [rows, head_dim], readable up to `tallest_tile` rows further; see `round_query`
  const Visible* visible;  ///< [rows], counted from the start of the sequence
  int position;            ///< of the segment
  SegmentPages pages;
  SegmentPages next_pages;  ///< of the call that is likely to follow
  float* partials;          ///< [rows, partial_size]
};

/// GELU's usual approximation is `x * sigmoid(x * (a + b x^2))`, as `1 + tanh(y)` is `2 sigmoid(2y)`.
inline constexpr float gelu_a = 1.5957691216F;  // 2 sqrt(2 / pi)
inline constexpr float gelu_b = 0.044715F * gelu_a;

struct Kernels {
  std::string_view name;
  Tuning tuning;

  /// The size of `tokens` rows of activations in the form that weights of this format are multiplied with.
  std::size_t (*input_bytes)(Format format, int tokens, int cols);
  /// Writes one token's row in that form.
  void (*prepare)(Format format, const float* x, int token, int tokens, int cols, std::byte* input);
  void (*multiply)(const Multiplication& job);
  /// `out = matrix * x`, in F32, for a row-major matrix of a few rows: too few to fill panels.
  void (*dot_rows)(const float* matrix, int rows, int cols, const float* x, float* out);

  void (*multiply_small)(const SmallProduct& job);
  /// One position of a depthwise convolution: `out = silu(sum of inputs * weights)`. Both are [taps, width].
  void (*convolve)(const float* inputs, const float* weights, int taps, int width, float* out);

  /// Readies a query for a quantised cache, in place, once `spread_head` has run on it.
  void (*round_query)(CacheType type, float* query, int head_dim);
  void (*attend)(const SegmentAttention& job);
  /// Adds the partial results of a later segment to those so far, for `rows` queries.
  void (*merge)(float* totals, const float* partials, int rows, int value_dim);

  void (*rms_norm)(const float* x, const float* gain, float eps, int width, float* out);
  /// RoPE: `x = x * cos + partner(x) * sin` on one head. `cos_sin` is [2][dims], with the signs in the sines.
  void (*rotate)(float* x, int dims, const float* cos_sin, bool neighbours);
  /// `out = activation(gate) * up`. `out` may be `gate` if that is SiLU.
  void (*glu)(const Glu& unit, const float* gate, const float* up, int count, float* out);
  /// `x *= sigmoid(gate)`
  void (*sigmoid_gate)(const float* gate, int count, float* x);
  /// `x = cap * tanh(x / cap)`
  void (*soft_cap)(float* x, float cap, int count);
  void (*add)(const float* x, int count, float* out);
  void (*scale)(const float* x, float factor, int count, float* out);
  /// Rounds to F16. Returns false if a value is a NaN or beyond F16's range.
  bool (*to_f16)(const float* x, int count, std::uint16_t* out);
  Hadamard hadamard;
  /// Rounds a head as `CodedHead` describes, and writes whole vectors of codes. Returns false if a value is a NaN or
  /// beyond `largest_coded`.
  bool (*to_codes)(const float* x, int count, int bits, std::uint8_t* codes, std::uint16_t& scale);

  /// Null, or what asks the operating system for the back end's registers. That changes the process, so it waits until
  /// the back end is chosen. If it returns false, the one named `fallback` is used.
  bool (*request)() = nullptr;
  std::string_view fallback{};
};

}  // namespace chaku::detail
