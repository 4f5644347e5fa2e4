#pragma once

#include <chrono>
#include <utility>

namespace programs {

class Stopwatch {
 public:
  /// The seconds since the last call, or since the start.
  double lap() {
    const Clock::time_point then = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - then).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

}  // namespace programs
