#include "command/pull/repository.hpp"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "chaku/formats/hub_cache.hpp"
#include "common/hub_variables.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {
namespace {

constexpr std::size_t max_json_size = std::size_t{64} << 20;  // the index of a model with 200,000 tensors takes a third
constexpr int max_pages = 100;                                // the hub lists 1,000 files on each

std::string hub_endpoint() {
  std::string endpoint = first_variable({"HF_ENDPOINT"});
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  if (endpoint.empty()) return "https://huggingface.co";
  require(endpoint.starts_with("https://") || endpoint.starts_with("http://"),
          "HF_ENDPOINT must begin with https:// or http://");
  return endpoint;
}

/// Where `hf auth login` keeps the token.
std::string token_file() {
  constexpr const char* choices[][2]{{"HF_TOKEN_PATH", ""},  // a variable, and the way on from its path
                                     {"HF_HOME", "/token"},
                                     {"XDG_CACHE_HOME", "/huggingface/token"},
                                     {"HOME", "/.cache/huggingface/token"}};
  for (const auto& [variable, below] : choices) {
    if (const std::string path = chaku::hub::path_in_variable(variable); !path.empty()) return path + below;
  }
  return "";
}

std::string hub_token() {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token(trim(first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  if (token.empty()) std::ifstream(token_file()) >> token;
  require(std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; }),
          "the Hugging Face token holds a space, or a character that is not printable ASCII");
  return token;
}

long hub_timeout() {
  const long seconds = std::strtol(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, 86'400L) : 10;
}

bool is_hex(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

/// Whether `path` names a file inside whichever folder it is joined to, and in one way only.
bool stays_inside(const std::string& path) {
  const std::string framed = '/' + replace_all(path, "\\", "/") + '/';
  const auto has = [&](std::string_view piece) { return framed.find(piece) != std::string::npos; };
  return path.size() <= 1024 && !has("//") && !has("/./") && !has("/../") && !has({"\0", 1});
}

/// The target of rel="next" in a Link header, or an empty string.
std::string next_link(const std::string& links) {
  const std::size_t open = links.rfind('<', links.find("rel=\"next\""));
  if (links.find("rel=\"next\"") == std::string::npos || open == std::string::npos) return "";
  return links.substr(open + 1, links.find('>', open) - open - 1);
}

auto with_tries(int tries, const auto& request) {
  for (int failures = 1;; ++failures) {
    try {
      return request();
    } catch (const Unreachable& error) {
      if (failures == tries) throw;
      report(concat(error.what(), ". Trying again"));
      std::this_thread::sleep_for(std::chrono::seconds(failures - 1));
    }
  }
}

}  // namespace

Repository::Repository(std::string id, int tries)
    : id_(std::move(id)), endpoint_(hub_endpoint()), token_(hub_token()), client_(endpoint_, token_, hub_timeout()) {
  const std::string api = concat(endpoint_, "/api/models/", id_);
  HttpResponse response;
  try {
    const nlohmann::json revision = get_json(api + "/revision/main", response, tries);
    revision.at("sha").get_to(commit_);
    // A repository that was renamed keeps the name that the user knows it by.
    if (const std::string own = revision.value("id", ""); lower_case(own) == lower_case(id_)) id_ = own;
    require(is_hex(commit_, 40) || is_hex(commit_, 64), "the hub names a revision of ", id_, " that is no commit");
    std::string url = concat(api, "/tree/", commit_, "?recursive=true&expand=false");
    for (int page = 0; !url.empty(); ++page) {
      require(page < max_pages, id_, " has more than ", max_pages, " pages of files");
      const nlohmann::json entries = get_json(url, response, tries);
      for (const nlohmann::json& entry : entries) add_file(entry);
      const std::string next = next_link(response.header("link"));
      url = next.empty() ? "" : resolve_url(response.url, next);
    }
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(concat(origin_of(endpoint_), " does not answer as the hub does: ", error.what()));
  }
}

void Repository::add_file(const nlohmann::json& entry) {
  if (entry.at("type") != "file") return;
  const bool is_in_lfs = entry.contains("lfs") && !entry["lfs"].is_null();
  const nlohmann::json& contents = is_in_lfs ? entry["lfs"] : entry;
  RemoteFile file{entry.at("path"), contents.at("size"), contents.at("oid"), is_in_lfs};
  require(stays_inside(file.path), id_, " lists a file whose name would leave the cache: ", file.path.substr(0, 200));
  if (!is_hex(file.hash, is_in_lfs ? 64 : commit_.size())) file.hash.clear();
  files_.emplace(file.path, file);
}

void Repository::check_access(const RemoteFile& file) {
  const HttpResponse response = with_tries(max_tries, [&] { return client_.send({url_of(file)}); });
  if (response.header("x-error-code") == "GatedRepo") check(response);
}

nlohmann::json Repository::read_json(const RemoteFile& file) {
  HttpResponse response;
  return get_json(url_of(file), response, max_tries);
}

void Repository::read(const RemoteFile& file, std::uint64_t offset, std::uint64_t end,
                      const std::function<void(std::uint64_t, std::string_view)>& receive) {
  const std::string range = end < file.size ? concat(offset, '-', end - 1) : offset > 0 ? concat(offset, '-') : "";
  std::uint64_t received = 0;
  check(client_.send({url_of(file), range, [&](const HttpResponse& response, std::string_view piece) {
                        receive((response.status == 206 ? offset : 0) + received, piece);
                        received += piece.size();
                      }}));
}

std::string Repository::url_of(const RemoteFile& file) const {
  return concat(endpoint_, '/', id_, "/resolve/", commit_, '/', encode_path(file.path));
}

nlohmann::json Repository::get_json(const std::string& url, HttpResponse& response, int tries) {
  return with_tries(tries, [&] {
    std::string text;
    response = client_.send({url, "", [&](const HttpResponse&, std::string_view piece) {
                               require(text.size() + piece.size() <= max_json_size, origin_of(url), " sent more than ",
                                       max_json_size >> 20, " MiB of JSON");
                               text += piece;
                             }});
    check(response);
    nlohmann::json value = nlohmann::json::parse(text, nullptr, false);
    // A network's login page, for one.
    if (value.is_discarded()) throw Unreachable(url_to_show(response.url) + " sent something else in place of JSON");
    return value;
  });
}

// The cases are those of huggingface_hub's hf_raise_for_status.
void Repository::check(const HttpResponse& response) const {
  if (response.status / 100 == 2) return;
  const std::string code = response.header("x-error-code");
  const std::string said = response.header("x-error-message").substr(0, 300);
  const std::string hub = origin_of(endpoint_);
  const std::string answer =
      concat(url_to_show(response.url), " answered with status ", response.status, said.empty() ? "" : ": ", said);
  const std::string log_in = "set HF_TOKEN to a token from " + hub + "/settings/tokens, or run `hf auth login`";
  require(
      code != "GatedRepo", id_, " is gated. Ask for access at ", hub, '/', id_, ", and ",
      token_.empty() ? "then " + log_in : "check that your token is of that account, and may read gated repositories");
  require(said != "Invalid credentials in Authorization header", hub, " does not accept your token: ", log_in);
  require(code != "RevisionNotFound", id_, " has no branch named main");
  const bool is_unknown =  // to a stranger, the hub does not say whether a repository exists
      code == "RepoNotFound" || (commit_.empty() && response.status == 401);
  require(!is_unknown, hub, " has no model ", id_, " that you may read. Check the name. If the model is private, ",
          token_.empty() ? log_in : "check that your token may read it");
  if (response.status == 429)
    throw Unreachable(
        concat(answer, ". That is its rate limit", token_.empty() ? ", which is higher with HF_TOKEN" : ""));
  if (response.status == 408 || response.status >= 500) throw Unreachable(answer);
  require(response.status != 404 || !code.empty(), answer,
          ". Check the model's name, and that HF_ENDPOINT is a mirror that serves this path");
  throw std::runtime_error(answer);
}

}  // namespace programs::command
