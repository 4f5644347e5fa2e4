// Runtimes and models: loading, hooks, and what needs no session.
#include "bindings.hpp"

namespace chaku::python {
namespace {

Runtime make_runtime(const nb::kwargs& keywords) {
  const Arguments given(keywords);
  RuntimeOptions options;
  given.read("threads", options.threads);
  given.read("backend", options.backend);
  return without_gil([&] { return Runtime(options); });
}

Model load_from(const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto source = given.get<std::filesystem::path>("source");
  const LoadOptions options = read_load_options(given);
  return without_gil([&]() -> Model { return load(source, options); });
}

Callback read_hook(const Arguments& given) { return {.key = given.get<Callback>("hook").key, .is_in_pass = true}; }

Model with_hook(const Model& model, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  std::optional<std::uint64_t> fingerprint;
  given.read("fingerprint", fingerprint);
  const auto call = [hook = read_hook(given)](HiddenStates& states) {
    const std::size_t rows = states.tokens.size();
    const auto cols = static_cast<std::size_t>(states.values.cols());
    hook.edit({states.values.data(), rows * cols}, {rows, cols}, [&](nb::handle values) {
      return nb::make_tuple(states.layer, states.position, copy_to_array(states.tokens), values);
    });
  };
  return model.with_hook(given.get<int>("layer"), call, fingerprint);
}

Model with_observer(const Model& model, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  return model.with_observer(given.get<int>("layer"), [observe = read_hook(given)](const HiddenStates& states) {
    observe([&] {
      return nb::make_tuple(states.layer, states.position, copy_to_array(states.tokens), copy_rows(states.values));
    });
  });
}

Array<float> embed_tokens(const Model& model, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto texts = given.get<std::vector<std::vector<Token>>>("texts");
  const EmbedOptions options = read_embed_options(given);
  const Cancel cancel = read_cancel(given);
  return copy_rows(without_gil([&] { return embed(model, texts, options, cancel); }));
}

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def_static("make", make_runtime)
      .def_static("backends", Runtime::backends)
      .def("threads", &Runtime::threads)
      .def("backend", &Runtime::backend);

  nb::class_<Model>(module, "Model")
      .def_static("load", load_from)
      .def("config", [](const Model& model) { return fields_of(model.config()); })
      .def("runtime", [](const Model& model) { return Runtime(model.runtime()); })
      .def("weight_bytes", &Model::weight_bytes)
      .def("fingerprint", &Model::fingerprint)
      .def("with_hook", with_hook)
      .def("with_observer", with_observer)
      .def("embed", embed_tokens);

  nb::class_<Drafter>(module, "Drafter").def(nb::init<>()).def_static("mtp", Drafter::mtp);
}

}  // namespace chaku::python
