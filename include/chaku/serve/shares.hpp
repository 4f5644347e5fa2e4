#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <string_view>
#include <utility>

#include "chaku/serve/active_request.hpp"

namespace chaku::detail {

/// Max-min fairness: how many of the running requests each client has, and within a client each submission, which is
/// the requests that were submitted together. It is valid until the list of running requests changes.
class Shares {
 public:
  using Requests = std::list<ActiveRequest>;

  explicit Shares(Requests& running) : running_(&running) {
    for (const ActiveRequest& request : running) {
      ++of_client_[request.client()];
      ++of_submission_[request.submission()];
    }
  }

  /// The batch slots that its client holds, and its submission. The least of these is served first.
  std::pair<int, int> of(const ActiveRequest& request) const {
    const auto client = of_client_.find(request.client());
    const auto submission = of_submission_.find(request.submission());
    return {client == of_client_.end() ? 0 : client->second,
            submission == of_submission_.end() ? 0 : submission->second};
  }

  /// The request that began last among those with the largest share. Of two or more, it is never the oldest.
  Requests::iterator largest() const {
    return largest_if([](const ActiveRequest&) { return true; });
  }

  /// The same among those that would still hold no less than `waiting` if it took their slot; else the list's end.
  Requests::iterator giving_way_to(const ActiveRequest& waiting) const {
    const std::pair<int, int> share = of(waiting);
    return largest_if([&](const ActiveRequest& other) {
      return other.client() != waiting.client() ? of(other).first > share.first + 1
                                                : of(other).second > share.second + 1;
    });
  }

 private:
  template <class Predicate>
  Requests::iterator largest_if(const Predicate& counts) const {
    auto found = running_->end();
    for (auto request = running_->begin(); request != running_->end(); ++request) {
      if (counts(*request) && (found == running_->end() || of(*request) >= of(*found))) found = request;
    }
    return found;
  }

  Requests* running_;  // in the order in which they began
  std::map<std::string_view, int> of_client_;
  std::map<std::uint64_t, int> of_submission_;
};

}  // namespace chaku::detail
