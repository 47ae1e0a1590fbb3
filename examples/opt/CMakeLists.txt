# cmake -B build -DCMAKE_PREFIX_PATH=TALLOWS_PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(OutsideOpt C)

find_package(Tallow 0.1 REQUIRED COMPONENTS MLIR)
add_executable(outside-opt opt.c)
target_link_libraries(outside-opt PRIVATE Tallow::Compiler Tallow::MLIR)
