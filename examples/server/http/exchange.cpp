// The only file that knows the HTTP library.
#include "server/http/exchange.hpp"

#include <algorithm>
#include <array>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/chunk_encode.hpp>
#include <boost/beast/http/parser.hpp>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <limits>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/http/guards.hpp"
#include "server/http/inflater.hpp"
#include "server/http/socket.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

namespace http = boost::beast::http;

std::string path_of(std::string_view target) {
  target = target.substr(0, target.find_first_of("?#"));
  std::string path;
  for (std::size_t at = 0; at < target.size(); ++at) {
    unsigned char byte = 0;
    const bool is_escape = target[at] == '%' && at + 2 < target.size() &&
                           std::from_chars(&target[at + 1], &target[at + 2] + 1, byte, 16).ptr == &target[at + 2] + 1;
    path += is_escape ? static_cast<char>(byte) : target[at];
    if (is_escape) at += 2;
  }
  return path;
}

/// The bytes of one of Beast's sequences of buffers.
std::string joined(const auto& buffers) {
  std::string bytes;
  for (const boost::asio::const_buffer buffer : buffers) {
    bytes.append(static_cast<const char*>(buffer.data()), buffer.size());
  }
  return bytes;
}

}  // namespace

class Exchange::Impl {
 public:
  explicit Impl(int socket) : socket_(socket) {
    parser_.header_limit(limits::header_bytes);
    parser_.body_limit(std::numeric_limits<std::uint64_t>::max());  // ours is on the decoded body
  }

  bool read_head(RequestHead& head) {
    while (!parser_.is_header_done()) {
      if (parse_some()) continue;
      if (!parser_.got_some()) return false;
      throw ApiError(400, "the request is malformed, or its headers are too large or too slow");
    }
    const auto& request = parser_.get();
    head = {std::string(request.method_string()), path_of(std::string(request.target())), {}};
    for (const auto& field : request) {
      head.headers.emplace(lower_case(std::string(field.name_string())), std::string(field.value()));
    }
    sends_body_ = request.method() != http::verb::head;
    knows_chunks_ = request.version() >= 11;
    return true;
  }

  std::string read_body(const std::function<void(std::size_t)>& on_growth) {
    auto& request = parser_.get();
    Inflater inflater(lower_case(std::string(request[http::field::content_encoding])));
    if (knows_chunks_ && boost::beast::iequals(request[http::field::expect], "100-continue")) {
      send(joined(http::fields::writer(http::fields(), 11, 100).get()));
    }
    bytes_left_ += 2 * limits::body_bytes;  // this only bounds the framing of chunks
    std::string body;
    std::array<char, 16384> piece{};
    while (!parser_.is_done()) {
      request.body().data = piece.data();
      request.body().size = piece.size();
      if (!parse_some()) break;
      inflater.decode({piece.data(), piece.size() - request.body().size}, [&](std::string_view bytes) {
        on_growth(bytes.size());
        if (body.append(bytes).size() > limits::body_bytes) refuse_large_body();
      });
    }
    if (!parser_.is_done() || !inflater.is_whole()) throw ApiError(400, "the body is cut short, or badly encoded");
    return body;
  }

  void respond(const ResponseHead& head, std::string_view body) {
    send(text_of(head, http::field::content_length, concat(body.size())).append(sends_body_ ? body : ""));
  }

  /// To an HTTP/1.0 client, the body ends where the connection does.
  void begin_chunks(const ResponseHead& head) {
    send(text_of(head, http::field::transfer_encoding, knows_chunks_ ? "chunked" : ""));
  }

  void write_chunk(std::string_view bytes) {
    if (!sends_body_ || bytes.empty()) return;
    if (!knows_chunks_) return send(bytes);
    send(joined(http::chunk_header(bytes.size())).append(bytes).append(joined(http::chunk_crlf())));
  }

  void end_chunks() {
    if (sends_body_ && knows_chunks_) send(joined(http::make_chunk_last()));
  }

 private:
  /// Gives the parser what has come, or else waits for more. False if that is malformed, too much or too late.
  bool parse_some() {
    boost::beast::error_code error = http::error::need_more;
    if (received_.size() > 0) received_.consume(parser_.put(received_.data(), error));
    if (error != http::error::need_more) return !error || error == http::error::need_buffer;
    const std::size_t room = std::min({bytes_left_, limits::header_bytes - received_.size(), std::size_t{16384}});
    if (room == 0 || std::chrono::steady_clock::now() > deadline_) return false;
    const std::size_t count = receive(socket_, received_.prepare(room).data(), room, limits::silence);
    received_.commit(count);
    bytes_left_ -= count;
    return count > 0;
  }

  /// The status line and the headers, with one that says where the body ends.
  static std::string text_of(const ResponseHead& head, http::field framing, const std::string& value) {
    http::fields fields;
    for (const auto& [name, text] : head.headers) fields.set(name, text);
    if (!value.empty()) fields.set(framing, value);
    fields.set(http::field::connection, "close");
    return joined(http::fields::writer(fields, 11, head.status).get());
  }

  void send(std::string_view bytes) const {
    if (!send_all(socket_, bytes, limits::unread_answer))
      throw ApiError(client_has_left, "the client has left, or has stopped reading");
  }

  const int socket_;
  const std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + limits::whole_request;
  std::size_t bytes_left_ = limits::header_bytes;
  boost::beast::flat_buffer received_;  // and not yet parsed
  http::request_parser<http::buffer_body> parser_;
  bool sends_body_ = true;
  bool knows_chunks_ = true;
};

Exchange::Exchange(int socket) : impl_(std::make_unique<Impl>(socket)) {}
Exchange::~Exchange() = default;

bool Exchange::read_head(RequestHead& head) { return impl_->read_head(head); }
std::string Exchange::read_body(const std::function<void(std::size_t)>& on_growth) {
  return impl_->read_body(on_growth);
}

void Exchange::respond(const ResponseHead& head, std::string_view body) { impl_->respond(head, body); }
void Exchange::begin_chunks(const ResponseHead& head) { impl_->begin_chunks(head); }
void Exchange::write_chunk(std::string_view bytes) { impl_->write_chunk(bytes); }
void Exchange::end_chunks() { impl_->end_chunks(); }

}  // namespace programs
