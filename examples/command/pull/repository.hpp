#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "command/pull/http_client.hpp"

namespace programs::command {

struct RemoteFile {
  std::string path;  ///< relative, and with no ".."
  std::uint64_t size;
  /// In hexadecimal: the SHA-256 of a file in LFS, or else Git's hash. Empty if the hub gives none that is sound.
  std::string hash;
  bool is_in_lfs;
};

/// The main revision of a repository on the hub that HF_ENDPOINT names. What the hub says is checked before it is used,
/// and its refusals become messages that say what to do.
class Repository {
 public:
  /// Asks for the revision and its files. `id` is "owner/repository". Each of those requests gets this many tries.
  Repository(std::string id, int tries);

  /// In the hub's own case.
  const std::string& id() const { return id_; }
  /// In hexadecimal.
  const std::string& commit() const { return commit_; }
  /// By path.
  const std::map<std::string, RemoteFile>& files() const { return files_; }

  /// Throws if the repository is gated, and the user has no access. Its files are listed all the same.
  void check_access(const RemoteFile& file);

  nlohmann::json read_json(const RemoteFile& file);

  /// Asks for the file's bytes from `offset` to before `end`. `receive` gets each piece with its own offset, which
  /// starts at 0 if the server sends the whole file regardless.
  void read(const RemoteFile& file, std::uint64_t offset, std::uint64_t end,
            const std::function<void(std::uint64_t, std::string_view)>& receive);

 private:
  std::string url_of(const RemoteFile& file) const;
  nlohmann::json get_json(const std::string& url, HttpResponse& response, int tries);
  void add_file(const nlohmann::json& entry);
  void check(const HttpResponse& response) const;

  std::string id_;
  std::string endpoint_;
  std::string token_;
  HttpClient client_;
  std::string commit_;
  std::map<std::string, RemoteFile> files_;
};

}  // namespace programs::command
