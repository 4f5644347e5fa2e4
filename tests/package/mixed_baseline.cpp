// Models, sessions, layers and matrices are made in one file, and used and freed in one built with other -m flags.
#include <cmath>
#include <iostream>
#include <numeric>
#include <vector>

#include "mixed.hpp"

int main() {
  const chaku::Config config{
      .shape = {.vocab = 101, .hidden = 96, .layers = 2, .heads = 6, .kv_heads = 2, .head_dim = 16, .ffn = 160}};
  std::vector<chaku::Token> prompt(70);
  std::iota(prompt.begin(), prompt.end(), 0);

  const auto model = chaku::random_model(config, {.format = chaku::Format::f32});
  chaku::Session ours(model);
  ours.prefill(prompt);
  chaku::Session theirs = native::start(config, prompt);
  const chaku::Matrix there = native::decode(ours, 7);
  const chaku::Logits here = theirs.decode(7);
  double error = 0;
  for (int id = 0; id < config.shape.vocab; ++id) error += std::abs(there(0, id) - here[id]);

  const chaku::Matrix weight = chaku::Matrix::Random(19, 37);
  const chaku::Matrix x = chaku::Matrix::Random(1, 37);
  const chaku::Matrix y = native::apply(chaku::Linear<>(weight), x);
  for (int out = 0; out < weight.rows(); ++out) {
    error += std::abs(y(0, out) - std::inner_product(x.data(), x.data() + x.size(), &weight(out, 0), 0.0));
  }

  std::cout << "on " << model.runtime().backend() << ", the errors add up to " << error << '\n';
  return model.runtime().backend() != "eigen" && error < 0.001 ? 0 : 1;
}
