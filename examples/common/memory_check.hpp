#pragma once

#include <cstddef>
#include <string>

#include "common/flags.hpp"

// Says, from the headers of a model's files, what will not fit in memory and which flags would make it fit. Caches grow
// on demand, so only what is certain to fail is an error, and what a run may never reach is a warning.
namespace programs {

// Where no flag asks for speculation, these fit it to the memory that the work leaves: they settle whether the model's
// MTP layer is read, and the most guesses. They come before the checks.
void fit_guessing_to_prompt(ModelFlags& model, ReplyFlags& reply, std::size_t tokens, int parallel);
void fit_guessing_to_chat(ModelFlags& model, ReplyFlags& reply);
void fit_guessing_to_server(ServedFlags& flags);

/// For a prompt of `tokens` tokens, and `parallel` replies to it of up to `max_tokens` each.
void check_memory_for_prompt(const ModelFlags& model, const ReplyFlags& reply, std::size_t tokens, int max_tokens = 0,
                             int parallel = 1);

void check_memory_for_chat(const ModelFlags& model, const ReplyFlags& reply);

/// For a server's only model. Returns the budget of its engine's cache.
std::size_t check_memory_for_server(const ServedFlags& flags);

/// A sentence that names the flags with which one of a server's models would fit in `capacity`.
std::string advise_on_served_model(const ServedFlags& flags, std::size_t capacity);

}  // namespace programs
