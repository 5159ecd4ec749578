# A C++ project that fetches meshten from the git URL in MESHTEN_URL, and builds MAIN. It fails to configure if
# meshten changes its settings.
cmake_minimum_required(VERSION 3.20)
project(parent VERSION 1 LANGUAGES CXX)
enable_testing()
add_compile_options(-ffast-math)

function(list_settings result)
  foreach(name BUILD_TYPE C_STANDARD CXX_STANDARD CXX_EXTENSIONS CXX_FLAGS EXE_LINKER_FLAGS POSITION_INDEPENDENT_CODE
               RUNTIME_OUTPUT_DIRECTORY LIBRARY_OUTPUT_DIRECTORY INSTALL_LIBDIR INSTALL_PREFIX)
    list(APPEND settings "${name}=${CMAKE_${name}}")
  endforeach()
  # What the parent's own search for MPI would read from the cache.
  list(APPEND settings "MPI=${MPI_CXX_SKIP_MPICXX}${MPI_CXX_COMPILE_DEFINITIONS}")
  set(${result} "${settings}" PARENT_SCOPE)
endfunction()

list_settings(before)
include(FetchContent)
FetchContent_Declare(meshten GIT_REPOSITORY ${MESHTEN_URL} GIT_TAG main)
FetchContent_MakeAvailable(meshten)
list_settings(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "meshten changed the parent's settings from\n${before}\nto\n${after}")
endif()

add_executable(app ${MAIN})
target_compile_features(app PRIVATE cxx_std_17)
target_link_libraries(app PRIVATE meshten::meshten)
