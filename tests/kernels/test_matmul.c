/* Matrix products. The factors are small whole numbers, so f32 gives the exact sum in any order, and a 16-bit
 * total or a second rounding would show. */
#include "kernels/rig.h"

static mten_shape with_matrix(mten_shape batch, int64_t rows, int64_t columns) {
    batch.length[batch.ndim++] = rows;
    batch.length[batch.ndim++] = columns;
    return batch;
}

/* By rows or by columns, with gaps or not, and with some batch dims broadcast. A dim of length 1 may have any
 * stride. */
static struct array random_factor(uint64_t *random, mten_dtype dtype, mten_shape shape, bool shared) {
    int64_t strides[MTEN_MAX_DIMS] = {0};
    int inner = shape.ndim - random_between(random, 1, 2), outer = 2 * shape.ndim - 3 - inner;
    int gap = random_between(random, 0, 2) ? 0 : random_between(random, 1, 3);
    strides[inner] = 1;
    strides[outer] = max_i64(shape.length[inner], 1) + gap;
    int64_t next = strides[outer] * shape.length[outer];
    for (int dim = shape.ndim - 3; dim >= 0 && !shared; dim--) {
        if (random_between(random, 0, 4) == 0) continue;
        strides[dim] = next;
        next = next * shape.length[dim] + gap;
    }
    for (int dim = 0; dim < shape.ndim; dim++)
        if (shape.length[dim] == 1 && random_between(random, 0, 1))
            strides[dim] = random_between(random, 0, 50);
    struct array factor = array_create(dtype, shape, strides, random_between(random, 0, 3));
    array_randomize(&factor, random, 15);
    return factor;
}

static int *whole_numbers(const struct array *array) {
    int *numbers = calloc((size_t)shape_elements(&array->shape) + 1, sizeof *numbers);
    require(numbers);
    for (int64_t at = 0; at < shape_elements(&array->shape); at++)
        numbers[at] = (int)array_get(array, at);
    return numbers;
}

static void check_result(const struct matmul_call *call, const struct array *a, const struct array *b,
                         const struct array *bias, const struct array *c) {
    int *left = whole_numbers(a), *right = whole_numbers(b);
    for (int64_t at = 0; at < shape_elements(&c->shape); at++) {
        int64_t row = at / call->n, column = at % call->n, matrix = row / call->m;
        int sum = call->bias ? (int)array_get(bias, column) : 0;
        for (int64_t step = 0; step < call->k; step++)
            sum += left[row * call->k + step] * right[(matrix * call->k + step) * call->n + column];
        if (sum != 0 || array_get(c, at) != 0) array_expect(c, at, reference_cast(c->dtype, sum));
    }
    free(left);
    free(right);
}

/* `kind` chooses the dtypes, and whether there is a bias. */
static void check_product(uint64_t *random, int kind, mten_shape batch, int64_t m, int64_t n, int64_t k) {
    static const mten_dtype dtypes[][2] = {{MTEN_F64, MTEN_F64},   {MTEN_F32, MTEN_F32},
                                           {MTEN_BF16, MTEN_BF16}, {MTEN_F16, MTEN_F16},
                                           {MTEN_BF16, MTEN_F32},  {MTEN_F16, MTEN_F32}};
    mten_dtype dtype = dtypes[kind % 6][0], result_dtype = dtypes[kind % 6][1];
    struct array a = random_factor(random, dtype, with_matrix(batch, m, k), false);
    struct array b = random_factor(random, dtype, with_matrix(batch, k, n), random_between(random, 0, 1));
    struct array c = array_create(result_dtype, with_matrix(batch, m, n), NULL, random_between(random, 0, 3));
    require(matmul_takes(m, k, a.view.strides[batch.ndim], a.view.strides[batch.ndim + 1]));
    require(matmul_takes(k, n, b.view.strides[batch.ndim], b.view.strides[batch.ndim + 1]));
    struct array bias = array_create(result_dtype, MTEN_SHAPE(n), NULL, random_between(random, 0, 3));
    array_randomize(&bias, random, 15);
    struct matmul_call call = {dtype, result_dtype, batch,  m,      n,
                               k,     a.view,       b.view, c.view, kind / 6 % 2 ? bias.view.data : NULL};
    struct array workspace =
        array_create(MTEN_U8, MTEN_SHAPE(rig.ops->matmul_workspace(rig.kernels, &call)), NULL, 0);
    rig_check(rig.ops->matmul(rig.kernels, &call, workspace.view.data, &rig.error));
    array_download(&c);
    array_download(&workspace);
    check_result(&call, &a, &b, &bias, &c);
    arrays_destroy((struct array[]){a, b, c, bias, workspace}, 5);
}

static int64_t random_length(uint64_t *random) {
    int choice = random_between(random, 0, 19);
    return choice == 0 ? 0 : choice < 6 ? 1 : random_between(random, 2, 24);
}

static void random_products(void **state) {
    (void)state;
    uint64_t random = 14;
    for (int round = 0; round < 600; round++) {
        mten_shape batch = {.ndim = random_between(&random, 0, 3)};
        for (int dim = 0; dim < batch.ndim; dim++)
            batch.length[dim] = random_between(&random, round % 20 ? 1 : 0, 3);
        int64_t m = random_length(&random), n = random_length(&random), k = random_length(&random);
        check_product(&random, round, batch, m, n, k);
    }
}

static void products_longer_than_a_panel(void **state) {
    (void)state;
    uint64_t random = 15;
    static const int64_t sizes[][3] = {{1025, 3, 5}, {2, 1025, 9}, {33, 32, 1025}, {1, 5, 2100}, {3, 1, 129}};
    for (int round = 0; round < 12 * COUNT_OF(sizes); round++)
        check_product(&random, round, MTEN_SHAPE_0D, sizes[round / 12][0], sizes[round / 12][1],
                      sizes[round / 12][2]);
}

/* One shape many times, so that a kept plan meets other biases at other alignments. */
static void a_shape_is_repeated_with_other_biases(void **state) {
    (void)state;
    uint64_t random = 16;
    for (int round = 0; round < 120; round++)
        check_product(&random, round % 3 ? 7 : 1, MTEN_SHAPE_0D, 1, 4, 1);
}

static void the_workspace_is_bounded(void **state) {
    (void)state;
    const int64_t side = 1 << 20;
    struct view dense = {.strides = {side, 1}};
    struct matmul_call call = {MTEN_BF16, MTEN_BF16, MTEN_SHAPE_0D, side,  side,
                               side,      dense,     dense,         dense, NULL};
    assert_in_range(rig.ops->matmul_workspace(rig.kernels, &call), 0, 64 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_products),
        cmocka_unit_test(products_longer_than_a_panel),
        cmocka_unit_test(a_shape_is_repeated_with_other_biases),
        cmocka_unit_test(the_workspace_is_bounded),
    };
    return rig_run(tests, COUNT_OF(tests));
}
