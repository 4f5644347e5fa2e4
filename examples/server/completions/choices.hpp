#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/api.hpp"
#include "server/json_writer.hpp"

// What the two kinds of completion share: the answer or the events around their choices.
namespace programs {

/// Writes the members of a choice's object, but for its index.
using WriteChoice = std::function<void(JsonWriter&)>;
/// Sends one event of a stream.
using SendChoice = std::function<void(const WriteChoice&)>;

/// How one choice is written.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  /// Sees each update of an answer that is sent whole.
  virtual void note(const chaku::Update& /*update*/) {}
  virtual void whole(const chaku::Response& response, JsonWriter& json) = 0;
  // For a stream:
  virtual void more(const chaku::Update& update, const SendChoice& send) = 0;
  virtual void ending(const chaku::Response& response, const SendChoice& send) = 0;
  /// Sends a choice that adds nothing, as a sign of life.
  virtual void nothing_new(const SendChoice& send) = 0;
};

/// The names that an endpoint gives its objects.
struct ObjectNames {
  const char* id_prefix;
  const char* whole;
  const char* chunk;
};

/// The choices of one request: `n` for each prompt.
class Choices {
 public:
  /// Reads `n`, `stream` and `stream_options`.
  Choices(const Service& service, Fields& fields, const ObjectNames& names);

  int n() const { return n_; }

  void add(chaku::ResponseStream stream, std::unique_ptr<ChoiceWriter> writer);

  /// Waits for the whole, unless the request is for a stream. Dropping the answer cancels what is unfinished.
  Answer answer(const Call& call, bool has_logprobs) &&;

 private:
  void write_whole(const Write& write);
  void write_events(const Call& call, const Write& write);
  /// `write_choices` fills the list of choices. `rest` has the members that follow it.
  void write_object(const Write& write, const std::function<void(JsonWriter&)>& write_choices, Json rest) const;
  Json usage() const;

  int n_;
  bool streams_events_;
  bool streams_usage_;
  Json head_;
  std::vector<chaku::ResponseStream> streams_;
  std::vector<std::unique_ptr<ChoiceWriter>> writers_;
};

const char* finish_reason(const chaku::Response& response);

/// A token's text. One that holds part of a character is written as "bytes:\xe2\x80".
std::string token_name(const chaku::Tokenizer& tokenizer, chaku::Token id);

}  // namespace programs
