#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "server/api.hpp"

// The fields that several endpoints share.
namespace programs {

/// A prompt, or a text to embed.
struct InputText {
  std::string given;  ///< empty if it came as ids
  std::vector<chaku::Token> tokens;
};

/// Reads a string, a list of token ids, or a list of at most `most` of those. Each is checked as the prompt of
/// `request`, so that no fault waits for the texts before it.
std::vector<InputText> read_texts(const Service& service, Fields& fields, const std::string& key, std::size_t most,
                                  const chaku::Request& request);

/// Sampling, penalties and stop strings.
chaku::TextOptions read_text_options(const Service& service, Fields& fields);

}  // namespace programs
