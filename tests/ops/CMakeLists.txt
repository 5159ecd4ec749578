# The ops, through the public API. CUDA runs take fewer cases, since each new kernel is compiled.
add_library(ops_harness OBJECT harness.c)
target_link_libraries(ops_harness PRIVATE meshten_dependencies PkgConfig::CMOCKA)
target_include_directories(ops_harness PRIVATE ${PROJECT_SOURCE_DIR}/tests)

foreach(name IN ITEMS reductions shapes growable print)
  meshten_test_program(test_ops_${name} test_${name}.c $<TARGET_OBJECTS:ops_harness>)
  meshten_test(ops.${name} COMMAND test_ops_${name} RANKS 1 3 4 CUDA_RANKS 3)
endforeach()
