// Sessions, and what works on one: sampling, generating and scoring token ids.
#include <list>

#include "bindings.hpp"

namespace chaku::python {
namespace {

Array<float> copy_logits(const Logits& logits) {
  return copy_to_array<float>({logits.data(), static_cast<std::size_t>(logits.size())});
}

Array<float> prefill(SharedSession& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto tokens = given.get<std::vector<Token>>("tokens");
  const Cancel cancel = read_cancel(given);
  const auto session = shared.change();
  return copy_logits(without_gil([&] { return session->prefill(tokens, cancel); }));
}

Array<float> last_logits(SharedSession& shared, const nb::kwargs& keywords) {
  const Cancel cancel = read_cancel(Arguments(keywords));
  const auto session = shared.change();
  return copy_logits(without_gil([&] { return session->logits(cancel); }));
}

void evaluate(SharedSession& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto tokens = given.get<std::vector<Token>>("tokens");
  const auto show = [visit = given.get<Callback>("visit")](const Outputs& outputs) {
    visit([&] { return nb::make_tuple(outputs.position, copy_rows(outputs.hidden), copy_rows(outputs.logits)); });
  };
  const Cancel cancel = read_cancel(given);
  const auto session = shared.change();
  without_gil([&] { session->evaluate(tokens, show, cancel); });
}

void advance_together(const std::vector<SharedSession*>& shared, const nb::kwargs& keywords) {
  struct Held {
    explicit Held(SharedSession& session) : claim(session.change()) {}
    SharedSession::Claim<Session> claim;
  };
  const Cancel cancel = read_cancel(Arguments(keywords));
  std::list<Held> held;
  std::vector<Session*> sessions;
  sessions.reserve(shared.size());
  for (SharedSession* session : shared) sessions.push_back(&*held.emplace_back(*session).claim);
  without_gil([&] { advance_all(sessions, cancel); });
}

Fields generate_tokens(SharedSession& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const GenerateOptions options = read_generate_options(given);
  OnToken on_token;
  if (given.has("on_token")) {
    on_token = [show = given.get<Callback>("on_token")](const NewToken& token) {
      return show([&] { return nb::make_tuple(token.id, token.log_probability, token.is_end); });
    };
  }
  const auto session = shared.change();
  return fields_of(without_gil([&] { return generate(*session, options, on_token); }));
}

Array<float> score_tokens(SharedSession& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto tokens = given.get<std::vector<Token>>("tokens");
  const Cancel cancel = read_cancel(given);
  const auto session = shared.change();
  return copy_to_array<float>(without_gil([&] { return score(*session, tokens, cancel); }).losses);
}

nb::list score_each(SharedSession& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto continuations = given.get<std::vector<std::vector<Token>>>("continuations");
  const Cancel cancel = read_cancel(given);
  const auto session = shared.change();
  nb::list losses;
  for (const Score& each : without_gil([&] { return score_continuations(*session, continuations, cancel); })) {
    losses.append(copy_to_array<float>(each.losses));
  }
  return losses;
}

void save_to_file(SharedSession& shared, const nb::bytes& note, const nb::kwargs& keywords) {
  const auto path = Arguments(keywords).get<std::filesystem::path>("path");
  const std::string_view bytes(note.c_str(), note.size());
  const auto session = shared.read();
  without_gil([&] { save_session(*session, path, bytes); });
}

std::pair<SharedSession, nb::bytes> restore_from_file(const Model& model, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto path = given.get<std::filesystem::path>("path");
  const SessionOptions options = read_session_options(given);
  RestoredSession restored = without_gil([&] { return restore_session(model, path, options); });
  return {{std::move(restored.session), "session"}, nb::bytes(restored.note.data(), restored.note.size())};
}

Token sample(Sampler& sampler, const nb::ndarray<const float, nb::ndim<1>, nb::c_contig>& logits) {
  return sampler(Logits(logits.data(), static_cast<Eigen::Index>(logits.size())));
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<SharedSession>(module, "Session")
      .def_static("make",
                  [](const Model& model, const nb::kwargs& keywords) {
                    return SharedSession(Session(model, read_session_options(Arguments(keywords))), "session");
                  })
      .def_static("restore", restore_from_file)
      .def_static("advance_all", advance_together)
      .def("prefill", prefill)
      .def("logits", last_logits)
      .def("evaluate", evaluate)
      .def("generate", generate_tokens)
      .def("score", score_tokens)
      .def("score_continuations", score_each)
      .def("save", save_to_file)
      .def("append",
           [](SharedSession& shared, const nb::kwargs& keywords) {
             const auto tokens = Arguments(keywords).get<std::vector<Token>>("tokens");
             shared.change()->append(tokens);
           })
      .def("assign",
           [](SharedSession& shared, const nb::kwargs& keywords) {
             const auto tokens = Arguments(keywords).get<std::vector<Token>>("tokens");
             return shared.change()->assign(tokens);
           })
      .def("rewind",
           [](SharedSession& shared, const nb::kwargs& keywords) {
             const auto length = Arguments(keywords).get<int>("length");
             shared.change()->rewind(length);
           })
      .def("checkpoint",
           [](SharedSession& shared, const nb::kwargs& keywords) {
             const auto position = Arguments(keywords).get<int>("position");
             shared.change()->checkpoint(position);
           })
      .def("clear_cache", [](SharedSession& shared) { shared.change()->clear_cache(); })
      .def("fork", [](SharedSession& shared) { return SharedSession(shared.read()->fork(), "session"); })
      .def("tokens",
           [](SharedSession& shared) {
             const std::span<const Token> tokens = shared.read()->tokens();
             return std::vector(tokens.begin(), tokens.end());
           })
      .def("size", [](SharedSession& shared) { return shared.read()->size(); })
      .def("computed", [](SharedSession& shared) { return shared.read()->computed(); })
      .def("cache_bytes", [](SharedSession& shared) { return shared.read()->cache_bytes(); });

  nb::class_<Sampler>(module, "Sampler")
      .def_static("make", [](const nb::kwargs& keywords) { return Sampler(read_sampler_options(Arguments(keywords))); })
      .def("copy", [](const Sampler& sampler) { return Sampler(sampler); })
      .def("sample", sample);
}

}  // namespace chaku::python
