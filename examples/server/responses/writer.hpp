#pragma once

#include <functional>
#include <string>

#include "server/api_error.hpp"
#include "server/blocks.hpp"
#include "server/responses/tools.hpp"

namespace programs::responses {

/// The event that tells of an error, whether or not a response has been created.
Json error_event(const ApiError& error, int sequence_number);

/// One response, whole or as events.
class ResponseWriter : public BlockListener {
 public:
  /// Is given the finished response before the client is, which may at once refer to it.
  using OnFinish = std::function<void(const Json& response)>;

  /// `settings` has the members of the response's object that repeat its request's.
  ResponseWriter(const Json& settings, Tools tools, bool has_opaque_reasoning, OnFinish on_finish);

  Json whole(chaku::ResponseStream& stream, const Call& call);
  void stream(chaku::ResponseStream& stream, const Call& call, const Write& write);
  /// Ends a stream in which that has thrown.
  void fail(const ApiError& error, const Write& write);

 private:
  void open(const Block& block) override;
  void more(const Block& block, const std::string& text) override;
  void close(const Block& block) override;
  void show_life(const Json& progress) override;

  /// With no content unless it `is_done`.
  Json item_of(const Block& block, bool is_done) const;
  void finish(const chaku::Response& response);
  void send(const std::string& type, const Json& members);
  /// An event about the block that is open.
  void send_about(const Block& block, const std::string& type, const Json& members);

  Json response_;
  Tools tools_;
  bool has_opaque_reasoning_;
  OnFinish on_finish_;
  const Write* write_ = nullptr;
  int events_sent_ = 0;
  Json open_item_;
};

}  // namespace programs::responses
