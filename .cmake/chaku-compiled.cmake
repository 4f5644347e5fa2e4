# Defines chaku::compiled and chaku::quantize from the sources in chaku_sources, if there is a chaku::text. It is
# installed too, with those sources, and built in the project that links it: so it has that project's compiler, standard
# library and Eigen, and the package suits every machine. Nothing is built until something links it.
set(CHAKU_COMPILED_OPTIONS -O2 CACHE STRING "Compiler options for chaku::compiled, after those of the build type")

# Makes the library chaku_NAME of the source NAME.cpp. It links the other arguments.
function(chaku_add_compiled name)
  add_library(chaku_${name} STATIC EXCLUDE_FROM_ALL ${chaku_sources}/${name}.cpp)
  set_target_properties(chaku_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_options(chaku_${name} PRIVATE ${CHAKU_COMPILED_OPTIONS})
  target_link_libraries(chaku_${name} PUBLIC ${ARGN})
endfunction()

if(NOT TARGET chaku_core)
  chaku_add_compiled(kernels chaku::chaku)
  target_compile_definitions(chaku_kernels PUBLIC CHAKU_COMPILED)
  target_compile_options(chaku_kernels PRIVATE ${CHAKU_KERNEL_OPTIONS})
  chaku_add_compiled(core chaku_kernels)
  chaku_add_compiled(families chaku_core)
endif()

if(TARGET chaku::text AND NOT TARGET chaku_text)
  chaku_add_compiled(text chaku_core chaku::text)
  chaku_add_compiled(constraint chaku_text)
  chaku_add_compiled(quantize chaku_text chaku_families)
endif()

# Imported targets, so that a project which links them can export its own.
if(TARGET chaku::text AND NOT TARGET chaku::compiled)
  add_library(chaku::compiled INTERFACE IMPORTED)
  target_link_libraries(chaku::compiled INTERFACE chaku_constraint chaku_families)
  add_library(chaku::quantize INTERFACE IMPORTED)
  target_link_libraries(chaku::quantize INTERFACE chaku_quantize chaku::compiled)
endif()
