// One layer of Llama 2 7B, put together from the classes and run a step at a time: as MHA, as GQA and as MQA.
#include <chaku/chaku.hpp>
#include <cmath>
#include <iostream>

namespace {

constexpr int tokens = 4, hidden = 4096, heads = 32, head_dim = 128, ffn_width = 11008;

/// Random weights, [Out, In] as files hold them.
template <int In, int Out>
chaku::Linear<In, Out> random_linear() {
  return chaku::Linear<In, Out>(chaku::Matrix::Random(Out, In) / std::sqrt(float{In}), chaku::Format::f16);
}

void show(const char* step, const auto& x) {
  std::cout << "  " << step << " [" << x.rows() << ", " << x.cols() << "]\n";
}

template <int KvHeads>
void run_layer(const char* name, const chaku::Runtime& runtime, const chaku::SwiGlu<hidden, ffn_width>& ffn) {
  const chaku::RmsNorm<hidden> norm(Eigen::VectorXf::Ones(hidden));
  const auto q_proj = random_linear<hidden, heads * head_dim>();
  const auto k_proj = random_linear<hidden, KvHeads * head_dim>();
  const auto v_proj = random_linear<hidden, KvHeads * head_dim>();
  const auto o_proj = random_linear<heads * head_dim, hidden>();
  const chaku::Rope<head_dim> rope;
  const chaku::GroupedAttention<heads, KvHeads, head_dim> attention;
  chaku::KvCache<KvHeads, head_dim> cache;  // one of other sizes would not compile

  std::cout << name << ": " << heads << " query heads, " << heads / KvHeads << " to each KV head\n";
  chaku::Activations<hidden> x = chaku::Matrix::Random(tokens, hidden);
  const auto normed = norm(runtime, x);
  show("RMSNorm(X)          ", normed);

  const auto q = rope(runtime, q_proj(runtime, normed), cache.size());
  const auto k = rope(runtime, k_proj(runtime, normed), cache.size());
  const auto v = v_proj(runtime, normed);
  show("Q, after RoPE       ", q);
  show("K, after RoPE       ", k);
  show("V                   ", v);

  cache.append(runtime, k, v);  // Q is never stored
  show("the cache's keys    ", cache.keys());

  const auto o = attention(runtime, q, cache);  // scores, causal mask, softmax, and the sum of V
  show("O = softmax(Q K') V ", o);

  x += o_proj(runtime, o);
  show("X += O W_O          ", x);
  x += ffn(runtime, norm(runtime, x));
  show("X += FFN(RMSNorm(X))", x);
  std::cout << "  the cache's first page takes " << cache.bytes() / 1024 << " KiB\n";
}

}  // namespace

int main() {
  const chaku::Runtime runtime;
  const chaku::SwiGlu ffn(random_linear<hidden, ffn_width>(), random_linear<hidden, ffn_width>(),
                          random_linear<ffn_width, hidden>());
  run_layer<32>("MHA", runtime, ffn);
  run_layer<8>("GQA", runtime, ffn);
  run_layer<1>("MQA", runtime, ffn);
}
