#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "chaku/layers/batch.hpp"
#include "chaku/layers/rope_config.hpp"
#include "chaku/layers/visitor.hpp"

namespace chaku {

/// Rotary position embedding: rotates each pair of a head's dimensions by the position times the pair's frequency.
template <int HeadDim = Dynamic>
class Rope {
  static_assert(HeadDim == Dynamic || (HeadDim > 0 && HeadDim % 2 == 0), "RoPE turns pairs, so HeadDim must be even");

 public:
  explicit Rope(const RopeConfig& config = {}, int head_dim = HeadDim) : config_(config), head_dim_(head_dim) {
    detail::validate(config, detail::check_size("Rope's head_dim", head_dim, HeadDim));
    frequencies_ = detail::rope_frequencies(config, head_dim);
    amplitude_ = detail::rope_amplitude(config);
    fingerprint_ = detail::rope_fingerprint(config, head_dim);
    if (config.short_context > 0) {
      long_frequencies_ = detail::rope_frequencies(detail::with_one_table(config, true), head_dim);
    }
  }

  /// Between fixed and dynamic sizes.
  template <int OtherDim>
    requires(detail::may_equal(HeadDim, OtherDim))
  Rope(const Rope<OtherDim>& other) : Rope(other.config(), other.head_dim()) {}

  int head_dim() const { return head_dim_; }
  /// How many of a head's dimensions turn, from its first.
  int rotated_dims() const { return 2 * static_cast<int>(frequencies_.size()); }
  const RopeConfig& config() const { return config_; }

  void visit(Visitor& visitor) const {
    visitor("head_dim", head_dim_);
    visitor("config", config_);
  }
  /// Computed once, as each pass finds its table by it.
  std::uint64_t fingerprint() const { return fingerprint_; }

  /// `x` is [tokens, heads * head_dim], for any number of heads. Its first row is at `position`.
  template <class Input, int Width = Input::ColsAtCompileTime>
  Activations<Width> operator()(const Runtime& runtime, const Eigen::MatrixBase<Input>& x, int position = 0) const {
    static_assert(Width == Dynamic || Width % HeadDim == 0, "the input's width must be a whole number of heads");
    detail::require(position >= 0, "a position cannot be negative, as ", position, " is");
    Activations<Width> y = detail::input_of<Width>(x, Dynamic);
    const Sequence sequence{.rows = static_cast<int>(y.rows()), .position = position};
    Pass pass(runtime);
    Batch batch({&sequence, 1});
    apply(pass, detail::rows_of<Width>(y), batch);
    return y;
  }

  /// In place, on the rows of `batch`, each at its own position.
  void apply(Pass& pass, const Rows& x, Batch& batch) const {
    const LazyRows turned = lazy(pass, LazyRows(x), batch);
    pass.for_each(x.rows, x.cols, [&](int row) { turned.read(pass.kernels(), row, 0, x.cols, x.row(row)); });
  }

  /// The same result, but `x` stays as it is, and the job that reads the result computes it.
  LazyRows lazy(Pass& pass, LazyRows x, Batch& batch) const {
    const int width = x.source().cols;
    detail::require(width % head_dim() == 0, "a width of ", width, " is no whole number of heads of ", head_dim());
    detail::check_shape("Rope's input", x.source(), batch.rows(), width);
    detail::require(x.head_dim_ == 0, "these rows have a lazy RoPE already: call the first one's apply()");
    if (rotated_dims() == 0) return x;
    x.cos_sin_ = table(pass, batch).data;
    x.head_dim_ = head_dim();
    x.rotated_dims_ = rotated_dims();
    x.neighbours_ = pairs_neighbours();
    return x;
  }

 private:
  /// One row's: its position times each frequency.
  struct Angles {
    double position;
    const double* frequencies;
  };

  bool pairs_neighbours() const { return config_.pairing == RopePairing::neighbours; }

  /// A session empties its cache before it outgrows LongRoPE's short table. A layer that runs alone cannot.
  const std::vector<double>& frequencies_of(const Sequence& sequence) const {
    const int limit = config_.short_context;
    if (limit == 0) return frequencies_;
    if (sequence.is_long) return long_frequencies_;
    if (sequence.rows <= limit - sequence.position) return frequencies_;
    detail::require(sequence.cache == nullptr || sequence.position == 0 || sequence.position > limit, "past ", limit,
                    " positions LongRoPE takes another table than the cache's keys have. ",
                    "Run the whole sequence again, in one call and with an empty cache");
    return long_frequencies_;
  }

  /// For each of the batch's rows, the cosines and then the sines: [rows, 2 * rotated_dims].
  const Rows& table(Pass& pass, Batch& batch) const {
    auto& [entries, made] = batch.rope_tables();
    for (const auto& entry : entries) {
      if (entry && entry->fingerprint == fingerprint_) return entry->table;
    }
    Scratch cos_sin(pass, batch.rows(), 2 * rotated_dims());
    detail::List<Angles> positions(pass, batch.rows());
    for (const Sequence& sequence : batch.sequences()) {
      const double* const frequencies = frequencies_of(sequence).data();
      for (int row = 0; row < sequence.rows; ++row)
        positions.push_back({static_cast<double>(sequence.position) + row, frequencies});
    }
    pass.for_each(positions.size(), std::size_t{32} * head_dim(),
                  [&](int row) { tabulate(positions[row], cos_sin.row(row)); });
    return entries[made++ % entries.size()].emplace(detail::RopeTables::Entry{fingerprint_, std::move(cos_sin)}).table;
  }

  /// Angles are doubles: a float one is off by 0.004 at position 100,000.
  void tabulate(const Angles& angles, float* cos) const {
    const int pairs = rotated_dims() / 2;
    float* const sin = cos + rotated_dims();
    for (int pair = 0; pair < pairs; ++pair) {
      const double angle = angles.position * angles.frequencies[pair];
      const int first = pairs_neighbours() ? 2 * pair : pair;
      const int second = pairs_neighbours() ? first + 1 : first + pairs;
      cos[first] = cos[second] = static_cast<float>(amplitude_ * std::cos(angle));
      sin[second] = static_cast<float>(amplitude_ * std::sin(angle));
      sin[first] = -sin[second];
    }
  }

  RopeConfig config_;
  int head_dim_;
  std::vector<double> frequencies_;
  std::vector<double> long_frequencies_;  // only with LongRoPE
  double amplitude_ = 1;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace chaku
