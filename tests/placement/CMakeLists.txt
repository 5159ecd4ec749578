add_library(layout_fixture STATIC fixture.c)
target_link_libraries(layout_fixture PUBLIC meshten_internal PkgConfig::CMOCKA)
target_include_directories(layout_fixture PUBLIC ${PROJECT_SOURCE_DIR}/tests)

foreach(topic layout notation spec draw)
  meshten_test_program(test_${topic} test_${topic}.c)
  target_link_libraries(test_${topic} PRIVATE layout_fixture)
  meshten_test(placement.${topic} COMMAND test_${topic})
endforeach()
