/* Four ranks, two to a host, as `run` starts them. A rank that passes appends a line to the file argv[1]. */
#include "support/harness.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static char last_words[1024];

static void the_mesh_knows_the_machines(void **state) {
    (void)state;
    char host[64];
    require(ranks == 4 && gethostname(host, sizeof host) == 0);
    assert_string_equal(host, rank < 2 ? "host-a" : "host-b");
    for (int a = 0; a < ranks; a++)
        for (int b = 0; b < ranks; b++)
            assert_int_equal(mten_mesh_machine(line, a) == mten_mesh_machine(line, b), a / 2 == b / 2);
}

static void any_layout_reaches_any_other(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 20; round++) {
        struct array array = array_counting(random_shape(&seed, 1, 3), 1);
        mten_tensor *from = random_tensor(&seed, random_mesh(&seed), MTEN_F32, &array);
        mten_tensor *like = random_tensor(&seed, random_mesh(&seed), MTEN_F32, &array);
        expect_array(mten_redistribute(from, mten_tensor_mesh(like), mten_tensor_placements(like)), MTEN_F32,
                     &array);
    }
}

/* Megabytes, so that TCP carries them in many pieces. Row i of the product is all i * SIDE. */
static void a_large_product_is_exact(void **state) {
    (void)state;
    enum { ROWS = 2001, SIDE = 256 };
    mten_mesh *grid = mten_mesh_parse(context, "hosts=2,cores=2");
    mten_tensor *index = mten_arange(grid, MTEN_F32, placed("R,R"), mten_int(0), mten_int(ROWS), mten_int(1));
    mten_tensor *column = mten_reshape(index, MTEN_SHAPE(ROWS, 1));
    mten_tensor *a =
        mten_redistribute(mten_expand(column, MTEN_SHAPE(ROWS, SIDE)), grid, placed("S(1),S(0)"));
    mten_tensor *b = mten_full(grid, MTEN_F32, MTEN_SHAPE(SIDE, SIDE), placed("S(0),R"), mten_int(1));
    static float product[ROWS][SIDE];
    expect_ok(mten_tensor_read(mten_matmul_as(a, b, placed("S(0),S(1)")), product, sizeof product));
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < SIDE; j++)
            if (product[i][j] != (float)(i * SIDE)) fail_msg("element %d,%d is %g", i, j, product[i][j]);
}

/* The cable exists only in the namespaces that `run` has made. */
static void cut_the_cable(void) {
    char *const words[] = {"ip", "link", "set", "cable", "down", NULL};
    pid_t child;
    int status = -1;
    require(posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0);
    require(waitpid(child, &status, 0) == child && status == 0);
}

/* Rank 0 cuts while the others may still be anywhere in the loop, as a real cut would. */
static void a_cut_link_is_a_time_out(void **state) {
    (void)state;
    expect_ok(mten_sync(context));
    mten_context *hasty =
        mten_context_create(&(mten_context_options){sizeof(mten_context_options), .timeout_seconds = 3});
    mten_mesh *mesh = mten_mesh_parse(hasty, "4");
    mten_tensor *x = mten_full(mesh, MTEN_F32, MTEN_SHAPE(8), placed("S(0)"), mten_int(1));
    require(x);
    int round = 0;
    for (mten_scalar sum; mten_tensor_item(mten_sum(x, MTEN_ALL_DIMS, false), &sum) == MTEN_OK; round++) {
        require(sum.f == 8 && round < 100);
        if (rank == 0 && round == 2) cut_the_cable();
    }
    assert_true(round >= 2);
    snprintf(last_words, sizeof last_words, "%s", mten_last_error(hasty));
    /* Of two neighbours, one may hear of the other's time-out just before its own. */
    assert_true(mten_last_status(hasty) == MTEN_ERROR_TIMEOUT || mten_last_status(hasty) == MTEN_ERROR_COMM);
    assert_contains(last_words, "timed out after 3 s");
    assert_contains(last_words, "waiting for rank");
    mten_context_destroy(hasty);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(the_mesh_knows_the_machines), SCOPED_TEST(any_layout_reaches_any_other),
        SCOPED_TEST(a_large_product_is_exact), SCOPED_TEST(a_cut_link_is_a_time_out)};
    FILE *verdicts = argc == 2 ? fopen(argv[1], "a") : NULL;
    if (!verdicts) return 2;
    int failed = cmocka_run_group_tests(tests, harness_start, NULL);
    fprintf(verdicts, "%s: %s\n", failed ? "failed" : "passed", last_words);
    fclose(verdicts);
    /* If a rank ended, mpirun would kill its neighbour. */
    pause();
    return failed;
}
