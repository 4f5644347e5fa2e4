#include "server/http/connections.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/limits.hpp"

namespace programs {

/// Its thread then reads the end of the stream, and closes it.
void Connections::drop(Connection& connection) {
  shutdown(connection.socket, SHUT_RDWR);
  connection.is_dropped = true;
}

void Connections::forget_body(Connection& connection) { body_bytes_ -= std::exchange(connection.body_bytes, 0); }

Connections::Handle Connections::open(int socket) {
  std::unique_lock lock(mutex_);
  if (open_.size() >= limits::open_connections) {
    const auto oldest = std::ranges::find_if(open_, [](const Connection& other) { return !other.client; });
    if (oldest != open_.end()) drop(*oldest);
    changed_.wait(lock, [&] { return open_.size() < limits::open_connections; });
  }
  return open_.insert(open_.end(), {socket});
}

void Connections::add_body(Handle connection, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (connection->is_dropped) throw ApiError(429, "the server is receiving too much at once. Try again later");
  connection->body_bytes += bytes;
  body_bytes_ += bytes;
  const std::size_t limit = (places_ + limits::spare_places + 1) * limits::body_bytes;
  for (auto other = open_.begin(); body_bytes_ > limit && other != open_.end(); ++other) {
    if (other->client || other->body_bytes == 0) continue;
    drop(*other);
    forget_body(*other);
  }
}

/// It waits a moment, as a client's last connection may not have been counted out yet.
void Connections::take_place(Handle connection, const std::string& client) {
  std::unique_lock lock(mutex_);
  const bool has_room = changed_.wait_for(lock, std::chrono::milliseconds(20), [&] {
    return taken_ < places_ + (places_of_.contains(client) ? 0 : limits::spare_places);
  });
  if (is_draining_) throw ApiError(503, "the server is stopping");
  if (!has_room) {
    throw ApiError(429, concat("the server has its limit of ", places_, " connections. Try again later"),
                   "too_many_connections");
  }
  connection->client = client;
  ++places_of_[client];
  ++taken_;
}

void Connections::leave_place(Handle connection) {
  const std::lock_guard lock(mutex_);
  forget_body(*connection);
  if (!connection->client) return;
  if (--places_of_[*connection->client] == 0) places_of_.erase(*connection->client);
  connection->client.reset();
  --taken_;
  changed_.notify_all();
}

void Connections::close(Handle connection) {
  const std::lock_guard lock(mutex_);
  ::close(connection->socket);
  open_.erase(connection);
  changed_.notify_all();
}

void Connections::require_serving() {
  const std::lock_guard lock(mutex_);
  if (is_draining_) throw ApiError(503, "the server is stopping");
}

void Connections::start_draining() {
  const std::lock_guard lock(mutex_);
  is_draining_ = true;
}

bool Connections::is_drained() {
  const std::lock_guard lock(mutex_);
  return taken_ == 0;
}

void Connections::drop_all() {
  std::unique_lock lock(mutex_);
  for (Connection& connection : open_) drop(connection);
  changed_.wait(lock, [&] { return open_.empty(); });
}

}  // namespace programs
