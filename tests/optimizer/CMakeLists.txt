# The optimizers, through the public API.
meshten_test_program(test_optimizer test_optimizer.c $<TARGET_OBJECTS:test_harness>)
meshten_test(optimizer COMMAND test_optimizer RANKS 1 3 4 CUDA_RANKS 3)
