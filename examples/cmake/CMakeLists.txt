# A C++ and a Fortran program that use a library of operators. In this directory:
#
#     python ../demo_operator.py faces.mtx
#     autoptx tune operators.toml
#     autoptx emit operators.toml --format library --name ops -o ops --fallback sm_80
#     cmake -B build && cmake --build build
#     build/solver_cpp && build/solver_fortran
#
# Without `tune`, they run on untuned kernels.
cmake_minimum_required(VERSION 3.16)
project(solver LANGUAGES CXX)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

add_subdirectory(ops)

# Only for these programs' own memory and context. The library needs no CUDA to build.
find_library(CUDA_DRIVER NAMES libcuda.so.1 cuda HINTS ENV LD_LIBRARY_PATH)

add_executable(solver_cpp solver.cpp)
target_link_libraries(solver_cpp PRIVATE ops "${CUDA_DRIVER}")

if(CMAKE_Fortran_COMPILER)
  add_executable(solver_fortran solver.f90)
  target_link_libraries(solver_fortran PRIVATE ops "${CUDA_DRIVER}")
endif()
