// A whole Llama, put together from the classes. Its weights are random, so its tokens mean nothing.
#include <chaku/chaku.hpp>
#include <cmath>
#include <iostream>
#include <vector>

namespace {

constexpr chaku::Shape shape{
    .vocab = 1000, .hidden = 256, .layers = 4, .heads = 8, .kv_heads = 2, .head_dim = 32, .ffn = 704};

chaku::Linear<> linear(int in, int out) {
  return chaku::Linear<>(chaku::Matrix::Random(out, in) * std::sqrt(3.0F / static_cast<float>(in)));
}

chaku::RmsNorm<shape.hidden> norm() { return chaku::RmsNorm<shape.hidden>(Eigen::VectorXf::Ones(shape.hidden)); }

chaku::DecoderLayer<shape> layer() {
  return {.attention_norm = norm(),
          .q_proj = linear(shape.hidden, shape.heads * shape.head_dim),
          .k_proj = linear(shape.hidden, shape.kv_heads * shape.head_dim),
          .v_proj = linear(shape.hidden, shape.kv_heads * shape.head_dim),
          .rope = chaku::Rope<shape.head_dim>({.theta = 10000}),
          .attention = chaku::GroupedAttention<shape.heads, shape.kv_heads, shape.head_dim>(),
          .o_proj = linear(shape.heads * shape.head_dim, shape.hidden),
          .ffn_norm = norm(),
          .ffn = {linear(shape.hidden, shape.ffn), linear(shape.hidden, shape.ffn), linear(shape.ffn, shape.hidden)}};
}

}  // namespace

int main() {
  const chaku::Embedding<shape.vocab, shape.hidden> embedding(chaku::Matrix::Random(shape.vocab, shape.hidden));
  const chaku::Decoder<shape> llama(embedding, {layer(), layer(), layer(), layer()}, norm(),
                                    linear(shape.hidden, shape.vocab));

  chaku::Session session(llama);
  session.append(std::vector<chaku::Token>{1, 2, 3});
  std::cout << "tokens:";
  for (const chaku::Token token : chaku::generate(session, {.max_tokens = 10}).tokens) std::cout << ' ' << token;
  std::cout << "\nkeys in layer 0: [" << session.cache(0).size() << ", " << session.cache(0).keys().cols() << "]\n";
}
