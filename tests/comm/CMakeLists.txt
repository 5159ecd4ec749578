meshten_test_program(test_agree test_agree.c)
meshten_test(comm.agree COMMAND test_agree RANKS 0 3 5)
