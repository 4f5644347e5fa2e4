#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

/// Skips the test, visibly, if a file that is not part of the repository is absent. With CHAKU_NO_SKIP set it fails.
#define REQUIRE_PATH(path)                                                     \
  if (!std::filesystem::exists(path)) {                                        \
    if (std::getenv("CHAKU_NO_SKIP") != nullptr) FAIL() << "needs " << (path); \
    GTEST_SKIP() << "needs " << (path);                                        \
  }

namespace chaku::test {

/// A file of the public test data that may lie beside the repository.
inline std::filesystem::path shared_data(std::string_view name) {
  return std::filesystem::path(CHAKU_SOURCE_DIR) / "../shared/data" / name;
}

/// A file of the small answers that are committed, which tests/generators/make_models.py writes with --small.
inline std::filesystem::path committed(std::string_view name) {
  return std::filesystem::path(CHAKU_SOURCE_DIR) / "tests/answers" / name;
}

/// A file that a script in tests/generators writes.
inline std::filesystem::path generated(std::string_view name) {
  const char* folder = std::getenv("CHAKU_GENERATED");
  return (folder != nullptr ? folder : std::filesystem::path(CHAKU_BINARY_DIR) / "generated") / name;
}

inline std::string read_file(const std::filesystem::path& path) {
  std::ifstream in(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(in), {}};
}

inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

/// The names in a folder, sorted.
inline std::vector<std::string> names_in(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) names.push_back(entry.path().filename());
  std::sort(names.begin(), names.end());
  return names;
}

/// An empty folder that is removed with this object. Its name has a space and an accent, as users' do.
class TempFolder {
 public:
  TempFolder() {
    std::string name = (std::filesystem::temp_directory_path() / "chaku vicuña XXXXXX").string();
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace chaku::test
