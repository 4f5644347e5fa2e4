#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "server/api.hpp"

// The fields that several endpoints share.
namespace programs {

/// Who sent a request to one of OpenAI's endpoints: its `user` and `safety_identifier`. It also accepts the fields that
/// change no answer.
Json read_openai_user(Fields& fields);

/// Nothing unless `value` is a list of ids below `vocabulary_size`.
std::optional<std::vector<chaku::Token>> token_ids(const Json& value, int vocabulary_size);

/// A prompt, or a text to embed.
struct InputText {
  std::string given;       ///< empty if it came as ids
  chaku::Request request;  ///< whose prompt is ids

  const std::vector<chaku::Token>& tokens() const { return std::get<std::vector<chaku::Token>>(request.prompt); }
};

/// Reads a string, a list of token ids, or a list of at most `most` of those. Each becomes the prompt of a copy of
/// `request`, which `prepare` may change, and is checked, so that no fault waits for the texts before it.
std::vector<InputText> read_texts(const Service& service, Fields& fields, const std::string& key, std::size_t most,
                                  const chaku::Request& request, const std::function<void(chaku::Request&)>& prepare);

/// The first of these fields that is there. -1 is no limit, as in llama.cpp.
std::optional<int> read_max_tokens(Fields& fields, std::initializer_list<const char*> keys, int least);

/// Sampling, penalties and stop strings. What the request leaves out is as the service's options have it.
chaku::TextOptions read_text_options(const Service& service, Fields& fields, const std::string& stop_key = "stop");

}  // namespace programs
