#include "fixtures.hpp"

#include <map>
#include <utility>

#include "chaku/io/load.hpp"
#include "chaku/io/random.hpp"
#include "chaku/model/llama2.hpp"

namespace bench {
namespace {

using chaku::Model;

Model load_or_make(const Settings& settings, const chaku::Runtime& runtime) {
  if (!settings.model.empty()) return chaku::load(settings.model, {.quantize = settings.quantize, .runtime = runtime});
  return chaku::random_model({.shape = chaku::Llama2_7B::shape, .context = 32768},
                             {.format = settings.format, .layers = settings.layers, .runtime = runtime});
}

/// With only the first `kv_heads` of each layer's KV heads.
Model with_kv_heads(const Model& model, int kv_heads) {
  std::vector<chaku::AnyLayer> layers;
  for (int index = 0; index < model.config().shape.layers; ++index) {
    chaku::DecoderLayer<> layer = model.layer(index);
    const int head_dim = layer.attention.head_dim();
    for (chaku::Linear<>* linear : {&layer.k_proj, &layer.v_proj}) {
      *linear = chaku::Linear<>(linear->weight().topRows(kv_heads * head_dim), linear->format());
    }
    layer.attention = {layer.attention.heads(), kv_heads, head_dim};
    layers.emplace_back(layer);
  }
  return model.with_layers(layers);
}

/// Gives a recurrent state small random floats.
struct Noise final : chaku::StateReader {
  void read(std::span<std::byte> record) override {
    Eigen::Map<Eigen::ArrayXf> floats(reinterpret_cast<float*>(record.data()), std::ssize(record) / 4);
    floats = 0.1F * Eigen::ArrayXf::Random(floats.size()).abs();
  }
  void reject(std::string_view reason) const override { chaku::detail::fail(chaku::ErrorCode::bad_file, reason); }
};

}  // namespace

std::vector<Variant> variants_of(const Settings& settings) {
  return settings.model.empty() ? std::vector(variants.begin(), variants.end()) : std::vector{Variant{"file", 0}};
}

Model model_for(const Settings& settings, const Variant& variant, const chaku::Runtime& runtime) {
  static const Model whole = load_or_make(settings, chaku::Runtime({.threads = settings.threads}));
  static std::map<int, Model> by_kv_heads{{0, whole}, {whole.config().shape.kv_heads, whole}};
  if (!by_kv_heads.contains(variant.kv_heads))
    by_kv_heads.emplace(variant.kv_heads, with_kv_heads(whole, variant.kv_heads));
  chaku::detail::ModelParts stack = chaku::detail::impl_of(by_kv_heads.at(variant.kv_heads));
  stack.runtime = runtime;
  return Model(std::move(stack));
}

std::vector<chaku::Token> some_ids(const Model& model, int count) {
  std::vector<chaku::Token> ids(count);
  for (int i = 0; i < count; ++i) ids[i] = (i + 1) * 7919 % model.config().shape.vocab;
  return ids;
}

chaku::Session session_at(const Model& model, chaku::CacheType type, int positions, int number) {
  static std::map<std::pair<int, int>, std::vector<chaku::KvCache<>>> filled;  // by KV heads and number
  const chaku::Shape& shape = model.config().shape;
  std::vector<chaku::KvCache<>>& kept = filled[{shape.kv_heads, number}];
  kept.resize(shape.layers, chaku::KvCache<>(shape.kv_heads, shape.head_dim, type));
  chaku::Session session(model, {.cache = type});
  session.append(some_ids(model, positions));
  chaku::detail::SessionCache cache = session.states();
  chaku::Pass pass(model.runtime());
  for (int layer = 0; layer < shape.layers; ++layer) {
    if (cache.kv_cache(layer) == nullptr) {
      Noise noise;
      cache.state(layer)->load(noise, positions);
      continue;
    }
    fill(pass, kept[layer], positions);
    *cache.kv_cache(layer) = kept[layer];
    cache.kv_cache(layer)->rewind(positions);
  }
  cache.commit(positions);
  session.resume_from(std::move(cache), positions);
  return session;
}

}  // namespace bench
