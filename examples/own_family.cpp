// Adds a family of models from outside the library: OLMo 2. See docs/families.md.
//
//   own_family MODEL [FOLDER]    chats with the model, serves it, and saves it to FOLDER
#include <chaku/engine.hpp>
#include <iostream>

namespace olmo {

using namespace chaku;

/// The norms come after the blocks, and Q and K are each normalised over all their heads at once.
struct PostNormLayer {
  AttentionBlock block;
  RmsNorm<> q_norm;
  RmsNorm<> k_norm;
  RmsNorm<> attention_norm;
  SwiGlu<> ffn;
  RmsNorm<> ffn_norm;

  void forward(Pass& pass, Rows x, Batch& batch) const {
    const auto [q, k, v] = project(pass, x, block.q_proj, block.k_proj, block.v_proj);
    q_norm.apply(pass, q);
    k_norm.apply(pass, k);
    batch.append(pass, block.rope.lazy(pass, LazyRows(k), batch), v);
    const Scratch heads = block.attention(pass, block.rope.lazy(pass, LazyRows(q), batch), batch);
    x += attention_norm(pass, block.o_proj(pass, heads));
    const Scratch fed = ffn(pass, x);
    x += ffn_norm(pass, fed);
  }

  CacheShape cache_shape() const { return block.cache_shape(); }

  /// Fingerprints, sizes and `save_model` follow from this list.
  void visit(Visitor& visitor) const {
    visitor("self_attn", block);
    visitor("self_attn.q_norm", q_norm);
    visitor("self_attn.k_norm", k_norm);
    visitor("post_attention_layernorm", attention_norm);
    visitor("mlp", ffn);
    visitor("post_feedforward_layernorm", ffn_norm);
  }
};

struct Olmo2 : Family {
  static constexpr FamilyTraits traits{.name = "olmo2",
                                       .class_name = "Olmo2ForCausalLM",
                                       .gguf_name = "olmo2",
                                       .defaults = {{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-5}},
                                       .attention_bias = true,
                                       .gguf_names = {{"post_attention_layernorm", "post_attention_norm"}}};

  AnyLayer layer(const LayerReader& read) const override {
    const Shape& shape = read.config().shape;
    return PostNormLayer{read.attention(),
                         read.norm("self_attn.q_norm", shape.heads * shape.head_dim),
                         read.norm("self_attn.k_norm", shape.kv_heads * shape.head_dim),
                         read.norm("post_attention_layernorm"),
                         read.ffn(),
                         read.norm("post_feedforward_layernorm")};
  }
};

}  // namespace olmo

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 3) {
    std::cerr << "usage: own_family MODEL [FOLDER]\n";
    return 2;
  }
  const auto llm = chaku::LanguageModel::load(argv[1], {.families = {chaku::family_of<olmo::Olmo2>}});
  const std::string question = "Why is the sky blue?";
  const chaku::GenerateOptions briefly{.max_tokens = 24};

  std::cout << chaku::Chat(llm).reply(question, {}, {.generation = briefly}).text << '\n';

  chaku::Engine engine(llm);
  const chaku::Conversation conversation{{{chaku::Role::user, question}}};
  std::cout << engine.submit({conversation, {.generation = briefly}}).get().message.content << '\n';

  if (argc > 2) chaku::save_model(llm.model(), argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "own_family: " << error.what() << '\n';
  return 1;
}
