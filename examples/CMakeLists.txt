# Each folder here is one program of that name, made of the folder's sources and linked to the shared library
# alone, as a user's would be. A folder that needs more has a CMakeLists.txt of its own.
file(GLOB entries CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(name IN LISTS entries)
  file(GLOB rules CONFIGURE_DEPENDS ${name}/CMakeLists.txt)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c ${name}/*.cpp)
  if(rules)
    add_subdirectory(${name})
  elseif(sources)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE meshten::meshten m)
  endif()
endforeach()
