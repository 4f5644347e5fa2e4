#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/api.hpp"

// What the two kinds of completion share: following the engine's streams, and the answer or the events around them.
namespace programs {

/// How one choice is written, but for its index.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  virtual Json whole(const chaku::Response& response) = 0;
  // For a stream:
  virtual std::vector<Json> more(const chaku::Update& update) = 0;
  virtual std::vector<Json> ending(const chaku::Response& response) = 0;
};

/// The names that an endpoint gives its objects.
struct ObjectNames {
  const char* id_prefix;
  const char* whole;
  const char* chunk;
};

/// The choices of one request.
class Choices {
 public:
  /// Reads `n`, `stream` and `stream_options`.
  Choices(const Service& service, Fields& fields, const ObjectNames& names);

  int n() const { return n_; }

  /// Submits a prompt's `n` choices.
  void add(chaku::Request request, const std::function<std::unique_ptr<ChoiceWriter>()>& make_writer);

  /// Waits for the whole, unless the request is for a stream. Dropping the answer cancels what is unfinished.
  Answer answer(const Call& call) &&;

 private:
  void stream(const std::function<bool()>& has_left, const SendEvent& send);
  Json with_choices(Json choices) const;
  Json usage() const;

  chaku::Engine& engine_;
  int n_;
  bool streams_events_;
  bool streams_usage_;
  Json head_;
  std::vector<chaku::ResponseStream> streams_;
  std::vector<std::unique_ptr<ChoiceWriter>> writers_;
};

/// Reads the streams to their ends, and shows `visit` each update, and then null. Throws if the client leaves or a
/// request fails.
void follow_streams(std::span<chaku::ResponseStream> streams, const std::function<bool()>& has_left,
                    const std::function<void(std::size_t index, const chaku::Update*)>& visit = {});

const char* finish_reason(const chaku::Response& response);

/// A token's text. One that holds part of a character is written as "bytes:\xe2\x80".
std::string token_name(const chaku::Tokenizer& tokenizer, chaku::Token id);

}  // namespace programs
