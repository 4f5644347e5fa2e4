find_package(benchmark REQUIRED)
find_package(CLI11 2.1 REQUIRED)

add_executable(chaku_bench main.cpp layers.cpp memory.cpp models.cpp)
target_link_libraries(chaku_bench PRIVATE chaku_core benchmark::benchmark CLI11::CLI11)
