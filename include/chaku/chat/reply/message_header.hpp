#pragma once

#include <string>
#include <utility>

#include "chaku/chat/reply/call_parser.hpp"

namespace chaku::detail {

/// The header of one message, in a dialect with `Channels`.
struct MessageHeader {
  std::string channel{};
  bool has_recipient = false;
  std::string tool{};     ///< empty if the recipient is none of the caller's, such as a built-in browser
  bool is_whole = false;  ///< the message's text follows

  /// Takes as much of one as there is.
  [[gnu::cold]] static MessageHeader take(Scanner& in, const Channels& channels, const ToolSchemas& tools) {
    MessageHeader header;
    for (bool has_type = false; !header.is_whole;) {
      if (header.channel.empty() && in.accept(channels.channel)) {
        header.channel = in.identifier();
      } else if (!header.has_recipient && in.accept(channels.recipient)) {
        header.has_recipient = true;
        const bool has_prefix = in.accept(channels.tool_prefix);
        header.tool = take_tool_name(in, tools);
        if (!has_prefix && !includes(tools.names(), header.tool)) header.tool.clear();
      } else if (in.accept(channels.body)) {
        header.is_whole = true;
      } else if (header.has_begun() && !std::exchange(has_type, true)) {
        in.accept(channels.content_type);
        in.identifier();
      } else {
        break;
      }
    }
    return header;
  }

  bool has_begun() const { return has_recipient || !channel.empty(); }
};

}  // namespace chaku::detail
