#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "chaku/cache/session_cache.hpp"

namespace chaku::detail {

/// The state of a model's MTP layer, which a session keeps after those of its other layers. A row of that layer joins
/// a token with the hidden state before it, so the first token has none, and the layer's own state runs behind the
/// session's positions.
///
/// A session file holds that state apart, at its end, so `save` writes nothing. After `load`, no token so far has a
/// row: the layer then attends only to those that follow.
class MtpState final : public LayerState {
 public:
  /// `empty` must be able to go back to any position.
  explicit MtpState(std::unique_ptr<LayerState> empty) : rows_(std::move(empty)) {}

  /// The layer's own state. Its position 0 is the session's `first()`.
  LayerState& rows() const { return *rows_; }
  int first() const { return first_; }
  /// Makes `position` that of the first row, while there is none.
  void start_at(int position) { first_ = position; }

  std::unique_ptr<LayerState> fork() const override {
    auto copy = std::make_unique<MtpState>(rows_->fork());
    copy->first_ = first_;
    return copy;
  }
  int size() const override { return first_ + rows_->size(); }
  void reserve(int count, int guesses) override { rows_->reserve(rows_for(count), guesses); }
  void commit(int length) noexcept override { rows_->commit(length - first_); }
  void truncate(int length) noexcept override {
    first_ = std::min(first_, length);
    rows_->truncate(length - first_);
  }
  int resume_point(int position) const noexcept override { return position; }
  int rewind_margin() const noexcept override { return unlimited; }

  double bytes() const override { return rows_->bytes(); }
  std::size_t bytes_at(int positions) const override { return rows_->bytes_at(std::max(0, positions - 1)); }
  std::size_t bytes_to_grow(int count, int chunk, int guesses) const override {
    return rows_->bytes_to_grow(rows_for(count), chunk, guesses);
  }
  std::size_t table_bytes() const override { return sizeof(*this) + rows_->table_bytes(); }
  void shrink_to_fit() override { rows_->shrink_to_fit(); }
  void draw_on(const CachePool& pool) override { rows_->draw_on(pool); }

  void save(StateWriter& /*file*/, int /*length*/) const override {}
  void load(StateReader& /*file*/, int length) override { start_at(length); }

 private:
  int rows_for(int tokens) const { return first_ == 0 ? std::max(0, tokens - 1) : tokens; }

  std::unique_ptr<LayerState> rows_;
  int first_ = 0;  // 0 only before the first token
};

/// Gives a cache that has all its other layers the state of an MTP layer. The arguments are as for `add_layer`.
[[gnu::cold]] inline void add_mtp_state(SessionCache& cache, std::unique_ptr<LayerState> own, const CacheShape& shape) {
  SessionCache alone(cache.type());
  alone.add_layer(std::move(own), shape);
  require(alone.state(0) != nullptr && alone.rewind_margin() == LayerState::unlimited,
          "an MTP layer needs a state that can go back to any position, such as a KV cache without a window");
  cache.add_layer(std::make_unique<MtpState>(alone.state(0)->fork()), {});
}

/// Of a cache that has been given one.
inline MtpState& mtp_state(const SessionCache& cache) {
  return static_cast<MtpState&>(*cache.state(cache.layers() - 1));
}

}  // namespace chaku::detail
