<% dollar = "$" %>\
# ${banner}
#
# After add_subdirectory() of this directory, link to the target ${name}.
cmake_minimum_required(VERSION 3.16)
project(${name} LANGUAGES C)

find_package(Threads REQUIRED)

add_library(${name} ${name}.c)
target_include_directories(${name} PUBLIC "${dollar}{CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(${name} PRIVATE Threads::Threads ${dollar}{CMAKE_DL_LIBS})
set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The module is built if the enclosing project has enabled Fortran by now.
if(CMAKE_Fortran_COMPILER_LOADED)
  target_sources(${name} PRIVATE ${name}.f90)
  set_target_properties(${name} PROPERTIES Fortran_MODULE_DIRECTORY "${dollar}{CMAKE_CURRENT_BINARY_DIR}")
  target_include_directories(${name} PUBLIC "${dollar}{CMAKE_CURRENT_BINARY_DIR}")
endif()
