#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "chaku/chat/constraint.hpp"
#include "chaku/chat/message.hpp"
#include "chaku/generate/generation.hpp"
#include "chaku/quant/format.hpp"
#include "chaku/quantize/options.hpp"
#include "chaku/regroup/options.hpp"
#include "chaku/serve/engine_options.hpp"
#include "chaku/session/session.hpp"

// The programs' command lines. They share one source file, because CLI11 is slow to compile.
// Each `parse_` function throws on a bad flag, and throws `Finished` after --help or --version. Once the flags
// are found sound, it offers to pull the models that are missing.
namespace programs {

struct ModelFlags {
  std::string name;    ///< empty with `random`
  std::string random;  ///< one of the Llama-2-7B variants
  int layers = 32;
  chaku::RuntimeOptions runtime;
  std::optional<chaku::Format> quantize;
  std::string lora;
  std::size_t memory_limit = 0;
  bool mtp = false;  ///< read its MTP layer, if it has one, to make the guesses
  chaku::SessionOptions session;
  std::function<bool(double)> progress;  ///< of its loading, in place of a bar; see `LoadOptions`
};

/// Text, from --prompt, --file or a pipe, or else ids.
struct Input {
  std::optional<std::string> text;
  std::vector<chaku::Token> ids;
  std::string file;  ///< that the text is from, if any
};

struct ReplyFlags {
  chaku::GenerateOptions options;
  std::string chat_format;  ///< empty for the model's
  std::optional<std::string> system;
  std::string draft;  ///< a model's name; empty for none
  std::optional<chaku::Format> draft_quantize;
  bool lookup = false;
  bool guesses_by_default = false;  ///< no flag asks for speculation, so it takes only memory that is spare
  chaku::PromptOptions prompt;
  std::optional<int> reasoning_budget;
};

struct PrefillFlags {
  ModelFlags model;
  Input input;
  bool json = false;
  bool eos = false;
  bool trace = false;
  std::string logits;
  std::string attention;
  int layer = 0;
  int head = 0;
  int window = 0;  ///< 0 if not given
  int overlap = 0;
  int tokens = std::numeric_limits<int>::max();
  std::string reference;  ///< a model's name; empty for none, or for the model itself
  std::optional<chaku::CacheType> reference_cache;

  bool has_reference() const { return !reference.empty() || reference_cache; }
};

struct DecodeFlags {
  ModelFlags model;
  Input input;
  ReplyFlags reply;
  bool json = false;
  std::optional<std::vector<chaku::Message>> messages;  ///< if the prompt is a conversation
  bool continues = false;                               ///< its last message
  std::vector<std::string> stop;
  int parallel = 1;
  std::string schema;  ///< a JSON Schema's text; empty for none
  chaku::SchemaMode schema_mode = chaku::SchemaMode::exact;
};

struct ChatFlags {
  ModelFlags model;
  ReplyFlags reply;
  std::string session;
  bool json = false;
  bool drop_oldest = false;
  std::set<std::string> sampling_flags;  ///< those that were given, such as "--top-k"
};

/// One of the server's models.
struct ServedFlags {
  ModelFlags model;
  ReplyFlags reply;
  chaku::EngineOptions engine;
  std::string alias;  ///< empty for none
};

struct ServeFlags {
  std::vector<ServedFlags> models;
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;  ///< empty for none
  int max_connections = 128;
};

struct TokenizeFlags {
  std::string model;
  Input input;
  bool json = false;
  bool no_bos = false;
  bool special = false;
};

struct RegroupFlags {
  ModelFlags model;
  chaku::RegroupOptions options;
  std::optional<std::string> text;
  std::string output;
};

struct QuantizeFlags {
  ModelFlags model;
  chaku::QuantizeOptions options;
  std::string output;
};

PrefillFlags parse_prefill(int argc, char** argv);
DecodeFlags parse_decode(int argc, char** argv);
/// Only the model's flags of that command line. It reads no input, and prints no help.
ModelFlags parse_decode_model(int argc, char** argv);
ChatFlags parse_chat(int argc, char** argv);
ServeFlags parse_serve(int argc, char** argv);
TokenizeFlags parse_tokenize(int argc, char** argv);
RegroupFlags parse_regroup(int argc, char** argv);
QuantizeFlags parse_quantize(int argc, char** argv);

}  // namespace programs
