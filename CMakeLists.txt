cmake_minimum_required(VERSION 3.21)
project(chaku VERSION 0.1.0 DESCRIPTION "Llama-family language models on CPUs" LANGUAGES CXX)

find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(chaku_text REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc)

add_library(chaku INTERFACE)
add_library(chaku::chaku ALIAS chaku)
target_include_directories(chaku INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(chaku INTERFACE cxx_std_20)
target_link_libraries(chaku INTERFACE Eigen3::Eigen nlohmann_json::nlohmann_json Threads::Threads)

add_library(chaku_text INTERFACE)
add_library(chaku::text ALIAS chaku_text)
target_link_libraries(chaku_text INTERFACE chaku::chaku PkgConfig::chaku_text)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

# The project's own programs compile the kernels once.
file(CONFIGURE OUTPUT kernels.cpp CONTENT "#include <chaku/kernels/tables.hpp>\n")
add_library(chaku_kernels STATIC ${PROJECT_BINARY_DIR}/kernels.cpp)
target_compile_definitions(chaku_kernels PUBLIC CHAKU_SEPARATE_KERNELS)
target_link_libraries(chaku_kernels PUBLIC chaku::chaku)

enable_testing()
add_subdirectory(examples)
add_subdirectory(tests)
add_subdirectory(bench)
