# A C++ program that runs a fused function. In this directory:
#
#     python step.py
#     autoptx tune step.npz --n 1e4
#     autoptx emit step.npz --n 1e4 --format library --name ops -o ops --fallback sm_80
#     cmake -B build && cmake --build build
#     build/solver
#
# Without `tune`, it runs on an untuned kernel.
cmake_minimum_required(VERSION 3.16)
project(solver LANGUAGES CXX)

add_subdirectory(ops)

# Only for the program's own memory and context. The library needs no CUDA to build.
find_library(CUDA_DRIVER NAMES libcuda.so.1 cuda HINTS ENV LD_LIBRARY_PATH)

add_executable(solver solver.cpp)
target_link_libraries(solver PRIVATE ops "${CUDA_DRIVER}")
