# The public layer. One program holds all that runs on any device, so that a rank count costs one start.
meshten_test_program(test_tensor main.c suites.c contexts.c counters.c creation.c custom.c custom_errors.c
                     elementwise.c landing.c layouts.c matmul.c memory.c meshes.c ownership.c redistribute.c
                     $<TARGET_OBJECTS:test_harness>)
meshten_test(tensor.api COMMAND test_tensor RANKS 0 3 4 CUDA_RANKS 3)

meshten_test_program(test_tensor_solver test_solver.c)
meshten_test(tensor.solver COMMAND test_tensor_solver)

# A program with CUDA and NCCL calls of its own.
if(TARGET cuda_double)
  meshten_test_program(test_tensor_cuda test_cuda.c suites.c $<TARGET_OBJECTS:test_harness>)
  target_link_libraries(test_tensor_cuda PRIVATE cuda_double_control cuda_double_cuda cuda_double_nccl)
  meshten_test(tensor.interop COMMAND test_tensor_cuda CUDA_RANKS 3 DOUBLE_ONLY)
endif()

meshten_test(tensor.manual COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/test_manual.sh ${PROJECT_SOURCE_DIR})
