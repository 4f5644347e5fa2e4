#include "mixed.hpp"

chaku::Session native::start(const chaku::Config& config, std::span<const chaku::Token> prompt) {
  chaku::Session session(chaku::random_model(config, {.format = chaku::Format::f32}));
  session.prefill(prompt);
  return session;
}

chaku::Matrix native::decode(chaku::Session& session, chaku::Token token) { return session.decode(token).transpose(); }

chaku::Matrix native::apply(const chaku::Linear<>& layer, const chaku::Matrix& x) { return layer(chaku::Runtime(), x); }
