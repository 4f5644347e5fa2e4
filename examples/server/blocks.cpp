#include "server/blocks.hpp"

#include <utility>

#include "server/follow.hpp"

namespace programs {
namespace {

class BlockReader {
 public:
  explicit BlockReader(BlockListener& listener) : listener_(listener) {}

  void read(const chaku::ReplyEvent& event) {
    using enum chaku::ReplyEvent::Kind;
    switch (event.kind) {
      case reasoning:
        return add(Block::Kind::reasoning, event.text);
      case text:
        return add(Block::Kind::text, event.text);
      case call:
        return open({.kind = Block::Kind::call, .index = blocks.size(), .name = event.text, .call_id = event.call_id});
      case arguments:
        return add(Block::Kind::call, event.text);
      case call_dropped:
        return close(true);
      case end:
        return close(is_open_ && blocks.back().kind != Block::Kind::call && ran_out(event.stop_reason));
    }
  }

  std::vector<Block> blocks;

 private:
  void open(Block block) {
    close(false);
    listener_.open(blocks.emplace_back(std::move(block)));
    is_open_ = true;
  }

  void add(Block::Kind kind, const std::string& text) {
    if (!is_open_ || blocks.back().kind != kind) open({kind, blocks.size()});
    blocks.back().text += text;
    listener_.more(blocks.back(), text);
  }

  void close(bool is_incomplete) {
    if (!std::exchange(is_open_, false)) return;
    blocks.back().is_incomplete = is_incomplete;
    listener_.close(blocks.back());
  }

  BlockListener& listener_;
  bool is_open_ = false;
};

}  // namespace

std::vector<Block> follow_blocks(chaku::ResponseStream& stream, const Call& call, BlockListener& listener) {
  BlockReader reader(listener);
  const auto read = [&](std::size_t /*index*/, const chaku::Update* update) {
    if (update == nullptr) return;
    for (const chaku::ReplyEvent& event : update->events) reader.read(event);
  };
  follow_streams({&stream, 1}, 1, call, read,
                 [&](std::size_t /*index*/, const Json& progress) { listener.show_life(progress); });
  return std::move(reader.blocks);
}

std::vector<Block> whole_blocks(chaku::ResponseStream& stream, const Call& call) {
  BlockListener nobody;
  std::vector<Block> whole;
  for (Block& block : follow_blocks(stream, call, nobody)) {
    if (block.kind == Block::Kind::call && block.is_incomplete) continue;
    block.index = whole.size();
    whole.push_back(std::move(block));
  }
  return whole;
}

}  // namespace programs
