// Whole models: prefill, decode at several depths, several tokens in a step, and several sequences.
#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <string>
#include <vector>

#include "chaku/io/load.hpp"
#include "chaku/session/memory.hpp"
#include "fixtures.hpp"

namespace bench {
namespace {

using chaku::Model;
using chaku::Session;
using chaku::detail::concat;

bool is_of_an_expert(const chaku::NamedParameter& tensor) { return tensor.name.starts_with("mlp.experts."); }

/// The share of a layer's experts that one token goes to.
double chosen_share(const Model& model) {
  const chaku::ExpertsConfig& experts = model.config().experts;
  return experts.count > 0 ? 1.0 * experts.routing.chosen / experts.count : 1;
}

/// Of a token that sees `positions` positions, in the matrices and attention of the layers before `end`.
double multiply_adds(const Model& model, double positions, int end = INT_MAX) {
  double total = 0;
  for (int index = 0; const chaku::AnyLayer& layer : model.layers()) {
    if (index++ >= end) break;
    const auto& borrowed = layer.borrowed_cache();
    const chaku::CacheShape cache = borrowed ? borrowed->shape : layer.cache_shape();
    const double seen = cache.window > 0 ? std::min<double>(positions, cache.window) : positions;
    total += seen * model.config().shape.heads * (cache.head_dim + cache.value_dim());
    for (const chaku::NamedParameter& tensor : chaku::parameters_of(layer)) {
      if (!tensor.matrix || tensor.matrix->lookup_source() != nullptr) continue;
      total += (is_of_an_expert(tensor) ? chosen_share(model) : 1) * tensor.rows() * tensor.cols();
    }
  }
  return total;
}

/// The weights that a pass of `tokens` tokens reads. An embedding of its own is not among them, nor are the experts
/// that tokens choosing at random would leave out.
double weight_bytes(const Model& model, int tokens) {
  auto bytes =
      static_cast<double>(model.weight_bytes() - (model.config().tied_output ? 0 : model.embedding().weight_bytes()));
  const double left_out = std::pow(1 - chosen_share(model), tokens);
  for (const chaku::AnyLayer& layer : model.layers()) {
    for (const chaku::NamedParameter& tensor : chaku::parameters_of(layer)) {
      if (is_of_an_expert(tensor)) bytes -= left_out * static_cast<double>(tensor.bytes());
    }
  }
  return bytes;
}

/// What a step reads of one sequence's cache. A recurrent state holds as much again, for the step to write.
double cache_read(const Model& model, int positions, chaku::CacheType type) {
  auto bytes = static_cast<double>(chaku::cache_bytes(model, std::max(positions, 16), type));  // a whole page
  for (const int floats : model.config().recurrent_floats) bytes -= 1.0 * sizeof(float) * floats;
  return bytes;
}

void prefill(benchmark::State& state, const Model& model, chaku::CacheType type, int tokens) {
  const std::vector<chaku::Token> ids = some_ids(model, tokens);
  while (state.KeepRunning()) Session(model, {.cache = type}).prefill(ids);
  // The last layer with a state gives the earlier tokens only their Q, K and V, and those after it nothing.
  const int last = chaku::detail::impl_of(model).last_layer_for_all;
  const chaku::Shape& s = model.config().shape;
  const double last_layer = 1.0 * s.hidden * (s.heads + 2 * s.kv_heads) * s.head_dim;
  report(state, tokens, tokens * (multiply_adds(model, tokens / 2.0, last) + last_layer), weight_bytes(model, tokens));
}

/// Each step gives `sequences` sessions of `positions` tokens one more, and its logits.
void decode(benchmark::State& state, const Model& model, chaku::CacheType type, int positions, int sequences) {
  positions = std::min(positions, model.config().context - 16);  // room for the steps
  std::vector<Session> sessions;
  std::vector<Session*> batch(sequences);
  sessions.reserve(sequences);
  for (int i = 0; i < sequences; ++i) batch[i] = &sessions.emplace_back(session_at(model, type, positions, i));
  const double cache = cache_read(model, positions, type) * sequences;
  const bool can_rewind = model.config().recurrent_floats.empty();  // else the text just grows
  // Step 0 is not timed, or a short run would bear the whole cost of new pages that serve 16 steps.
  for (int step = 0; step == 0 || state.KeepRunning(); ++step) {
    for (Session& session : sessions) {
      if (can_rewind && step % 16 == 0) session.rewind(positions);
      session.append(1 + step % 16);
    }
    chaku::advance_all(batch);
  }
  report(state, sequences, sequences * multiply_adds(model, positions), weight_bytes(model, sequences) + cache);
  state.counters["positions"] = positions;
  state.counters["cache_bytes"] = cache;
  state.counters["weight_bytes"] = static_cast<double>(model.weight_bytes());
}

/// How near decode comes to the memory's ceiling. Steps take turns with a bare loop, in its better number of streams.
void decode_beside_memory(benchmark::State& state, const Model& model, chaku::CacheType type, int positions) {
  Session session = session_at(model, type, positions);
  const double weights = weight_bytes(model, 1);
  std::vector<double> shares;
  while (state.KeepRunning()) {
    const double bytes = weights + cache_read(model, session.size(), type);
    const double seconds = seconds_of([&] { session.decode(session.size() % model.config().shape.vocab); });
    chaku::Pass pass(model.runtime());
    shares.push_back(bytes / seconds / std::max(memory_ceiling(pass, 1), memory_ceiling(pass, 4)));
  }
  state.counters["of_ceiling"] = median(shares);
}

/// One sequence's next `tokens` tokens in one pass, each with its logits, as when guesses are checked.
void step(benchmark::State& state, const Model& model, chaku::CacheType type, int positions, int tokens) {
  Session session = session_at(model, type, positions);
  session.checkpoint();
  const std::vector<chaku::Token> ids = some_ids(model, tokens);
  for (int step = 0; step == 0 || state.KeepRunning(); ++step) {
    session.evaluate(ids, [](const chaku::Outputs&) {});
    session.rewind(positions);
  }
  report(state, tokens, tokens * multiply_adds(model, positions),
         weight_bytes(model, tokens) + cache_read(model, positions, type));
}

/// Such steps of 2 to 16 tokens, over the larger of one token's step and as many tokens in a prefill of `prompt`.
void steps_beside_ideal(benchmark::State& state, const Model& model, chaku::CacheType type, int positions, int prompt) {
  constexpr std::array counts{2, 3, 4, 5, 6, 7, 8, 12, 16};
  Session session = session_at(model, type, positions);
  session.checkpoint();
  const auto seconds = [&](int tokens) {
    const std::vector<chaku::Token> ids = some_ids(model, tokens);
    const double taken = seconds_of([&] { session.evaluate(ids, [](const chaku::Outputs&) {}); });
    session.rewind(positions);
    return taken;
  };
  seconds(counts.back());
  std::array<std::vector<double>, counts.size()> ratios;
  std::vector<double> ones;
  while (state.KeepRunning()) {
    const double each = seconds_of([&] { Session(model, {.cache = type}).prefill(some_ids(model, prompt)); }) / prompt;
    for (int round = 0; round < 3; ++round) {
      for (std::size_t i = 0; i < counts.size(); ++i) {
        ones.push_back(seconds(1));
        ratios[i].push_back(seconds(counts[i]) / std::max(ones.back(), counts[i] * each));
      }
    }
  }
  for (std::size_t i = 0; i < counts.size(); ++i)
    state.counters[concat(counts[i] < 10 ? "0" : "", counts[i])] = median(ratios[i]);
  state.counters["one_ms"] = 1e3 * median(ones);
}

/// A long prompt's rate, and its share of that of one of `short_tokens`. The long one comes in pieces of that size, and
/// a short one has a turn before every other piece.
void long_prefill(benchmark::State& state, const Model& model, chaku::CacheType type, int tokens, int short_tokens) {
  const std::vector<chaku::Token> ids = some_ids(model, short_tokens);
  std::vector<double> shorts;
  std::vector<double> longs;
  while (state.KeepRunning()) {
    Session session(model, {.cache = type});
    double seconds = 0;
    for (int piece = 0; session.size() + short_tokens <= tokens; ++piece) {
      if (piece % 2 == 0) shorts.push_back(seconds_of([&] { Session(model, {.cache = type}).prefill(ids); }));
      seconds += seconds_of([&] { session.prefill(ids); });
    }
    longs.push_back(session.size() / seconds);
  }
  state.counters["tokens/s"] = median(longs);
  state.counters["of_short"] = median(longs) * median(shorts) / short_tokens;
}

/// Llama's layer as a user would write it again, from the public classes.
struct OwnLayer {
  chaku::DecoderLayer<> parts;

  chaku::CacheShape cache_shape() const { return parts.cache_shape(); }
  std::size_t weight_bytes() const { return parts.weight_bytes(); }
  void fill_cache(chaku::Pass& pass, chaku::Rows x, chaku::Batch& batch) const { parts.fill_cache(pass, x, batch); }

  void forward(chaku::Pass& pass, chaku::Rows x, chaku::Batch& batch) const {
    const auto [q, k, v] = project(pass, parts.attention_norm.lazy(x), parts.q_proj, parts.k_proj, parts.v_proj);
    batch.append(pass, rotate_heads(pass, parts.k_norm, parts.rope, k, batch), v);
    x += parts.o_proj.lazy(parts.attention(pass, rotate_heads(pass, parts.q_norm, parts.rope, q, batch), batch));
    x += parts.ffn(pass, parts.ffn_norm.lazy(x));
  }
};

/// The same benchmark, with each of the model's `DecoderLayer`s in an `OwnLayer`.
auto with_own_layers(auto body) {
  return [body](benchmark::State& state, const Model& model, auto... sizes) {
    std::vector<chaku::AnyLayer> layers = model.layers();
    for (chaku::AnyLayer& layer : layers) {
      if (const auto* llama = layer.get_if<chaku::DecoderLayer<>>()) layer = OwnLayer{*llama};
    }
    body(state, model.with_layers(layers), sizes...);
  };
}

}  // namespace

void register_models(const Settings& settings, const chaku::Runtime& runtime) {
  const int context = settings.model.empty() ? 32768 : chaku::inspect(settings.model).config.context;
  for (const Variant& variant : variants_of(settings)) {
    const auto add_model = [&](const char* name, auto body, int positions, auto... more) {
      if (positions > context) return;
      std::string full = concat(name, '/', variant.name, '/', runtime.backend(), '/', positions);
      ((full += concat('/', more)), ...);
      add(full, [=](benchmark::State& state) {
        body(state, model_for(settings, variant, runtime), settings.cache, positions, more...);
      });
    };
    add_model("prefill", prefill, settings.tokens);
    for (const int positions : {1, 512, 1024, 2048, 4096, 8192, 16384}) add_model("decode", decode, positions, 1);
    add_model("decode_beside_memory", decode_beside_memory, 16);
    add_model("prefill_own_layers", with_own_layers(prefill), settings.tokens);
    add_model("decode_own_layers", with_own_layers(decode), 1, 1);
    for (const int tokens : {1, 2, 4, 8, 16}) add_model("step", step, 256, tokens);
    add_model("steps_beside_ideal", steps_beside_ideal, 256, settings.tokens);
    if (settings.tokens <= 2048) add_model("long_prefill", long_prefill, 4096, settings.tokens);
    for (const int positions : {256, 2048}) {
      for (const int sequences : {1, 2, 4, 8, 16, 32}) add_model("sequences", decode, positions, sequences);
    }
  }
}

}  // namespace bench
