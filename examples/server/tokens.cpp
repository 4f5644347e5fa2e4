// POST /tokenize and /detokenize, with the fields of vLLM's
#include <vector>

#include "common/strings.hpp"
#include "server/api.hpp"
#include "server/chat_input.hpp"
#include "server/completions/chat_request.hpp"
#include "server/completions/choices.hpp"
#include "server/inputs.hpp"

namespace programs {
namespace {

/// The ids that a completion or a chat completion with these fields would begin from.
std::vector<chaku::Token> read_tokenized(const Service& service, Fields& fields) {
  const auto text = fields.text("prompt");
  if (text.has_value() != fields.get("messages").is_null()) fields.refuse("prompt", "or messages is needed, not both");
  if (!text) {
    chaku::Request request;
    read_chat_prompt(service, fields, request);
    fields.allow_only("add_special_tokens", false);  // the template writes them
    fields.refuse_unread();
    return encode_conversation(service.engine, request);
  }
  const bool has_bos = fields.flag("add_special_tokens").value_or(true);
  fields.refuse_unread();
  service.engine.check_text_size(text->size());
  return service.engine.llm().tokenizer().encode(*text, {.bos = has_bos, .special = true, .eos = false});
}

}  // namespace

Answer text_to_tokens(const Post& post) {
  const bool has_names = post.fields.flag("return_token_strs").value_or(false);
  const std::vector<chaku::Token> tokens = read_tokenized(post.service, post.fields);
  Json answer{{"count", tokens.size()}, {"max_model_len", post.service.engine.options().context}, {"tokens", tokens}};
  if (has_names) {
    Json& names = answer["token_strs"] = Json::array();
    for (const chaku::Token id : tokens) names.push_back(token_name(post.service.engine.llm().tokenizer(), id));
  }
  return {to_text(answer)};
}

Answer tokens_to_text(const Post& post) {
  const chaku::Tokenizer& tokenizer = post.service.engine.llm().tokenizer();
  const auto tokens = token_ids(post.fields.require("tokens"), tokenizer.size());
  if (!tokens) post.fields.refuse("tokens", concat("must be a list of token ids from 0 to ", tokenizer.size() - 1));
  post.fields.refuse_unread();
  std::size_t bytes = 0;
  for (const chaku::Token id : *tokens) bytes += tokenizer.bytes(id).size();
  post.service.engine.check_text_size(bytes);
  return {to_text({{"prompt", tokenizer.decode(*tokens, {.special = true})}})};
}

}  // namespace programs
