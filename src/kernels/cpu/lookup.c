/* The kernels that take indices: embedding, its gradient, and the row sums of cross-entropy. */
#include "kernels/cpu/fused.h"

#include "base/util.h"

/* The place of a row's index in a box of `count`, or -1. */
static int64_t locate(const struct fused_call *call, int64_t row, int64_t count) {
    int64_t index = ((const int64_t *)call->in[1].data)[row];
    if (fused_is_fault(&call->options, index) && !call->fault->found)
        *call->fault = (struct fused_fault){1, call->options.kind, index, call->options.limit};
    return fused_local_index(&call->options, index, count);
}

static void embed(const struct vectors *vectors, const struct fused_call *call, char *workspace) {
    (void)workspace;
    const struct fused_tensor *table = &call->in[0], *rows = &call->out[0];
    size_t bytes = (size_t)(rows->width * vectors->stored_bytes);
    for (int64_t row = 0; row < rows->rows; row++) {
        int64_t found = locate(call, row, table->rows);
        if (bytes == 0) continue;
        if (found < 0)
            memset(stored_row(vectors, rows, row), 0, bytes);
        else
            memcpy(stored_row(vectors, rows, row), stored_row(vectors, table, found), bytes);
    }
}

/* A list of uses for each row of the table, and two rows of reals. */
static int64_t uses_bytes(const struct vectors *vectors, const struct fused_call *call) {
    return (call->out[0].rows + call->in[0].rows) * (int64_t)sizeof(int64_t) +
           2 * call->out[0].width * vectors->real_bytes;
}

static void sum_uses(const struct vectors *vectors, const struct fused_call *call, char *workspace) {
    const struct fused_tensor *grad = &call->in[0], *table = &call->out[0];
    int64_t width = table->width;
    if (width == 0 || table->rows == 0) return;
    int64_t *first = (int64_t *)workspace, *next = first + table->rows;
    char *sum = (char *)(next + grad->rows), *room = sum + width * vectors->real_bytes;
    for (int64_t row = 0; row < table->rows; row++)
        first[row] = -1;
    for (int64_t use = grad->rows - 1; use >= 0; use--) {
        int64_t row = locate(call, use, table->rows);
        if (row < 0) continue;
        next[use] = first[row];
        first[row] = use;
    }
    memset(table->data, 0, (size_t)(table->rows * width * vectors->stored_bytes));
    for (int64_t row = 0; row < table->rows; row++) {
        if (first[row] < 0) continue;
        memset(sum, 0, (size_t)(width * vectors->real_bytes));
        for (int64_t use = first[row]; use >= 0; use = next[use])
            vector_apply(vectors, MAP_ADD, width, sum, sum,
                         vector_load(vectors, width, stored_row(vectors, grad, use), room));
        vector_store(vectors, width, stored_row(vectors, table, row), sum);
    }
}

static int64_t tile_bytes(const struct vectors *vectors, const struct fused_call *call) {
    return min_i64(call->in[0].width, TILE_ELEMENTS) * vectors->real_bytes;
}

static void sum_logits(const struct vectors *vectors, const struct fused_call *call, char *tile) {
    const struct fused_tensor *logits = &call->in[0];
    for (int64_t row = 0; row < logits->rows; row++) {
        int64_t target = locate(call, row, logits->width);
        struct softmax_sum sum = softmax_sum_empty();
        double picked = 0;
        for (int64_t done = 0; done < logits->width; done += TILE_ELEMENTS) {
            int64_t count = min_i64(logits->width - done, TILE_ELEMENTS);
            const char *x = vector_load(
                vectors, count, stored_row(vectors, logits, row) + done * vectors->stored_bytes, tile);
            if (target >= done && target < done + count) picked = vector_get(vectors, x, target - done);
            softmax_add(vectors, &sum, count, tile, x);
        }
        vector_set(vectors, call->out[0].data, row, sum.top);
        vector_set(vectors, call->out[1].data, row, sum.total);
        vector_set(vectors, call->out[2].data, row, picked);
    }
}

const struct cpu_fused_kernel cpu_embedding = {NULL, embed};
const struct cpu_fused_kernel cpu_embedding_backward = {uses_bytes, sum_uses};
const struct cpu_fused_kernel cpu_logit_sums = {tile_bytes, sum_logits};
