#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "server/api.hpp"

// A reply's events as a list of blocks, which Responses calls items and Messages calls content blocks.
namespace programs {

/// A run of reasoning or of text, or one tool call.
struct Block {
  enum class Kind { reasoning, text, call };

  Kind kind;
  std::size_t index;
  std::string text{};  ///< of a call, its arguments' JSON
  std::string name{};  ///< of a call's tool
  std::string call_id{};
  /// It was cut short. Such a call must not be run: what the model wrote for it follows as text.
  bool is_incomplete = false;
};

/// Is told of each block as it grows. One closes before the next opens. This base does nothing, for an answer that is
/// sent whole.
class BlockListener {
 public:
  virtual ~BlockListener() = default;

  virtual void open(const Block& /*block*/) {}
  virtual void more(const Block& /*block*/, const std::string& /*text*/) {}
  virtual void close(const Block& /*block*/) {}
  /// As `ShowLife`.
  virtual void show_life(const Json& /*progress*/) {}
};

/// Reads a stream to its end. Throws as `follow_streams` does.
std::vector<Block> follow_blocks(chaku::ResponseStream& stream, const Call& call, BlockListener& listener);

/// The blocks of an answer that is sent whole, in which a call that was cut short is only text.
std::vector<Block> whole_blocks(chaku::ResponseStream& stream, const Call& call);

}  // namespace programs
