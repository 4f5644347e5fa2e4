#pragma once

#include <algorithm>
#include <array>

// What speculation measures as it goes: the time of a pass, and how often a drafter is right.
namespace chaku::detail {

/// The mean of the values so far, and later of about the last 16.
class MovingMean {
 public:
  /// `prior` counts as `weight` values.
  explicit MovingMean(double prior = 0, int weight = 0) : value_(prior), count_(weight) {}

  double value() const { return value_; }
  int count() const { return count_; }

  void add(double value) {
    count_ = std::min(count_ + 1, 16);
    value_ += (value - value_) / count_;
  }

 private:
  double value_;
  int count_;
};

/// The seconds that a pass takes, as a line through the recent ones by their rows: a ridge regression.
class PassCost {
 public:
  bool is_known() const { return rows_.count() > 0; }

  void add(int rows, double seconds) {
    if (is_known()) seconds = std::min(seconds, 2 * of(rows));  // beyond that, the thread was not scheduled
    rows_.add(rows);
    seconds_.add(seconds);
    squares_.add(1.0 * rows * rows);
    products_.add(rows * seconds);
    // What was measured outlasts a rest, in which all passes have one size. It fades slowly, as it may have been noise.
    const double usual = seconds_.value() / (rows_.value() + 5);  // a first row costs as much as six more
    if (rows_.count() == 1) prior_ = usual;
    prior_ += (of_one_more_row() - prior_) / 4 + (usual - prior_) / 128;
  }

  double of_one_more_row() const {
    constexpr double ridge = 0.15;
    const double rows = rows_.value();
    const double seconds = seconds_.value();
    const double covariance = products_.value() - rows * seconds;
    const double variance = squares_.value() - rows * rows;
    return std::clamp((covariance + ridge * prior_) / (variance + ridge), 0.0, seconds / (rows + 0.1));
  }

  double of(int rows) const { return seconds_.value() + (rows - rows_.value()) * of_one_more_row(); }

 private:
  MovingMean rows_;
  MovingMean seconds_;
  MovingMean squares_;
  MovingMean products_;
  double prior_ = 0;  // of a row's seconds
};

/// Turns a drafter's confidence into the chance that it is right, by its record at each tenth of the range.
class Calibration {
 public:
  Calibration() {
    for (int i = 0; i < bin_count; ++i)
      bins_[i] = {MovingMean((i + 0.5) / bin_count, 3), MovingMean(1.0 / bin_count, 2)};
  }

  double chance(float confidence) const { return bins_[bin_of(confidence)].right.value(); }

  void add(float confidence, bool is_right) {
    bins_[bin_of(confidence)].right.add(is_right ? 1 : 0);
    for (int i = 0; i < bin_count; ++i) bins_[i].share.add(i == bin_of(confidence) ? 1 : 0);
  }

  /// The tokens that a guess which is yet to be made will gain on average, if those before it are all right with the
  /// chance `reached`, and checking it costs `price` tokens.
  double expected_gain(double reached, double price) const {
    double gain = 0;
    for (const Bin& bin : bins_) gain += bin.share.value() * std::max(0.0, reached * bin.right.value() - price);
    return gain;
  }

 private:
  static constexpr int bin_count = 10;

  struct Bin {
    MovingMean right;
    MovingMean share;  ///< of all guesses
  };

  static int bin_of(float confidence) { return std::min(bin_count - 1, static_cast<int>(confidence * bin_count)); }

  std::array<Bin, bin_count> bins_;
};

}  // namespace chaku::detail
