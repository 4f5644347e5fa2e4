// What a conversation of 100 turns holds and computes on a hybrid model. Its states and KV caches have the sizes of
// Qwen3.5-0.8B's, and the rest of it is tiny, so the counts are real and the time is not.
#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "bench.hpp"
#include "chaku/engine.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/io/random.hpp"
#include "chaku/layers/gated_delta_net.hpp"
#include "chaku/model/pre_norm_layer.hpp"
#include "chaku/tokenizer/bpe.hpp"

namespace bench {
namespace {

/// A byte is a token. As Qwen3.5's does, the template opens a reply with reasoning that it later leaves out.
chaku::Tokenizer turns_tokenizer() {
  auto tokenizer = chaku::detail::Json::parse(R"({
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": false},
    "decoder": {"type": "ByteFallback"}, "model": {"type": "BPE", "byte_fallback": true, "merges": []},
    "added_tokens": [{"id": 256, "content": "<|im_start|>", "special": true},
                     {"id": 257, "content": "<|im_end|>", "special": true},
                     {"id": 258, "content": "<think>"}, {"id": 259, "content": "</think>"}]})");
  for (int byte = 0; byte < 256; ++byte) tokenizer["model"]["vocab"][chaku::detail::byte_piece(byte)] = byte;
  const std::string text = tokenizer.dump();
  const std::string config = R"({"eos_token": "<|im_end|>", "chat_template": )"
                             R"("{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n)"
                             R"({% endfor %}<|im_start|>assistant\n<think>\n\n</think>\n\n"})";
  return chaku::Tokenizer::load(chaku::MemoryFiles{{"tokenizer.json", std::as_bytes(std::span(text))},
                                                   {"tokenizer_config.json", std::as_bytes(std::span(config))}});
}

chaku::Model turns_model(const chaku::Runtime& runtime) {
  constexpr int hidden = 32;
  constexpr chaku::DeltaShape shape{16, 16, 128, 128};
  const chaku::Model model = chaku::random_model(
      {.shape = {.vocab = 260, .hidden = hidden, .layers = 1, .heads = 2, .kv_heads = 2, .head_dim = 256, .ffn = 32},
       .context = 262144},
      {.runtime = runtime});
  const auto noise = [](int rows, int cols) { return chaku::Matrix(chaku::Matrix::Random(rows, cols) / 8); };
  const auto linear = [&](int out, int in) { return chaku::Linear<>(noise(out, in)); };
  const int values = shape.value_heads * shape.value_dim;
  const chaku::GatedDeltaNet<> mixer(
      shape, {linear(shape.channels(), hidden), linear(values, hidden), linear(shape.value_heads, hidden),
              linear(shape.value_heads, hidden), chaku::parameter_of(noise(shape.channels(), shape.taps)),
              chaku::parameter_of(noise(1, shape.value_heads)), chaku::parameter_of(noise(1, shape.value_heads)),
              chaku::RmsNorm<>(noise(1, shape.value_dim)), linear(hidden, values)});
  const chaku::DecoderLayer<> full = model.layer(0);
  const chaku::PreNormLayer<chaku::GatedDeltaNet<>, decltype(full.ffn)> delta{full.attention_norm, mixer, full.ffn_norm,
                                                                              full.ffn};
  std::vector<chaku::AnyLayer> layers(24, delta);
  for (int i = 3; i < 24; i += 4) layers[i] = full;
  return model.with_layers(layers);
}

/// A system message of 2,000 tokens, and then messages and replies of 24. `budget` is an engine's, or 0 for a chat.
void hold_turns(benchmark::State& state, const chaku::Runtime& runtime, std::size_t budget) {
  int computed = 0;
  const auto count = [&](const chaku::HiddenStates& x) { computed += static_cast<int>(x.tokens.size()); };
  const chaku::LanguageModel llm(turns_model(runtime).with_observer(0, count), turns_tokenizer());
  const chaku::TextOptions options{{.max_tokens = 24, .logit_bias = {{'r', 100}}}};
  while (state.KeepRunning()) {
    chaku::Chat chat(llm);
    chaku::Engine engine(llm, {.cache_memory = budget});
    std::vector<chaku::Message> messages{{chaku::Role::system, std::string(2000, 's')}};
    int most_computed = 0;
    for (int turn = 1; turn <= 100; ++turn) {
      messages.push_back({chaku::Role::user, std::string(24, 'u')});
      chat.assign(messages);
      computed = 0;
      const chaku::Reply reply =
          budget > 0 ? engine.submit({chaku::Conversation{messages}, options}).get() : chat.respond({}, options);
      messages.push_back(reply.message);
      if (turn > 1) most_computed = std::max(most_computed, computed - (reply.usage.new_tokens - 1));
      if (turn != 1 && turn != 10 && turn != 100) continue;
      const std::size_t bytes = budget > 0 ? engine.stats().cache_bytes : chat.session().cache_bytes();
      state.counters["MiB_" + std::to_string(turn)] = static_cast<double>(bytes) / (1 << 20);
      state.counters["tokens_" + std::to_string(turn)] = reply.usage.prompt_tokens + reply.usage.new_tokens;
    }
    state.counters["most_computed"] = most_computed;  // of a prompt, after the first
  }
}

}  // namespace

void register_turns(const chaku::Runtime& runtime) {
  add("turns/chat", [=](benchmark::State& state) { hold_turns(state, runtime, 0); })->Iterations(1);
  for (const std::size_t mebibytes : {4096, 200}) {
    add("turns/engine/" + std::to_string(mebibytes), [=](benchmark::State& state) {
      hold_turns(state, runtime, mebibytes << 20);
    })->Iterations(1);
  }
}

}  // namespace bench
