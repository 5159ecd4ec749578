# Buffers and paging. What links the rig runs on the CPU and on the double.
add_library(offload_rig STATIC rig.c program.c)
target_link_libraries(offload_rig PUBLIC meshten_internal PkgConfig::CMOCKA)
target_include_directories(offload_rig PUBLIC ${PROJECT_SOURCE_DIR}/tests)
if(TARGET cuda_double_control)
  target_link_libraries(offload_rig PUBLIC cuda_double_control)
  target_compile_definitions(offload_rig PUBLIC HAS_DOUBLE)
endif()

meshten_test_program(test_offload_planner test_planner.c)
meshten_test(offload.planner COMMAND test_offload_planner)

foreach(topic buffers shadows paging spill random policy)
  meshten_test_program(test_offload_${topic} test_${topic}.c)
  target_link_libraries(test_offload_${topic} PRIVATE offload_rig)
  meshten_test(offload.${topic} COMMAND test_offload_${topic} RANKS 0 CUDA_RANKS 0)
endforeach()
