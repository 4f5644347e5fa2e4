#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "chaku/session/mtp_pass.hpp"
#include "support/recurrent_model.hpp"

namespace chaku::test {

/// A model of the first layer of `toy`, and perhaps a recurrent one, with an MTP layer that is often right: it is that
/// first layer again, on the embedding and a little of the hidden state.
inline Model mtp_model(const Model& toy = toy_model(), bool is_recurrent = true) {
  const int hidden = toy.config().shape.hidden;
  Matrix table = toy.embedding().weight();
  for (int row = 0; row < table.rows(); ++row) table.row(row) *= std::sqrt(1.0F * hidden) / table.row(row).norm();
  Matrix fc = Matrix::Zero(hidden, 2 * hidden);
  for (int i = 0; i < hidden; ++i) {
    fc(i, i) = 1;
    fc(i, hidden + i) = 0.1F;
  }
  std::vector<AnyLayer> layers{toy.layer(0)};
  if (is_recurrent) layers.emplace_back(MovingAverage{hidden});
  const RmsNorm<> plain(std::vector<float>(hidden, 1));
  return toy.with_layers(layers)
      .with_embedding(Embedding<>(table))
      .with_output(toy.output().scaled(8))  // so that guesses are confident
      .with_mtp(MtpLayer{plain, toy.layer(1).ffn_norm, Linear<>(fc), toy.layer(0), toy.norm()});
}

/// The MTP layer's logits after each of `tokens`, which follow the session's: for a first guess, and for those that
/// chain from it.
inline Matrix mtp_logits(Session session, std::span<const Token> tokens) {
  session.logits();
  const detail::ModelImpl& model = detail::impl_of(session.model());
  std::vector<float> hidden(session.states().output().begin(), session.states().output().end());
  Matrix logits(tokens.size(), model.config.shape.vocab);
  for (int i = 0; i < logits.rows(); ++i) {
    Pass pass(model.runtime);
    detail::MtpPass mtp(pass, model, 1, 1);
    mtp.add(session.states(), tokens.subspan(i, 1), hidden);
    const Scratch next = mtp.run();
    hidden.assign(next.data, next.row(1));
    model.write_logits(pass, next, {&logits(i, 0), 1, model.config.shape.vocab});
  }
  return logits;
}

}  // namespace chaku::test
