// Lists the models in the Hugging Face cache, by the names that -m takes.
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iomanip>
#include <map>
#include <set>
#include <string>
#include <system_error>
#include <vector>

#include "chaku/formats/hub_cache.hpp"
#include "command/arguments.hpp"
#include "command/byte_size.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {
namespace {

constexpr const char* list_usage = R"(

Lists the models in the Hugging Face cache, by the names that -m takes. It opens no connection.
)";

struct Listed {
  const char* format;
  double bytes;
};

/// By name. Of two snapshots' models of one name, -m loads the first that is added.
using Listing = std::map<std::string, Listed>;

/// Of the files whose paths are `wanted`. A link that leads nowhere counts nothing.
double bytes_in(const std::filesystem::path& folder, const std::vector<std::string>& files, const auto& wanted) {
  double bytes = 0;
  for (const std::string& file : files) {
    std::error_code error;
    const auto size = std::filesystem::file_size(folder / file, error);
    if (!error && wanted(file)) bytes += static_cast<double>(size);
  }
  return bytes;
}

void add_snapshot(Listing& listing, const std::string& id, const std::filesystem::path& snapshot) {
  const std::vector<std::string> files = chaku::hub::files_in(snapshot);
  const auto has = [&](const std::string& file) { return std::ranges::count(files, file) > 0; };
  for (const chaku::hub::Gguf& model : chaku::hub::gguf_models(files)) {
    listing.insert({id + model.suffix, {"GGUF", bytes_in(snapshot, model.parts, [](const auto&) { return true; })}});
  }
  std::set<std::string> folders{""};
  if (!has("modules.json")) {  // whose folders are parts of one model
    for (const std::string& file : files) folders.insert(file.substr(0, file.rfind('/') + 1));
  }
  for (const std::string& folder : folders) {
    if (!chaku::hub::has_safetensors_model(files, folder)) continue;
    const auto is_its = [&](const std::string& file) { return file.starts_with(folder) && !file.ends_with(".gguf"); };
    const bool is_adapter = has(folder + "adapter_model.safetensors") && !has(folder + "model.safetensors") &&
                            !has(folder + "model.safetensors.index.json");
    listing.insert({folder.empty() ? id : concat(id, '/', folder.substr(0, folder.size() - 1)),
                    {is_adapter ? "LoRA adapter" : "safetensors", bytes_in(snapshot, files, is_its)}});
  }
}

void add_repository(Listing& listing, const chaku::hub::Name& name) {
  for (const auto& snapshot : chaku::hub::snapshots_of(name)) add_snapshot(listing, name.id(), snapshot);
  const std::filesystem::path blobs = chaku::hub::folder_of(name) / "blobs";
  const auto is_unfinished = [](const std::string& file) { return file.ends_with(".incomplete"); };
  if (const double bytes = bytes_in(blobs, chaku::hub::files_in(blobs), is_unfinished); bytes > 0) {
    report(concat(name.id(), " has ", byte_size(bytes), " of unfinished downloads"));
  }
}

void list_models(int argc, char** argv) {
  require(read_arguments(argc, argv, list_usage).empty(), "chaku list takes no argument");
  Listing listing;
  const std::filesystem::path cache = chaku::hub::cache();
  if (std::filesystem::exists(cache)) {
    for (const auto& entry : std::filesystem::directory_iterator(cache)) {
      const std::string path = replace_all(entry.path().filename().string(), "--", "/");
      const auto name = path.starts_with("models/") ? chaku::hub::Name::parse(path.substr(7)) : std::nullopt;
      if (name) add_repository(listing, *name);
    }
  }
  if (listing.empty()) {
    return report(
        concat("There is no model in ", cache.string(), ". Try `chaku pull HuggingFaceTB/SmolLM2-135M-Instruct`"));
  }
  std::size_t width = 0;
  for (const auto& [name, model] : listing) width = std::max(width, printable(name).size());
  const auto print_row = [&](const std::string& name, const std::string& size, const char* format) {
    print(concat(std::left, std::setw(static_cast<int>(width)), name, std::right, std::setw(9), size, "  ", format,
                 '\n'));
  };
  print_row("NAME", "SIZE", "FORMAT");
  for (const auto& [name, model] : listing) print_row(printable(name), byte_size(model.bytes), model.format);
}

}  // namespace
}  // namespace programs::command

int main(int argc, char** argv) {
  return programs::run([&] { programs::command::list_models(argc, argv); });
}
