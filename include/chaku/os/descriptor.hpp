#pragma once

#include <unistd.h>

#include <utility>

namespace chaku::detail {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

  void reset(int number) {
    if (const int old = std::exchange(number_, number); old >= 0) ::close(old);
  }

 private:
  int number_;
};

}  // namespace chaku::detail
