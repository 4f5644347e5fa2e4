#include "command/pull/partial_blob.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <iomanip>
#include <string>
#include <system_error>
#include <vector>

#include "common/strings.hpp"

namespace programs::command {

PartialBlob::PartialBlob(const std::filesystem::path& blob, const RemoteFile& file)
    : blob_(blob), remote_(file), file_(std::fopen(path_for(blob).c_str(), "a+b"), std::fclose) {
  check(file_ != nullptr);
  std::setvbuf(file_.get(), nullptr, _IONBF, 0);  // so that Ctrl-C loses nothing
  check(std::fseek(file_.get(), 0, SEEK_SET) == 0);
  start_checksum();
  std::vector<char> buffer(1 << 20);
  while (std::feof(file_.get()) == 0) {
    const std::size_t count = std::fread(buffer.data(), 1, buffer.size(), file_.get());
    check(std::ferror(file_.get()) == 0);
    EVP_DigestUpdate(checksum_.get(), buffer.data(), count);
    size_ += count;
  }
  if (size_ > remote_.size) clear();
}

PartialBlob::~PartialBlob() {
  if (size_ == 0) unlink(path_for(blob_).c_str());
}

void PartialBlob::append(std::string_view bytes) {
  const std::size_t count = std::fwrite(bytes.data(), 1, bytes.size(), file_.get());
  size_ += count;
  check(count == bytes.size());
  EVP_DigestUpdate(checksum_.get(), bytes.data(), count);
}

void PartialBlob::clear() {
  check(ftruncate(fileno(file_.get()), 0) == 0);
  size_ = 0;
  start_checksum();
}

bool PartialBlob::finish() {
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned length = 0;
  EVP_DigestFinal_ex(checksum_.get(), digest, &length);
  std::string hash;
  for (unsigned i = 0; i < length; ++i) hash += concat(std::hex, std::setfill('0'), std::setw(2), +digest[i]);
  if (hash != remote_.hash) {
    clear();
    return false;
  }
  check(fsync(fileno(file_.get())) == 0);
  std::filesystem::rename(path_for(blob_), blob_);
  return true;
}

void PartialBlob::start_checksum() {
  const EVP_MD* const kind = remote_.hash.size() == 64 ? EVP_sha256() : EVP_sha1();
  require(checksum_ && EVP_DigestInit_ex(checksum_.get(), kind, nullptr) == 1, "OpenSSL cannot compute a checksum");
  const std::string git_header = remote_.is_in_lfs ? "" : concat("blob ", remote_.size, '\0');
  EVP_DigestUpdate(checksum_.get(), git_header.data(), git_header.size());
}

void PartialBlob::check(bool succeeded) const {
  if (succeeded) return;
  const int error = errno;
  throw std::system_error(error, std::generic_category(), path_for(blob_).string() + " cannot be written");
}

}  // namespace programs::command
