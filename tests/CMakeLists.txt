pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

if(MESHTEN_HAS_CUDA AND MESHTEN_HAS_NCCL)
  add_subdirectory(double)
endif()
