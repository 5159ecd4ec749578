# A job across two hosts. It needs root, so `make test-hosts` runs it and ctest does not.
meshten_test_program(test_hosts test_hosts.c $<TARGET_OBJECTS:test_harness>)
