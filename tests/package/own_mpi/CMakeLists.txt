# A project with C alone, which owns MPI.
cmake_minimum_required(VERSION 3.20)
project(own_mpi C)
find_package(meshten 0.1 REQUIRED)
find_package(MPI REQUIRED)
add_executable(own_mpi main.c)
target_link_libraries(own_mpi PRIVATE meshten::meshten MPI::MPI_C)
