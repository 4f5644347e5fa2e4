#pragma once

#include <chaku/chaku.hpp>

// What the file built with -march=native gives the one built without it.
namespace native {

chaku::Session start(const chaku::Config& config, std::span<const chaku::Token> prompt);
chaku::Matrix decode(chaku::Session& session, chaku::Token token);
chaku::Matrix apply(const chaku::Linear<>& layer, const chaku::Matrix& x);

}  // namespace native
