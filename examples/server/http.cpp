#include "server/http.hpp"

#include <atomic>
#include <csignal>
#include <optional>
#include <thread>
#include <utility>

#include "common/stopwatch.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"
#include "server/api_error.hpp"
#include "server/connections.hpp"
#include "server/exchange.hpp"
#include "server/guards.hpp"
#include "server/socket.hpp"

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

/// Gathers the pieces of a body into chunks.
void send_chunks(const Answer& answer, Exchange& exchange) {
  constexpr std::size_t chunk_bytes = 64 << 10;
  std::string chunk;
  answer.write_body([&](std::string_view piece) {
    if (chunk.append(piece).size() < chunk_bytes && piece != end_of_event) return;
    exchange.write_chunk(chunk);
    chunk.clear();
  });
  exchange.write_chunk(chunk);
  exchange.end_chunks();
}

}  // namespace

void send_event(const Write& write, const std::function<void()>& write_data) {
  write("data: ");
  write_data();
  write(end_of_event);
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

  /// How far a request has come.
  struct Progress {
    const Route* route = nullptr;
    bool has_sent_status = false;
    bool is_event_stream = false;
  };

  /// One request and no more, so the unread body of a refused one can never be taken for another.
  void serve(Connections::Handle connection) try {
    Stopwatch watch;
    Exchange exchange(connection->socket);
    Progress progress;
    std::optional<ApiError> error;
    try {
      RequestHead request;
      if (!exchange.read_head(request)) return;
      progress.route = route_of(request.path);
      guard(request, progress.route);
      answer(request, connection, exchange, progress);
    } catch (...) {
      error = ApiError::from(std::current_exception());
    }
    // Nothing that the client wrote is logged, and no probe that went well.
    if (error || !progress.route->is_probe) {
      const std::string path = progress.route != nullptr ? progress.route->path : "-";
      report(concat(error ? error->status : 200, " ", path, " ", fixed(watch.lap(), 3), " s"));
    }
    if (error && error->status != client_has_left) send_error(*error, exchange, progress);
  } catch (...) {
    return;  // the client has left, or memory has run out: that ends this connection alone
  }

  const Route* route_of(const std::string& path) const {
    for (const Route& route : routes_) {
      if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return &route;
    }
    return nullptr;
  }

  /// All that can be refused before the body is read.
  void guard(const RequestHead& request, const Route* route) {
    refuse_web_page(request);
    if (options_.api_key.empty() && is_loopback()) require_loopback_name(request);
    if (route == nullptr) throw ApiError(404, "there is nothing at this path", "unknown_url");
    if (!options_.api_key.empty() && route->needs_key) require_key(request, options_.api_key);
    if ((request.method == "HEAD" ? "GET" : request.method) != route->method)
      throw ApiError(405, "this path takes only " + route->method);
    connections_.require_serving();
    if (route->method == "POST") require_json_body(request);
  }

  void answer(const RequestHead& request, Connections::Handle connection, Exchange& exchange, Progress& progress) {
    const auto count_bytes = [&](std::size_t bytes) { connections_.add_body(connection, bytes); };
    const Answer answer = progress.route->answer(
        {request.path, request.method == "POST" ? exchange.read_body(count_bytes) : "", bearer_key(request),
         [this, connection](const std::string& client) { connections_.take_place(connection, client); },
         [connection] { return has_closed(connection->socket); }});
    ResponseHead head{200, {{"Content-Type", answer.content_type}}};
    progress.has_sent_status = true;
    if (!answer.write_body) return exchange.respond(head, answer.body);
    progress.is_event_stream = answer.content_type == event_stream;
    head.headers["Cache-Control"] = "no-cache";
    head.headers["X-Accel-Buffering"] = "no";  // for nginx
    exchange.begin_chunks(head);
    send_chunks(answer, exchange);
  }

  /// Once the status has gone, an error is a stream's last event, and leaves any other body without its end.
  static void send_error(const ApiError& error, Exchange& exchange, const Progress& progress) {
    if (!progress.has_sent_status) return exchange.respond(head_of(error), error.json());
    if (!progress.is_event_stream) return;
    exchange.write_chunk(concat("data: ", error.json(), end_of_event));
    exchange.end_chunks();
  }

  const HttpOptions options_;
  const Listener listener_;
  std::vector<Route> routes_;
  Connections connections_;
};

HttpServer::HttpServer(const HttpOptions& options) : server_(std::make_unique<Server>(options)) {}
HttpServer::~HttpServer() = default;

bool HttpServer::is_loopback() const { return server_->is_loopback(); }
void HttpServer::run(std::vector<Route> routes) { server_->run(std::move(routes)); }

}  // namespace programs
