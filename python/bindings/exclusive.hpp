#pragma once

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace chaku::python {

/// Counts from 1. A `std::thread::id` would not do: a forked child gives those of its parent's threads to new ones.
inline std::uint64_t thread_number() {
  static std::atomic<std::uint64_t> last = 0;
  thread_local const std::uint64_t number = ++last;
  return number;
}

/// A session or a chat, which one thread uses at a time. Another gets a RuntimeError, and so does a callback that would
/// change it. Claims begin and end with the GIL held.
template <class T>
class Exclusive {
 public:
  /// The use of the value, for as long as this lives.
  template <class Value>
  class Claim {
   public:
    explicit Claim(Exclusive& owner) : owner_(owner), before_(std::exchange(owner.user_, thread_number())) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { owner_.user_ = before_; }

    Value& operator*() const { return owner_.value_; }
    Value* operator->() const { return &owner_.value_; }

   private:
    Exclusive& owner_;
    std::uint64_t before_;
  };

  /// `noun` names it in errors.
  Exclusive(T value, const char* noun) : value_(std::move(value)), noun_(noun) {}

  Claim<const T> read() {
    if (user_ != 0 && user_ != thread_number()) {
      throw std::runtime_error("this " + noun_ + " is in use by another thread, or by a stream that is not closed");
    }
    return Claim<const T>(*this);
  }

  Claim<T> change() {
    if (user_ == thread_number()) {
      throw std::runtime_error("a callback or a hook cannot change or run the " + noun_ +
                               " that is calling it. It may read, fork or save it");
    }
    read();
    return Claim<T>(*this);
  }

 private:
  T value_;
  std::string noun_;
  std::uint64_t user_ = 0;  // its thread's number, or 0 for none
};

}  // namespace chaku::python
