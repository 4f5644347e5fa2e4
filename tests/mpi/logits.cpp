// For test_sharded.py: writes a sharded model's logits for some ids, as float32, [ids, vocabulary], with an F32 cache.
//
//   mpirun mpi_logits MODEL BACKEND CHUNK OUTPUT ID...
#include <fstream>
#include <memory>
#include <string>
#include <vector>

#include "chaku/model/session.hpp"
#include "chaku/mpi.hpp"

int main(int argc, char** argv) {
  const auto model = chaku::load_sharded(std::make_shared<chaku::MpiCommunicator>(), argv[1],
                                         {.runtime = chaku::Runtime({.threads = 1, .backend = argv[2]})});
  if (!model) return 0;
  std::vector<chaku::Token> ids;
  for (int i = 5; i < argc; ++i) ids.push_back(std::stoi(argv[i]));
  std::ofstream out(argv[4], std::ios::binary);
  chaku::Session session(*model, {.cache = chaku::CacheType::f32, .chunk = std::stoi(argv[3])});
  session.evaluate(ids, [&](const chaku::Outputs& outputs) {
    out.write(reinterpret_cast<const char*>(outputs.logits.data()), sizeof(float) * outputs.logits.size());
  });
}
