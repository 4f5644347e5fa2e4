#pragma once

#include <curl/curl.h>

#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

namespace programs::command {

/// A failure that may pass: the network's, or that of a server that is down or busy.
struct Unreachable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Of a request that fails in that way. Those that bring part of a file do not count.
inline constexpr int max_tries = 4;

struct HttpResponse {
  long status = 0;
  std::string url;                             ///< that answered, after any redirects
  std::map<std::string, std::string> headers;  ///< by their names in lower case

  /// Empty if there is none.
  std::string header(const std::string& name) const;
};

struct HttpRequest {
  std::string url;
  std::string range{};  ///< the bytes to ask for, as "FIRST-" or "FIRST-LAST"; empty for all
  /// Gets the pieces of a successful answer's body, and may throw. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> receive{};
};

/// "scheme://host:port", which holds no password or signature. Throws unless `url` is one of HTTP or HTTPS.
std::string origin_of(const std::string& url);

/// `url` without its password and its query, which may be a signature.
std::string url_to_show(const std::string& url);

/// `link` as an absolute URL.
std::string resolve_url(const std::string& base, const std::string& link);

/// `path` with all but its slashes percent-encoded.
std::string encode_path(std::string_view path);

/// Requests through libcurl, which takes proxies from the environment. The token goes only to the origin of `endpoint`,
/// and if that is HTTPS, so is every request.
class HttpClient {
 public:
  /// A connection that is silent for `timeout` seconds has failed.
  HttpClient(const std::string& endpoint, std::string token, long timeout);

  /// Follows redirects, and returns the last answer whatever its status. Throws `Unreachable` if the network fails.
  HttpResponse send(HttpRequest request);

 private:
  HttpResponse send_once(const HttpRequest& request, bool with_token);

  std::string origin_;
  std::string token_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace programs::command
