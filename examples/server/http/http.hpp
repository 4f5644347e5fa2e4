#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/api_error.hpp"

// HTTP, for handlers that know nothing of it but a body and a path.
namespace programs {

/// A request that has passed the guards. It lives until its answer has gone, but its `body` only until that begins.
struct Call {
  std::string path;
  std::string body;
  std::string key;  ///< the API key that it came with, whether or not the server asks for one
  /// Takes one of the server's places for this client until the answer has gone, or throws. A handler of a POST calls
  /// it once.
  std::function<void(const std::string& client)> take_place;
  /// Whether the client has closed its connection. It does not wait.
  std::function<bool()> has_left;
  /// Whether the client has been sent nothing for `limits::keep_alive`.
  std::function<bool()> is_silent;
  /// For a handler that waits before it can answer with an event stream: if the connection is silent, begins that
  /// stream with a comment. An error is then its last event.
  std::function<void()> keep_alive;

  /// Throws if it has closed its connection.
  void require_client() const {
    if (has_left()) throw ApiError(client_has_left, "the client has left");
  }
};

/// Sends a piece of a body. Throws if the client has left.
using Write = std::function<void(std::string_view)>;

/// Sends one server-sent event at once. `write_data` writes its data, on one line.
void send_event(const Write& write, const std::function<void()>& write_data);
/// The same for an event with a name.
void send_event(const Write& write, std::string_view name, std::string_view data);

inline constexpr const char* event_stream = "text/event-stream";

struct Answer {
  std::string body{};
  std::string content_type = "application/json";
  std::map<std::string, std::string> headers{};    ///< others, which go with a `body`
  std::function<void(const Write&)> write_body{};  ///< in place of `body`, for one that is sent as it is made
  /// Ends an event stream that fails, in place of the route's `ErrorForm::event`.
  std::function<void(const ApiError&, const Write&)> write_failure{};

  /// With JSON that `write_json` writes: now, or if it may be long, while it is sent.
  static Answer written(bool is_long, std::function<void(const Write&)> write_json);
};

struct Route {
  std::string method;
  std::string path;  ///< one that ends in a slash takes any rest, unless it is the root
  std::function<Answer(const Call&)> answer;
  bool is_probe = false;  ///< it is not logged if it goes well
  bool needs_key = true;
  bool checks_origin = true;
  const ErrorForm* errors = &openai_errors;
};

struct HttpOptions {
  std::string host;
  int port;             ///< 0 for any that is free
  std::string api_key;  ///< empty for none
  int max_connections;
};

/// Takes one request on each connection, and gives each connection a thread.
class HttpServer {
 public:
  /// Binds the port, or throws.
  explicit HttpServer(const HttpOptions& options);
  ~HttpServer();

  bool is_loopback() const;
  /// Where a browser on this machine reaches it.
  std::string local_url() const;

  /// Serves until SIGTERM or SIGINT, and then until the requests in hand are answered. A second signal ends the
  /// process.
  void run(std::vector<Route> routes);

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace programs
