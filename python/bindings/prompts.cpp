// What needs no weights: tokenizers, messages, chat formats and constraints.
#include "bindings.hpp"

namespace chaku::python {
namespace {

Tokenizer load_tokenizer(const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto source = given.get<std::filesystem::path>("source");
  std::filesystem::path lora;
  given.read("lora", lora);
  return without_gil([&] { return Tokenizer::load(source, lora); });
}

std::vector<Token> encode_text(const Tokenizer& tokenizer, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto text = given.get<std::string>("text");
  const EncodeOptions options{given.get<bool>("bos"), given.get<bool>("special"), given.get<bool>("eos")};
  return without_gil([&] { return tokenizer.encode(text, options); });
}

std::string decode_tokens(const Tokenizer& tokenizer, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto tokens = given.get<std::vector<Token>>("tokens");
  const DecodeOptions options{.special = given.get<bool>("special")};
  return without_gil([&] { return tokenizer.decode(tokens, options); });
}

nb::bytes bytes_of_token(const Tokenizer& tokenizer, const nb::kwargs& keywords) {
  const std::string_view bytes = tokenizer.bytes(Arguments(keywords).get<Token>("token"));
  return nb::bytes(bytes.data(), bytes.size());
}

ChatFormat make_format(const Tokenizer& tokenizer, const nb::kwargs& keywords) {
  const auto name = Arguments(keywords).get<std::string>("name");
  return without_gil([&] { return ChatFormat(tokenizer, name); });
}

std::vector<Token> encode_messages(const ChatFormat& format, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto messages = given.get<std::vector<Message>>("messages");
  const PromptOptions options = read_prompt_options(given);
  const PromptEnd end = read_prompt_end(given);
  return without_gil([&] { return format.encode(messages, options, end); });
}

Constraint compile_schema(const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto schema = given.get<std::string>("schema");
  SchemaOptions options;
  given.read("mode", options.mode, {"exact", "lenient", "strict"});
  return without_gil([&] { return Constraint::json_schema(schema, options); });
}

Constraint compile_tools(const ChatFormat& format, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  ToolOptions options{.tools = given.get<std::string>("tools")};
  given.read("choice", options.choice, {"automatic", "none", "required"});
  given.read("name", options.name);
  given.read("parallel", options.parallel);
  given.read_bound("answer", options.answer);
  return without_gil([&] { return Constraint::tool_calls(format, options); });
}

bool accepts_text(const Constraint& constraint, const nb::kwargs& keywords) {
  const auto text = Arguments(keywords).get<std::string>("text");
  return without_gil([&] { return constraint.accepts(text); });
}

}  // namespace

void bind_prompts(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def_static("load", load_tokenizer)
      .def("encode", encode_text)
      .def("decode", decode_tokens)
      .def("token_bytes", bytes_of_token)
      .def("find",
           [](const Tokenizer& tokenizer, const nb::kwargs& keywords) {
             return tokenizer.find(Arguments(keywords).get<std::string>("content"));
           })
      .def("size", &Tokenizer::size)
      .def("bos", &Tokenizer::bos)
      .def("eos", &Tokenizer::eos);

  module.def("parse_messages", [](const nb::kwargs& keywords) {
    return fields_of_each(parse_conversation(Arguments(keywords).get<std::string>("json")).messages);
  });
  module.def("message_to_json",
             [](const nb::kwargs& keywords) { return to_json(Arguments(keywords).get<Message>("message")); });

  nb::class_<ChatFormat>(module, "ChatFormat")
      .def_static("make", make_format)
      .def("name", &ChatFormat::name)
      .def("encode", encode_messages);

  nb::class_<Constraint>(module, "Constraint")
      .def_static("json_schema", compile_schema)
      .def_static("tool_calls", compile_tools)
      .def("accepts", accepts_text);
}

}  // namespace chaku::python
