# Language levels, warnings, sanitizers and output folders, for every target of the project.
if(MESHTEN_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(MESHTEN_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
if(MESHTEN_TOP_LEVEL OR MESHTEN_TESTS)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
# A contracted a * b + c rounds differently in a loop's body and its tail, which would let the place where a
# shard ends change a value.
set(flags -Wall -Wextra -Wconversion -ffp-contract=off)
if(NOT MESHTEN_TOP_LEVEL)
  # A parent's flags are inherited, and its -ffast-math would lose NaN.
  list(APPEND flags -fno-fast-math)
endif()
if(MESHTEN_WERROR)
  list(APPEND flags -Werror)
endif()
if(MESHTEN_SANITIZE)
  list(APPEND flags -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
       -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
