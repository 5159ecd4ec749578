/* mten_tensor_print. */
#include "support/harness.h"

#include <math.h>

static void expect_printed(mten_tensor *tensor, const char *want) {
    char *text = NULL;
    size_t bytes;
    FILE *file = open_memstream(&text, &bytes);
    require(file);
    expect_ok(mten_tensor_print(tensor, file));
    fclose(file);
    assert_string_equal(text, rank == 0 ? want : "");
    free(text);
}

static mten_tensor *labels(mten_shape shape, const char *placements) {
    struct array array = array_counting(shape, 0);
    return tensor_of(line, MTEN_I32, placed(placements), &array);
}

static void small_tensors_are_shown_whole(void **state) {
    (void)state;
    expect_printed(labels(MTEN_SHAPE_0D, "P(sum)"), "i32[]\n0\n");
    expect_printed(labels(MTEN_SHAPE(2, 0), "S(0)"), "i32[2,0]\n[]\n");
    expect_printed(VECTOR_OF(MTEN_BOOL, 1, 0), "bool[2]\n[ true, false]\n");
    expect_printed(VECTOR(0.1, -NAN, -INFINITY, 1e20), "f32[4]\n[  0.1,   nan,  -inf, 1e+20]\n");
    expect_printed(VECTOR_OF(MTEN_F16, 0.1), "f16[1]\n[0.09998]\n");
    expect_printed(labels(MTEN_SHAPE(2, 2, 3), "S(2)"), "i32[2,2,3]\n"
                                                        "[[[ 0,  1,  2],\n"
                                                        "  [ 3,  4,  5]],\n"
                                                        "\n"
                                                        " [[ 6,  7,  8],\n"
                                                        "  [ 9, 10, 11]]]\n");
    expect_printed(labels(MTEN_SHAPE(21), "S(0)"),
                   "i32[21]\n"
                   "[ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17, 18,\n"
                   " 19, 20]\n");
}

static void only_the_edges_of_a_large_tensor_are_fetched(void **state) {
    (void)state;
    mten_tensor *x = labels(MTEN_SHAPE(20, 100), "S(1)");
    mten_context_set_strict(context, true);
    take_received();
    expect_printed(x, "i32[20,100]\n"
                      "[[   0,    1,    2, ...,   97,   98,   99],\n"
                      " [ 100,  101,  102, ...,  197,  198,  199],\n"
                      " [ 200,  201,  202, ...,  297,  298,  299],\n"
                      " ...,\n"
                      " [1700, 1701, 1702, ..., 1797, 1798, 1799],\n"
                      " [1800, 1801, 1802, ..., 1897, 1898, 1899],\n"
                      " [1900, 1901, 1902, ..., 1997, 1998, 1999]]\n");
    assert_in_range(take_received(), 0, 36 * sizeof(int32_t));
    expect_printed(labels(MTEN_SHAPE(2, 600), "P(sum)"), "i32[2,600]\n"
                                                         "[[   0,    1,    2, ...,  597,  598,  599],\n"
                                                         " [ 600,  601,  602, ..., 1197, 1198, 1199]]\n");
}

static void a_failure_to_write_reaches_every_rank(void **state) {
    (void)state;
    mten_tensor *x = VECTOR(1, 2);
    expect_refusal(mten_tensor_print(x, NULL), "the file is NULL");
    char room[4];
    FILE *file = fmemopen(room, sizeof room, "r");
    require(file);
    assert_int_equal(mten_tensor_print(x, file), MTEN_ERROR_IO);
    assert_int_not_equal(mten_tensor_print(NULL, file), MTEN_OK);
    fclose(file);
    assert_contains(mten_last_error(context), "cannot write");
    EXPECT_ELEMENTS(x, 1, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED_TEST(small_tensors_are_shown_whole),
                                       SCOPED_TEST(only_the_edges_of_a_large_tensor_are_fetched),
                                       SCOPED_TEST(a_failure_to_write_reaches_every_rank)};
    return cmocka_run_group_tests(tests, harness_start, harness_stop);
}
