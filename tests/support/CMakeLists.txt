# The context and comparisons that the tests of the public API share.
add_library(test_harness OBJECT harness.c)
target_link_libraries(test_harness PRIVATE meshten_dependencies PkgConfig::CMOCKA)
target_include_directories(test_harness PRIVATE ${PROJECT_SOURCE_DIR}/tests)
