// Lists the models in the Hugging Face cache, by the names that -m takes.
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iomanip>
#include <map>
#include <string>
#include <system_error>
#include <vector>

#include "chaku/formats/hub_cache.hpp"
#include "command/arguments.hpp"
#include "command/byte_size.hpp"
#include "command/cached_models.hpp"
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

double bytes_in(const std::filesystem::path& folder, const std::vector<std::string>& files) {
  double bytes = 0;
  for (const std::string& file : files) {
    std::error_code error;
    const auto size = std::filesystem::file_size(folder / file, error);
    if (!error) bytes += static_cast<double>(size);
  }
  return bytes;
}

void add_repository(Listing& listing, const chaku::hub::Name& name) {
  for (const auto& snapshot : chaku::hub::snapshots_of(name)) {
    for (const CachedModel& model : models_loaded_from(name, snapshot)) {
      listing.insert({name.id() + model.suffix, {model.format, bytes_in(snapshot, model.files)}});
    }
  }
  const std::filesystem::path blobs = chaku::hub::folder_of(name) / "blobs";
  std::vector<std::string> unfinished = chaku::hub::files_in(blobs);
  std::erase_if(unfinished, [](const std::string& file) { return !file.ends_with(".incomplete"); });
  if (const double bytes = bytes_in(blobs, unfinished); bytes > 0) {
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
