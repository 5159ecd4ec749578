/* The workloads that are one op or one expression. An element of an input is a hash of its index, so a rank
 * can work out on the host, with no help from the library, what its part of the result must be. */
#include "bench.h"

#include <math.h>
#include <stdlib.h>

enum { BIG = 4096, SQUARE = 2048, SMALL_LIMIT = 32 };

enum cut { WHOLE, ROWS, COLUMNS, TERMS };

struct problem {
    int64_t rows, columns; /* of every matrix */
    int input_count;
    enum cut inputs[3], result;
    bool lazy;
    /* An element of the result. `scale` is what its rounding errors are relative to. */
    double (*expect)(const struct trial *trial, int64_t row, int64_t column, double *scale);
    int64_t sparseness; /* one element in this many is checked */
};

static mten_placements placed(enum cut cut) {
    return MTEN_PLACE(cut == WHOLE   ? mten_replicate()
                      : cut == TERMS ? mten_partial(MTEN_SUM)
                                     : mten_shard(cut == COLUMNS));
}

/* Small lengths stay even or odd. */
static int64_t scaled(const struct trial *trial, int64_t length) {
    return trial->small && length > SMALL_LIMIT ? SMALL_LIMIT + length % SMALL_LIMIT : length;
}

/* Uniform on [-1, 1). A term of a Partial input takes its rank as `input`. */
static double element(int input, int64_t row, int64_t column) {
    uint64_t bits = ((uint64_t)input << 48 ^ (uint64_t)row << 24 ^ (uint64_t)column) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U;
    return (double)(int64_t)(bits >> 40) * 0x1p-23 - 1;
}

static float *allocate_box(const mten_box *box, int64_t *bytes) {
    *bytes = box->shape.length[0] * box->shape.length[1] * (int64_t)sizeof(float);
    return malloc((size_t)*bytes + 1);
}

static mten_tensor *make_input(const struct trial *trial, int input) {
    const struct problem *problem = trial->detail;
    mten_shape shape = MTEN_SHAPE(scaled(trial, problem->rows), scaled(trial, problem->columns));
    mten_placements placements = placed(problem->inputs[input]);
    int rank = mten_context_rank(trial->context), source = problem->inputs[input] == TERMS ? rank : input;
    mten_box box;
    int64_t bytes;
    if (mten_mesh_box(trial->mesh, shape, placements, rank, &box) != MTEN_OK) return NULL;
    float *values = allocate_box(&box, &bytes), *next = values;
    if (!values) return NULL;
    for (int64_t row = 0; row < box.shape.length[0]; row++)
        for (int64_t column = 0; column < box.shape.length[1]; column++)
            *next++ = (float)element(source, box.start[0] + row, box.start[1] + column);
    mten_tensor *made = mten_from_local(trial->mesh, MTEN_F32, shape, placements, values, box.shape);
    free(values);
    return made;
}

static bool prepare(struct trial *trial) {
    const struct problem *problem = trial->detail;
    for (int i = 0; i < problem->input_count; i++)
        if (!(trial->inputs[i] = make_input(trial, i))) return false;
    return mten_context_set_lazy(trial->context, problem->lazy) == MTEN_OK;
}

/* The box is the one that the workload asks for, so a result in another layout fails too. */
static bool check(struct trial *trial, double *error) {
    const double tolerance = 2e-6;
    const struct problem *problem = trial->detail;
    int rank = mten_context_rank(trial->context);
    mten_box box;
    int64_t bytes, step = trial->small ? 1 : problem->sparseness;
    if (mten_mesh_box(trial->mesh, mten_tensor_shape(trial->inputs[0]), placed(problem->result), rank,
                      &box) != MTEN_OK)
        return false;
    float *values = allocate_box(&box, &bytes);
    bool ok = values && mten_tensor_read_local(trial->result, values, bytes) == MTEN_OK;
    for (int64_t at = 0, columns = box.shape.length[1]; ok && at < box.shape.length[0] * columns;
         at += step) {
        double scale = 1;
        double wanted =
            problem->expect(trial, box.start[0] + at / columns, box.start[1] + at % columns, &scale);
        *error = bench_worse(*error, fabs(values[at] - wanted) / (tolerance * scale));
    }
    free(values);
    return ok;
}

static double expect_copy(const struct trial *trial, int64_t row, int64_t column, double *scale) {
    (void)trial;
    *scale = 1e-30; /* exact */
    return element(0, row, column);
}

/* Of the inputs, or of the terms of the one input. */
static double expect_sum(const struct trial *trial, int64_t row, int64_t column, double *scale) {
    const struct problem *problem = trial->detail;
    int count = problem->inputs[0] == TERMS ? mten_context_size(trial->context) : problem->input_count;
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += element(i, row, column);
    *scale = count;
    return sum;
}

static double expect_product(const struct trial *trial, int64_t row, int64_t column, double *scale) {
    double sum = 0;
    *scale = 0;
    for (int64_t k = 0, depth = mten_tensor_shape(trial->inputs[0]).length[1]; k < depth; k++) {
        double term = element(0, row, k) * element(1, k, column);
        sum += term;
        *scale += fabs(term);
    }
    return sum;
}

static double expect_chain(const struct trial *trial, int64_t row, int64_t column, double *scale) {
    (void)trial;
    double a = element(0, row, column), b = element(1, row, column), c = element(2, row, column);
    *scale = 1;
    return tanh((a * b + c) * 0.5 - a) * b + c * c;
}

static bool call_add(struct trial *trial) {
    return (trial->result = mten_add(trial->inputs[0], trial->inputs[1])) != NULL;
}

static bool call_move(struct trial *trial) {
    const struct problem *problem = trial->detail;
    return (trial->result = mten_redistribute(trial->inputs[0], trial->mesh, placed(problem->result))) !=
           NULL;
}

static bool call_matmul(struct trial *trial) {
    const struct problem *problem = trial->detail;
    trial->result = mten_matmul_as(trial->inputs[0], trial->inputs[1], placed(problem->result));
    return trial->result != NULL;
}

static bool call_chain(struct trial *trial) {
    mten_tensor *a = trial->inputs[0], *b = trial->inputs[1], *c = trial->inputs[2];
    mten_scope scope = mten_scope_begin(trial->context);
    mten_tensor *inner = mten_sub(mten_mul_scalar(mten_add(mten_mul(a, b), c), mten_float(0.5)), a);
    mten_tensor *gated = mten_mul(mten_tanh(inner), b);
    trial->result = mten_tensor_keep(mten_add(gated, mten_mul(c, c)));
    mten_scope_end(scope);
    return mten_evaluate(1, &trial->result) == MTEN_OK;
}

#define PROBLEM(...) .prepare = prepare, .check = check, .detail = (&(const struct problem){__VA_ARGS__})

/* The sparseness is a prime, so the checked elements wander over all rows and columns. */
const struct workload bench_dispatch = {"dispatch", 2000, 9, .call = call_add,
                                        PROBLEM(16, 16, 2, {ROWS, ROWS}, ROWS, false, expect_sum, 1)},
                      bench_reduce_small = {"reduce_small", 100, 9, .call = call_move,
                                            PROBLEM(1, 1024, 1, {TERMS}, WHOLE, false, expect_sum, 1)},
                      bench_gather = {"gather", 1, 9, .call = call_move,
                                      PROBLEM(BIG, BIG, 1, {ROWS}, WHOLE, false, expect_copy, 1)},
                      bench_reshard = {"reshard", 1, 9, .call = call_move,
                                       PROBLEM(BIG, BIG, 1, {ROWS}, COLUMNS, false, expect_copy, 1)},
                      bench_reshard_uneven = {"reshard_uneven", 1, 9, .call = call_move,
                                              PROBLEM(BIG + 1, BIG + 3, 1, {ROWS}, COLUMNS, false,
                                                      expect_copy, 1)},
                      bench_reduce = {"reduce", 1, 9, .call = call_move,
                                      PROBLEM(BIG, BIG, 1, {TERMS}, WHOLE, false, expect_sum, 1)},
                      bench_reduce_scatter = {"reduce_scatter", 1, 9, .call = call_move,
                                              PROBLEM(BIG, BIG, 1, {TERMS}, ROWS, false, expect_sum, 1)},
                      bench_matmul_gather = {"matmul_gather", 1, 7, .call = call_matmul,
                                             PROBLEM(SQUARE, SQUARE, 2, {ROWS, COLUMNS}, COLUMNS, false,
                                                     expect_product, 251)},
                      bench_matmul_reduce = {"matmul_reduce", 1, 7, .call = call_matmul,
                                             PROBLEM(SQUARE, SQUARE, 2, {COLUMNS, ROWS}, ROWS, false,
                                                     expect_product, 251)},
                      bench_chain = {"chain", 1, 9, .call = call_chain,
                                     PROBLEM(BIG, BIG, 3, {ROWS, ROWS, ROWS}, ROWS, true, expect_chain, 3)};
