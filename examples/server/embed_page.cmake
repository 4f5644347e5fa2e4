# Writes the source file OUTPUT, which defines `page_files` with the bytes of FILES.
set(rows "")
foreach(path IN LISTS FILES)
  cmake_path(GET path FILENAME name)
  file(SIZE "${path}" size)
  file(READ "${path}" bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND rows "      {\"${name}\", {\"${bytes}\", ${size}}},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"server/page_files.hpp\"

std::span<const programs::PageFile> programs::page_files() {
  static constexpr PageFile files[] = {
${rows}  };
  return files;
}
")
