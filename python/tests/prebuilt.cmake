# For `run`: once python/CMakeLists.txt has been read, points chaku::compiled at the libraries in build/, which would
# take minutes to compile again. They go before the bindings, as the linker keeps the first copy of an inline function.
function(use_prebuilt_libraries)
  file(GLOB libraries ${CMAKE_SOURCE_DIR}/../build/libchaku_*.a)
  list(FILTER libraries EXCLUDE REGEX "quantize[.]a$")
  set_target_properties(chaku::compiled PROPERTIES INTERFACE_LINK_LIBRARIES chaku::text
                                                   INTERFACE_COMPILE_DEFINITIONS CHAKU_COMPILED)
  list(JOIN libraries , libraries)
  target_link_options(_core PRIVATE LINKER:--whole-archive,${libraries},--no-whole-archive)
  target_compile_options(_core PRIVATE -Wall -Wextra -Wpedantic -Werror)
endfunction()

cmake_language(DEFER CALL use_prebuilt_libraries)
