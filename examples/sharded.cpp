// `decode`, with the model shared out between the ranks of an MPI job. Rank 0 reads the input, samples and prints.
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <stdexcept>

#include "chaku/mpi.hpp"
#include "common/decoding.hpp"
#include "common/loading.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

using World = std::shared_ptr<chaku::MpiCommunicator>;

/// Rank 0 gets its work and the model, unless there is only help to print. The others return when that model is gone.
std::optional<chaku::Model> load(const World& world, int argc, char** argv, std::optional<Decoding>& decoding) {
  ModelFlags flags;
  chaku::LoadOptions options;
  bool wants_help = false;
  chaku::on_all_ranks(*world, [&] {
    try {
      flags = world->rank() == 0 ? decoding.emplace(parse_decode(argc, argv)).model_flags()
                                 : parse_decode_model(argc, argv);
      flags.mtp = false;  // a sharded model has no such layer
      options = load_options(flags);
      if (flags.runtime.threads == 0) flags.runtime.threads = world->threads();
      options.runtime = chaku::Runtime(flags.runtime);
    } catch (const Finished&) {
      wants_help = true;
    }
  });
  world->broadcast(std::as_writable_bytes(std::span(&wants_help, 1)));
  if (wants_help) return std::nullopt;
  if (flags.random.empty()) return chaku::load_sharded(world, flags.name, options);
  return chaku::random_sharded(world, random_config(flags), random_options(flags, *options.runtime));
}

void run_rank(const World& world, int argc, char** argv) {
  std::optional<Decoding> decoding;
  std::optional<chaku::Model> model;
  try {
    model = load(world, argc, argv, decoding);
  } catch (const chaku::RankError& error) {
    if (error.rank() == world->rank()) throw;  // all have it, and one says so
  }
  if (model) decoding->run(*model, world->ranks());
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] {
    std::set_new_handler(nullptr);  // so that a rank that runs out of memory can tell the others
    const auto world = std::make_shared<chaku::MpiCommunicator>();
    try {
      programs::run_rank(world, argc, argv);
    } catch (const chaku::RankError&) {
      throw;
    } catch (const std::exception& error) {
      throw std::runtime_error(world->name() + ": " + error.what());
    }
  });
}
