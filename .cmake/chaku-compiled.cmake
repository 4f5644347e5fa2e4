# Defines chaku::compiled and chaku::quantize from the sources in chaku_sources, if there is a chaku::text. It is
# installed too, with those sources, and built in the project that links it: so it has that project's compiler, standard
# library and Eigen, and the package suits every machine. Nothing is built until something links it.
set(CHAKU_COMPILED_OPTIONS -O2 CACHE STRING "Compiler options for chaku::compiled, after those of the build type")

if(NOT TARGET chaku_core)
  add_library(chaku_kernels STATIC EXCLUDE_FROM_ALL ${chaku_sources}/kernels.cpp)
  target_compile_definitions(chaku_kernels PUBLIC CHAKU_COMPILED)
  target_compile_options(chaku_kernels PRIVATE ${CHAKU_COMPILED_OPTIONS} ${CHAKU_KERNEL_OPTIONS})
  target_link_libraries(chaku_kernels PUBLIC chaku::chaku)

  add_library(chaku_core STATIC EXCLUDE_FROM_ALL ${chaku_sources}/core.cpp)
  target_compile_options(chaku_core PRIVATE ${CHAKU_COMPILED_OPTIONS})
  target_link_libraries(chaku_core PUBLIC chaku_kernels)
  set_target_properties(chaku_kernels chaku_core PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

if(TARGET chaku::text AND NOT TARGET chaku_text)
  add_library(chaku_text STATIC EXCLUDE_FROM_ALL ${chaku_sources}/text.cpp ${chaku_sources}/constraint.cpp)
  target_compile_options(chaku_text PRIVATE ${CHAKU_COMPILED_OPTIONS})
  target_link_libraries(chaku_text PUBLIC chaku_core chaku::text)

  add_library(chaku_quantize STATIC EXCLUDE_FROM_ALL ${chaku_sources}/quantize.cpp)
  target_compile_options(chaku_quantize PRIVATE ${CHAKU_COMPILED_OPTIONS})
  target_link_libraries(chaku_quantize PUBLIC chaku_text)
  set_target_properties(chaku_text chaku_quantize PROPERTIES POSITION_INDEPENDENT_CODE ON)
endif()

# Imported targets, so that a project which links them can export its own.
if(TARGET chaku::text AND NOT TARGET chaku::compiled)
  add_library(chaku::compiled INTERFACE IMPORTED)
  target_link_libraries(chaku::compiled INTERFACE chaku_text)
  add_library(chaku::quantize INTERFACE IMPORTED)
  target_link_libraries(chaku::quantize INTERFACE chaku_quantize)
endif()
