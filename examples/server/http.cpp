#include "server/http.hpp"

#include <netdb.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <future>
#include <mutex>
#include <system_error>
#include <utility>

#include "common/stopwatch.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"
#include "server/api_error.hpp"
#include "server/connection.hpp"
#include "server/guards.hpp"

namespace programs {

enum class Admission { served, too_many, draining };

namespace {

using namespace std::chrono_literals;

/// Threads beyond those of the connections that are served, to refuse the others at once.
constexpr int refusing_threads = 32;

/// What is known of the connection that this thread serves.
struct Connection {
  int socket = -1;
  Admission admission = Admission::served;
  const Route* route = nullptr;
  int status = 0;
};
thread_local Connection connection;

std::atomic<bool> is_told_to_stop = false;

void catch_stop_signals() {
  for (const int number : {SIGTERM, SIGINT}) {
    std::signal(number, [](int received) {
      if (!is_told_to_stop.exchange(true)) return;
      std::signal(received, SIG_DFL);
      std::raise(received);
    });
  }
}

void set_error(httplib::Response& response, const ApiError& error) {
  response.status = error.status;
  response.set_content(error.json(), "application/json");
  if (error.status == 429 || error.status == 503) response.set_header("Retry-After", "1");
  if (error.status == 401) response.set_header("WWW-Authenticate", "Bearer");
}

/// The status has gone by the time that an error comes, so that is the last event.
bool send_events(const std::function<void(const SendEvent&)>& events, httplib::DataSink& sink) {
  const auto write = [&](std::string_view data) {
    const std::string event = concat("data: ", data, "\n\n");
    return sink.write(event.data(), event.size());
  };
  try {
    events([&](std::string_view data) {
      if (!write(data)) throw ApiError(499, "the client has left, or has stopped reading");
    });
  } catch (...) {
    const ApiError error = ApiError::from(std::current_exception());
    connection.status = error.status;
    write(error.json());
  }
  sink.done();
  return true;
}

void answer(const httplib::Request& request, std::string body, httplib::Response& response) {
  Answer answer =
      connection.route->answer({request.path, std::move(body), [] { return has_closed(connection.socket); }});
  if (!answer.events) return response.set_content(answer.body, answer.content_type);
  response.set_header("Cache-Control", "no-cache");
  response.set_header("X-Accel-Buffering", "no");  // for nginx
  response.set_chunked_content_provider(
      "text/event-stream",
      [events = std::move(answer.events)](std::size_t, httplib::DataSink& sink) { return send_events(events, sink); });
}

/// The limit is on what the body holds once it is out of its chunks and its compression.
std::string read_body(const httplib::ContentReader& read) {
  std::string body;
  const bool is_whole =
      read([&](const char* bytes, std::size_t size) { return body.append(bytes, size).size() <= limits::body_bytes; });
  if (body.size() > limits::body_bytes) refuse_large_body();
  if (!is_whole) throw ApiError(400, "the body is cut short, or badly encoded");
  return body;
}

}  // namespace

class HttpServer::Server : httplib::Server {
 public:
  explicit Server(HttpOptions options) : options_(std::move(options)) {
    set_tcp_nodelay(true);
    // The default, SO_REUSEPORT, would let a second server take half of this one's connections.
    set_socket_options([](int socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    });
    errno = 0;
    if (!bind_to_port(options_.host, options_.port)) {
      throw std::runtime_error(concat("cannot listen on ", options_.host, ", port ", options_.port, ": ",
                                      errno != 0 ? std::generic_category().message(errno) : "no such host"));
    }
    ::listen(svr_sock_, SOMAXCONN);  // in place of a backlog of 5
    sockaddr_storage bound{};
    socklen_t size = sizeof bound;
    getsockname(svr_sock_, reinterpret_cast<sockaddr*>(&bound), &size);
    getnameinfo(reinterpret_cast<sockaddr*>(&bound), size, address_.data(), address_.size(), port_.data(), port_.size(),
                NI_NUMERICHOST | NI_NUMERICSERV);
  }

  std::string url() const {
    const std::string address = address_.data();
    return concat("http://", address.find(':') == std::string::npos ? address : "[" + address + "]", ":", port_.data());
  }
  bool is_loopback() const { return is_loopback_address(address_.data()); }

  void run(std::vector<Route> routes) {
    routes_ = std::move(routes);
    set_handlers();
    new_task_queue = [&] { return new httplib::ThreadPool(options_.max_connections + refusing_threads); };
    catch_stop_signals();
    report("listening on " + url());
    std::future<bool> listener = std::async(std::launch::async, [&] { return listen_after_bind(); });
    while (listener.wait_for(50ms) == std::future_status::timeout) {
      if (!is_told_to_stop || !is_running()) continue;
      drain();
      stop();
      break;
    }
    if (!listener.get()) throw std::runtime_error("the system refuses to accept more connections");
  }

 private:
  void drain() {
    std::unique_lock lock(mutex_);
    is_draining_ = true;
    report("stopping once the requests in hand are answered; signal again to stop now");
    has_room_.wait(lock, [&] { return served_ == 0; });
  }

  void set_handlers() {
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& /*response*/) {
      guard(request);
      return HandlerResponse::Unhandled;
    });
    Get(".*", [](const httplib::Request& request, httplib::Response& response) { answer(request, "", response); });
    Post(".*", [](const httplib::Request& request, httplib::Response& response, const httplib::ContentReader& read) {
      answer(request, read_body(read), response);
    });
    set_exception_handler([](const httplib::Request&, httplib::Response& response, const std::exception_ptr& error) {
      set_error(response, ApiError::from(error));
    });
    set_error_handler(HandlerWithResponse([](const httplib::Request&, httplib::Response& response) {
      if (response.body.empty())
        set_error(response, {response.status, "the request is malformed, or its headers are too large or too slow"});
      return HandlerResponse::Handled;
    }));
    set_post_routing_handler(
        [](const httplib::Request&, httplib::Response& response) { connection.status = response.status; });
  }

  /// All that can be refused before the body is read.
  void guard(const httplib::Request& request) const {
    const auto route = std::ranges::find_if(routes_, [&](const Route& one) {
      return one.path.ends_with('/') ? request.path.starts_with(one.path) : request.path == one.path;
    });
    if (route != routes_.end()) connection.route = &*route;
    refuse_web_page(request);
    if (options_.api_key.empty() && is_loopback()) require_loopback_name(request);
    if (route == routes_.end()) throw ApiError(404, "there is nothing at this path", "unknown_url");
    if (!options_.api_key.empty() && route->needs_key) require_key(request, options_.api_key);
    if ((request.method == "HEAD" ? "GET" : request.method) != route->method)
      throw ApiError(405, "this path takes only " + route->method);
    if (connection.admission == Admission::draining) throw ApiError(503, "the server is stopping");
    if (connection.admission == Admission::too_many && !route->is_probe) {
      throw ApiError(429,
                     concat("the server has its limit of ", options_.max_connections, " connections. Try again later"),
                     "too_many_connections");
    }
    if (route->method == "POST") require_json_body(request);
  }

  /// It waits a moment, as a client's last connection may not have been counted out yet.
  Admission admit() {
    std::unique_lock lock(mutex_);
    const bool has_room = has_room_.wait_for(lock, 20ms, [&] { return served_ < options_.max_connections; });
    if (is_draining_) return Admission::draining;
    served_ += has_room ? 1 : 0;
    return has_room ? Admission::served : Admission::too_many;
  }

  /// An allocator keeps some freed memory for each thread until that ends, and the pool's many threads never do. So the
  /// work is done on a new one, and the process does not creep up in size.
  bool process_and_close_socket(socket_t socket) override {
    const Admission admission = admit();
    std::async([&] { serve_connection(socket, admission); }).wait();  // what it throws ends this connection alone
    if (admission == Admission::served) {
      const std::lock_guard lock(mutex_);
      --served_;
      has_room_.notify_all();
    }
    close_gently(socket);
    return true;
  }

  /// One request and no more, so the unread body of a refused one can never be taken for another.
  void serve_connection(socket_t socket, Admission admission) {
    Stopwatch watch;
    connection = {socket, admission};
    const bool is_served = admission == Admission::served;
    httplib::detail::process_client_socket(socket, is_served ? limits::silence.count() : 1, 0,
                                           limits::unread_answer.count(), 0,
                                           [this](httplib::Stream& stream) { return take_request(*this, stream); });
    // Nothing that the client wrote is logged, and no probe that went well.
    const Route* const route = connection.route;
    if (connection.status != 0 && (route == nullptr || !route->is_probe || connection.status != 200)) {
      report(concat(connection.status, " ", route != nullptr ? route->path : "-", " ", fixed(watch.lap(), 3), " s"));
    }
  }

  /// `self` is this server. Debian 13's cpp-httplib, unlike 12's, has `process_request` take the addresses too.
  static bool take_request(auto& self, httplib::Stream& stream) {
    BoundedStream bounded(stream);
    const auto after_headers = [&](httplib::Request& request) {
      bounded.allow_body();
      request.ranges.clear();
      request.headers.erase("Accept-Encoding");  // compressing would take cores from the model
    };
    bool is_closed = false;
    if constexpr (requires { self.process_request(bounded, true, is_closed, after_headers); }) {
      return self.process_request(bounded, true, is_closed, after_headers);
    } else {
      return self.process_request(bounded, "", 0, "", 0, true, is_closed, after_headers);
    }
  }

  const HttpOptions options_;
  std::array<char, NI_MAXHOST> address_{};
  std::array<char, NI_MAXSERV> port_{};
  std::vector<Route> routes_;
  std::mutex mutex_;  // guards the next two
  int served_ = 0;    // open connections that were admitted
  bool is_draining_ = false;
  std::condition_variable has_room_;
};

HttpServer::HttpServer(const HttpOptions& options) : server_(std::make_unique<Server>(options)) {}
HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const { return server_->is_loopback(); }
void HttpServer::run(std::vector<Route> routes) { server_->run(std::move(routes)); }

}  // namespace programs
