# A project of its own, as a user's would be. `run` builds it against each form of chaku.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)

if(GIT_URL)
  set(settings [[${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_RELEASE} ${CMAKE_CXX_STANDARD}]])
  string(CONFIGURE "${settings}" before)

  include(FetchContent)
  FetchContent_Declare(chaku GIT_REPOSITORY ${GIT_URL} GIT_TAG ${GIT_TAG})
  FetchContent_MakeAvailable(chaku)

  string(CONFIGURE "${settings}" after)
  get_directory_property(folders DIRECTORY ${chaku_SOURCE_DIR} SUBDIRECTORIES)
  get_directory_property(targets DIRECTORY ${chaku_SOURCE_DIR} BUILDSYSTEM_TARGETS)
  get_target_property(options chaku::chaku INTERFACE_COMPILE_OPTIONS)
  if(NOT before STREQUAL after OR folders OR options OR NOT targets STREQUAL chaku)
    message(FATAL_ERROR "chaku has changed '${before}' to '${after}', or added: ${folders} ${targets} ${options}")
  endif()
else()
  find_package(chaku ${VERSION} REQUIRED ${COMPONENTS})
endif()

add_executable(linear linear.cpp)
target_link_libraries(linear PRIVATE chaku::chaku)

if(TARGET chaku::text)
  add_executable(tokens tokens.cpp)
  target_link_libraries(tokens PRIVATE chaku::text)
endif()

# The linker keeps the first copy of each inline function, so both orders are tried.
add_library(baseline OBJECT mixed_baseline.cpp)
add_library(native OBJECT mixed_native.cpp)
target_compile_options(native PRIVATE -march=native)
target_link_libraries(baseline PUBLIC chaku::chaku)
target_link_libraries(native PUBLIC chaku::chaku)
add_executable(baseline_first)
add_executable(native_first)
target_link_libraries(baseline_first PRIVATE baseline native)
target_link_libraries(native_first PRIVATE native baseline)
