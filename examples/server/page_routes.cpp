#include "server/page_routes.hpp"

#include <map>
#include <string>

#include "common/strings.hpp"
#include "server/page_files.hpp"

namespace programs {
namespace {

/// Only the server's own files, nothing inline, no string that becomes markup or code, and no frame around it.
constexpr const char* page_policy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

Answer answer_with_file(const PageFile& file) {
  static const std::map<std::string_view, std::string_view> types{
      {".html", "text/html"}, {".css", "text/css"}, {".js", "text/javascript"}, {".svg", "image/svg+xml"}};
  return {.body = std::string(file.bytes),
          .content_type = concat(types.at(file.name.substr(file.name.rfind('.'))), "; charset=utf-8"),
          .headers = {{"Content-Security-Policy", page_policy},
                      {"Cache-Control", "no-cache"},  // or a new release could run with the last one's modules
                      {"Cross-Origin-Resource-Policy", "same-origin"},
                      {"Referrer-Policy", "same-origin"},
                      {"X-Content-Type-Options", "nosniff"},
                      {"X-Frame-Options", "DENY"}}};
}

}  // namespace

std::vector<Route> page_routes() {
  std::vector<Route> routes;
  for (const PageFile& file : page_files()) {
    routes.push_back({.method = "GET",
                      .path = file.name == "index.html" ? "/" : concat("/", file.name),
                      .answer = [&file](const Call&) { return answer_with_file(file); },
                      .is_probe = true,
                      .needs_key = false,
                      .checks_origin = false});
  }
  return routes;
}

}  // namespace programs
