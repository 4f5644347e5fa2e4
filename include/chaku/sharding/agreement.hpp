#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <functional>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/sharding/communicator.hpp"

// How one rank's failure becomes known to all, so that none waits for it.
namespace chaku {

/// A failure of one rank, whose name the message begins with.
class RankError : public Error {
 public:
  RankError(int rank, ErrorCode code, const std::string& message) : Error(code, message), rank_(rank) {}

  int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

namespace detail {

/// One that every rank is throwing, unlike that of a pass, which only rank 0 throws.
struct ErrorOnAllRanks : RankError {
  explicit ErrorOnAllRanks(const RankError& error) : RankError(error) {}
};

/// Returns each rank's values, one rank after another, on rank 0, and nothing on the others.
template <class T>
std::vector<T> gather_all(Communicator& communicator, std::span<const T> own) {
  std::vector<T> all(communicator.rank() == 0 ? own.size() * communicator.ranks() : 0);
  communicator.gather(std::as_bytes(own), std::as_writable_bytes(std::span(all)));
  return all;
}

template <class T>
void broadcast_one(Communicator& communicator, T& value) {
  communicator.broadcast(std::as_writable_bytes(std::span(&value, 1)));
}

/// How some work went on one rank.
struct Report {
  int failed_rank = -1;
  ErrorCode code{};
  std::array<char, 1016> message{};  ///< ends with a zero
};

inline Report report_of(const Communicator& communicator, const std::exception_ptr& error) {
  Report report;
  if (!error) return report;
  const auto fill = [&](ErrorCode code, const char* what) {
    report = {communicator.rank(), code};
    concat(communicator.name(), ": ", what).copy(report.message.data(), report.message.size() - 1);
  };
  try {
    std::rethrow_exception(error);
  } catch (const Error& known) {
    fill(known.code(), known.what());
  } catch (const std::bad_alloc&) {
    fill(ErrorCode::system_limit, "out of memory");
  } catch (const std::exception& other) {
    fill(ErrorCode::bad_argument, other.what());
  } catch (...) {
    fill(ErrorCode::bad_argument, "a callback threw something that is no std::exception");
  }
  return report;
}

/// Each rank gives its error, or null. All get that of the lowest rank that has one.
inline std::optional<RankError> first_error(Communicator& communicator, const std::exception_ptr& own) {
  Report first = report_of(communicator, own);
  for (const Report& report : gather_all<Report>(communicator, {&first, 1})) {
    if (first.failed_rank < 0) first = report;
  }
  broadcast_one(communicator, first);
  if (first.failed_rank < 0) return std::nullopt;
  return RankError(first.failed_rank, first.code, first.message.data());
}

}  // namespace detail

/// Every rank calls this, and does its own `work`. If that throws on any rank, all of them throw the same `RankError`.
/// `work` may call this in turn, if it does so on every rank.
inline void on_all_ranks(Communicator& communicator, const std::function<void()>& work) {
  std::exception_ptr own;
  try {
    work();
  } catch (const detail::ErrorOnAllRanks&) {
    throw;
  } catch (...) {
    own = std::current_exception();
  }
  if (const auto error = detail::first_error(communicator, own)) throw detail::ErrorOnAllRanks(*error);
}

}  // namespace chaku
