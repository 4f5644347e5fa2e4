find_package(benchmark REQUIRED)
find_package(CLI11 2.1 REQUIRED)

add_executable(chaku_bench main.cpp caches.cpp ceilings.cpp constraints.cpp drafts.cpp fixtures.cpp kinds.cpp layers.cpp
  models.cpp mtp.cpp products.cpp sampling.cpp scaling.cpp templates.cpp turns.cpp)
set_target_properties(chaku_bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(chaku_bench PRIVATE chaku::compiled benchmark::benchmark CLI11::CLI11)

add_executable(chaku_divergence divergence.cpp)
target_link_libraries(chaku_divergence PRIVATE chaku::compiled CLI11::CLI11)
