// Changes one layer of a real model in three ways, and scores each result. `change_a_layer FOLDER` also saves the
// first.
#include <chaku/text.hpp>
#include <iostream>

namespace {

/// A layer of our own: Llama's, with its feed-forward block left out.
struct AttentionOnly {
  chaku::DecoderLayer<> llama;

  chaku::CacheShape cache_shape() const { return llama.cache_shape(); }

  void forward(chaku::Pass& pass, chaku::Rows x, chaku::Batch& batch) const {
    x += chaku::self_attention(pass, llama, llama.attention_norm(pass, x), batch);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  const auto llm = chaku::LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct");
  const chaku::Model& model = llm.model();
  const auto text = llm.tokenizer().encode("Paris is the capital of France, and Rome is the capital of Italy.");
  const auto show = [&](const char* name, const chaku::Model& scored) {
    chaku::Session session(scored);
    std::cout << name << ": perplexity " << chaku::score(session, text).perplexity() << '\n';
  };

  chaku::DecoderLayer<> layer = model.layer(1);  // shares the weights
  layer.v_proj = chaku::Linear<>(2 * layer.v_proj.weight());
  const chaku::Model doubled = model.with_layer(1, layer);

  show("as it was", model);
  show("V doubled", doubled);
  show("no FFN", model.with_layer(1, AttentionOnly{model.layer(1)}));
  show("output halved", model.with_hook(1, [](chaku::HiddenStates& states) { states.values *= 0.5F; }));
  if (argc > 1) chaku::save_model(doubled, argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
