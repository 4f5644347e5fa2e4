#include "common/flags.hpp"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <string_view>

#include "chaku/base/unicode.hpp"
#include "chaku/formats/json_limits.hpp"
#include "chaku/serve/disk_cache.hpp"
#include "common/files.hpp"
#include "common/pull_offer.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

constexpr int no_limit = std::numeric_limits<int>::max();
constexpr int max_parallel = 1024;
constexpr int default_guesses = 15;
constexpr const char* example_model = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// In decimal: CLI11 would read 010 as eight, and -1 as the largest seed.
template <class Integer>
Integer whole_number(std::string_view text, const std::string& flag, Integer least, Integer most) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size() && value >= least && value <= most, flag, ": '",
          text, "' is not a whole number from ", least, " to ", most);
  return value;
}

class CommandLine {
 public:
  CommandLine(const char* description, const std::string& example) : app_(description), example_(example) {
    app_.get_formatter()->column_width(28);
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);  // `parse` refuses it more clearly
    app_.set_version_flag("--version", "chaku " CHAKU_PROGRAM_VERSION, "print the version");
  }

  /// The heading in the help of the flags that are added next.
  void group(const char* heading) { app_.option_defaults()->group(heading); }

  /// The options that are added next are accepted, but take no effect, and nor does --help.
  void pass_over_the_rest() { passes_over_ = true; }

  CLI::Option* flag(const char* name, bool& value, const char* help) { return app_.add_flag(name, value, help); }

  CLI::Option* option(const char* name, const char* kind, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    return app_.add_option_function<std::string>(name, passes_over_ ? [](const std::string&) {} : take, help)
        ->type_name(kind);
  }

  /// A file's or a model's name.
  CLI::Option* name(const char* name, const char* kind, std::string& value, const char* help) {
    return option(name, kind, help, [=, &value](const std::string& text) {
      require(!text.empty(), name, " is empty");
      value = text;
    });
  }

  CLI::Option* number(const char* name, int& value, const std::string& help, int least = 0, int most = no_limit) {
    return option(name, "N", help,
                  [=, &value](const std::string& text) { value = whole_number(text, name, least, most); });
  }

  CLI::Option* real(const char* name, float& value, const char* help) {
    return app_.add_option(name, value, help)->type_name("X")->check(CLI::Number.description(""));
  }

  CLI::Option* size(const char* name, std::size_t& value, const char* help) {
    return app_.add_option(name, value, help)->type_name("SIZE")->transform(CLI::AsSizeValue(false).description(""));
  }

  CLI::Option* choice(const char* name, const std::vector<std::string>& names, const std::string& help,
                      const std::function<void(const std::string&)>& take) {
    std::string list;
    for (const std::string& item : names) list += (list.empty() ? "" : ", ") + item;
    return option(name, "NAME", help + ": " + list, [=](const std::string& text) {
      const std::string lower = lower_case(text);
      require(std::ranges::count(names, lower) > 0, name, ": '", text, "' is not one of ", list);
      take(lower);
    });
  }

  /// Lets these options be given more than once.
  void allow_repeats(std::initializer_list<const char*> names) {
    for (const char* name : names) app_.get_option(name)->take_all();
  }

  /// The long name and the value of each option that may be repeated, in the order given.
  std::vector<std::pair<std::string, std::string>> repeatable_values() const {
    std::vector<std::pair<std::string, std::string>> values;
    std::map<const CLI::Option*, std::size_t> taken;
    for (const CLI::Option* option : app_.parse_order()) {
      if (repeats(*option)) values.emplace_back(option->get_name(), option->results().at(taken[option]++));
    }
    return values;
  }

  std::size_t count(const char* name) const { return app_.count(name); }
  bool has(const char* name) const { return count(name) > 0; }

  void parse(int argc, char** argv) {
    const std::string program = std::filesystem::path(argv[0]).filename().string();
    app_.name(program);
    app_.footer(concat("Example:\n  ", program, " -m ", example_model, example_));
    try {
      app_.parse(argc, argv);
    } catch (const CLI::CallForHelp&) {
      if (!passes_over_) print(app_.help());
      throw Finished();
    } catch (const CLI::CallForVersion& version) {
      if (!passes_over_) print(concat(version.what(), '\n'));
      throw Finished();
    } catch (const CLI::ParseError& error) {
      throw std::invalid_argument(
          concat(stray_word().value_or(concat(error.what(), '.')), " See ", program, " --help"));
    }
    for (const CLI::Option* option : app_.get_options()) {
      require(option->count() <= 1 || repeats(*option), option->get_name(), " is given ", option->count(),
              " times: give it once");
    }
  }

 private:
  /// A message about the first word that no option took, which is often why a required one is missing.
  std::optional<std::string> stray_word() const {
    std::vector<std::string> words = app_.remaining();
    std::erase(words, "--");
    if (words.empty()) return std::nullopt;
    const std::string& word = words.front();
    if (word.size() < 2 || word.front() != '-') {
      const CLI::Option* const random = app_.get_option_no_throw("--random");
      const bool has_model = has("--model") || (random != nullptr && random->count() > 0);
      return concat("'", word, "' follows no flag. ",
                    has_model ? "Put its flag before it, and quote a value that has spaces."
                              : concat("To name a model, write -m ", word, "."));
    }
    std::vector<std::string> names;
    for (const CLI::Option* option : app_.get_options()) {
      names.insert(names.end(), option->get_lnames().begin(), option->get_lnames().end());
    }
    const std::string flag = word.substr(0, word.find('='));
    const std::string meant = closest_word(lower_case(flag.substr(flag.starts_with("--") ? 2 : 1)), names);
    return concat("there is no flag ", flag, ".", meant.empty() ? "" : concat(" Did you mean --", meant, "?"));
  }

  static bool repeats(const CLI::Option& option) {
    return option.get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  }

  CLI::App app_;
  std::string example_;
  bool passes_over_ = false;
};

CLI::Option* add_model_name(CommandLine& line, std::string& name) {
  line.group("Model");
  return line.name("-m,--model", "MODEL", name,
                   "a GGUF file, a Hugging Face folder, or a name that `chaku pull` takes");
}

CLI::Option* add_quantize(CommandLine& line, const char* name, std::optional<chaku::Format>& format, const char* help) {
  return line.choice(name, {"q8_0", "q4_0", "bf16"}, help, [&](const std::string& chosen) {
    using enum chaku::Format;
    format = chosen == "q8_0" ? q8_0 : chosen == "q4_0" ? q4_0 : bf16;
  });
}

CLI::Option* add_cache_type(CommandLine& line, const char* name, auto& type, const char* help) {
  return line.choice(name, {"f16", "f32", "q8", "q4"}, help, [&](const std::string& chosen) {
    using enum chaku::CacheType;
    type = chosen == "f16" ? f16 : chosen == "f32" ? f32 : chosen == "q8" ? q8 : q4;
  });
}

void add_threads_and_lora(CommandLine& line, ModelFlags& model) {
  const auto backends = chaku::Runtime::backends();
  line.number("--threads", model.runtime.threads, "default: one to each core that this process may use");
  line.choice("--backend", {backends.begin(), backends.end()}, "of those that this CPU runs, by default the first",
              [&](const std::string& name) { model.runtime.backend = name; });
  line.name("--lora", "FOLDER", model.lora, "a PEFT adapter to apply, with its tokens and its chat template");
}

void add_loading(CommandLine& line, ModelFlags& model) {
  add_threads_and_lora(line, model);
  line.size("--memory-limit", model.memory_limit,
            "the most for weights and caches, such as 24G; default: what is free");
}

void add_runtime(CommandLine& line, ModelFlags& model) {
  add_loading(line, model);
  add_quantize(line, "--quantize", model.quantize, "round the weights as they load");
  add_cache_type(line, "--cache", model.session.cache, "the KV cache's type, by default the first");
  line.number("--chunk", model.session.chunk, concat("the most tokens in one pass; default ", model.session.chunk), 1);
  line.number("--context", model.session.context, "the most tokens in a sequence; default: the model's limit");
}

void add_model_or_random(CommandLine& line, ModelFlags& model) {
  CLI::Option* const name = add_model_name(line, model.name);
  CLI::Option* const random =
      line.choice("--random", {"llama2-7b", "llama2-7b-gqa", "llama2-7b-mqa"}, "in place of a model, random weights",
                  [&](const std::string& variant) { model.random = variant; });
  random->excludes(name);
  line.number("--layers", model.layers, "only this many of the 32 layers", 1, 32)->needs(random);
  add_runtime(line, model);
  random->excludes("--lora", "--memory-limit");
}

/// With or without the brackets that --json and Python print.
std::vector<chaku::Token> parse_ids(std::string_view list) {
  if (list.starts_with('[') && list.ends_with(']')) list = list.substr(1, list.size() - 2);
  std::vector<chaku::Token> ids;
  for (std::size_t first = 0; first <= list.size();) {
    const std::size_t comma = std::min(list.find(',', first), list.size());
    ids.push_back(whole_number(trim(list.substr(first, comma - first)), "--ids", 0, no_limit));
    first = comma + 1;
  }
  return ids;
}

std::string utf8(const std::string& text, const char* flag) {
  chaku::require_utf8(text, flag);
  return text;
}

void add_input_and_output(CommandLine& line, Input& input, bool& json) {
  line.group("Input (one of)");
  line.option("-p,--prompt", "TEXT", "UTF-8 text",
              [&](const std::string& text) { input.text = utf8(text, "--prompt"); });
  line.option("-f,--file", "FILE", "a file of UTF-8 text, or - for standard input",
              [&](const std::string& path) { input.text = read_text(input.file = path); });
  line.option("--ids", "1,2,3", "token ids", [&](const std::string& list) { input.ids = parse_ids(list); });
  line.group("Output");
  line.flag("--json", json, "print one JSON object");
}

/// `others` counts the program's own kinds of input. With no input named, it is what is piped in.
void settle_input(const CommandLine& line, Input& input, std::size_t others = 0) {
  const std::size_t named = line.count("--prompt") + line.count("--file") + line.count("--ids") + others;
  if (named == 0 && isatty(STDIN_FILENO) == 0) input.text = read_text(input.file = "-");
  require(named == 1 || (named == 0 && !input.text.value_or("").empty()),
          "give one input: -p TEXT, -f FILE, --ids 1,2,3, or text on standard input");
}

void require_model(const CommandLine& line) {
  require(line.has("--model") || line.has("--random"), "give a model: -m MODEL or --random NAME. See --help");
}

void settle_model_and_input(const CommandLine& line, Input& input, std::size_t others = 0) {
  require_model(line);
  settle_input(line, input, others);
  require(line.has("--ids") || !line.has("--random"), "random weights have no tokenizer: give --ids, such as 1,2,3");
  require(input.text != "", "the prompt is empty");
}

void add_speculation(CommandLine& line, ReplyFlags& reply) {
  line.number("--speculate", reply.options.speculate,
              concat("the most guesses to check in a pass: the same text, sooner; default ", default_guesses,
                     ", and 0 for none"));
  CLI::Option* const draft =
      line.name("--draft", "MODEL", reply.draft, "a smaller model of the same family guesses: the same text, sooner");
  add_quantize(line, "--draft-quantize", reply.draft_quantize, "round the draft's weights, by default as --quantize")
      ->needs(draft);
  line.flag("--lookup", reply.lookup, "guess by prompt lookup alone, even if the model has an MTP layer")
      ->excludes(draft);
}

/// On eigen, the rows of a pass change its rounding, so guesses could change the text. Random weights are there to time
/// a step, and they repeat themselves so much that guesses would hide its time.
bool suits_guessing(const ModelFlags& model) {
  return model.random.empty() && chaku::Runtime({.threads = 1, .backend = model.runtime.backend}).backend() != "eigen";
}

void settle_speculation(const CommandLine& line, ReplyFlags& reply, ModelFlags& model) {
  if (!line.has("--speculate") && !reply.lookup && reply.draft.empty()) {
    reply.guesses_by_default = suits_guessing(model);
    reply.options.speculate = reply.guesses_by_default ? default_guesses : 0;
    return;
  }
  if (!line.has("--speculate")) reply.options.speculate = default_guesses;
  if (reply.options.speculate == 0) {
    reply.draft.clear();
  } else if (reply.lookup) {
    reply.options.drafter.emplace();
  }
  model.mtp = reply.options.speculate > 0 && reply.draft.empty() && !reply.lookup;
}

void add_chat_format(CommandLine& line, ReplyFlags& reply) {
  line.choice("--chat-format", {"chatml", "llama2", "mistral", "llama3", "zephyr"}, "in place of the model's own",
              [&](const std::string& name) { reply.chat_format = name; });
  line.choice("--think", {"on", "off"}, "whether a model that can reason does so",
              [&](const std::string& choice) { reply.prompt.think = choice == "on"; });
  line.option(
      "--reasoning-budget", "N", "the most tokens of reasoning, after which the answer follows",
      [&](const std::string& text) { reply.reasoning_budget = whole_number(text, "--reasoning-budget", 0, no_limit); });
  line.option("--variables", "JSON", "an object of other variables for the chat template",
              [&](const std::string& json) { reply.prompt.variables = json; });
}

void add_reply(CommandLine& line, ReplyFlags& reply, int max_tokens) {
  chaku::GenerateOptions& options = reply.options;
  line.group("Generation");
  options.max_tokens = max_tokens;
  line.number("-n,--max-tokens", options.max_tokens, concat("the most new tokens; default ", max_tokens));
  line.real("--temperature,--temp", options.sampling.temperature,
            "0 takes the likeliest token; default 0, or 1 with any of the next three");
  line.number("--top-k", options.sampling.top_k, "sample from this many of the likeliest tokens");
  line.real("--top-p", options.sampling.top_p, "sample from the fewest that hold this share of the probability");
  line.real("--min-p", options.sampling.min_p, "drop tokens less likely than this fraction of the likeliest");
  line.option("--seed", "N", "the same seed gives the same text; default 0", [&](const std::string& text) {
    options.sampling.seed = whole_number<std::uint64_t>(text, "--seed", 0, std::numeric_limits<std::uint64_t>::max());
  });
  line.real("--repetition-penalty,--repeat-penalty", options.repetition_penalty,
            "above 1, tokens that the text holds become less likely");
  add_speculation(line, reply);
  line.group("Chat");
  line.option("--system", "TEXT", "the system message",
              [&](const std::string& text) { reply.system = utf8(text, "--system"); });
  add_chat_format(line, reply);
}

void settle_sampling(const CommandLine& line, chaku::GenerateOptions& options) {
  if (!line.has("--temperature") && (line.has("--top-k") || line.has("--top-p") || line.has("--min-p"))) {
    options.sampling.temperature = 1;
  }
  options.validate();  // before the wait for a model
}

/// A file of messages is often a whole request. Its settings belong to flags here, and must not be dropped in silence.
void refuse_settings(const std::string& file, const nlohmann::ordered_json& request) {
  constexpr std::string_view harmless[] = {
      "messages", "tools", "chat_template_kwargs", "model", "stream", "stream_options", "user", "store", "metadata"};
  if (!request.is_object()) return;
  for (const auto& [key, value] : request.items()) {
    const bool is_default = value.is_null() || (key == "tool_choice" && value == "auto");
    require(is_default || std::ranges::count(harmless, key) > 0, file, ": \"", printable(key.substr(0, 100)),
            "\" is not read from this file. Remove it, and use a flag for it");
  }
}

/// The file's variables for the template, and over those the flag's.
std::string merged_variables(const std::string& of_file, const std::string& of_flag) {
  if (of_file.empty() || of_flag.empty()) return of_file + of_flag;
  chaku::check_json_limits(of_flag, "--variables");
  auto variables = nlohmann::ordered_json::parse(of_file);
  const auto overrides = nlohmann::ordered_json::parse(of_flag, nullptr, false);
  require(variables.is_object() && overrides.is_object(), "--variables and chat_template_kwargs must be JSON objects");
  variables.update(overrides);
  return variables.dump();
}

/// The messages of --messages' file, or of the text with --chat or a flag that implies it.
void settle_conversation(const CommandLine& line, DecodeFlags& flags, const std::string& file) {
  if (!file.empty()) {
    const std::string text = chaku::repair_json(read_text(file));
    chaku::Conversation conversation = chaku::parse_conversation(text);
    refuse_settings(file, nlohmann::ordered_json::parse(text, nullptr, false));
    require(!conversation.messages.empty(), file, " holds no messages");
    flags.messages = std::move(conversation.messages);
    flags.reply.prompt.tools = conversation.options.tools;
    flags.reply.prompt.variables = merged_variables(conversation.options.variables, flags.reply.prompt.variables);
  } else if (std::ranges::any_of(
                 std::array{"--chat", "--system", "--chat-format", "--think", "--reasoning-budget", "--variables"},
                 [&](const char* name) { return line.has(name); })) {
    require(flags.input.text.has_value(), "a chat needs text: give -p or -f, not --ids");
    flags.messages = {{{chaku::Role::user, *flags.input.text}}};
  }
  if (!flags.reply.system) return;
  std::vector<chaku::Message>& messages = *flags.messages;
  if (messages.front().role == chaku::Role::system) messages.erase(messages.begin());
  messages.insert(messages.begin(), {chaku::Role::system, *flags.reply.system});
}

DecodeFlags read_decode(int argc, char** argv, bool model_alone) {
  DecodeFlags flags;
  CommandLine line("Continues a text, or answers a question, and prints the tokens as they come.",
                   " --chat -p 'Why is the sky blue?'");
  add_model_or_random(line, flags.model);
  if (model_alone) line.pass_over_the_rest();
  add_input_and_output(line, flags.input, flags.json);
  add_reply(line, flags.reply, 256);
  bool chat = false;
  line.flag("--chat", chat, "take the text as a user's message; the other flags here imply it");
  std::string messages_file;
  CLI::Option* const messages = line.name("--messages", "FILE", messages_file,
                                          "in place of a text, JSON with messages and tools, as in OpenAI's API");
  line.flag("--continue", flags.continues, "continue the last of those messages, an assistant's")->needs(messages);
  line.group("Generation");
  line.option("--stop", "TEXT", "end before this text; may be repeated", [](const std::string&) {})
      ->each([&](const std::string& text) { flags.stop.push_back(text); })
      ->take_all();
  line.flag("--ignore-eos", flags.reply.options.ignore_end_tokens, "go on past the model's end tokens");
  line.option("--schema", "FILE", "write only JSON that this JSON Schema accepts; {} accepts any",
              [&](const std::string& path) {
                flags.schema = read_text(path);
                require(!flags.schema.empty(), "--schema: ", path, " is empty");
              })
      ->excludes("--random", "--ignore-eos", "--continue");
  line.choice("--schema-mode", {"exact", "lenient", "strict"}, "by default the first",
              [&](const std::string& name) {
                using enum chaku::SchemaMode;
                flags.schema_mode = name == "exact" ? exact : name == "lenient" ? lenient : strict;
              })
      ->needs("--schema");
  line.number("--parallel", flags.parallel, "this many continuations at once, with seeds counting up", 1, max_parallel);
  line.parse(argc, argv);
  if (model_alone) {
    require_model(line);
    return flags;
  }
  settle_model_and_input(line, flags.input, line.count("--messages"));
  settle_sampling(line, flags.reply.options);
  settle_speculation(line, flags.reply, flags.model);
  for (const std::string& text : flags.stop) require(!utf8(text, "--stop").empty(), "--stop is empty");
  settle_conversation(line, flags, messages_file);
  require(flags.stop.empty() || !line.has("--random"), "--stop needs a tokenizer, and random weights have none");
  offer_to_pull({flags.model.name, flags.model.lora, flags.reply.draft});
  return flags;
}

/// A copy of `shared` for each -m, with the --alias, --lora and --draft that follow it. The first has those before it
/// too.
std::vector<ServedFlags> served_models(const CommandLine& line, ServedFlags shared) {
  shared.model.name = shared.alias = shared.model.lora = shared.reply.draft = "";
  std::vector<ServedFlags> models{shared};
  for (const auto& [flag, value] : line.repeatable_values()) {
    if (flag == "--model" && !models.back().model.name.empty()) models.push_back(shared);
    ServedFlags& served = models.back();
    const std::map<std::string, std::string*> settings{{"--model", &served.model.name},
                                                       {"--alias", &served.alias},
                                                       {"--lora", &served.model.lora},
                                                       {"--draft", &served.reply.draft}};
    const auto setting = settings.find(flag);
    if (setting == settings.end()) continue;
    require(!value.empty(), flag, " is empty");
    require(setting->second->empty(), flag, " is given twice for one model: give it once, after that model's -m");
    *setting->second = flag == "--alias" ? utf8(value, "--alias") : value;
  }
  for (ServedFlags& served : models) settle_speculation(line, served.reply, served.model);
  return models;
}

}  // namespace

QuantizeFlags parse_quantize(int argc, char** argv) {
  QuantizeFlags flags;
  chaku::QuantizeOptions& options = flags.options;
  CommandLine line("Writes a model as a GGUF file, with its tokenizer and its weights rounded.",
                   " --type q4_k_m -f text.txt -o model.gguf");
  add_model_name(line, flags.model.name)->required();
  add_threads_and_lora(line, flags.model);
  line.group("Quantising");
  const auto& types = chaku::quantize_type_names;
  line.choice("--type", {types.begin(), types.end()}, concat("by default ", to_string(options.type)),
              [&](const std::string& name) {
                options.type = static_cast<chaku::QuantizeType>(std::ranges::find(types, name) - types.begin());
              });
  std::string text_file;
  CLI::Option* const file =
      line.option("-f,--file", "FILE", "UTF-8 text to calibrate the rounding on, or - for standard input",
                  [&](const std::string& path) { options.text = read_text(text_file = path); });
  line.number("--tokens", options.tokens, concat("how many of its tokens to calibrate on; default ", options.tokens), 1)
      ->needs(file);
  line.name("-o,--output", "FILE.gguf", flags.output, "an old file stays until the new one is whole")->required();
  line.parse(argc, argv);
  require(!is_same_file(text_file, flags.output), "--file and --output name the same file");
  offer_to_pull({flags.model.name, flags.model.lora});
  return flags;
}

PrefillFlags parse_prefill(int argc, char** argv) {
  PrefillFlags flags;
  CommandLine line("Runs a text in one pass: each token's loss, the perplexity, and the likeliest next tokens.",
                   " -p 'The capital of France is' --attention map.svg");
  add_model_or_random(line, flags.model);
  add_input_and_output(line, flags.input, flags.json);
  line.flag("--eos", flags.eos, "append the end token, so that the last position is scored too");
  line.flag("--trace", flags.trace, "print the first layer's steps and their shapes");
  line.name("--logits", "FILE.npy", flags.logits, "write the logits: float32, [tokens, vocabulary]");
  CLI::Option* const attention = line.name("--attention", "FILE", flags.attention,
                                           "write one head's attention weights: a picture (.svg) or a matrix (.npy)");
  line.number("--layer", flags.layer, "counted from 0, the default")->needs(attention);
  line.number("--head", flags.head, "a query head, counted from 0, the default")->needs(attention);
  line.group("A long text, or a comparison");
  CLI::Option* const window = line.number("--window", flags.window, "score the text this many tokens at a time", 2);
  line.number("--overlap", flags.overlap, "earlier tokens that a window begins with, as context; default 0")
      ->needs(window);
  line.number("--tokens", flags.tokens, "take only this many from the start of the text", 2)->needs(window);
  line.name("--reference", "MODEL", flags.reference,
            "give the KL divergence from this model, with its weights as stored");
  add_cache_type(line, "--reference-cache", flags.reference_cache,
                 "the reference's cache; alone, the model is its own reference");
  line.parse(argc, argv);
  settle_model_and_input(line, flags.input);
  for (const char* name : {"--eos", "--trace", "--logits", "--attention"}) {
    require(!line.has(name) || (flags.window == 0 && !flags.has_reference()), name,
            " is for a single pass, and does not go with --window or a reference");
  }
  require(flags.window == 0 || flags.overlap < flags.window, "--overlap must be less than --window");
  require(flags.attention.empty() || flags.attention.ends_with(".svg") || flags.attention.ends_with(".npy"),
          "--attention: the name '", flags.attention, "' must end in .svg or .npy");
  require(!is_same_file(flags.logits, flags.attention), "--logits and --attention name the same file");
  offer_to_pull({flags.model.name, flags.model.lora, flags.reference});
  return flags;
}

DecodeFlags parse_decode(int argc, char** argv) { return read_decode(argc, argv, false); }

ModelFlags parse_decode_model(int argc, char** argv) { return read_decode(argc, argv, true).model; }

ChatFlags parse_chat(int argc, char** argv) {
  ChatFlags flags;
  CommandLine line(
      "A conversation. At a terminal, /help lists its commands, and sampling is by default as the model suggests.\n"
      "With piped input, it reads a message a line and prints only the replies.",
      " --session talk.session");
  add_model_name(line, flags.model.name)->required();
  add_runtime(line, flags.model);
  add_reply(line, flags.reply, 1024);
  line.name("--session", "FILE", flags.session, "go on from this file if it exists, and save to it after each reply");
  line.flag("--drop-oldest", flags.drop_oldest, "forget the oldest turns when the context is nearly full");
  line.flag("--json", flags.json, "print a line of JSON for each reply");
  line.parse(argc, argv);
  for (const char* name : {"--temperature", "--top-k", "--top-p", "--min-p", "--repetition-penalty", "--max-tokens"}) {
    if (line.has(name)) flags.sampling_flags.insert(name);
  }
  settle_sampling(line, flags.reply.options);
  settle_speculation(line, flags.reply, flags.model);
  offer_to_pull({flags.model.name, flags.model.lora, flags.reply.draft});
  return flags;
}

ServeFlags parse_serve(int argc, char** argv) {
  ServeFlags flags;
  ServedFlags shared;
  chaku::EngineOptions& engine = shared.engine;
  CommandLine line(
      "Serves models over HTTP, with the APIs of OpenAI and Anthropic. With -m more than once,\n"
      "each is loaded on demand, and has the --alias, --lora and --draft that follow its -m.",
      " --port 8080");
  add_model_name(line, shared.model.name)->required();
  line.name("--alias", "NAME", shared.alias, "what requests call it; default: its file's or folder's name");
  shared.model.session.chunk = engine.chunk;
  add_runtime(line, shared.model);
  add_speculation(line, shared.reply);
  add_chat_format(line, shared.reply);
  line.allow_repeats({"--model", "--alias", "--lora", "--draft"});
  line.group("Server");
  line.name("--host", "ADDRESS", flags.host, "default 127.0.0.1, which only this machine can reach");
  line.number("--port", flags.port, concat("default ", flags.port, "; 0 for any that is free"), 0, 65535);
  line.name("--api-key", "KEY", flags.api_key, "that clients must send; CHAKU_API_KEY keeps it out of `ps`");
  line.size("--cache-memory", engine.cache_memory,
            "for all requests and caches, such as 8G; default: from the free memory");
  line.option("--cache-dir", "FOLDER", "keep prompts' caches there, for after a restart", [&](const std::string& name) {
    require(!name.empty(), "--cache-dir is empty");
    engine.cache_dir = name;
  });
  line.size("--cache-dir-size", engine.cache_dir_size, "the most that those files take; default 10G")
      ->needs("--cache-dir");
  line.number("--parallel", engine.max_running, concat("the most sequences in a step; default ", engine.max_running), 1,
              max_parallel);
  line.number("--max-requests", engine.max_requests,
              concat("the most sequences, running or queued; default ", engine.max_requests), 1);
  line.number("--max-connections", flags.max_connections, concat("default ", flags.max_connections), 1, 900);
  line.parse(argc, argv);
  if (const char* key = std::getenv("CHAKU_API_KEY"); key != nullptr && !line.has("--api-key")) {
    flags.api_key = key;
    require(!flags.api_key.empty(), "CHAKU_API_KEY is empty: give it a key, or unset it");
  }
  require(std::ranges::all_of(flags.api_key, [](char c) { return c > ' ' && c <= '~' && c != '%'; }),
          "the API key must be printable ASCII, with no space and no percent sign");
  engine.cache = shared.model.session.cache;
  engine.context = shared.model.session.context;
  engine.chunk = shared.model.session.chunk;
  engine.chat_format = shared.reply.chat_format;
  flags.models = served_models(line, shared);
  std::vector<std::string> names;
  for (const ServedFlags& served : flags.models) {
    for (const std::string& name : {served.model.name, served.model.lora, served.reply.draft}) names.push_back(name);
  }
  offer_to_pull(names);
  return flags;
}

TokenizeFlags parse_tokenize(int argc, char** argv) {
  TokenizeFlags flags;
  CommandLine line("Turns text into token ids, or ids into text. It reads no weights.", " -p 'Hello, world'");
  add_model_name(line, flags.model)->required();
  add_input_and_output(line, flags.input, flags.json);
  line.flag("--no-bos", flags.no_bos, "leave out the BOS token that the model asks for");
  line.flag("--special", flags.special, "read control tokens, such as <s>, in the text");
  line.parse(argc, argv);
  settle_input(line, flags.input);
  offer_to_pull({flags.model}, Needs::tokenizer);
  return flags;
}

RegroupFlags parse_regroup(int argc, char** argv) {
  RegroupFlags flags;
  chaku::RegroupOptions& options = flags.options;
  CommandLine line("Gives a model fewer KV heads, and writes it as a Hugging Face folder.",
                   " --kv-heads 1 -f text.txt -o regrouped");
  add_model_name(line, flags.model.name)->required();
  add_loading(line, flags.model);
  line.group("Regrouping");
  line.number("--kv-heads", options.kv_heads, "how many to leave; it must divide the model's", 1)->required();
  line.choice("--method", {"fit", "mean"}, "by default the first, which needs a text", [&](const std::string& name) {
    options.method = name == "fit" ? chaku::RegroupMethod::fit : chaku::RegroupMethod::mean;
  });
  line.option("-f,--file", "FILE", "UTF-8 text to calibrate on and to score, or - for standard input",
              [&](const std::string& path) { flags.text = read_text(path); });
  line.number("--tokens", options.tokens, concat("how many of its tokens to calibrate on; default ", options.tokens),
              1);
  line.name("-o,--output", "FOLDER", flags.output, "a new or an empty folder")->required();
  line.parse(argc, argv);
  require(flags.text || options.method == chaku::RegroupMethod::mean,
          "the method fit needs a text to calibrate on: give -f FILE");
  offer_to_pull({flags.model.name, flags.model.lora});
  return flags;
}

}  // namespace programs
