# Builds chaku._core. pip runs this, through the pyproject.toml at the repository's root.
cmake_minimum_required(VERSION 3.21)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "The compiler's flags in a Release build")
project(chaku_python LANGUAGES CXX)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind REQUIRED CONFIG)

# The module exports none of the library, so calls within it are direct, as in a program.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
add_subdirectory(.. chaku)
if(NOT TARGET chaku::compiled)
  message(FATAL_ERROR "chaku needs PCRE2 and utf8proc: on Debian, install libpcre2-dev and libutf8proc-dev.")
endif()

# NOMINSIZE, as the engine and other inline parts of the library are compiled here. The headers take most of the
# compiler's time, so the sources are one translation unit.
file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN chaku ${sources})
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(_core PRIVATE CHAKU_VERSION="${SKBUILD_PROJECT_VERSION}")
target_link_libraries(_core PRIVATE chaku::compiled)

nanobind_add_stub(core_stub MODULE _core OUTPUT _core.pyi PYTHON_PATH $<TARGET_FILE_DIR:_core> DEPENDS _core)

install(TARGETS _core LIBRARY DESTINATION chaku)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_core.pyi DESTINATION chaku)
