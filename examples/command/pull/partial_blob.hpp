#pragma once

#include <openssl/evp.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "command/pull/repository.hpp"

namespace programs::command {

/// The file BLOB.incomplete, which grows into the blob and keeps its bytes for the next run. Hold the blob's lock.
class PartialBlob {
 public:
  /// Reads what an earlier run left, for the checksum.
  PartialBlob(const std::filesystem::path& blob, const RemoteFile& file);
  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;
  /// Removes the file if it is empty.
  ~PartialBlob();

  static std::filesystem::path path_for(const std::filesystem::path& blob) { return blob.string() + ".incomplete"; }

  std::uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void clear();

  /// Makes it the blob if its checksum is right, and returns whether it was. If not, it is cleared.
  bool finish();

 private:
  void start_checksum();
  void check(bool succeeded) const;

  std::filesystem::path blob_;
  const RemoteFile& remote_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> checksum_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
  std::uint64_t size_ = 0;
};

}  // namespace programs::command
