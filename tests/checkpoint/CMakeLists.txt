add_library(checkpoint_rig OBJECT rig.c)
target_link_libraries(checkpoint_rig PUBLIC meshten_internal PkgConfig::CMOCKA)
target_include_directories(checkpoint_rig PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(checkpoint_rig INTERFACE DATA_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/data")

meshten_test_program(test_checkpoint_reshard test_reshard.c ../placement/fixture.c)
target_link_libraries(test_checkpoint_reshard PRIVATE checkpoint_rig)
meshten_test(checkpoint_reshard COMMAND test_checkpoint_reshard RANKS 1 3 4 CUDA_RANKS 3)
