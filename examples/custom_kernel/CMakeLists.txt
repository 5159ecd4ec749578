# Two programs that differ only in how kernel.cu is launched. With no CUDA toolkit there is just the first, with
# the CPU kernel alone.
add_executable(custom_kernel main.c rms_norm.c)
target_link_libraries(custom_kernel PRIVATE meshten::meshten m)
if(NOT MESHTEN_HAS_CUDA)
  return()
endif()

# custom_kernel carries the kernel's text, for NVRTC.
file(READ kernel.cu text HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," text ${text})
file(CONFIGURE OUTPUT kernel_text.inc CONTENT "@text@0\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernel.cu)
target_sources(custom_kernel PRIVATE launch_nvrtc.c)
target_include_directories(custom_kernel PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(custom_kernel PRIVATE WITH_CUDA
                           NVRTC_LIBRARY="libnvrtc.so.${CUDAToolkit_VERSION_MAJOR}")
target_link_libraries(custom_kernel PRIVATE meshten_cuda_headers ${CMAKE_DL_LIBS})
set_target_properties(custom_kernel PROPERTIES BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})

# custom_kernel_nvcc has it compiled. In a project with CUDA among its languages, list the .cu file as a source.
if(CUDAToolkit_NVCC_EXECUTABLE AND TARGET CUDA::cudart_static)
  add_custom_command(OUTPUT launch_nvcc.o
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++17 -O2 -arch=sm_75 -Xcompiler=-fPIC,-fno-exceptions
            -I${PROJECT_SOURCE_DIR}/include -c ${CMAKE_CURRENT_SOURCE_DIR}/launch_nvcc.cu -o launch_nvcc.o
            -MD -MF launch_nvcc.d -MT ${CMAKE_CURRENT_BINARY_DIR}/launch_nvcc.o
    DEPENDS launch_nvcc.cu DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/launch_nvcc.d VERBATIM)
  add_executable(custom_kernel_nvcc main.c rms_norm.c ${CMAKE_CURRENT_BINARY_DIR}/launch_nvcc.o)
  target_compile_definitions(custom_kernel_nvcc PRIVATE WITH_CUDA)
  target_link_libraries(custom_kernel_nvcc PRIVATE meshten::meshten CUDA::cudart_static m)
  set_target_properties(custom_kernel_nvcc PROPERTIES LINKER_LANGUAGE CXX)
endif()
