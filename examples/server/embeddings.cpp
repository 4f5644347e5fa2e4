// POST /v1/embeddings
#include <algorithm>
#include <chrono>
#include <deque>
#include <iterator>
#include <span>
#include <thread>
#include <utility>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/base64.hpp"
#include "server/follow.hpp"
#include "server/inputs.hpp"
#include "server/json_writer.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

/// Of little-endian floats, as every CPU that chaku runs on stores them.
Json base64_of(std::span<const float> values) { return to_base64(std::as_bytes(values)); }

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
        streams.push_back(engine.submit(texts[next].request));
      }
    } catch (const chaku::Error& error) {
      if (error.code() != chaku::ErrorCode::queue_full || (vectors.empty() && streams.empty())) throw;
    }
    if (streams.empty()) {
      call.require_client();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      continue;
    }
    follow_streams({&streams.front(), 1}, 1, call);
    vectors.push_back(streams.front().get().embedding);
    streams.pop_front();
  }
  return vectors;
}

/// Whether this tokenizer could hardly have made these ids from a text: it would spell much of theirs otherwise.
bool are_foreign(const chaku::Tokenizer& tokenizer, const Json& list) {
  if (!token_ids(list, tokenizer.size())) return true;
  constexpr std::size_t sample = 256;
  std::vector<chaku::Token> given(list.begin(), list.begin() + static_cast<int>(std::min(list.size(), sample)));
  std::vector<chaku::Token> again = tokenizer.encode(tokenizer.decode(given, {.special = true}), {.special = true});
  std::ranges::sort(given);
  std::ranges::sort(again);
  std::vector<chaku::Token> lost;
  std::ranges::set_difference(given, again, std::back_inserter(lost));
  return lost.size() > 3 + given.size() / 32;  // a text that was cut or joined loses a few
}

/// On its defaults, LangChain's OpenAIEmbeddings sends lists of the ids of OpenAI's tokenizer, which stand for other
/// words here. Its `model` gives that away, unless the user has set it; it asks for base64, and then the ids themselves
/// do.
void refuse_foreign_ids(const Service& service, Fields& fields, bool is_base64) {
  const Json& input = fields.get("input");
  const Json& model = fields.get("model");
  if (!input.is_array() || input.empty() || input.front().is_string()) return;
  const bool names_openai =
      model.is_string() && model != service.model_id && model.get<std::string>().starts_with("text-embedding-");
  const auto is_foreign = [&](const Json& one) {
    return one.is_array() && are_foreign(service.engine.llm().tokenizer(), one);
  };
  if (names_openai || (is_base64 && std::any_of(input.begin(), input.end(), is_foreign))) {
    fields.refuse("input",
                  concat("holds token ids that are not of the tokenizer of ", service.model_id,
                         ". Send the texts: in LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False"));
  }
}

}  // namespace

Answer embeddings(const Post& post) {
  const Service& service = post.service;
  Fields& fields = post.fields;
  const chaku::LanguageModel& llm = service.engine.llm();
  chaku::Request request{.embed = chaku::EmbedOptions{.normalize = true},  // as OpenAI's always are
                         .client = post.client};
  const int size = chaku::embedding_size(llm.model().config());
  if (const auto dimensions = fields.integer("dimensions", 1, size)) request.embed->dimensions = *dimensions;
  request.embed->prompt_name = fields.text("prompt_name");
  const bool is_base64 =
      fields.text("encoding_format") && fields.choice("encoding_format", {"float", "base64"}) == "base64";
  refuse_foreign_ids(service, fields, is_base64);
  fields.refuse_unread();
  const std::vector<InputText> texts = read_texts(service, fields, "input", limits::embedding_inputs, request,
                                                  [&](chaku::Request& one) { service.engine.prepare_embedding(one); });
  std::size_t tokens = 0;
  for (const InputText& text : texts) tokens += text.tokens().size();
  const Json head{{"object", "list"},
                  {"model", service.model_id},
                  {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  constexpr std::size_t many = 64;
  return Answer::written(texts.size() > many,
                         [=, vectors = embed_in_turn(service.engine, texts, post.call)](const Write& write) {
                           JsonWriter json(write);
                           json.object([&] {
                             json.members(head);
                             json.key("data").array([&] {
                               for (std::size_t index = 0; const std::vector<float>& vector : vectors) {
                                 json.value({{"object", "embedding"},
                                             {"index", index++},
                                             {"embedding", is_base64 ? base64_of(vector) : Json(vector)}});
                               }
                             });
                           });
                         });
}

}  // namespace programs
