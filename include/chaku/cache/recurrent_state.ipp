#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "chaku/base/buffer.hpp"
#include "chaku/cache/recurrent_state.hpp"

namespace chaku {

/// Checkpoints free and take blocks all the time. glibc cannot put an aligned allocation in the hole that one of its
/// size has left, and the process would grow far beyond its budget. So a block aligns itself, unless it is large enough
/// for huge pages, which are cheap to give back and to take again.
struct RecurrentState::Block {
  Block(const std::shared_ptr<detail::PageBudget>& budget, std::size_t bytes) : charge(budget, bytes) {
    if (bytes >= detail::huge_page) {
      data = (large = detail::Buffer(bytes)).data();
    } else {
      std::size_t room = bytes + detail::cache_line;
      small.reset(new std::byte[room]);
      void* start = small.get();
      data = static_cast<std::byte*>(std::align(detail::cache_line, bytes, start, room));
    }
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { large.discard(); }

  float* floats() const { return reinterpret_cast<float*>(data); }

  detail::PageCharge charge;
  detail::Buffer large;
  std::unique_ptr<std::byte[]> small;
  std::byte* data;
};

CHAKU_INLINE RecurrentState::RecurrentState(int floats, Start start) : floats_(floats), start_(start) {
  detail::require(floats > 0, "a recurrent state must have at least 1 float, not ", floats);
}

CHAKU_INLINE std::span<const float> RecurrentState::values() const {
  return size() == 0 ? std::span<const float>() : std::span(versions_.back().block->floats(), floats_);
}

/// It takes only the committed floats: the others may still be written.
CHAKU_INLINE void RecurrentState::share(const RecurrentState& other) {
  detail::require(versions_.empty() && floats_ == other.floats_,
                  "only an empty state of the same size can share another");
  if (other.committed() > 0) versions_.push_back(other.versions_.front());
  budget_ = other.budget_;
}

CHAKU_INLINE std::unique_ptr<LayerState> RecurrentState::fork() const {
  auto copy = std::make_unique<RecurrentState>(static_cast<int>(floats_), start_);
  copy->share(*this);
  return copy;
}

CHAKU_INLINE void RecurrentState::reserve(int count, int guesses) {
  first_guess_ = size() + count - guesses;
  const std::size_t blocks = guesses + (count > guesses ? 1 : 0) + (versions_.empty() ? 1 : 0);
  versions_.reserve(guesses + 2);
  spares_.reserve(guesses + 2);
  while (spares_.size() < blocks) spares_.push_back(new_block());
}

CHAKU_INLINE RecurrentState::Run RecurrentState::begin_run(int most) {
  if (versions_.empty()) {
    versions_.push_back({0, take_block()});
    if (start_ == Start::zeros) std::fill_n(versions_.front().block->floats(), floats_, 0.0F);
  }
  const int position = size();
  const int count = std::clamp(first_guess_ - position, 1, most);
  float* const latest = versions_.back().block->floats();
  if (versions_.size() > 1 &&
      position < first_guess_) {  // no commit will ask for the latest, so its block serves again
    copy_.assign(latest, latest + floats_);
    versions_.back().length += count;
    return {count, copy_, latest};
  }
  versions_.push_back({position + count, take_block()});
  return {count, {latest, position == 0 && start_ == Start::nothing ? 0 : floats_}, versions_.back().block->floats()};
}

CHAKU_INLINE void RecurrentState::commit(int length) noexcept {
  while (versions_.size() > 1 && versions_[1].length <= length) {
    recycle(std::move(versions_.front().block));
    versions_.erase(versions_.begin());
  }
  first_guess_ = unlimited;
  copy_ = std::vector<float>();
}

CHAKU_INLINE void RecurrentState::truncate(int length) noexcept {
  for (; size() > length; versions_.pop_back()) recycle(std::move(versions_.back().block));
  first_guess_ = unlimited;
  if (length > 0) return;
  versions_.clear();
  spares_.clear();
}

CHAKU_INLINE std::shared_ptr<RecurrentState::Block> RecurrentState::new_block() const {
  return std::make_shared<Block>(budget_, block_bytes());
}

CHAKU_INLINE std::shared_ptr<RecurrentState::Block> RecurrentState::take_block() {
  if (spares_.empty()) return new_block();
  std::shared_ptr<Block> block = std::move(spares_.back());
  spares_.pop_back();
  return block;
}

CHAKU_INLINE void RecurrentState::recycle(std::shared_ptr<Block> block) noexcept {
  if (detail::is_sole_owner(block) && spares_.size() < spares_.capacity()) spares_.push_back(std::move(block));
}

CHAKU_INLINE double RecurrentState::bytes() const {
  auto blocks = static_cast<double>(spares_.size());
  for (const Version& version : versions_) blocks += 1.0 / static_cast<double>(version.block.use_count());
  return blocks * static_cast<double>(block_bytes());
}

/// After a first pass, the block that it read becomes a spare, unless a fork holds it.
CHAKU_INLINE std::size_t RecurrentState::bytes_to_grow(int count, int chunk, int guesses) const {
  if (count == 0) return 0;
  const bool lacks_one = versions_.empty() || (count > chunk && versions_.front().block.use_count() > 1);
  const std::size_t blocks = guesses + (lacks_one ? 2 : 1);
  return (blocks - std::min(blocks, spares_.size())) * block_bytes();
}

CHAKU_INLINE std::size_t RecurrentState::table_bytes() const {
  return sizeof(*this) + versions_.capacity() * sizeof(Version) + spares_.capacity() * sizeof(std::shared_ptr<Block>);
}

CHAKU_INLINE void RecurrentState::save(StateWriter& file, int length) const {
  if (length > 0) file.write({versions_.front().block->data, block_bytes()});
}

CHAKU_INLINE void RecurrentState::load(StateReader& file, int length) {
  if (length == 0) return;
  versions_.push_back({length, new_block()});
  file.read({versions_.front().block->data, block_bytes()});
}

}  // namespace chaku
