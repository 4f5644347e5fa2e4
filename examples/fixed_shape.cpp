// Llama 2 7B with 8 KV heads, its sizes known to the compiler. The weights are random, and take 4 GB.
#include <chaku/chaku.hpp>
#include <iostream>
#include <vector>

using Llama = chaku::Llama2_7B_Gqa;

static_assert(Llama::shape.heads / Llama::shape.kv_heads == 4, "four query heads share each K and V");
static_assert(Llama::cache_bytes_per_token == 128 * 1024);
static_assert(chaku::Llama2_7B::cache_bytes_per_token == 4 * Llama::cache_bytes_per_token);

int main() {
  // chaku::load<Llama>("model.gguf") would read real weights, and refuse a file of any other shape.
  const auto model = chaku::random_model<Llama>({.format = chaku::Format::q4_0});
  std::cout << model.weight_bytes() << " bytes of weights, on " << model.runtime().backend() << '\n';

  chaku::Session session(model);
  chaku::Sampler greedy;
  chaku::Token next = greedy(session.prefill(std::vector<chaku::Token>{1, 2, 3, 4}));
  while (session.size() < 8) {
    std::cout << "position " << session.size() << ": token " << next << '\n';
    next = greedy(session.decode(next));
  }
}
