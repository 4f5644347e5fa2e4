#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "chaku/engine.hpp"
#include "server/fields.hpp"
#include "server/http/http.hpp"

// The endpoints, on an engine.
namespace programs {

/// What every endpoint works with.
struct Service {
  chaku::Engine& engine;
  std::string model_id;
  std::int64_t start_time;
  chaku::GenerateOptions
      generation;                  ///< what a request begins from: the model's suggestions, and the flags' speculation
  Json variables;                  ///< the flags' variables for the chat template
  std::string unmet_suggestion{};  ///< why the model's suggestions cannot be followed; empty if they can
  std::optional<int> reasoning_budget{};  ///< the flag's
};

/// A POST that has its place and its model.
struct Post {
  const Service& service;
  Fields& fields;      ///< of its body, until its answer begins
  std::string client;  ///< differs for another API key, user or salt
  const Call& call;
};

Answer chat_completions(const Post& post);
Answer completions(const Post& post);
Answer embeddings(const Post& post);
Answer text_to_tokens(const Post& post);
Answer tokens_to_text(const Post& post);

}  // namespace programs
