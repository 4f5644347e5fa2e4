// POST /v1/embeddings
#include <openssl/evp.h>

#include <chrono>
#include <deque>
#include <span>
#include <thread>
#include <utility>

#include "server/api_error.hpp"
#include "server/choices.hpp"
#include "server/inputs.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

/// Of little-endian floats, as every CPU that chaku runs on stores them.
std::string base64(std::span<const float> values) {
  std::string text((values.size_bytes() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()), reinterpret_cast<const unsigned char*>(values.data()),
                  static_cast<int>(values.size_bytes()));
  return text;
}

/// Only a few texts are in the engine at a time, so a long list neither fills its queue nor holds up later requests.
/// Once the first is in, a full queue is waited out.
std::vector<std::vector<float>> embed_in_turn(chaku::Engine& engine, const std::vector<InputText>& texts,
                                              const Call& call) {
  constexpr std::size_t window = 16;
  std::vector<std::vector<float>> vectors;
  std::deque<chaku::ResponseStream> streams;
  while (vectors.size() < texts.size()) {
    try {
      for (std::size_t next = vectors.size() + streams.size(); next < texts.size() && streams.size() < window; ++next) {
        streams.push_back(engine.submit({.prompt = texts[next].tokens, .embed = chaku::EmbedOptions()}));
      }
    } catch (const chaku::Error& error) {
      if (error.code() != chaku::ErrorCode::queue_full || (vectors.empty() && streams.empty())) throw;
    }
    if (streams.empty()) {
      if (call.has_left()) throw ApiError(499, "the client has left");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      continue;
    }
    follow_streams({&streams.front(), 1}, call.has_left);
    vectors.push_back(streams.front().get().embedding);
    streams.pop_front();
  }
  return vectors;
}

}  // namespace

Answer embeddings(const Service& service, const Call& call) {
  const Json body = parse_body(call.body);
  Fields fields(body);
  const int hidden = service.engine.llm().model().config().shape.hidden;
  const auto dimensions = fields.integer("dimensions", 1, hidden).value_or(hidden);
  const bool is_base64 =
      fields.text("encoding_format") && fields.choice("encoding_format", {"float", "base64"}) == "base64";
  fields.ignore({"model", "user", "input"});
  fields.refuse_unread();
  const std::vector<InputText> texts =
      read_texts(service, fields, "input", limits::embedding_inputs, {.embed = chaku::EmbedOptions()});

  Json data = Json::array();
  std::size_t tokens = 0;
  for (std::vector<float>& vector : embed_in_turn(service.engine, texts, call)) {
    vector.resize(dimensions);
    Eigen::Map<Eigen::VectorXf>(vector.data(), dimensions).normalize();  // as OpenAI's always are
    tokens += texts[data.size()].tokens.size();
    data.push_back({{"object", "embedding"},
                    {"index", data.size()},
                    {"embedding", is_base64 ? Json(base64(vector)) : Json(vector)}});
  }
  return {to_text({{"object", "list"},
                   {"model", service.model_id},
                   {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}},
                   {"data", std::move(data)}})};
}

}  // namespace programs
