# cmake -B build -DCMAKE_PREFIX_PATH=TALLOWS_PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(Embed C)

find_package(Tallow 0.1 REQUIRED)
add_executable(embed embed.c)
target_link_libraries(embed PRIVATE Tallow::Compiler)
