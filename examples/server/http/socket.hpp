#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

// TCP, with a limit on every wait.
namespace programs {

class Listener {
 public:
  /// Binds the port, or throws.
  Listener(const std::string& host, int port);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// In numbers.
  const std::string& address() const { return address_; }
  const std::string& url() const { return url_; }

  /// A new connection's socket, or -1 if none came in time.
  int accept(std::chrono::milliseconds timeout) const;

 private:
  int socket_ = -1;
  std::string address_;
  std::string url_;
};

/// How many bytes came: none if the other end has closed, or stayed silent.
std::size_t receive(int socket, void* bytes, std::size_t size, std::chrono::milliseconds timeout);

/// False if the other end has gone, or has taken nothing for that long.
bool send_all(int socket, std::string_view bytes, std::chrono::milliseconds timeout);

/// Whether the other end has closed. What it has sent beyond its request is dropped.
bool has_closed(int socket);

/// Closing a socket with unread bytes resets it, and a client that is still sending would never see why it was refused.
/// So this ends the answer and reads on, for a short while (RFC 9112, section 9.6).
void linger(int socket);

}  // namespace programs
