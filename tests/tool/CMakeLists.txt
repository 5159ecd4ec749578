# The `meshten` command as a user meets it, and the scripts round the build.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(places ${PROJECT_SOURCE_DIR} $<TARGET_FILE:meshten_tool>)
meshten_test(tool_usage COMMAND sh ${here}/test_usage.sh ${places})
meshten_test(tool_plan COMMAND sh ${here}/test_plan.sh ${places})
meshten_test(tool_run COMMAND sh ${here}/test_run.sh ${places} RANKS 0 CUDA_RANKS 0)
meshten_test(tool_info COMMAND sh ${here}/test_info.sh ${places} CUDA_RANKS 0 DOUBLE_ONLY)
meshten_test(install_dependencies COMMAND sh ${here}/test_install.sh ${PROJECT_SOURCE_DIR})

meshten_test_program(leaky leaky.c)
if(MESHTEN_SANITIZE)
  meshten_test(leak_check COMMAND sh ${here}/test_leak_check.sh ${PROJECT_SOURCE_DIR} $<TARGET_FILE:leaky>)
endif()
