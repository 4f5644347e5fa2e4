find_package(CLI11 2.1 REQUIRED)

file(GLOB common CONFIGURE_DEPENDS common/*.cpp)
add_library(chaku_programs STATIC ${common})
set_target_properties(chaku_programs PROPERTIES UNITY_BUILD ON)
target_include_directories(chaku_programs PUBLIC .)
target_compile_definitions(chaku_programs PRIVATE CHAKU_PROGRAM_VERSION="${PROJECT_VERSION}")
target_link_libraries(chaku_programs PUBLIC chaku::compiled PRIVATE CLI11::CLI11)

# Makes a program of these sources, which is installed as chaku-NAME.
function(chaku_add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE chaku_programs)
  if(CHAKU_INSTALL)
    install(PROGRAMS $<TARGET_FILE:${name}> TYPE BIN RENAME chaku-${name})
  endif()
endfunction()

foreach(program chat decode prefill quantize regroup tokenize)
  chaku_add_program(${program} ${program}.cpp)
endforeach()
target_link_libraries(quantize PRIVATE chaku::quantize)

# Only this program links GNU Readline, which is under the GPL.
find_path(CHAKU_READLINE_INCLUDE_DIR readline/readline.h REQUIRED)
find_library(CHAKU_READLINE_LIBRARY readline REQUIRED)
target_include_directories(chat SYSTEM PRIVATE ${CHAKU_READLINE_INCLUDE_DIR})
target_link_libraries(chat PRIVATE ${CHAKU_READLINE_LIBRARY})

include(server/program.cmake)
include(command/program.cmake)

if(MPI_CXX_FOUND)
  chaku_add_program(sharded sharded.cpp)
  target_link_libraries(sharded PRIVATE MPI::MPI_CXX)
else()
  message(STATUS "The program sharded is left out: it needs MPI.")
endif()

foreach(example hello fixed_shape layer_by_hand llama_by_hand change_a_layer own_family)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE chaku::compiled)
endforeach()

add_executable(ask ask.cpp)
target_link_libraries(ask PRIVATE chaku_text)
