#pragma once

#include <condition_variable>
#include <cstddef>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace programs {

/// The open connections, and which of them are served. One takes a place only once its whole request has come, so those
/// that are idle or slow keep nobody out. Any thread may use it.
class Connections {
 public:
  struct Connection {
    int socket;
    std::size_t body_bytes = 0;
    std::optional<std::string> client{};  ///< set once it has a place
    bool is_dropped = false;
  };
  using Handle = std::list<Connection>::iterator;

  explicit Connections(int places) : places_(places) {}

  /// With too many open, it first drops the oldest that has no place, and waits until that has closed.
  Handle open(int socket);
  /// Counts more of its body. If all the bodies together pass their limit, it drops the oldest that has no place.
  void add_body(Handle connection, std::size_t bytes);
  /// Throws an `ApiError` if there is no place for it.
  void take_place(Handle connection, const std::string& client);
  void leave_place(Handle connection);
  /// Closes its socket, which nothing may use afterwards.
  void close(Handle connection);

  /// Throws an `ApiError` once it is draining.
  void require_serving();
  /// Gives no more places.
  void start_draining();
  /// Whether all the places are free.
  bool is_drained();
  /// Drops those that are open, and waits until they have closed.
  void drop_all();

 private:
  static void drop(Connection& connection);
  void forget_body(Connection& connection);

  const int places_;
  std::mutex mutex_;  // guards the rest
  std::condition_variable changed_;
  std::list<Connection> open_;            // the oldest first
  std::map<std::string, int> places_of_;  // each client that has any
  int taken_ = 0;
  std::size_t body_bytes_ = 0;
  bool is_draining_ = false;
};

}  // namespace programs
