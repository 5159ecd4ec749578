# Where library.c looks for what the dynamic loader does not find.
if(MESHTEN_HAS_CUDA)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/library.c PROPERTIES
    COMPILE_DEFINITIONS MESHTEN_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
endif()
