find_package(GTest REQUIRED)
include(GoogleTest)

# Makes a program of these folders' tests. Most of a file's compile time goes on the headers, so the program is one
# translation unit, and two of its files cannot use one name.
function(add_test_program name)
  list(TRANSFORM ARGN APPEND /*_test.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE CHAKU_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                                             CHAKU_BINARY_DIR="${PROJECT_BINARY_DIR}")
  target_link_libraries(${name} PRIVATE chaku_families GTest::gtest_main GTest::gmock)
  # For support/allocations.hpp. A compiler takes the built-in malloc to change no counter.
  target_compile_options(${name} PRIVATE -fno-builtin-malloc -fno-builtin-calloc -fno-builtin-realloc)
  target_link_options(${name} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc>)
  gtest_discover_tests(${name} NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
endfunction()

if(CHAKU_BUILD_PROGRAMS)
  add_test_program(full_test io families session generate tokenizer jinja grammar chat serve regroup quantize sharding programs fuzz)
  target_link_libraries(full_test PRIVATE chaku::quantize)
  # Optimising these tests takes longer than it saves. The linker keeps the first copy of an inline function, so the
  # library's objects go before them.
  target_compile_options(full_test PRIVATE $<$<CONFIG:Release>:-O0>)
  foreach(library kernels core families text constraint quantize)
    target_link_options(full_test PRIVATE $<TARGET_OBJECTS:chaku_${library}>)
  endforeach()
  # With the programs that it runs. If it depended on them itself, Ninja would not compile it until they were linked.
  add_custom_target(full_test_and_programs)
  add_dependencies(full_test_and_programs full_test chat decode prefill quantize regroup tokenize)
  if(MPI_CXX_FOUND)
    add_executable(mpi_logits mpi/logits.cpp)
    target_compile_options(mpi_logits PRIVATE $<$<CONFIG:Release>:-O1>)
    target_link_libraries(mpi_logits PRIVATE chaku_families MPI::MPI_CXX)
  endif()
  add_test(NAME python COMMAND ${PROJECT_SOURCE_DIR}/python/tests/run)
  set(in_python server mpi command page manual)
  foreach(folder IN LISTS in_python)
    add_test(NAME ${folder} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/run)
  endforeach()
  set_tests_properties(python ${in_python} PROPERTIES COST 1000 TIMEOUT 1200 SKIP_RETURN_CODE 77)
endif()

add_test_program(core_test base kernels layers model)
target_compile_options(core_test PRIVATE $<$<CONFIG:Release>:-O1>)

# Adds a test for each of a script's checks. ctest starts the scripts first, in the order in which they are added.
set(cost 10000)
macro(add_checks group script)
  foreach(check ${ARGN})
    add_test(NAME ${group}.${check} COMMAND ${PROJECT_SOURCE_DIR}/${script} ${check})
    math(EXPR cost "${cost} - 1")
    set_tests_properties(${group}.${check} PROPERTIES COST ${cost} TIMEOUT 1200 SKIP_RETURN_CODE 77)
  endforeach()
endmacro()

if(CHAKU_CI)
  add_checks(check .ci/check sanitizers tidy aarch64 threads nehalem avx_vnni intel_syntax libraries style examples bench)
  add_checks(package tests/package/run headers released compiled plain archive installed fetched unused docs macros wrong_shapes progress download)
endif()
