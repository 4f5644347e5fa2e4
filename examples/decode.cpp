// Runs a prompt, and then streams the tokens that follow it.
#include "common/decoding.hpp"
#include "common/loading.hpp"
#include "common/terminal.hpp"

int main(int argc, char** argv) {
  return programs::run([&] {
    programs::Decoding decoding(programs::parse_decode(argc, argv));
    decoding.plan_memory();
    decoding.run(programs::load_model(decoding.model_flags()));
  });
}
