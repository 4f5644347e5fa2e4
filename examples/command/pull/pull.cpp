// Downloads models into the Hugging Face cache.
#include <csignal>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "chaku/formats/hub_cache.hpp"
#include "command/arguments.hpp"
#include "command/pull/cache_entry.hpp"
#include "command/pull/download.hpp"
#include "command/pull/repository.hpp"
#include "command/pull/selection.hpp"
#include "common/hub_variables.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {
namespace {

constexpr const char* pull_usage = R"( NAME...

Downloads models into the Hugging Face cache, or brings them up to date, and prints their paths.
-m takes the same names:
  OWNER/REPOSITORY          its safetensors model or LoRA adapter, or else its only GGUF model
  OWNER/REPOSITORY:Q4_K_M   its GGUF model of that type, with all its parts
  OWNER/REPOSITORY/PATH     the model in that file or folder
  https://huggingface.co/OWNER/REPOSITORY, or the address of a file there

Environment:
  HF_TOKEN         for gated and private models; default: that of `hf auth login`
  HF_HUB_CACHE     the cache; default ~/.cache/huggingface/hub
  HF_ENDPOINT      a mirror; default https://huggingface.co
  HF_HUB_OFFLINE   1 forbids any connection
  HTTPS_PROXY      a proxy

Example:
  chaku pull HuggingFaceTB/SmolLM2-135M-Instruct
)";

chaku::hub::Name parse_name(const std::string& text) {
  const auto name = chaku::hub::Name::parse(text);
  require(name.has_value(), "'", text, "' is not a model's name. Give OWNER/REPOSITORY, as in ",
          "HuggingFaceTB/SmolLM2-135M-Instruct, or for a GGUF model OWNER/REPOSITORY:Q4_K_M. ",
          "An address must be on the branch main");
  return *name;
}

bool is_cached(const chaku::hub::Name& name) {
  try {
    return chaku::hub::find(name).has_value();
  } catch (const chaku::Error&) {
    return false;  // it fits several GGUF models, and the hub may know which is meant
  }
}

void update(Repository& repository, const chaku::hub::Name& name) {
  // A folder that is there keeps its spelling, and a new one gets the hub's.
  const bool has_folder = std::filesystem::exists(chaku::hub::folder_of(name));
  const CacheEntry cache(has_folder ? name : parse_name(repository.id()), repository.commit());
  const std::vector<RemoteFile> files = select_files(repository, cache, name);
  std::vector<RemoteFile> missing = files;
  std::erase_if(missing, [&](const RemoteFile& file) { return cache.has(file); });
  if (!missing.empty()) download(repository, cache, missing);
  try {
    cache.publish(repository.files(), files.front());
  } catch (const std::exception& error) {
    if (!missing.empty() || !is_cached(name)) throw;
    return report(concat("warning: ", error.what(), ". ", name.text(), " is in the cache, which stays as it is"));
  }
  require(files.front().path.ends_with(".gguf") || chaku::hub::snapshot_with(name), name.text(),
          " lacks some of its weights on the hub");
  report(name.text() + (missing.empty() ? " is up to date" : " is in the cache"));
}

void pull_model(const chaku::hub::Name& name) {
  const std::string text = name.text();
  if (is_hub_offline()) {
    require(chaku::hub::find(name).has_value(), text,
            " is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download");
    return report(text + " is in the cache. Offline, it is not checked for a newer revision");
  }
  const bool has_copy = is_cached(name);
  std::optional<Repository> repository;
  try {
    update(repository.emplace(name.id(), has_copy ? 1 : max_tries), name);
  } catch (const std::exception& error) {
    if (has_copy && !repository) {
      return report(
          concat("warning: ", error.what(), ". ", text, " is in the cache, but may not be the newest revision"));
    }
    if (dynamic_cast<const Unreachable*>(&error) == nullptr) throw;
    require(!repository, "the download of ", text, " broke off: ", error.what(), ". The same command resumes it");
    throw Unreachable(concat(text, " is not in the cache, and the hub cannot be reached: ", error.what(),
                             ". Check the network, HF_ENDPOINT and any proxy, or try again later"));
  }
}

/// A GGUF file holds its own tokenizer, and an adapter uses its model's.
bool lacks_tokenizer(const std::filesystem::path& model) {
  const std::filesystem::path folder = std::filesystem::is_directory(model) ? model : model.parent_path();
  return model.extension() != ".gguf" && std::filesystem::exists(folder / "config.json") &&
         !std::filesystem::exists(folder / "tokenizer.json");
}

void pull_models(int argc, char** argv) {
  const std::vector<std::string> names = read_arguments(argc, argv, pull_usage);
  require(!names.empty(), "give a model's name, as in `chaku pull HuggingFaceTB/SmolLM2-135M-Instruct`");
  for (const std::string& name : names) parse_name(name);  // so that a slip in the last does not wait for the first
  std::signal(SIGXFSZ, SIG_IGN);                           // the write then fails, with a message
  for (const std::string& text : names) {
    const chaku::hub::Name name = parse_name(text);
    pull_model(name);
    const std::filesystem::path model = chaku::hub::find(name).value();
    if (lacks_tokenizer(model))
      report("warning: " + name.text() + " has no tokenizer.json, so it takes only token ids");
    print(model.string() + '\n');
  }
}

}  // namespace
}  // namespace programs::command

int main(int argc, char** argv) {
  return programs::run([&] { programs::command::pull_models(argc, argv); });
}
