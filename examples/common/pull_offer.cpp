#include "common/pull_offer.hpp"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <system_error>

#include "chaku/formats/hub_cache.hpp"
#include "common/files.hpp"
#include "common/hub_variables.hpp"
#include "common/siblings.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

/// A job in the background would be stopped as it read the answer.
bool can_ask() { return isatty(STDERR_FILENO) != 0 && tcgetpgrp(STDIN_FILENO) == getpgrp(); }

bool is_missing_from_cache(const std::string& text, Needs needs) {
  std::error_code error;
  const auto name = chaku::hub::Name::parse(text);
  if (!name || std::filesystem::exists(text, error) || error || chaku::hub::find(*name)) return false;
  if (std::filesystem::is_directory(text.substr(0, text.find('/')), error)) return false;  // a path with a slip in it
  if (needs == Needs::weights || !name->tag.empty() || !name->file.empty()) return true;
  const auto snapshots = chaku::hub::snapshots_of(*name);
  return snapshots.empty() || !std::filesystem::exists(snapshots.front() / "tokenizer.json", error);
}

bool user_agrees(const std::string& question) {
  std::fprintf(stderr, "%s [Y/n] ", printable(question).c_str());
  std::clearerr(stdin);  // `-f -` may have read up to a Ctrl-D
  const auto line = read_line();
  if (!line) report("");
  const std::string answer = lower_case(std::string(trim(line.value_or("no"))));
  return answer.empty() || answer == "y" || answer == "yes";
}

}  // namespace

void offer_to_pull(const std::vector<std::string>& names, Needs needs) {
  if (!can_ask() || is_hub_offline()) return;
  for (const std::string& name : names) {
    if (!is_missing_from_cache(name, needs)) continue;
    if (!has_sibling("pull") || !user_agrees(name + " is not on this machine. Pull it from Hugging Face?")) return;
    require(run_sibling("pull", {"--", name}), name, " was not pulled");
  }
}

}  // namespace programs
