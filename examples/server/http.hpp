#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// HTTP, for handlers that know nothing of it but a body and a path.
namespace programs {

/// A request that has passed the guards.
struct Call {
  std::string path;
  std::string body;
  /// Whether the client has closed its connection. It does not wait.
  std::function<bool()> has_left;
};

/// Sends the data of one server-sent event. Throws if the client has left.
using SendEvent = std::function<void(std::string_view data)>;

struct Answer {
  std::string body{};
  std::string content_type = "application/json";
  std::function<void(const SendEvent&)> events{};  ///< in place of a body
};

struct Route {
  std::string method;
  std::string path;  ///< one that ends in a slash takes any rest
  std::function<Answer(const Call&)> answer;
  bool is_probe = false;  ///< it answers beyond the limit on connections
  bool needs_key = true;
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

  /// Serves until SIGTERM or SIGINT, and then until the requests in hand are answered. A second signal ends the
  /// process.
  void run(std::vector<Route> routes);

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace programs
