// A model with its tokenizer: continuing and embedding texts.
#include "bindings.hpp"

namespace chaku::python {
namespace {

LanguageModel load_both(const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto source = given.get<std::filesystem::path>("source");
  const LoadOptions options = read_load_options(given);
  return without_gil([&] { return LanguageModel::load(source, options); });
}

Fields continue_text(const LanguageModel& llm, SharedSession& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const OnText on_text = read_on_text(given, "on_text");
  const TextOptions options = read_text_options(given);
  const auto session = shared.change();
  return fields_of(without_gil([&] { return llm.generate(*session, on_text, options); }));
}

Array<float> embed_texts(const LanguageModel& llm, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto texts = given.get<std::vector<std::string>>("texts");
  const EmbedOptions options = read_embed_options(given);
  const Cancel cancel = read_cancel(given);
  return copy_rows(without_gil([&] { return llm.embed(texts, options, cancel); }));
}

}  // namespace

void bind_language_model(nb::module_& module) {
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def_static("make",
                  [](const Model& model, const Tokenizer& tokenizer) {
                    return without_gil([&] { return LanguageModel(model, tokenizer); });
                  })
      .def_static("load", load_both)
      .def("model", [](const LanguageModel& llm) { return Model(llm.model()); })
      .def("tokenizer", [](const LanguageModel& llm) { return Tokenizer(llm.tokenizer()); })
      .def("end_tokens", &LanguageModel::end_tokens)
      .def("suggested_options", [](const LanguageModel& llm) { return fields_of(llm.suggested_options()); })
      .def("drafter", [](const LanguageModel& llm,
                         const LanguageModel& draft) { return without_gil([&] { return llm.drafter(draft); }); })
      .def("generate", continue_text)
      .def("embed", embed_texts);
}

}  // namespace chaku::python
