#include "server/http/http.hpp"

#include <atomic>
#include <chrono>
#include <csignal>
#include <optional>
#include <thread>
#include <utility>

#include "common/stopwatch.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"
#include "server/api_error.hpp"
#include "server/http/connections.hpp"
#include "server/http/exchange.hpp"
#include "server/http/guards.hpp"
#include "server/http/socket.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view end_of_event = "\n\n";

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

ResponseHead head_of(const ApiError& error) {
  ResponseHead head{error.status, {{"Content-Type", "application/json"}}};
  if (error.status == 429 || error.status == 503) head.headers["Retry-After"] = "1";
  if (error.status == 401) head.headers["WWW-Authenticate"] = "Bearer";
  return head;
}

/// Sends the one response of an exchange, and knows how far that has come.
class Responder {
 public:
  explicit Responder(Exchange& exchange) : exchange_(exchange) {}

  bool is_silent() const { return Clock::now() - last_sent_ >= limits::keep_alive; }

  void keep_alive() {
    if (!is_silent()) return;
    begin_chunks(event_stream);
    send_chunk(concat(": waiting", end_of_event));
  }

  void send(const Answer& answer) {
    if (!answer.write_body) {
      content_type_ = answer.content_type;
      ResponseHead head{200, answer.headers};
      head.headers["Content-Type"] = answer.content_type;
      return exchange_.respond(head, answer.body);
    }
    write_failure_ = answer.write_failure;
    begin_chunks(answer.content_type);
    send_rest(answer.write_body);
  }

  /// Once the status has gone, an error is a stream's last event, and leaves any other body without its end.
  void send(const ApiError& error, const ErrorForm& form) {
    if (content_type_.empty()) return exchange_.respond(head_of(error), form.body(error));
    if (content_type_ != event_stream) return;
    send_rest([&](const Write& write) { write_failure_ ? write_failure_(error, write) : write(form.event(error)); });
  }

 private:
  using Clock = std::chrono::steady_clock;

  void begin_chunks(const std::string& content_type) {
    if (!std::exchange(content_type_, content_type).empty()) return;
    exchange_.begin_chunks(
        {200,
         {{"Content-Type", content_type}, {"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});  // for nginx
  }

  void send_chunk(std::string_view chunk) {
    exchange_.write_chunk(chunk);
    last_sent_ = Clock::now();
  }

  /// Gathers the pieces of a body into chunks.
  void send_rest(const std::function<void(const Write&)>& write_body) {
    constexpr std::size_t chunk_bytes = 64 << 10;
    std::string chunk;
    write_body([&](std::string_view piece) {
      if (chunk.append(piece).size() < chunk_bytes && piece != end_of_event) return;
      send_chunk(chunk);
      chunk.clear();
    });
    send_chunk(chunk);
    exchange_.end_chunks();
  }

  Exchange& exchange_;
  std::string content_type_;  // empty until the status has gone
  std::function<void(const ApiError&, const Write&)> write_failure_;
  Clock::time_point last_sent_ = Clock::now();
};

}  // namespace

void send_event(const Write& write, const std::function<void()>& write_data) {
  write("data: ");
  write_data();
  write(end_of_event);
}

void send_event(const Write& write, std::string_view name, std::string_view data) {
  write(concat("event: ", name, "\n"));
  send_event(write, [&] { write(data); });
}

Answer Answer::written(bool is_long, std::function<void(const Write&)> write_json) {
  if (is_long) return {.write_body = std::move(write_json)};
  Answer answer;
  write_json([&](std::string_view piece) { answer.body += piece; });
  return answer;
}

class HttpServer::Server {
 public:
  explicit Server(HttpOptions options)
      : options_(std::move(options)), listener_(options_.host, options_.port), connections_(options_.max_connections) {}

  bool is_loopback() const { return is_loopback_address(listener_.address()); }

  /// Browsers refuse the addresses that stand for every interface.
  std::string local_url() const {
    return replace_all(replace_all(listener_.url(), "//0.0.0.0:", "//127.0.0.1:"), "//[::]:", "//[::1]:");
  }

  void run(std::vector<Route> routes) {
    routes_ = std::move(routes);
    std::signal(SIGPIPE, SIG_IGN);
    catch_stop_signals();
    report("listening on " + listener_.url());
    while (!is_told_to_stop) accept_one();
    connections_.start_draining();
    report("stopping once the requests in hand are answered; signal again to stop now");
    while (!connections_.is_drained()) accept_one();
    connections_.drop_all();
  }

 private:
  /// A thread to each connection, so that none waits behind idle ones. An allocator also keeps some freed memory for
  /// each thread until that ends, so with a pool the process would creep up in size.
  void accept_one() {
    const int socket = listener_.accept(50ms);
    if (socket < 0) return;
    const auto connection = connections_.open(socket);
    try {
      std::thread([this, connection] {
        serve(connection);
        connections_.leave_place(connection);
        linger(connection->socket);
        connections_.close(connection);
      }).detach();
    } catch (const std::exception&) {
      connections_.close(connection);
    }
  }

  /// One request and no more, so the unread body of a refused one can never be taken for another.
  void serve(Connections::Handle connection) try {
    Stopwatch watch;
    Exchange exchange(connection->socket);
    Responder responder(exchange);
    const Route* route = nullptr;
    std::optional<ApiError> error;
    try {
      RequestHead request;
      if (!exchange.read_head(request)) return;
      route = route_of(request);
      guard(request, route);
      answer(request, *route, connection, exchange, responder);
    } catch (...) {
      error = ApiError::from(std::current_exception());
    }
    // Nothing that the client wrote is logged, and no probe that went well.
    if (error || !route->is_probe) {
      const std::string path = route != nullptr ? route->path : "-";
      report(concat(error ? error->status : 200, " ", path, " ", fixed(watch.lap(), 3), " s"));
    }
    if (!error || error->status == client_has_left) return;
    responder.send(*error, route != nullptr ? *route->errors : openai_errors);
  } catch (...) {
    return;  // the client has left, or memory has run out: that ends this connection alone
  }

  static std::string method_of(const RequestHead& request) { return request.method == "HEAD" ? "GET" : request.method; }

  /// The first with its path and method, or else one with exactly its path.
  const Route* route_of(const RequestHead& request) const {
    const Route* found = nullptr;
    for (const Route& route : routes_) {
      const bool takes_rest = route.path.ends_with('/') && route.path != "/";
      if (!(takes_rest ? request.path.starts_with(route.path) : request.path == route.path)) continue;
      if (route.method == method_of(request)) return &route;
      if (request.path == route.path) found = &route;
    }
    return found;
  }

  /// All that can be refused before the body is read.
  void guard(const RequestHead& request, const Route* route) {
    if (route == nullptr || route->checks_origin) {
      require_own_origin(request);
      if (options_.api_key.empty()) refuse_rebindable_origin(request);
    }
    if (options_.api_key.empty() && is_loopback()) require_loopback_name(request);
    if (route == nullptr) throw ApiError(404, "there is nothing at this path", "unknown_url");
    if (!options_.api_key.empty() && route->needs_key) require_key(request, options_.api_key);
    if (method_of(request) != route->method)
      throw ApiError(405, "this path does not take that method: use " + route->method);
    connections_.require_serving();
    if (route->method == "POST") require_json_body(request);
  }

  void answer(const RequestHead& request, const Route& route, Connections::Handle connection, Exchange& exchange,
              Responder& responder) {
    const auto count_bytes = [&](std::size_t bytes) { connections_.add_body(connection, bytes); };
    Call call{.path = request.path,
              .body = request.method == "POST" ? exchange.read_body(count_bytes) : "",
              .key = api_key(request),
              .take_place = [&](const std::string& client) { connections_.take_place(connection, client); },
              .has_left = [&] { return has_closed(connection->socket); },
              .is_silent = [&] { return responder.is_silent(); },
              .keep_alive = [&] { responder.keep_alive(); }};
    const Answer answer = route.answer(call);
    std::string().swap(call.body);
    responder.send(answer);
  }

  const HttpOptions options_;
  const Listener listener_;
  std::vector<Route> routes_;
  Connections connections_;
};

HttpServer::HttpServer(const HttpOptions& options) : server_(std::make_unique<Server>(options)) {}
HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const { return server_->is_loopback(); }
std::string HttpServer::local_url() const { return server_->local_url(); }
void HttpServer::run(std::vector<Route> routes) { server_->run(std::move(routes)); }

}  // namespace programs
