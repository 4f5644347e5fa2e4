#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace programs {

/// All of a request but its body.
struct RequestHead {
  std::string method;
  std::string path;                            ///< percent-decoded, and without its query
  std::map<std::string, std::string> headers;  ///< by their names in lower case; of several, the first

  /// Empty if it is absent.
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

struct ResponseHead {
  int status = 200;
  std::map<std::string, std::string> headers{};
};

/// One HTTP request and its response, on a socket that it does not own. A read throws an `ApiError` for what is
/// malformed or past one of limits.hpp, and a write throws one if the client has left.
class Exchange {
 public:
  explicit Exchange(int socket);
  ~Exchange();

  /// False if the client sent nothing at all.
  bool read_head(RequestHead& head);
  /// Out of its chunks and its compression. `on_growth` is told the size of each piece before it is kept.
  std::string read_body(const std::function<void(std::size_t)>& on_growth);

  void respond(const ResponseHead& head, std::string_view body);

  /// For a body that is sent as it is made. Without `end_chunks`, the client sees that it was cut short.
  void begin_chunks(const ResponseHead& head);
  void write_chunk(std::string_view bytes);
  void end_chunks();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace programs
