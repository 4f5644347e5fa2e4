find_package(CLI11 2.1 REQUIRED)

file(GLOB common CONFIGURE_DEPENDS common/*.cpp)
add_library(chaku_programs STATIC ${common})
set_target_properties(chaku_programs PROPERTIES UNITY_BUILD ON)
target_include_directories(chaku_programs PUBLIC .)
target_compile_definitions(chaku_programs PRIVATE CHAKU_PROGRAM_VERSION="${PROJECT_VERSION}")
target_link_libraries(chaku_programs PUBLIC chaku::compiled PRIVATE CLI11::CLI11)

foreach(program chat decode prefill regroup tokenize)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE chaku_programs)
  if(CHAKU_INSTALL)
    install(PROGRAMS $<TARGET_FILE:${program}> TYPE BIN RENAME chaku-${program})
  endif()
endforeach()

# Only this program links GNU Readline, which is under the GPL.
find_path(CHAKU_READLINE_INCLUDE_DIR readline/readline.h REQUIRED)
find_library(CHAKU_READLINE_LIBRARY readline REQUIRED)
target_include_directories(chat SYSTEM PRIVATE ${CHAKU_READLINE_INCLUDE_DIR})
target_link_libraries(chat PRIVATE ${CHAKU_READLINE_LIBRARY})

foreach(example hello fixed_shape layer_by_hand llama_by_hand change_a_layer)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE chaku::compiled)
endforeach()
