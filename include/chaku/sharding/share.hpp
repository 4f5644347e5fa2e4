#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "chaku/formats/float_tensors.hpp"
#include "chaku/io/model_plan.hpp"

// Which rows and columns of a model's tensors each rank holds: tensor parallelism, as in Megatron-LM.
namespace chaku::detail {

/// The numbers from `first` up to, but not with, `last`.
struct Interval {
  int first = 0;
  int last = 0;

  int size() const { return last - first; }
  Interval times(int unit) const { return {first * unit, last * unit}; }
  Interval rounded_out_to(int block) const { return {first / block * block, round_up(last, block)}; }
};

/// Piece `index` of `pieces`, whose sizes differ by at most one.
inline Interval piece_of(int total, int index, int pieces) {
  const auto edge = [&](std::int64_t at) { return static_cast<int>(total * at / pieces); };
  return {edge(index), edge(index + 1)};
}

inline Tensor rows_in(const Tensor& whole, Interval rows) {
  const auto read = [=](int first, int count, std::byte* out) { whole.read(rows.first + first, count, out); };
  Tensor piece{whole.format, rows.size(), whole.cols, read, whole.name};
  piece.scale = whole.scale;
  if (whole.update) {
    TensorUpdate update = *whole.update;
    if (update.left) update.left = rows_in(*update.left, rows);
    for (int& row : update.replaced) row -= rows.first;
    piece.update = std::make_shared<const TensorUpdate>(std::move(update));
  }
  return piece;
}

/// `cols` begins and ends on the edges of blocks.
inline Tensor columns_in(const Tensor& whole, Interval cols) {
  const auto read = [=](int first, int count, std::byte* out) {
    std::vector<std::byte> rows(count * whole.row_bytes());
    whole.read(first, count, rows.data());
    const std::size_t bytes = stored_bytes(whole.format, cols.size());
    for (int row = 0; row < count; ++row) {
      std::memcpy(out + row * bytes, &rows[row * whole.row_bytes() + stored_bytes(whole.format, cols.first)], bytes);
    }
  };
  Tensor piece{whole.format, whole.rows, cols.size(), read, whole.name};
  piece.scale = whole.scale;
  if (whole.update) {
    TensorUpdate update = *whole.update;
    update.right = columns_in(update.right, cols);
    piece.update = std::make_shared<const TensorUpdate>(std::move(update));
  }
  return piece;
}

/// Some of a vector's values. A `Linear` holds its bias as floats, so they need not be whole blocks.
inline Tensor values_in(const Tensor& whole, Interval values) {
  const auto read = [=](int, int, std::byte* out) {
    std::memcpy(out, &read_floats(whole, 0, 1)[values.first], sizeof(float) * values.size());
  };
  return {Format::f32, 1, values.size(), read, whole.name};
}

inline Tensor zero_vector(int length) {
  return {Format::f32, 1, length, [=](int, int, std::byte* out) { std::memset(out, 0, sizeof(float) * length); }};
}

/// One rank's share of a dense model. Norms are not shared out: every rank has them all.
struct Share {
  /// Throws if the model has other blocks than attention and dense FFNs, or too little of one for this many ranks.
  [[gnu::cold]] Share(const ModelPlan& plan, std::optional<Format> quantize, int own_rank, int ranks)
      : rank(own_rank), head_dim(plan.config.shape.head_dim), o_columns(plan.layers.size()) {
    const Config& config = plan.config;
    if (config.experts.count > 0) {
      fail(ErrorCode::unsupported, "this ", config.family,
           " model is a mixture of experts, and only dense models can be sharded. Run it in one process");
    }
    for (const PlannedTensor& tensor : plan.tensors) {
      if (axis_of(tensor) != Axis::unknown) continue;
      fail(ErrorCode::unsupported, "this ", config.family, " model has the tensor ", tensor.name,
           ", and only attention and dense FFNs can be sharded. Run it in one process");
    }
    const Shape& shape = config.shape;
    const auto require_enough = [&](int count, const char* things) {
      require(ranks <= count, ranks, " ranks are too many for this model, which has ", count, things);
    };
    require_enough(shape.heads, " query heads");
    choose_heads(shape, ranks);

    int ffn_block = 1;
    for (const PlannedTensor& tensor : plan.tensors) {
      if (!tensor.is_matrix()) continue;
      const int block = std::max(info(tensor.source.format).block, info(tensor.held_format(quantize)).block);
      if (axis_of(tensor) == Axis::heads_in) o_columns[tensor.layer] = heads.times(head_dim).rounded_out_to(block);
      if (axis_of(tensor) == Axis::ffn_in) ffn_block = std::max(ffn_block, block);
    }
    require_enough(shape.ffn / ffn_block, " blocks of weights across its FFN");
    ffn = piece_of(shape.ffn / ffn_block, rank, ranks).times(ffn_block);

    require_enough(shape.vocab, " tokens");
    tokens = piece_of(shape.vocab, rank, ranks);
  }

  /// This share of a tensor's source.
  [[gnu::cold]] Tensor cut(const PlannedTensor& tensor) const {
    const Tensor& whole = tensor.source;
    const Axis axis = axis_of(tensor);
    if (axis == Axis::none) return whole;
    if (axis == Axis::heads_in || axis == Axis::ffn_in) {
      if (!tensor.is_matrix()) return rank == 0 ? whole : zero_vector(whole.cols);  // the ranks' products are summed
      return columns_in(whole, axis == Axis::heads_in ? o_columns[tensor.layer] : ffn);
    }
    const Interval outputs = axis == Axis::heads_out      ? heads.times(head_dim)
                             : axis == Axis::kv_heads_out ? kv_heads.times(head_dim)
                             : axis == Axis::ffn_out      ? ffn
                                                          : tokens;
    return tensor.is_matrix() ? rows_in(whole, outputs) : values_in(whole, outputs);
  }

  int rank;
  int head_dim;
  Interval kv_heads;
  Interval heads;
  /// For each layer. Where two ranks' heads meet within a block, both hold it, and give the other's columns zeros.
  std::vector<Interval> o_columns;
  Interval ffn;
  Interval tokens;  ///< the rows of the embedding and of the output matrix

 private:
  /// What a tensor is cut along.
  enum class Axis { none, tokens_out, heads_out, kv_heads_out, ffn_out, heads_in, ffn_in, unknown };

  [[gnu::cold]] static Axis axis_of(const PlannedTensor& tensor) {
    if (tensor.kind == TensorRequest::gain) return Axis::none;
    if (tensor.layer < 0) return Axis::tokens_out;
    const auto is = [&](const char* module) {
      return tensor.name.starts_with(concat("layers.", tensor.layer, module));
    };
    if (is(".self_attn.q_proj.")) return Axis::heads_out;
    if (is(".self_attn.k_proj.") || is(".self_attn.v_proj.")) return Axis::kv_heads_out;
    if (is(".mlp.gate_proj.") || is(".mlp.up_proj.")) return Axis::ffn_out;
    return is(".self_attn.o_proj.") ? Axis::heads_in : is(".mlp.down_proj.") ? Axis::ffn_in : Axis::unknown;
  }

  /// Whole groups go to each rank. If there are too few, ranks go to each group: they all hold its KV head, and share
  /// out its query heads.
  void choose_heads(const Shape& shape, int ranks) {
    const int group_size = shape.heads / shape.kv_heads;
    if (ranks <= shape.kv_heads) {
      kv_heads = piece_of(shape.kv_heads, rank, ranks);
      heads = kv_heads.times(group_size);
      return;
    }
    int group = 0;
    while (piece_of(ranks, group, shape.kv_heads).last <= rank) ++group;
    const Interval holders = piece_of(ranks, group, shape.kv_heads);
    const Interval own = piece_of(group_size, rank - holders.first, holders.size());
    kv_heads = {group, group + 1};
    heads = {group * group_size + own.first, group * group_size + own.last};
  }
};

}  // namespace chaku::detail
