#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/hash.hpp"
#include "chaku/cache/kv_state.hpp"
#include "chaku/chat/prompt/template_input.hpp"
#include "chaku/chat/reply/call_parser.hpp"
#include "chaku/io/lora_apply.hpp"
#include "chaku/io/open_model.hpp"
#include "chaku/session/session_header.hpp"
#include "chaku/text.hpp"
#include "fuzz/seeds.hpp"

// The fuzzers' targets. Any input must either work or throw chaku::Error.
namespace chaku::fuzz {

using test::bytes_of;

inline void check(bool condition, const char* claim) {
  if (condition) return;
  std::cerr << "it is false that " << claim << '\n';
  std::abort();
}

template <class Action>
void unless_refused(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    for (const char c : std::string_view(error.what())) check(c != '\x1b', "no message holds an escape code");
  }
}

/// Deals the input's parts to `names` in turn.
inline MemoryFiles deal(std::string_view input, const Inputs& names) {
  MemoryFiles files;
  for (const std::string& name : names) {
    const std::string_view part = input.substr(0, input.find('\0'));
    files[name] = bytes_of(part);
    if (part.size() == input.size()) break;
    input.remove_prefix(part.size() + 1);
  }
  return files;
}

inline const Runtime& one_thread() {
  static const Runtime runtime({.threads = 1});
  return runtime;
}

inline Model load_on_one_thread(const ModelSource& source) { return load(source, {.runtime = one_thread()}); }

inline void run_model(const ModelSource& source) {
  const ModelInfo info = inspect(source);
  check(info.memory_bytes(info.config.context) > info.weight_bytes, "a session needs memory");
  Session(load_on_one_thread(source)).prefill(std::vector<Token>{0, 0, 0});
}

inline void fuzz_gguf(std::string_view input) {
  unless_refused([&] { run_model(bytes_of(input)); });
  run_model(bytes_of(std::string(input) + weights()));
}

/// The input is the start of a file, or only its JSON, whose length then need not be guessed.
inline void fuzz_safetensors(std::string_view input) {
  static const std::string config = test::tiny_config().dump();
  const std::string length = input.starts_with('{') ? test::little_endian<std::uint64_t>(input.size()) : "";
  const std::string file = length + std::string(input) + weights();
  run_model(MemoryFiles{{"config.json", bytes_of(config)}, {"model.safetensors", bytes_of(file)}});
}

inline void fuzz_config(std::string_view input) {
  static const std::string file = test::SafetensorsBuilder().bytes();
  MemoryFiles files = deal(input, {"config.json", "generation_config.json", "model.safetensors.index.json"});
  files["a.safetensors"] = bytes_of(file);
  run_model(files);
}

/// Reads the settings alone, and runs them on random weights.
inline void fuzz_family(std::string_view input) {
  const detail::FileConfig settings = [&] {
    if (input.starts_with('{')) {
      const detail::JsonDocument document = detail::parse_json(input, "config.json", detail::config_limits);
      return detail::read_hf_config({document.root, "config.json"}, {document.root, "config.json"}, families::all);
    }
    const std::string file = std::string(input) + weights();
    const detail::Gguf gguf(detail::File("model.gguf", bytes_of(file)));
    detail::TensorTable tensors("model.gguf");
    detail::add_gguf_tensors(tensors, gguf);
    return detail::read_gguf_config(gguf, detail::read_gguf_family(gguf, families::all), tensors);
  }();
  detail::ModelPlan plan = detail::plan_from("the file", settings);
  double size = 0;
  for (detail::PlannedTensor& tensor : plan.tensors) {
    size += 64.0 * tensor.cols + 1.0 * tensor.rows * tensor.cols;
    tensor.source = detail::random_tensor(tensor, detail::role_number(plan, tensor), 0);
  }
  if (size > 1e6) return;
  const LoadOptions options{.quantize = Format::f16, .runtime = one_thread()};
  Session(Model(detail::assemble(plan, options))).prefill(std::vector<Token>{0, 0, 0});
}

inline void fuzz_adapter(std::string_view input) {
  static const std::string config = test::tiny_config().dump();
  static const std::string base = test::SafetensorsBuilder().bytes();
  const std::string_view settings = input.substr(0, input.find('\0'));
  const std::string header(input.substr(std::min(settings.size() + 1, input.size())));
  const std::string file = test::little_endian<std::uint64_t>(header.size()) + header + weights();
  const detail::ModelFiles model(MemoryFiles{{"config.json", bytes_of(config)}, {"model.safetensors", bytes_of(base)}});
  const detail::ModelFiles adapter(
      MemoryFiles{{"adapter_config.json", bytes_of(settings)}, {"adapter_model.safetensors", bytes_of(file)}});
  detail::assemble(detail::with_lora(detail::open_folder(model, families::all), adapter, {}),
                   {.runtime = one_thread()});
}

inline void run_tokenizer(const Tokenizer& tokenizer) {
  for (const std::string& text : text_seeds()) tokenizer.decode(tokenizer.encode(text, {.special = true}));
  for (Token token = std::max(0, tokenizer.size() - 16); token < tokenizer.size(); ++token)
    tokenizer.decode({&token, 1});
  ChatFormat(tokenizer).encode(std::vector<Message>(1));
}

inline Tokenizer tokenizer_from_json(std::string_view input) {
  return Tokenizer::load(deal(input, {"tokenizer.json", "tokenizer_config.json"}));
}

inline void fuzz_tokenizer_json(std::string_view input) { run_tokenizer(tokenizer_from_json(input)); }
inline void fuzz_tokenizer_gguf(std::string_view input) { run_tokenizer(Tokenizer::load(bytes_of(input))); }

inline void fuzz_text(std::string_view input) {
  static const std::vector<Tokenizer> tokenizers{
      tokenizer_from_json(tokenizer_json_seeds()[0]), Tokenizer::load(bytes_of(tokenizer_gguf_seeds()[0])),
      tokenizer_from_json(tokenizer_json_seeds()[1]), Tokenizer::load(bytes_of(tokenizer_gguf_seeds()[1]))};
  std::vector<Token> any_bytes;
  for (const char byte : input) any_bytes.push_back(3 + static_cast<unsigned char>(byte));
  for (const Tokenizer& tokenizer : tokenizers) {
    const std::string text = tokenizer.decode(any_bytes);
    check(!json(text).dump().empty(), "decoded text is UTF-8");  // dump throws unless it is
    tokenizer.decode(tokenizer.encode(text, {.special = true}));
  }
  for (std::size_t i = 0; i < tokenizers.size(); ++i) {
    const std::vector<Token> tokens = tokenizers[i].encode(input, {.bos = false});
    for (const Token token : tokens) check(token >= 3, "plain text gives no control token");
    if (i >= 2) check(tokenizers[i].decode(tokens) == input, "byte-level tokens give the text back");
  }
}

/// The input is a template, and perhaps after a zero byte a conversation as JSON.
inline void fuzz_template(std::string_view input) {
  namespace jinja = detail::jinja;
  const std::string_view source = input.substr(0, input.find('\0'));
  const Conversation conversation =
      parse_conversation(source.size() < input.size() ? input.substr(source.size() + 1) : conversation_seed);
  const jinja::Text text = detail::render_messages(jinja::Template(source), conversation.messages,
                                                   detail::template_variables(conversation.options, true, {}), 0, 0);
  check(detail::is_utf8(jinja::to_utf8(text)), "a prompt is UTF-8");
  // Only an escape could give the template a character that its source does not hold.
  const bool may_write_it =
      detail::contains(source, "☃") || detail::contains(source, "\\u") || detail::contains(source, "\\U");
  check(may_write_it || std::ranges::count(text, U'☃' | jinja::markup_bit) == 0, "a message never becomes markup");
}

/// A tokenizer whose template has the words of every dialect, and perhaps tokens for their markers.
inline Tokenizer tokenizer_of_all_dialects(bool has_markers) {
  const std::string words =
      "<tool_call><parameter= <|turn> <|channel|><|message|> <arg_key> <｜tool▁calls▁begin｜> List of tools: "
      "<|tool_call_argument_begin|> <seed:tool_call> <minimax:tool_call> <response></response>";
  const std::string seed = tokenizer_json_seeds()[1];
  json file = json::parse(seed.substr(0, seed.find('\0')));
  const detail::Dialect dialect = detail::dialect_of(words);
  for (std::size_t id = file["model"]["vocab"].size(); const std::string_view marker : dialect.markers) {
    if (has_markers) file["added_tokens"].push_back({{"id", id++}, {"content", marker}, {"special", false}});
  }
  return tokenizer_from_json(file.dump() + '\0' + json{{"chat_template", words}}.dump());
}

inline constexpr const char* reply_tools =
    R"([{"name": "f", "parameters": {"properties": {"s": {"type": "string"}, "a": {"type": "array"}}}}])";

inline void run_reply(const Tokenizer& tokenizer, std::span<const Token> tokens, std::vector<std::string> stop) {
  ReplyStream stream(tokenizer, {}, {.tools = reply_tools, .stop = std::move(stop)});
  Message sum{Role::assistant};
  const auto add = [&](const ReplyPiece& piece) {
    for (const ReplyEvent& event : piece.events) {
      check(detail::is_utf8(event.text), "an event holds whole characters");
      check(event.kind != ReplyEvent::Kind::call_dropped || !json::accept(sum.tool_calls.back().arguments),
            "a call that is dropped never looked whole");
      event.add_to(sum);
    }
  };
  for (const Token token : tokens) add(stream.push(token));
  add(stream.finish());
  check(sum == stream.message(), "the events add up to the message");
  for (const ToolCall& call : sum.tool_calls)
    check(call.arguments.starts_with('{') && json::accept(call.arguments), "arguments are a JSON object");
  check(parse_conversation("[" + to_json(sum) + "]").messages.at(0) == sum, "a reply is a sound message");
}

/// The input is a model's reply. It is read a byte at a time, and then with tokens for the markers.
inline void fuzz_reply(std::string_view input) {
  static const Tokenizer plain = tokenizer_of_all_dialects(false);
  static const Tokenizer marked = tokenizer_of_all_dialects(true);
  std::vector<Token> bytes;
  for (const char byte : input) bytes.push_back(3 + static_cast<unsigned char>(byte));
  run_reply(plain, bytes, {});
  const std::string text = detail::repair_utf8(std::string(input));
  run_reply(marked, marked.encode(text, {.special = true}), {"END"});

  static const detail::Markers markers(plain);
  static const detail::ToolSchemas tools(reply_tools);
  const auto calls_in_pieces = [&](std::size_t characters) {
    detail::CallParser parser(markers, tools, markers.dialect().calls);
    std::string held;
    std::vector<ReplyEvent> events;
    std::string_view rest = text;
    do {
      for (std::size_t i = 0; i < characters && !rest.empty(); ++i) {
        held += rest.substr(0, detail::first_character(rest).size);
        rest.remove_prefix(detail::first_character(rest).size);
      }
    } while (parser.read(held, rest.empty(), events) == detail::Progress::needs_more);
    Message message;
    for (const ReplyEvent& event : events) event.add_to(message);
    return std::pair(message.tool_calls, held.append(rest));
  };
  check(calls_in_pieces(1) == calls_in_pieces(text.size()), "calls do not depend on how their text is cut");
}

/// Its one layer has a window, so that a long session lets pages go.
inline const Model& tiny_model() {
  static const Model model = [] {
    const Model loaded = load_on_one_thread(bytes_of(G().bytes()));
    DecoderLayer<> layer = loaded.layer(0);
    layer.attention = {layer.attention.heads(), layer.attention.kv_heads(), layer.attention.head_dim(), 4};
    return loaded.with_layer(0, layer);
  }();
  return model;
}

/// A random text, a byte at a time, or nothing if it does not end soon.
inline std::optional<std::string> text_within(const Constraint& constraint, std::uint64_t seed) {
  static const Tokenizer tokenizer = tokenizer_from_json(tokenizer_json_seeds()[1]);
  static const LanguageModel llm(random_model({.shape = {tokenizer.size(), 32, 1, 1, 1, 32, 32}, .context = 16},
                                              {.runtime = Runtime({.threads = 1})}),
                                 tokenizer);
  const GenerateOptions options = llm.for_text({.constraint = constraint}, {});
  std::mt19937_64 bits(seed);
  std::vector<float> logits(tokenizer.size());
  for (std::vector<Token> text; text.size() < 60;) {
    for (float& logit : logits) logit = static_cast<float>(bits() % 1024);
    logits[3 + '"'] += 200;
    try {
      options.edit_logits(text, logits);
    } catch (const Error&) {
      check(false, "a mask leads into no dead end");
    }
    const auto token = static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
    if (token == tokenizer.eos()) return tokenizer.decode(text);
    text.push_back(token);
  }
  return std::nullopt;
}

/// The input is a JSON Schema, or a list of tools.
inline void fuzz_schema(std::string_view input) {
  static const ChatFormat format(tokenizer_from_json(tokenizer_json_seeds()[1]), "chatml");
  const bool is_tools = input.starts_with('[');
  const Constraint constraint = is_tools ? Constraint::tool_calls(format, {std::string(input), ToolChoice::required})
                                         : Constraint::json_schema(input, {static_cast<SchemaMode>(input.size() % 3)});
  if (const auto text = text_within(constraint, detail::hash(bytes_of(input)))) {
    check(constraint.accepts(*text) && (is_tools || json::accept(*text)),
          "an answer is JSON that the constraint accepts");
  }
}

inline Inputs session_seeds() {
  const auto path = std::filesystem::temp_directory_path() / detail::concat("chaku-fuzz-", getpid(), ".session");
  Inputs seeds;
  for (const auto& [cache, tokens] : {std::pair(CacheType::f16, 66),
                                      {CacheType::f32, 2},
                                      {CacheType::q8, 2},
                                      {CacheType::q4, 2},
                                      {CacheType::q4, 150}}) {
    Session session(tiny_model(), {.cache = cache});
    session.prefill(std::vector<Token>(tokens, 5));
    session.append(7);
    save_session(session, path, "note");
    std::ifstream in(path, std::ios::binary);
    seeds.emplace_back(std::istreambuf_iterator<char>(in), std::istreambuf_iterator<char>());
  }
  std::filesystem::remove(path);
  return seeds;
}

/// Mends the checksums and the length, which would otherwise stop every mutation at the door.
inline std::string sealed(std::string file) {
  detail::SessionHeader header;
  file.resize(1 << 16);
  std::memcpy(&header, file.data(), sizeof header);
  std::size_t end = 0;
  std::uint64_t checksum = 0;
  const auto seal = [&](std::uint64_t size) {
    if (size + sizeof checksum > file.size() - end) return false;
    checksum = detail::hash(bytes_of(file).subspan(end, size), checksum);
    std::memcpy(file.data() + end + size, &checksum, sizeof checksum);
    end += size + sizeof checksum;
    return true;
  };
  const std::uint32_t bits = header.value_size * (header.version == 1 ? 8 : 1);
  const CacheType type = bits == 32   ? CacheType::f32
                         : bits == 16 ? CacheType::f16
                         : bits == 8  ? CacheType::q8
                                      : CacheType::q4;
  const std::uint64_t position_bytes = cache_bytes(tiny_model(), 16, type) / 16;
  const std::uint64_t step = detail::session_record_positions;
  bool fits = seal(sizeof header);
  std::uint32_t first_kept = 0;
  if (header.version == detail::windowed_session_version) {
    std::memcpy(&first_kept, file.data() + end, sizeof first_kept);
    seal(sizeof first_kept);
  }
  fits = fits && seal(header.note_bytes) && seal(header.tokens * sizeof(Token));
  for (std::uint64_t first = first_kept; fits && first < header.cached; first += step) {
    fits = seal(std::min(step, header.cached - first) * position_bytes);
  }
  return file.substr(0, end);
}

inline void fuzz_session(std::string_view input) {
  unless_refused([&] { restore_session(tiny_model(), bytes_of(input)); });
  restore_session(tiny_model(), bytes_of(sealed(std::string(input)))).session.decode(1);
}

struct Target {
  void (*run)(std::string_view);
  Inputs (*seeds)();
};

inline const std::map<std::string, Target>& targets() {
  static const std::map<std::string, Target> all{{"gguf", {fuzz_gguf, gguf_seeds}},
                                                 {"safetensors", {fuzz_safetensors, safetensors_seeds}},
                                                 {"config", {fuzz_config, config_seeds}},
                                                 {"family", {fuzz_family, family_seeds}},
                                                 {"adapter", {fuzz_adapter, adapter_seeds}},
                                                 {"tokenizer_json", {fuzz_tokenizer_json, tokenizer_json_seeds}},
                                                 {"tokenizer_gguf", {fuzz_tokenizer_gguf, tokenizer_gguf_seeds}},
                                                 {"text", {fuzz_text, text_seeds}},
                                                 {"template", {fuzz_template, template_seeds}},
                                                 {"reply", {fuzz_reply, reply_seeds}},
                                                 {"schema", {fuzz_schema, schema_seeds}},
                                                 {"session", {fuzz_session, session_seeds}}};
  return all;
}

}  // namespace chaku::fuzz
