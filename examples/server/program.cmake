# The program serve.
find_package(Boost 1.74 QUIET CONFIG)
find_package(OpenSSL QUIET)
find_package(ZLIB QUIET)
if(Boost_FOUND AND OpenSSL_FOUND AND ZLIB_FOUND)
  # The page's bytes are a target of their own, so that a change to them compiles nothing else. As a source of serve,
  # they would also keep it from compiling until its libraries were built.
  file(GLOB page CONFIGURE_DEPENDS server/page/*.html server/page/*.css server/page/*.js server/page/*.svg)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
  add_custom_command(
    OUTPUT ${embedded}
    COMMAND ${CMAKE_COMMAND} "-DFILES=${page}" -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_LIST_DIR}/embed_page.cmake
    DEPENDS ${page} ${CMAKE_CURRENT_LIST_DIR}/embed_page.cmake
    COMMENT "Embedding the server's page"
    VERBATIM)
  add_library(chaku_page OBJECT ${embedded})
  target_include_directories(chaku_page PRIVATE .)
  target_compile_features(chaku_page PRIVATE cxx_std_20)

  file(GLOB_RECURSE server CONFIGURE_DEPENDS server/*.cpp)
  chaku_add_program(serve ${server})
  set_target_properties(serve PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(serve PRIVATE chaku_page Boost::headers OpenSSL::Crypto ZLIB::ZLIB)
else()
  message(WARNING "The program serve is left out: it needs Boost's headers (1.74 or later), OpenSSL and zlib.")
endif()
