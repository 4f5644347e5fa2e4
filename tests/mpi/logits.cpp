// For test_sharded.py: writes a sharded model's logits for some ids, as float32, [ids, vocabulary], with an F32 cache.
//
//   mpirun mpi_logits MODEL BACKEND CHUNK OUTPUT ID...
//
// With THREAD_LEVEL in its environment, it begins MPI itself, at that level.
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "chaku/mpi.hpp"
#include "chaku/session/session.hpp"

/// Through MPI's profiling interface: Open MPI itself lets any thread end it, though the standard does not.
int MPI_Finalize() {  // NOLINT(readability-identifier-naming)
  int is_main_thread = 0;
  MPI_Is_thread_main(&is_main_thread);
  if (is_main_thread == 0) std::abort();
  return PMPI_Finalize();
}

int main(int argc, char** argv) {
  if (const char* level = std::getenv("THREAD_LEVEL")) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, std::stoi(level), &provided);
    std::atexit([] { MPI_Finalize(); });
  }
  auto model = chaku::load_sharded(std::make_shared<chaku::MpiCommunicator>(), argv[1],
                                   {.runtime = chaku::Runtime({.threads = 1, .backend = argv[2]})});
  if (!model) return 0;
  std::vector<chaku::Token> ids;
  for (int i = 5; i < argc; ++i) ids.push_back(std::stoi(argv[i]));
  std::ofstream out(argv[4], std::ios::binary);
  // The last use of the model, and so of MPI, is on another thread, as it may be with an Engine.
  std::thread([&] {
    chaku::Session session(*model, {.cache = chaku::CacheType::f32, .chunk = std::stoi(argv[3])});
    session.evaluate(ids, [&](const chaku::Outputs& outputs) {
      out.write(reinterpret_cast<const char*>(outputs.logits.data()), sizeof(float) * outputs.logits.size());
    });
    model.reset();
  }).join();
}
