#pragma once

#include "chaku/cache/delta_state.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE DeltaShape detail::validate(const DeltaShape& shape) {
  require_within("Gated DeltaNet's key_heads", shape.key_heads, 1, 1024);
  require_within("Gated DeltaNet's value_heads", shape.value_heads, 1, 1024);
  require_within("Gated DeltaNet's key_dim", shape.key_dim, 1, 512);
  require_within("Gated DeltaNet's value_dim", shape.value_dim, 1, 512);
  require_within("Gated DeltaNet's taps", shape.taps, 1, 64);
  require(shape.value_heads % shape.key_heads == 0, "Gated DeltaNet's value_heads, ", shape.value_heads,
          ", must be a multiple of its key_heads, ", shape.key_heads);
  return shape;
}

CHAKU_INLINE DeltaState::DeltaState(const DeltaShape& shape)
    : shape_(detail::validate(shape)),
      matrices_(shape.value_heads * shape.key_dim * shape.value_dim, RecurrentState::Start::nothing),
      tail_(shape.key_heads * detail::DeltaTail(shape).floats) {}

CHAKU_INLINE std::unique_ptr<LayerState> DeltaState::fork() const {
  auto copy = std::make_unique<DeltaState>(shape_);
  copy->matrices_.share(matrices_);
  copy->tail_.share(tail_);
  return copy;
}

CHAKU_INLINE void DeltaState::reserve(int count, int guesses) {
  const int spans = spans_ending_in(count);
  if (spans > 0) matrices_.reserve(spans, spans - spans_ending_in(count - guesses));
  tail_.reserve(count, guesses);
}

CHAKU_INLINE void DeltaState::commit(int length) noexcept {
  matrices_.commit(length / detail::delta_span);
  tail_.commit(length);
}

CHAKU_INLINE void DeltaState::truncate(int length) noexcept {
  matrices_.truncate(length / detail::delta_span);
  tail_.truncate(length);
}

CHAKU_INLINE std::size_t DeltaState::bytes_at(int positions) const {
  return matrices_.bytes_at(positions / detail::delta_span) + tail_.bytes_at(positions);
}

CHAKU_INLINE std::size_t DeltaState::bytes_to_grow(int count, int chunk, int guesses) const {
  if (count == 0) return 0;
  const int spans = spans_ending_in(count + guesses);
  return matrices_.bytes_to_grow(spans, count > chunk ? 1 : spans, guesses / detail::delta_span) +
         tail_.bytes_to_grow(count, chunk, guesses);
}

CHAKU_INLINE std::size_t DeltaState::table_bytes() const {
  return sizeof(*this) - 2 * sizeof(RecurrentState) + matrices_.table_bytes() + tail_.table_bytes();
}

CHAKU_INLINE void DeltaState::shrink_to_fit() {
  matrices_.shrink_to_fit();
  tail_.shrink_to_fit();
}

CHAKU_INLINE void DeltaState::draw_on(const CachePool& pool) {
  matrices_.draw_on(pool);
  tail_.draw_on(pool);
}

CHAKU_INLINE void DeltaState::save(StateWriter& file, int length) const {
  matrices_.save(file, length / detail::delta_span);
  tail_.save(file, length);
}

CHAKU_INLINE void DeltaState::load(StateReader& file, int length) {
  matrices_.load(file, length / detail::delta_span);
  tail_.load(file, length);
}

}  // namespace chaku
