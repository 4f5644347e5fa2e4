// How long a chat template takes on a long conversation, and how soon a runaway one is refused.
#include <string>
#include <utility>
#include <vector>

#include "bench.hpp"
#include "chaku/chat/dialects/named_formats.hpp"
#include "chaku/chat/prompt/template_input.hpp"

namespace bench {
namespace {

namespace jinja = chaku::detail::jinja;

void render_conversation(benchmark::State& state) {
  const jinja::Template chatml(chaku::detail::named_formats[0].source());
  std::vector<chaku::Message> messages(1000, {chaku::Role::user, std::string(400, 'a')});
  for (std::size_t i = 0; i < messages.size(); i += 2)
    messages[i].role = i == 0 ? chaku::Role::system : chaku::Role::assistant;
  while (state.KeepRunning())
    benchmark::DoNotOptimize(chaku::detail::render_messages(chatml, messages, {}, 0, 0, true));
}

/// The template evaluates `expression` without end.
void refuse_runaway(benchmark::State& state, const std::string& expression) {
  const jinja::Template runaway(
      "{% macro f() %}{% endmacro %}{% set text = 'é ß,' * 5000 %}{% set numbers = range(5000)|list %}"
      "{% for i in range(99999) %}{% for j in range(99999) %}{% set x = " +
      expression + " %}{% endfor %}{% endfor %}");
  while (state.KeepRunning()) {
    try {
      chaku::detail::render_messages(runaway, {}, {}, 0, 0);
    } catch (const chaku::Error& error) {
      if (error.code() != chaku::ErrorCode::bad_file) state.SkipWithError(error.what());
    }
  }
}

}  // namespace

void register_templates() {
  add("template/conversation", render_conversation);
  for (const auto& [name, expression] : {std::pair("loop", "1"),
                                         {"macro", "f()"},
                                         {"copy", "text + text"},
                                         {"case", "text.title()"},
                                         {"sum", "numbers|sum"},
                                         {"json", "numbers|tojson"}}) {
    add(std::string("template/runaway/") + name,
        [source = std::string(expression)](benchmark::State& state) { refuse_runaway(state, source); });
  }
}

}  // namespace bench
