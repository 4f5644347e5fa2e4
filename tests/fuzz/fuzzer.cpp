// The libFuzzer program, whose target CHAKU_FUZZ_TARGET picks; see `run`.
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "fuzz/targets.hpp"

namespace chaku::fuzz {

const Target& chosen_target() {
  static const char* const name = std::getenv("CHAKU_FUZZ_TARGET");
  check(name != nullptr && targets().contains(name), "CHAKU_FUZZ_TARGET names a target");
  return targets().at(name);
}

}  // namespace chaku::fuzz

/// Writes the target's seeds to the folder CHAKU_FUZZ_CORPUS, if that is set. A seed that is refused is a failure, as
/// mutations of it would reach little.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const auto& target = chaku::fuzz::chosen_target();
  const char* folder = std::getenv("CHAKU_FUZZ_CORPUS");
  if (folder == nullptr) return 0;
  int count = 0;
  for (const std::string& seed : target.seeds()) {
    target.run(seed);
    std::ofstream(std::filesystem::path(folder) / chaku::detail::concat("seed-", count++), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chaku::fuzz::unless_refused([&] { chaku::fuzz::chosen_target().run({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
