#include "server/http/guards.hpp"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <strings.h>

#include <cstdlib>
#include <string_view>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

bool equals_in_any_case(std::string_view text, const char* name) {
  return strcasecmp(std::string(text).c_str(), name) == 0;
}

std::string bearer_key(const RequestHead& request) {
  const std::string header = request.header("authorization");
  const std::string scheme = header.substr(0, header.find(' '));
  return equals_in_any_case(scheme, "Bearer") ? std::string(trim(std::string_view(header).substr(scheme.size()))) : "";
}

/// Of "example.org:8080" or "[::1]:8080", without the port and the brackets.
std::string host_name(const std::string& host) {
  return host.starts_with('[') ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
}

/// What follows the Origin's scheme. It is empty for the origin "null".
std::string origin_host(const RequestHead& request) {
  const std::string origin = request.header("origin");
  const std::size_t end = origin.find("://");
  return end == std::string::npos ? "" : origin.substr(end + 3);
}

bool is_numeric_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

bool is_own_origin(const RequestHead& request) {
  const std::string origin = lower_case(origin_host(request));
  if (origin.empty()) return false;
  // The browser's own word holds behind any proxy, but it gives that only over TLS or on loopback.
  if (request.headers.contains("sec-fetch-site")) return request.header("sec-fetch-site") == "same-origin";
  const std::string host = lower_case(request.header("host"));
  return origin == host || origin.substr(0, origin.rfind(':')) == host;  // nginx's $host has no port
}

}  // namespace

bool is_loopback_address(const std::string& address) {
  if (in_addr v4{}; inet_pton(AF_INET, address.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  in6_addr v6{};
  return inet_pton(AF_INET6, address.c_str(), &v6) == 1 &&
         (IN6_IS_ADDR_LOOPBACK(&v6) || (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET));
}

void require_own_origin(const RequestHead& request) {
  if (request.headers.contains("origin") && !is_own_origin(request)) {
    throw ApiError(403, "this server takes requests from no web page but its own, and the Origin is not its Host",
                   "forbidden_origin");
  }
}

void refuse_rebindable_origin(const RequestHead& request) {
  if (!request.headers.contains("origin") || request.header("origin").starts_with("https://")) return;
  const std::string name = host_name(origin_host(request));
  if (!equals_in_any_case(name, "localhost") && !is_numeric_address(name)) {
    throw ApiError(403, "open the page at localhost or at the server's IP address, or give the server an API key",
                   "forbidden_origin");
  }
}

void require_loopback_name(const RequestHead& request) {
  if (!request.headers.contains("host")) return;  // every browser sends one
  const std::string name = host_name(request.header("host"));
  if (!equals_in_any_case(name, "localhost") && !is_loopback_address(name)) {
    throw ApiError(403, "the Host must be localhost or a loopback address, unless the server has an API key",
                   "forbidden_host");
  }
}

std::string api_key(const RequestHead& request) {
  return bearer_key(request).empty() ? request.header("x-api-key") : bearer_key(request);
}

std::string digest_of(std::string_view text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

/// Digests are compared, so the time shows neither the key's bytes nor its length.
void require_key(const RequestHead& request, const std::string& key) {
  for (const std::string& given : {bearer_key(request), request.header("x-api-key")}) {
    if (CRYPTO_memcmp(digest_of(given).data(), digest_of(key).data(), SHA256_DIGEST_LENGTH) == 0) return;
  }
  throw ApiError(401, R"(the API key is missing or wrong: send it as "Authorization: Bearer KEY" or "x-api-key: KEY")",
                 "invalid_api_key");
}

void require_json_body(const RequestHead& request) {
  const std::string type = request.header("content-type");
  if (!equals_in_any_case(trim(std::string_view(type).substr(0, type.find(';'))), "application/json")) {
    throw ApiError(415, "send the body with \"Content-Type: application/json\"");
  }
  if (equals_in_any_case(request.header("transfer-encoding"), "chunked")) return;
  if (!request.headers.contains("content-length")) throw ApiError(411, "the request has no Content-Length");
  if (std::strtoull(request.header("content-length").c_str(), nullptr, 10) > limits::body_bytes) refuse_large_body();
}

void refuse_large_body() {
  throw ApiError(413, concat("the body is larger than the limit of ", limits::body_bytes, " bytes"),
                 "request_too_large");
}

}  // namespace programs
