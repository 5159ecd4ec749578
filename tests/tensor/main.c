/* Runs the suites of the public layer in one context. An argument picks tests by a pattern, such as 'wrap*'.
 */
#include "tensor/suites.h"

#include <mpi.h>

int main(int argc, char **argv) {
    int (*const suites[])(void) = {test_meshes,       test_memory,  test_ownership, test_creation,
                                   test_elementwise,  test_matmul,  test_layouts,   test_counters,
                                   test_redistribute, test_landing, test_contexts,  test_custom_errors,
                                   test_custom};
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    if (harness_start(NULL) != 0) return EXIT_FAILURE;
    int failures = 0;
    for (int i = 0; i < COUNT_OF(suites); i++)
        failures += suites[i]();
    harness_stop(NULL);
    MPI_Barrier(
        MPI_COMM_WORLD); /* a rank that saw a context poisoned gives the others only a moment to exit */
    return failures;
}
