# The command chaku, and its programs list and pull. They need none of the compiled library, so they build in seconds.
add_library(chaku_console STATIC command/arguments.cpp common/siblings.cpp common/strings.cpp common/terminal.cpp)
set_target_properties(chaku_console PROPERTIES UNITY_BUILD ON)
target_include_directories(chaku_console PUBLIC .)
target_compile_definitions(chaku_console PRIVATE CHAKU_PROGRAM_VERSION="${PROJECT_VERSION}")
target_compile_options(chaku_console PUBLIC $<$<CONFIG:Release>:-O0>)  # their time goes in libcurl and libcrypto
target_link_libraries(chaku_console PUBLIC chaku::text)

# Makes a program of these sources, which is installed as `installed_name`.
function(chaku_add_console_program target installed_name)
  add_executable(${target} ${ARGN})
  target_link_libraries(${target} PRIVATE chaku_console)
  if(CHAKU_INSTALL)
    install(PROGRAMS $<TARGET_FILE:${target}> TYPE BIN RENAME ${installed_name})
  endif()
endfunction()

chaku_add_console_program(chaku_command chaku command/chaku.cpp)
set_target_properties(chaku_command PROPERTIES OUTPUT_NAME chaku)
# chaku runs only files named chaku-NAME: where it is installed, `chat` and `serve` may be other projects' programs.
foreach(name chat decode list prefill pull quantize regroup serve sharded tokenize)
  add_custom_command(TARGET chaku_command POST_BUILD VERBATIM
                     COMMAND ${CMAKE_COMMAND} -E create_symlink ${name} $<TARGET_FILE_DIR:chaku_command>/chaku-${name})
endforeach()

chaku_add_console_program(list chaku-list command/list.cpp)
add_dependencies(chaku_command list)

find_package(CURL 7.66 QUIET)
find_package(OpenSSL QUIET)
if(CURL_FOUND AND OpenSSL_FOUND)
  file(GLOB pull CONFIGURE_DEPENDS command/pull/*.cpp)
  chaku_add_console_program(pull chaku-pull ${pull})
  set_target_properties(pull PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(pull PRIVATE CURL::libcurl OpenSSL::Crypto)
  add_dependencies(chaku_command pull)
else()
  message(WARNING "The program pull is left out: it needs libcurl (7.66 or later) and OpenSSL.")
endif()
