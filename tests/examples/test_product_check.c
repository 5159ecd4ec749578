/* The check of the sharded_matmul example passes right products and fails wrong ones. */
#include "support/test.h"

#include "sharded_matmul/check.h"

#include <math.h>

static mten_context *context;
static mten_mesh *mesh;

static mten_tensor *matrix(mten_dtype dtype, int64_t rows, int64_t columns, uint64_t seed) {
    return mten_randn(mesh, dtype, MTEN_SHAPE(rows, columns), MTEN_PLACE(mten_shard(0)), seed);
}

static struct verdict judge(mten_tensor *a, mten_tensor *b, mten_tensor *c) {
    struct verdict verdict = {0};
    const char *failure = check_product(context, a, b, c, &verdict);
    if (failure) fail_msg("%s", failure);
    return verdict;
}

/* A copy of the matrix with `change` added to its last element. */
static mten_tensor *nudged(mten_tensor *x, double change) {
    mten_shape shape = mten_tensor_shape(x);
    size_t count = (size_t)(shape.length[0] * shape.length[1]);
    double *changes = calloc(count, sizeof *changes);
    require(changes);
    changes[count - 1] = change;
    mten_tensor *added = mten_from_whole(mesh, MTEN_F64, shape, MTEN_PLACE(mten_shard(0)), changes);
    free(changes);
    return mten_cast(mten_add(x, added), mten_tensor_dtype(x));
}

static void one_wrong_element_fails(void **state) {
    (void)state;
    /* An element of the product is about 6. */
    const struct {
        mten_dtype dtype;
        double change;
    } cases[] = {{MTEN_F64, 1e-9}, {MTEN_F32, 0.02}, {MTEN_F16, 0.5}, {MTEN_BF16, 3}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        mten_tensor *a = matrix(cases[i].dtype, 10, 40, 1), *b = matrix(cases[i].dtype, 40, 20, 2);
        mten_tensor *c = mten_matmul(a, b);
        assert_true(judge(a, b, c).passed);
        assert_false(judge(a, b, nudged(c, cases[i].change)).passed);
        assert_false(judge(a, b, nudged(c, NAN)).passed);
    }
}

static void the_last_block_is_checked(void **state) {
    (void)state;
    mten_tensor *a = matrix(MTEN_F32, 1030, 2, 1), *b = matrix(MTEN_F32, 2, 1024, 2), *c = mten_matmul(a, b);
    assert_true(judge(a, b, c).passed);
    assert_false(judge(a, b, nudged(c, 1)).passed);
}

static void the_scale_does_not_matter(void **state) {
    (void)state;
    for (int exponent = -200; exponent <= 200; exponent += 400) {
        mten_tensor *a = mten_mul_scalar(matrix(MTEN_F64, 4, 5, 1), mten_float(pow(10, exponent)));
        mten_tensor *b = matrix(MTEN_F64, 5, 6, 2), *c = mten_matmul(a, b);
        assert_true(judge(a, b, c).passed);
        assert_false(judge(a, b, mten_neg(c)).passed);
    }
}

static void rows_with_nan_are_counted(void **state) {
    (void)state;
    mten_tensor *a = nudged(matrix(MTEN_F32, 4, 5, 1), NAN), *b = matrix(MTEN_F32, 5, 6, 2);
    struct verdict verdict = judge(a, b, mten_matmul(a, b));
    assert_true(verdict.passed);
    assert_int_equal(verdict.unjudged_rows, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_wrong_element_fails), cmocka_unit_test(the_last_block_is_checked),
        cmocka_unit_test(the_scale_does_not_matter), cmocka_unit_test(rows_with_nan_are_counted)};
    context = mten_context_create(NULL);
    mesh = mten_mesh_parse(context, "-1");
    int failed = mesh ? cmocka_run_group_tests(tests, NULL, NULL) : 1;
    mten_context_destroy(context);
    return failed;
}
