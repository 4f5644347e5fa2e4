#include "command/pull/http_client.hpp"

#include <cstddef>
#include <cstdlib>
#include <exception>
#include <utility>

#include "common/hub_variables.hpp"
#include "common/strings.hpp"

namespace programs::command {
namespace {

constexpr int max_redirects = 20;

using ParsedUrl = std::unique_ptr<CURLU, void (*)(CURLU*)>;
using CurlString = std::unique_ptr<char, void (*)(void*)>;

ParsedUrl parse_url(const std::string& text) {
  ParsedUrl url(curl_url(), curl_url_cleanup);
  curl_url_set(url.get(), CURLUPART_URL, text.c_str(), 0);  // if it is malformed, it has no parts
  return url;
}

std::string url_part(const ParsedUrl& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  return curl_url_get(url.get(), part, &text, flags) == CURLUE_OK ? CurlString(text, curl_free).get() : "";
}

/// What libcurl's callbacks share. No exception may pass through libcurl.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response{};
  std::exception_ptr failure{};

  static std::size_t on_header(char* data, std::size_t, std::size_t size, void* self) noexcept {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const std::string_view line(data, size);
    curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string& value = transfer.response.headers[lower_case(std::string(line.substr(0, colon)))];
      value.append(value.empty() ? "" : ", ").append(trim(line.substr(colon + 1)));
    }
    return size;
  }

  static std::size_t on_body(char* data, std::size_t, std::size_t size, void* self) noexcept {
    Transfer& transfer = *static_cast<Transfer*>(self);
    if (transfer.response.status / 100 != 2) return transfer.ignore(size) ? size : 0;
    try {
      transfer.request.receive(transfer.response, {data, size});
      return size;
    } catch (...) {
      transfer.failure = std::current_exception();
      return 0;
    }
  }

  /// Reading the body of a redirect keeps its connection for the next request, but it may be endless.
  bool ignore(std::size_t size) { return (ignored += size) < 1 << 20; }
  std::size_t ignored = 0;
};

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string origin_of(const std::string& url) {
  const ParsedUrl parsed = parse_url(url);
  const std::string scheme = url_part(parsed, CURLUPART_SCHEME);
  require(scheme == "http" || scheme == "https", "'", url.substr(0, 200), "' is not a URL of HTTP or HTTPS");
  const std::string port = url_part(parsed, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return concat(scheme, "://", lower_case(url_part(parsed, CURLUPART_HOST)), port.empty() ? "" : ":", port);
}

std::string url_to_show(const std::string& url) {
  return origin_of(url) + url_part(parse_url(url), CURLUPART_PATH).substr(0, 300);
}

std::string resolve_url(const std::string& base, const std::string& link) {
  const ParsedUrl url = parse_url(base);
  require(curl_url_set(url.get(), CURLUPART_URL, link.c_str(), 0) == CURLUE_OK, origin_of(base),
          " sent a malformed link");
  return url_part(url, CURLUPART_URL);
}

std::string encode_path(std::string_view path) {
  const CurlString encoded(curl_easy_escape(nullptr, path.data(), static_cast<int>(path.size())), curl_free);
  require(encoded != nullptr, "a file's name cannot be put in a URL");
  return replace_all(encoded.get(), "%2F", "/");
}

HttpClient::HttpClient(const std::string& endpoint, std::string token, long timeout)
    : origin_(origin_of(endpoint)), token_(std::move(token)) {
  CURL* const curl = curl_.get();
  require(curl != nullptr, "libcurl cannot start");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "chaku");
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::on_body);
  // libcurl reads this one only in lower case. Python reads both, except under CGI, where a client's header sets it.
  if (const char* proxy = std::getenv("HTTP_PROXY"); proxy != nullptr && std::getenv("REQUEST_METHOD") == nullptr) {
    setenv("http_proxy", proxy, /*overwrite=*/0);
  }
  // As in huggingface_hub, and so behind a proxy that has its own certificate.
  if (const std::string file = first_variable({"SSL_CERT_FILE"}); !file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, file.c_str());
  } else if (const std::string folder = first_variable({"SSL_CERT_DIR"}); !folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
  }
}

// libcurl could follow the redirects, but before 7.83 it sent the token on to other ports and schemes.
HttpResponse HttpClient::send(HttpRequest request) {
  bool with_token = !token_.empty();
  for (int redirects = 0; redirects <= max_redirects; ++redirects) {
    const std::string origin = origin_of(request.url);
    require(origin.starts_with("https:") || !origin_.starts_with("https:"), origin_, " points to ", origin,
            ", which is not encrypted");
    with_token = with_token && origin == origin_;
    HttpResponse response = send_once(request, with_token);
    const std::string location = response.header("location");
    if (response.status / 100 != 3 || location.empty()) return response;
    request.url = resolve_url(request.url, replace_all(location, " ", "%20"));
  }
  throw std::runtime_error(concat(origin_, " redirects more than ", max_redirects, " times"));
}

HttpResponse HttpClient::send_once(const HttpRequest& request, bool with_token) {
  CURL* const curl = curl_.get();
  Transfer transfer{curl, request};
  transfer.response.url = request.url;
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      with_token ? curl_slist_append(nullptr, ("Authorization: Bearer " + token_).c_str()) : nullptr,
      curl_slist_free_all);
  char cause[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_RANGE, request.range.empty() ? nullptr : request.range.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, cause);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code == CURLE_OK || transfer.response.status >= 300) return std::move(transfer.response);
  const std::string message = concat(origin_of(request.url), ": ", *cause != '\0' ? cause : curl_easy_strerror(code));
  require(code != CURLE_PEER_FAILED_VERIFICATION, message,
          ". To trust a proxy's certificate, name it in SSL_CERT_FILE");
  throw Unreachable(message);
}

}  // namespace programs::command
