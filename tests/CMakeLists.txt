find_package(GTest REQUIRED)

# One test program to each folder.
foreach(room base kernels layers model io generate text programs)
  file(GLOB sources CONFIGURE_DEPENDS ${room}/*_test.cpp)
  if(sources)
    add_executable(${room}_test ${sources})
    target_include_directories(${room}_test PRIVATE .)
    target_compile_definitions(${room}_test PRIVATE CHAKU_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                                    CHAKU_BINARY_DIR="${PROJECT_BINARY_DIR}")
    target_link_libraries(${room}_test PRIVATE chaku::text chaku_kernels GTest::gtest_main GTest::gmock)
    add_test(NAME ${room} COMMAND ${room}_test)
  endif()
endforeach()
