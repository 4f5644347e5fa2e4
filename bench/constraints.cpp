// What structured output costs: compiling a schema, a token's mask, and its share of decode on a real model.
#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <vector>

#include "chaku/formats/json.hpp"
#include "chaku/text.hpp"
#include "chaku/tokenizer/byte_level.hpp"
#include "fixtures.hpp"

namespace bench {
namespace {

using chaku::Constraint;
using chaku::LanguageModel;
using chaku::Token;
using chaku::detail::Json;

struct Workload {
  const char* name;
  const char* schema;  // or a list of tools
  const char* answer;
  const char* chat_template = "";  // that gives the calls another form than Hermes'
};

constexpr const char* person_answer = R"({
  "name": "Ada Lovelace", "born": 1815, "field": "mathematics",
  "summary": "She wrote the first published program, for Babbage's Analytical Engine, and saw that it could work on more than numbers.",
  "friends": [{"name": "Charles Babbage", "closeness": 0.9}, {"name": "Mary Somerville", "closeness": 0.75}]
})";

constexpr std::array<Workload, 6> workloads{{
    {"any", "{}", person_answer},
    {"person", R"({"type": "object", "required": ["name", "born", "field", "summary", "friends"], "properties": {
        "name": {"type": "string", "maxLength": 40}, "born": {"type": "integer", "minimum": 1000, "maximum": 2100},
        "field": {"enum": ["mathematics", "physics", "poetry"]}, "summary": {"type": "string"},
        "friends": {"type": "array", "maxItems": 5, "items": {"type": "object", "required": ["name", "closeness"],
            "properties": {"name": {"type": "string"}, "closeness": {"type": "number", "minimum": 0, "maximum": 1}}}}}})",
     person_answer},
    {"formats", R"({"type": "object", "required": ["id", "at", "email"], "properties": {
        "id": {"type": "string", "format": "uuid"}, "at": {"type": "string", "format": "date-time"},
        "email": {"type": "string", "format": "email"}}})",
     R"({"id": "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2e8f7a90", "at": "1843-07-10T09:30:00Z", "email": "ada.lovelace@example.org"})"},
    {"pattern", R"({"type": "string", "pattern": "^[A-Z][^.!?]{20,200}[.!?]$"})",
     R"("She wrote the first published program, for the Analytical Engine, and saw that it could work on more than numbers, such as the notes of a piece of music.")"},
    {"tools",
     R"([{"name": "search", "parameters": {"properties": {"query": {"type": "string"}}, "required": ["query"]}}])",
     R"(I do not know when she was born, so I will look that up before I answer.
<tool_call>
{"name": "search", "arguments": {"query": "Ada Lovelace date of birth"}}
</tool_call>)"},
    {"tagged_file",
     R"([{"name": "write", "parameters": {"required": ["path", "content"],
         "properties": {"path": {"type": "string"}, "content": {"type": "string"}}}}])",
     R"(<tool_call>
<function=write>
<parameter=path>
site/ada.html
</parameter>
<parameter=content>
<div class="person">
  <h1>Ada Lovelace</h1>
  <p>She wrote the first published program, for the Analytical Engine.</p>
</div>
<script>
  function bernoulli(n) {
    const row = [];
    for (let m = 0; m <= n; ++m) {
      row[m] = 1 / (m + 1);
      for (let j = m; j > 0; --j) row[j - 1] = j * (row[j - 1] - row[j]);
    }
    return row[0];
  }
  console.log("The eighth number is", bernoulli(8));
</script>
</parameter>
</function>
</tool_call>)",
     "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call>\n"
     "<function={{ c.function.name }}>\n{% for key, value in c.function.arguments|items %}<parameter={{ key }}>\n"
     "{{ value }}\n</parameter>\n{% endfor %}</function>\n</tool_call>{% endfor %}{% endfor %}"},
}};

/// Another token, of the kinds that large vocabularies have more of: long words, Chinese, parts of characters, and the
/// runs of punctuation in code, which cost a mask the most.
std::string new_piece(const chaku::Tokenizer& base, std::mt19937& bits) {
  const unsigned kind = bits() % 100;
  std::string piece;
  if (kind < 8) {
    constexpr std::string_view marks = "\"\\,:{}[]()<>;'. \n=/_";
    for (unsigned i = 2 + bits() % 3; i > 0; --i) piece += marks[bits() % marks.size()];
  } else if (kind < 35) {
    for (unsigned i = 1 + bits() % 3; i > 0; --i) chaku::detail::append_character(piece, 0x4E00 + bits() % 5000);
    if (kind < 10) piece.pop_back();
  } else {
    piece = base.bytes(bits() % base.size());
    piece += chaku::detail::trim_left(base.bytes(bits() % std::min(base.size(), 2000)));
  }
  return piece;
}

/// The tokens of `base`, at their ids, and then more up to `size`. It has no merges, so it cannot encode.
chaku::Tokenizer enlarged(const chaku::Tokenizer& base, int size, const char* chat_template = "") {
  Json file{{"pre_tokenizer", {{"type", "ByteLevel"}}}, {"decoder", {{"type", "ByteLevel"}}}};
  file["model"] = {{"type", "BPE"}, {"merges", Json::array()}};
  Json& vocabulary = file["model"]["vocab"];
  std::mt19937 bits(1);
  for (Token id = 0; id < size; ++id) {
    std::string spelling = id < base.size() ? chaku::detail::bytes_to_letters(base.bytes(id)) : "";
    while (spelling.empty() || vocabulary.contains(spelling))
      spelling = chaku::detail::bytes_to_letters(new_piece(base, bits));
    vocabulary[spelling] = id;
  }
  const std::string text = file.dump();
  const std::string config = Json{{"chat_template", chat_template}}.dump();
  return chaku::Tokenizer::load(chaku::MemoryFiles{{"tokenizer.json", std::as_bytes(std::span(text))},
                                                   {"tokenizer_config.json", std::as_bytes(std::span(config))}});
}

Constraint constraint_of(const Workload& workload, const chaku::Tokenizer& tokenizer) {
  if (workload.schema[0] != '[') return Constraint::json_schema(workload.schema);
  const chaku::ChatFormat format =
      *workload.chat_template == 0 ? chaku::ChatFormat(tokenizer, "chatml")
                                   : chaku::ChatFormat(enlarged(tokenizer, tokenizer.size(), workload.chat_template));
  return Constraint::tool_calls(format, {workload.schema});
}

/// A mask needs a model only for the number of its logits.
LanguageModel with_tiny_model(const chaku::Tokenizer& tokenizer) {
  const chaku::Config config{
      .shape =
          {.vocab = tokenizer.size(), .hidden = 32, .layers = 1, .heads = 1, .kv_heads = 1, .head_dim = 32, .ffn = 32},
      .context = 16,
      .end_tokens = {0}};
  return {chaku::random_model(config, {.runtime = chaku::Runtime({.threads = 1})}), tokenizer};
}

/// Each iteration is a new sequence, so it counts all that is not shared between requests.
void mask_answer(benchmark::State& state, const Settings& settings, const Workload& workload, bool is_large) {
  static const LanguageModel own = with_tiny_model(chaku::Tokenizer::load(settings.model));
  static const LanguageModel large = with_tiny_model(enlarged(own.tokenizer(), 248'320));
  const LanguageModel& llm = is_large ? large : own;
  const chaku::TextOptions options{.constraint = constraint_of(workload, own.tokenizer())};
  const std::vector<Token> answer = own.tokenizer().encode(workload.answer, {.bos = false, .eos = false});
  std::vector<float> logits(llm.tokenizer().size());
  static std::array<double, 2> first_use{};  // builds the tokenizer's index
  first_use[is_large] = std::max(first_use[is_large], seconds_of([&] { llm.for_text(options, {}); }));
  state.counters["first_use_ms"] = 1e3 * first_use[is_large];
  double seconds = 0;
  double slowest = 0;
  while (state.KeepRunning()) {
    chaku::GenerateOptions generation;
    seconds += seconds_of([&] { generation = llm.for_text(options, {}); });
    for (std::size_t i = 0; i < answer.size(); ++i) {
      std::ranges::fill(logits, 0);
      const double one = seconds_of([&] { generation.edit_logits(std::span(answer).first(i), logits); });
      if (logits[answer[i]] != 0) return state.SkipWithError("the answer is masked");
      seconds += one;
      slowest = std::max(slowest, one);
    }
  }
  state.counters["us/token"] = {1e6 * seconds / static_cast<double>(answer.size()), benchmark::Counter::kAvgIterations};
  state.counters["slowest_us"] = 1e6 * slowest;
  state.counters["vocabulary"] = llm.tokenizer().size();
}

/// A constrained sequence and a free one take turns, a token at a time.
void decode_constrained(benchmark::State& state, const Settings& settings, const chaku::Runtime& runtime,
                        const Workload& workload) {
  const LanguageModel llm(model_for(settings, variants_of(settings).front(), runtime),
                          chaku::Tokenizer::load(settings.model));
  const std::vector<chaku::Message> request{
      {chaku::Role::user, std::string("Describe Alan Turing in this form: ") + workload.answer}};
  chaku::Session session(llm.model());
  session.prefill(chaku::ChatFormat(llm.tokenizer()).encode(request));
  chaku::Session fork = session.fork();
  const chaku::TextOptions options{.generation = {.max_tokens = 96},
                                   .constraint = constraint_of(workload, llm.tokenizer())};
  chaku::GenerateOptions timed = llm.for_text(options, session.tokens());
  double mask_seconds = 0;
  timed.edit_logits = [&mask_seconds, mask = timed.edit_logits](std::span<const Token> text, std::span<float> logits) {
    mask_seconds += seconds_of([&] { mask(text, logits); });
  };
  chaku::Generator constrained(session, timed);
  chaku::Generator plain(fork, {.max_tokens = 96, .ignore_end_tokens = true});
  double constrained_seconds = 0;
  double plain_seconds = 0;
  while (state.KeepRunning()) {
    while (!constrained.done()) {
      constrained_seconds += seconds_of([&] { chaku::step({&constrained, 1}); });
      plain_seconds += seconds_of([&] { chaku::step({&plain, 1}); });
    }
  }
  const auto tokens = static_cast<double>(constrained.result().tokens.size());
  state.counters["tokens/s"] = tokens / constrained_seconds;
  state.counters["plain_tokens/s"] = tokens / plain_seconds;
  state.counters["mask_percent"] = 100 * mask_seconds / constrained_seconds;
}

void refuse_schema(benchmark::State& state, const std::string& schema) {
  while (state.KeepRunning()) {
    try {
      Constraint::json_schema(schema);
      state.SkipWithError("it is not refused");
    } catch (const chaku::Error& error) {
      if (!chaku::detail::contains(error.what(), "too complex")) state.SkipWithError(error.what());
    }
  }
}

void register_runaway_schemas() {
  const Json either{{"anyOf", {{{"minimum", 1}}, {{"properties", {{"a", true}}}}}}};
  Json overlapping;
  for (int i = 0; i < 5000; ++i) overlapping.push_back({{"minimum", i}});
  const std::pair<const char*, Json> schemas[] = {{"branches", {{"allOf", std::vector(40, either)}}},
                                                  {"rules", {{"allOf", std::vector(15, either)}}},
                                                  {"one_of", {{"oneOf", overlapping}}},
                                                  {"states", {{"pattern", "a.{40}$"}}},
                                                  {"paths", {{"pattern", "^(a?b?){9000}$"}}}};
  for (const auto& [name, schema] : schemas) {
    add(std::string("constraint/runaway/") + name,
        [text = schema.dump()](benchmark::State& state) { refuse_schema(state, text); });
  }
}

}  // namespace

void register_constraints(const Settings& settings, const chaku::Runtime& runtime) {
  register_runaway_schemas();
  for (const Workload& workload : workloads) {
    const std::string name = workload.name;
    if (workload.schema[0] != '[') {
      add("constraint/compile/" + name, [=](benchmark::State& state) {
        while (state.KeepRunning()) benchmark::DoNotOptimize(Constraint::json_schema(workload.schema));
      });
    }
    if (settings.model.empty()) continue;
    add("constraint/mask/own/" + name, [=](benchmark::State& state) { mask_answer(state, settings, workload, false); });
    add("constraint/mask/248320/" + name,
        [=](benchmark::State& state) { mask_answer(state, settings, workload, true); });
    add("constraint/decode/" + name, [=](benchmark::State& state) {
      decode_constrained(state, settings, runtime, workload);
    })->Iterations(1);
  }
}

}  // namespace bench
