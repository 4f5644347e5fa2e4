#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "server/api.hpp"

namespace programs {

/// Gets each update of the stream with this index, and then null.
using VisitUpdate = std::function<void(std::size_t index, const chaku::Update*)>;
/// Sends an event that adds nothing to this unfinished stream. `progress` has the members that report how far it has
/// come through its prompt, and none once that is computed.
using ShowLife = std::function<void(std::size_t index, const Json& progress)>;

/// Whether a reply was cut short by its own limit or by the context.
inline bool ran_out(chaku::StopReason reason) {
  return reason == chaku::StopReason::max_tokens || reason == chaku::StopReason::context_full;
}

/// Reads the streams to their ends. Of each run of `n`, none is read before the first has given something. It calls
/// `show_life` whenever the connection is silent. Throws if the client leaves or a request fails.
void follow_streams(std::span<chaku::ResponseStream> streams, int n, const Call& call, const VisitUpdate& visit = {},
                    const ShowLife& show_life = {});

}  // namespace programs
