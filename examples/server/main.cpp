// Serves models over HTTP, with the APIs of OpenAI and Anthropic, and a page to chat on.
#if __has_include(<malloc.h>)
#include <malloc.h>
#endif

#include <new>

#include "common/flags.hpp"
#include "common/memory_check.hpp"
#include "common/terminal.hpp"
#include "server/routes.hpp"

namespace programs {
namespace {

void serve(ServeFlags flags) {
#ifdef M_ARENA_MAX
  mallopt(M_ARENA_MAX, 1);  // or glibc keeps the free memory of one large request for each of many threads
#endif
  // The quick steps go first, so that no fault waits for the weights.
  for (ServedFlags& model : flags.models) fit_guessing_to_server(model);
  Models models(flags.models);
  HttpServer server({flags.host, flags.port, flags.api_key, flags.max_connections});
  if (!server.is_loopback() && flags.api_key.empty()) {
    report("warning: there is no --api-key, so whoever can reach this address can use the model");
  }
  models.start();
  std::set_new_handler(nullptr);  // from here on, a request that finds no memory fails alone
  report("to chat in a browser, open " + server.local_url() + "/");
  server.run(routes_of(models));
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] { programs::serve(programs::parse_serve(argc, argv)); });
}
