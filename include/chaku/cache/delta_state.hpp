#pragma once

#include <cstddef>
#include <memory>

#include "chaku/base/compiled.hpp"
#include "chaku/base/types.hpp"
#include "chaku/cache/recurrent_state.hpp"

namespace chaku {

/// Which key head each of Gated DeltaNet's value heads belongs to.
enum class HeadOrder {
  grouped,  ///< `head / (value_heads / key_heads)`, as in transformers
  tiled,    ///< `head % key_heads`, as in Qwen3.5's GGUF files
};

/// The sizes of a Gated DeltaNet. Value heads share a key head, with its query, as GQA's query heads share a KV head.
struct DeltaShape {
  int key_heads = Dynamic;
  int value_heads = Dynamic;
  int key_dim = Dynamic;
  int value_dim = Dynamic;
  int taps = 4;  ///< of the convolution
  HeadOrder order = HeadOrder::grouped;

  /// The value heads of one key head.
  int group() const { return value_heads / key_heads; }
  /// Of Q, K and V together.
  int channels() const { return 2 * key_heads * key_dim + value_heads * value_dim; }

  bool operator==(const DeltaShape&) const = default;
};

namespace detail {

/// Returns `shape`, and throws unless a state can have those sizes.
CHAKU_INLINE DeltaShape validate(const DeltaShape& shape);

/// A `DeltaState`'s matrices take in this many positions at once. Session files depend on it.
inline constexpr int delta_span = 8;

/// Where things lie in one key head's part of a `DeltaState`'s tail, in floats. Session files depend on it.
struct DeltaTail {
  explicit DeltaTail(const DeltaShape& shape)
      : width(2 * shape.key_dim + shape.group() * shape.value_dim),
        keys((shape.taps - 1) * width),
        updates(keys + (delta_span - 1) * shape.key_dim),
        decays(updates + shape.group() * (delta_span - 1) * shape.value_dim),
        floats(round_up(decays + shape.group() * delta_span, 16)) {}

  int width;    ///< of the head's Q, K and V. The tail begins with the convolution's last inputs: [taps - 1, width]
  int keys;     ///< [span - 1, key_dim]
  int updates;  ///< [group, span - 1, value_dim]
  int decays;   ///< [group, span]: by how much the matrix has decayed since it was written, and then each update
  int floats;
};

}  // namespace detail

/// What a Gated DeltaNet remembers, however long the sequence: a [key_dim, value_dim] matrix for each value head.
///
/// Each position adds one outer product to a matrix. Those are kept as their two factors, in a small tail, until a
/// multiple of 8 positions is reached. So most steps only read the matrices, and a guess that may be rejected costs a
/// tail, not a copy of them. It cannot go back: the session's checkpoints do that.
class DeltaState final : public LayerState {
 public:
  CHAKU_INLINE explicit DeltaState(const DeltaShape& shape);

  const DeltaShape& shape() const { return shape_; }
  /// Of the matrices and the tail.
  int floats() const { return matrices_.floats() + tail_.floats(); }

  /// [key_heads, group, key_dim, value_dim]. Its positions are spans of 8.
  RecurrentState& matrices() { return matrices_; }
  /// [key_heads, `DeltaTail`]
  RecurrentState& tail() { return tail_; }

  CHAKU_INLINE std::unique_ptr<LayerState> fork() const override;
  int size() const override { return tail_.size(); }
  CHAKU_INLINE void reserve(int count, int guesses) override;
  CHAKU_INLINE void commit(int length) noexcept override;
  CHAKU_INLINE void truncate(int length) noexcept override;
  int resume_point(int position) const noexcept override { return tail_.resume_point(position); }
  int rewind_margin() const noexcept override { return 0; }

  double bytes() const override { return matrices_.bytes() + tail_.bytes(); }
  CHAKU_INLINE std::size_t bytes_at(int positions) const override;
  CHAKU_INLINE std::size_t bytes_to_grow(int count, int chunk, int guesses) const override;
  CHAKU_INLINE std::size_t table_bytes() const override;
  CHAKU_INLINE void shrink_to_fit() override;
  CHAKU_INLINE void draw_on(const CachePool& pool) override;

  CHAKU_INLINE void save(StateWriter& file, int length) const override;
  CHAKU_INLINE void load(StateReader& file, int length) override;
  DeltaState* delta_state() override { return this; }

  /// How many spans end within the next `count` positions.
  int spans_ending_in(int count) const { return (size() % detail::delta_span + count) / detail::delta_span; }

 private:
  DeltaShape shape_;
  RecurrentState matrices_;
  RecurrentState tail_;
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/cache/delta_state.ipp"
#endif
