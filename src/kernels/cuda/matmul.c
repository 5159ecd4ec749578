/* Turns a batch of row-major products into column-major ones: c = a b is the same memory as c' = b' a'. */
#include "base/util.h"
#include "kernels/cuda/cublas.h"
#include "kernels/cuda/geometry.h"

enum {
    MAX_WORKSPACE_BYTES = 32 << 20, /* what NVIDIA recommends from Hopper on */
    WORKSPACE_UNIT = 16 << 10,
    MAX_BATCH = 65535 /* kernels lay a batch along the grid's z */
};

enum { VIEW_A, VIEW_B, VIEW_C, VIEW_COUNT };

/* A quarter of the result and of one matrix of each operand. */
int64_t cuda_matmul_workspace(struct kernels *kernels, const struct matmul_call *call) {
    (void)kernels;
    int64_t results = shape_elements(&call->batch) * call->m * call->n;
    if (results == 0 || call->k == 0) return 0;
    int64_t bytes = (call->m + call->n) * call->k * mten_dtype_bytes(call->dtype) +
                    results * mten_dtype_bytes(call->result_dtype);
    return min_i64(bytes / 4, MAX_WORKSPACE_BYTES) / WORKSPACE_UNIT * WORKSPACE_UNIT;
}

/* The transpose of a matrix, as cuBLASLt sees its memory. The stride of a dim of length 1 means nothing. */
static struct cublas_matrix transpose_of(mten_dtype dtype, int64_t rows, int64_t columns,
                                         const int64_t *strides) {
    if ((columns == 1 || strides[1] == 1) && (rows == 1 || strides[0] >= columns))
        return (struct cublas_matrix){
            .dtype = dtype, .rows = columns, .columns = rows, .leading = rows == 1 ? columns : strides[0]};
    return (struct cublas_matrix){.dtype = dtype,
                                  .rows = rows,
                                  .columns = columns,
                                  .leading = columns == 1 ? rows : strides[1],
                                  .transposed = true};
}

/* The batch dims, merged where all three views allow it. */
static void iterate_batch(struct iteration *batch, const struct matmul_call *call) {
    static const struct map two_to_one = {.input_count = 2, .output_count = 1};
    struct view operands[] = {call->a, call->b};
    iteration_of_map(batch, &(struct map_call){&two_to_one, call->batch, operands, &call->c, NULL});
}

/* Matrices of `a` that follow each other row by row, with one `b` for all, make one tall product. */
static void stack_rows(struct iteration *batch, struct cublas_product *product) {
    int dim = batch->shape.ndim - 1;
    struct cublas_matrix *a = &product->b, *c = &product->c;
    int64_t m = c->columns, count = batch->shape.length[dim], stride = batch->strides[VIEW_A][dim];
    if (a->transposed || batch->strides[VIEW_B][dim] != 0 || count > INT32_MAX / m) return;
    if (m == 1 ? stride < a->rows : stride != m * a->leading) return;
    a->leading = stride / m;
    a->columns = c->columns = m * count;
    batch->shape.length[dim] = 1;
}

static void *place(struct cublas_matrix *matrix, void *data, int64_t offset, int64_t batch_stride) {
    int64_t bytes = mten_dtype_bytes((mten_dtype)matrix->dtype);
    char *address = (char *)data + offset * bytes;
    matrix->batch_stride = batch_stride;
    matrix->alignment =
        geometry_alignment((uintptr_t)address | (uint64_t)(batch_stride * bytes), CUBLAS_ALIGNMENT);
    return address;
}

/* The products along `dim` of the batch, for the item `index` of its other dims. */
static mten_status multiply_along(struct cuda_kernels *cuda, const struct matmul_call *call,
                                  const struct iteration *batch, int dim, int64_t index,
                                  struct cublas_product *product, void *workspace, struct error *error) {
    struct cublas_matrix *matrices[VIEW_COUNT] = {&product->b, &product->a, &product->c};
    void *data[VIEW_COUNT] = {call->a.data, call->b.data, call->c.data}, *at[VIEW_COUNT];
    int64_t offsets[VIEW_COUNT] = {0};
    for (int other = 0; other < batch->shape.ndim; other++) {
        if (other == dim) continue;
        for (int view = 0; view < VIEW_COUNT; view++)
            offsets[view] += index % batch->shape.length[other] * batch->strides[view][other];
        index /= batch->shape.length[other];
    }
    struct device *device = cuda->base.device;
    for (int64_t first = 0; first < batch->shape.length[dim]; first += MAX_BATCH) {
        product->batch = min_i64(batch->shape.length[dim] - first, MAX_BATCH);
        for (int view = 0; view < VIEW_COUNT; view++) {
            int64_t stride = batch->strides[view][dim];
            at[view] = place(matrices[view], data[view], offsets[view] + first * stride,
                             product->batch > 1 ? stride : 0);
        }
        struct cublas_addresses addresses = {at[VIEW_B], at[VIEW_A], call->bias, at[VIEW_C], workspace};
        cuda->base.counters->kernels++;
        TRY(cublas_multiply(cuda->cublas, product, &addresses,
                            device->ops->native_stream(device, STREAM_COMPUTE), error));
    }
    return MTEN_OK;
}

/* Sets every row of the result to the bias, or to zero. */
static mten_status store_empty_sums(struct kernels *kernels, const struct matmul_call *call, int64_t results,
                                    struct error *error) {
    if (results == 0 || !call->bias)
        return cuda_fill(kernels, STREAM_COMPUTE, call->result_dtype, mten_int(0), call->c.data, results,
                         error);
    struct box_copy rows = {.shape = MTEN_SHAPE(results / call->n, call->n),
                            .to = {call->c.data, 0, {call->n, 1}},
                            .from = {(void *)call->bias, 0, {0, 1}}};
    return cuda_copy(kernels, STREAM_COMPUTE, mten_dtype_bytes(call->result_dtype), &rows, 1, error);
}

static mten_status multiply(struct cuda_kernels *cuda, const struct matmul_call *call, bool accumulates,
                            void *workspace, struct error *error) {
    struct cublas_product product = {
        .a = transpose_of(call->dtype, call->k, call->n, call->b.strides + call->batch.ndim),
        .b = transpose_of(call->dtype, call->m, call->k, call->a.strides + call->batch.ndim),
        .c = transpose_of(call->result_dtype, call->m, call->n, (int64_t[]){call->n, 1}),
        .workspace_bytes = cuda_matmul_workspace(&cuda->base, call),
        .tf32 = cuda->tf32,
        .accumulates = accumulates,
        .bias_alignment = call->bias ? geometry_alignment((uintptr_t)call->bias, CUBLAS_ALIGNMENT) : 0,
    };
    struct iteration batch;
    iterate_batch(&batch, call);
    stack_rows(&batch, &product);

    /* cuBLASLt takes one batch dim: the longest. */
    int longest = 0;
    for (int dim = 1; dim < batch.shape.ndim; dim++)
        if (batch.shape.length[dim] > batch.shape.length[longest]) longest = dim;
    int64_t others = shape_elements(&batch.shape) / batch.shape.length[longest];
    for (int64_t index = 0; index < others; index++)
        TRY(multiply_along(cuda, call, &batch, longest, index, &product, workspace, error));
    return MTEN_OK;
}

/* cuBLASLt takes no empty matrix, and does not promise a bias epilogue for every product. */
mten_status cuda_matmul(struct kernels *kernels, const struct matmul_call *call, void *workspace,
                        struct error *error) {
    struct cuda_kernels *cuda = cuda_kernels_of(kernels);
    int64_t results = shape_elements(&call->batch) * call->m * call->n;
    if (results == 0 || call->k == 0) return store_empty_sums(kernels, call, results, error);
    if (!cuda->cublas) TRY(cublas_create(&cuda->cublas, error));
    struct error attempt; /* a refusal that is made good must leave the last error alone */
    mten_status status = multiply(cuda, call, false, workspace, &attempt);
    if (status != MTEN_ERROR_UNAVAILABLE) {
        if (status != MTEN_OK) *error = attempt;
        return status;
    }
    TRY(store_empty_sums(kernels, call, results, error));
    struct matmul_call plain = *call;
    plain.bias = NULL;
    return multiply(cuda, &plain, true, workspace, error);
}
