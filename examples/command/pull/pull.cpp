// Downloads models into the Hugging Face cache.
#include <csignal>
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
  const bool is_address = text.starts_with("hf.co/") || text.starts_with("huggingface.co/");
  const auto name = chaku::hub::Name::parse(text);
  require(name && !is_address, "'", text, "' is not a model's name. Give OWNER/REPOSITORY, as in ",
          "HuggingFaceTB/SmolLM2-135M-Instruct, or for a GGUF model OWNER/REPOSITORY:Q4_K_M");
  return *name;
}

void update(Repository& repository, const std::string& text, const chaku::hub::Name& name) {
  const std::vector<RemoteFile> files = select_files(repository, name);
  const CacheEntry cache(name, repository.commit());
  std::vector<RemoteFile> missing = files;
  std::erase_if(missing, [&](const RemoteFile& file) { return cache.has(file); });
  if (!missing.empty()) download(repository, cache, missing);
  cache.publish(files);
  report(text + (missing.empty() ? " is up to date" : " is in the cache"));
}

void pull_model(const std::string& text, const chaku::hub::Name& name) {
  if (is_hub_offline()) {
    require(chaku::hub::find(name).has_value(), text,
            " is not in the cache, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids a download");
    return report(text + " is in the cache. Offline, it is not checked for a newer revision");
  }
  std::optional<Repository> repository;
  try {
    update(repository.emplace(name.id()), text, name);
  } catch (const Unreachable& error) {
    require(!repository, "the download of ", text, " broke off: ", error.what(), ". The same command resumes it");
    require(chaku::hub::find(name).has_value(), text,
            " is not in the cache, and the hub cannot be reached: ", error.what(),
            ". Check the network, HF_ENDPOINT and any proxy, or try again later");
    report(concat("warning: ", error.what(), ". ", text, " is in the cache, but may not be the newest revision"));
  }
}

void pull_models(int argc, char** argv) {
  const std::vector<std::string> names = read_arguments(argc, argv, pull_usage);
  require(!names.empty(), "give a model's name, as in `chaku pull HuggingFaceTB/SmolLM2-135M-Instruct`");
  for (const std::string& name : names) parse_name(name);  // so that a slip in the last does not wait for the first
  std::signal(SIGXFSZ, SIG_IGN);                           // the write then fails, with a message
  for (const std::string& text : names) {
    const chaku::hub::Name name = parse_name(text);
    pull_model(text, name);
    print(chaku::hub::find(name).value().string() + '\n');
  }
}

}  // namespace
}  // namespace programs::command

int main(int argc, char** argv) {
  return programs::run([&] { programs::command::pull_models(argc, argv); });
}
