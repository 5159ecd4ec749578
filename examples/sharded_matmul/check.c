/* Freivalds' check: for a vector x of random signs, C x must equal A (B x). That takes three products of a
 * matrix and a vector, done here by plain loops in double precision, and a wrong element of C shows in its
 * row. */
#include "check.h"

#include <math.h>
#include <stdlib.h>

enum { BLOCK_ELEMENTS = 1 << 20 }; /* of a matrix at a time, so that no rank needs room for all of it */

/* An element of a vector. `square` is the sum of the squares of the terms that were added to make it, which
 * says how much rounding to expect. It is a long double so that the square of any double fits. */
struct element {
    double value;
    long double square;
};

/* y[rows] = block[rows,columns] x[columns] */
static void apply_block(const double *block, int64_t rows, int64_t columns, const struct element *x,
                        struct element *y) {
    for (int64_t row = 0; row < rows; row++) {
        struct element sum = {0, 0};
        for (int64_t column = 0; column < columns; column++) {
            double factor = block[row * columns + column];
            sum.value += factor * x[column].value;
            sum.square += (long double)factor * factor * x[column].square;
        }
        y[row] = sum;
    }
}

/* y = matrix x. `block` has room for BLOCK_ELEMENTS, and for one row. */
static bool apply(mten_context *context, mten_tensor *matrix, const struct element *x, struct element *y,
                  double *block) {
    int64_t rows = mten_tensor_shape(matrix).length[0], columns = mten_tensor_shape(matrix).length[1];
    int64_t step = columns > 0 && columns < BLOCK_ELEMENTS ? BLOCK_ELEMENTS / columns : 1;
    for (int64_t first = 0; first < rows; first += step) {
        int64_t count = rows - first < step ? rows - first : step;
        mten_scope scope = mten_scope_begin(context);
        mten_tensor *part = mten_cast(mten_slice(matrix, 0, first, first + count, 1), MTEN_F64);
        mten_status status = mten_tensor_read(part, block, count * columns * (int64_t)sizeof *block);
        mten_scope_end(scope);
        if (status != MTEN_OK) return false;
        apply_block(block, count, columns, x, y + first);
    }
    return true;
}

/* The top bit of a linear congruential generator, so that all ranks draw the same signs. */
static void draw_signs(struct element *x, int64_t count) {
    uint64_t state = 1;
    for (int64_t i = 0; i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        x[i] = (struct element){state >> 63 ? 1 : -1, 1};
    }
}

/* A few roundings of a 16-bit result, or what builds up in a long sum of the wider types. */
static double error_limit(mten_dtype dtype) {
    return dtype == MTEN_F64 ? 1e-12 : dtype == MTEN_F32 ? 1e-4 : dtype == MTEN_F16 ? 4e-3 : 3e-2;
}

static struct verdict compare(const struct element *got, const struct element *want, int64_t rows,
                              mten_dtype dtype) {
    struct verdict verdict = {.limit = error_limit(dtype)};
    for (int64_t row = 0; row < rows; row++) {
        double difference = fabs(got[row].value - want[row].value);
        if (!isfinite(got[row].value) && !isfinite(want[row].value))
            verdict.unjudged_rows++;
        else if (!isfinite(difference))
            verdict.error = INFINITY;
        else if (difference > 0)
            verdict.error =
                fmax(verdict.error, difference / (double)sqrtl(got[row].square + want[row].square));
    }
    verdict.passed = verdict.error <= verdict.limit;
    return verdict;
}

const char *check_product(mten_context *context, mten_tensor *a, mten_tensor *b, mten_tensor *c,
                          struct verdict *verdict) {
    int64_t m = mten_tensor_shape(a).length[0], k = mten_tensor_shape(a).length[1];
    int64_t n = mten_tensor_shape(b).length[1];
    struct element *x = calloc((size_t)(n + k + 2 * m + 1), sizeof *x);
    double *block = calloc((size_t)(BLOCK_ELEMENTS + k + n), sizeof *block);
    const char *failure = "no memory for the check";
    if (x && block) {
        struct element *bx = x + n, *abx = bx + k, *cx = abx + m; /* [k], [m], [m] */
        draw_signs(x, n);
        bool read = apply(context, b, x, bx, block) && apply(context, a, bx, abx, block) &&
                    apply(context, c, x, cx, block);
        if (read) *verdict = compare(cx, abx, m, mten_tensor_dtype(c));
        failure = read ? NULL : mten_last_error(context);
    }
    free(block);
    free(x);
    return failure;
}
