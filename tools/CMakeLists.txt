# The `meshten` command. It replays ops and plans with no ranks, so it needs what the shared library hides.
add_executable(meshten_tool main.c bench.c bench_ops.c bench_training.c command.c info.c inspect.c merge.c
               plan.c progress.c run.c)
target_link_libraries(meshten_tool PRIVATE meshten_internal)
set_target_properties(meshten_tool PROPERTIES OUTPUT_NAME meshten)
