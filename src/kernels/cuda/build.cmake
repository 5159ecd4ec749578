# Embeds the kernels' sources as text, which NVRTC compiles at run time.
if(MESHTEN_HAS_CUDA)
  file(GLOB embedded CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
  list(APPEND embedded ${CMAKE_CURRENT_LIST_DIR}/arguments.h ${PROJECT_SOURCE_DIR}/src/kernels/scalar.h
       ${PROJECT_SOURCE_DIR}/src/kernels/fused.h)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  add_custom_command(OUTPUT ${generated}/embedded_kernels.h
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${generated}/embedded_kernels.h "-DFILES=${embedded}"
            -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
    DEPENDS ${embedded} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
    COMMENT "Embedding the CUDA kernels" VERBATIM)
  target_sources(meshten_objects PRIVATE ${generated}/embedded_kernels.h)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/source.c PROPERTIES INCLUDE_DIRECTORIES ${generated})
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/compiler.c PROPERTIES
    COMPILE_DEFINITIONS MESHTEN_CUDA_MAJOR=${CUDAToolkit_VERSION_MAJOR})
endif()
