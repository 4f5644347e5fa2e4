#include "server/http/socket.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "common/strings.hpp"

namespace programs {
namespace {

void set_option(int socket, int level, int option, int value) {
  setsockopt(socket, level, option, &value, sizeof value);
}

bool would_block() { return errno == EAGAIN || errno == EINTR; }

/// False if the time ran out. A signal ends the wait early.
bool wait_for(int socket, short event, std::chrono::milliseconds timeout) {
  pollfd wanted{socket, event, 0};
  return poll(&wanted, 1, static_cast<int>(timeout.count())) != 0;
}

/// -1 if it fails, with the cause in `errno`.
int listen_at(const addrinfo& address) {
  const int listener = socket(address.ai_family, address.ai_socktype, address.ai_protocol);
  if (listener < 0) return -1;
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  fcntl(listener, F_SETFL, O_NONBLOCK);
  if (bind(listener, address.ai_addr, address.ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0) return listener;
  const int cause = errno;
  close(listener);
  errno = cause;
  return -1;
}

}  // namespace

Listener::Listener(const std::string& host, int port) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), concat(port).c_str(), &wanted, &found) != 0) found = nullptr;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> addresses(found, freeaddrinfo);
  for (; found != nullptr && socket_ < 0; found = found->ai_next) socket_ = listen_at(*found);
  if (socket_ < 0) {
    const std::string cause = addresses ? std::generic_category().message(errno) : "no such host";
    throw std::runtime_error(concat("cannot listen on ", host, ", port ", port, ": ", cause));
  }
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  getsockname(socket_, reinterpret_cast<sockaddr*>(&bound), &size);
  std::array<char, NI_MAXHOST> address{};
  std::array<char, NI_MAXSERV> service{};
  getnameinfo(reinterpret_cast<sockaddr*>(&bound), size, address.data(), address.size(), service.data(), service.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  address_ = address.data();
  url_ = concat("http://", bound.ss_family == AF_INET6 ? "[" + address_ + "]" : address_, ":", service.data());
}

Listener::~Listener() { close(socket_); }

int Listener::accept(std::chrono::milliseconds timeout) const {
  if (!wait_for(socket_, POLLIN, timeout)) return -1;
  const int connection = ::accept(socket_, nullptr, nullptr);
  if (connection >= 0) {
    fcntl(connection, F_SETFL, O_NONBLOCK);
    set_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  } else if (!would_block()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // such as for want of files, until one is closed
  }
  return connection;
}

std::size_t receive(int socket, void* bytes, std::size_t size, std::chrono::milliseconds timeout) {
  for (;;) {
    const ssize_t count = recv(socket, bytes, size, 0);
    if (count >= 0) return count;
    if (!would_block() || !wait_for(socket, POLLIN, timeout)) return 0;
  }
}

bool send_all(int socket, std::string_view bytes, std::chrono::milliseconds timeout) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), 0);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (!would_block() || !wait_for(socket, POLLOUT, timeout)) {
      return false;
    }
  }
  return true;
}

bool has_closed(int socket) {
  std::array<char, 16384> dropped;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ssize_t count = recv(socket, dropped.data(), dropped.size(), 0);
  return count == 0 || (count < 0 && !would_block());
}

void linger(int socket) {
  shutdown(socket, SHUT_WR);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (!has_closed(socket) && std::chrono::steady_clock::now() < deadline) {
    wait_for(socket, POLLIN, std::chrono::milliseconds(100));
  }
}

}  // namespace programs
