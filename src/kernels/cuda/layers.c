/* Launches the layers' kernels. */
#include "base/util.h"
#include "kernels/cuda/geometry.h"

enum { ELEMENTS_PER_THREAD = 4, MAX_SPLITS = 65535 };

struct layer_launch {
    struct cuda_kernels *cuda;
    struct fused_call call;
    void *workspace;
    struct error *error;
};

static int64_t real_bytes(const struct fused_call *call) {
    return mten_dtype_bytes(dtype_compute((mten_dtype)call->options.dtype));
}

static mten_status start(struct layer_launch *layer, enum layer_kernel kernel, struct launch launch) {
    if (launch.blocks == 0) return MTEN_OK;
    struct recipe recipe = recipe_of_layer(kernel, (mten_dtype)layer->call.options.dtype);
    launch.arguments[0] = &layer->call;
    launch.arguments[1] = &layer->workspace;
    return modules_launch(&layer->cuda->modules, &recipe, &launch, layer->error);
}

static mten_status start_threads(struct layer_launch *layer, enum layer_kernel kernel, int64_t threads) {
    return start(layer, kernel, geometry_launch(layer->cuda, STREAM_COMPUTE, threads));
}

/* A block for each row of the first input. */
static mten_status start_rows(struct layer_launch *layer, enum layer_kernel kernel) {
    const struct fused_tensor *x = &layer->call.in[0];
    return start(layer, kernel,
                 (struct launch){STREAM_COMPUTE,
                                 geometry_blocks(layer->cuda, x->rows),
                                 1,
                                 geometry_threads(x->width / ELEMENTS_PER_THREAD),
                                 {NULL}});
}

/* A block for each tile of the tensor's rows, and for each part of `width` columns. */
static mten_status start_tiles(struct layer_launch *layer, enum layer_kernel kernel,
                               const struct fused_tensor *tensor, int64_t width) {
    int64_t tiles = tensor->batch * tensor->heads *
                    ceil_div(tensor->rows, ATTENTION_TILE_BYTES / real_bytes(&layer->call));
    int64_t splits = ceil_div(width, ATTENTION_COLUMNS);
    if (splits > MAX_SPLITS)
        return FAIL(layer->error, MTEN_ERROR_DEVICE, "the heads are too wide for a launch");
    return start(
        layer, kernel,
        (struct launch){STREAM_COMPUTE, geometry_blocks(layer->cuda, tiles), splits, BLOCK_THREADS, {NULL}});
}

static mten_status embedding_backward(struct layer_launch *layer) {
    int64_t rows = layer->call.out[0].rows;
    TRY(cuda_fill(&layer->cuda->base, STREAM_COMPUTE, MTEN_I64, mten_int(0), layer->workspace,
                  rows * (int64_t)(sizeof(struct use_span) / sizeof(int64_t)), layer->error));
    TRY(start_threads(layer, LAYER_EMBEDDING_SPANS, layer->call.in[0].rows));
    return start_threads(layer, LAYER_EMBEDDING_BACKWARD, rows * WARP_THREADS);
}

static mten_status attention_backward(struct layer_launch *layer) {
    const struct fused_tensor *q = &layer->call.in[0], *k = &layer->call.in[1], *v = &layer->call.in[2];
    TRY(start_tiles(layer, LAYER_ATTENTION_NOTES, q, 1));
    TRY(start_tiles(layer, LAYER_ATTENTION_QUERY_GRADS, q, q->width));
    return start_tiles(layer, LAYER_ATTENTION_KEY_GRADS, k, max_i64(k->width, v->width));
}

int64_t cuda_fused_workspace(struct kernels *kernels, const struct fused_call *call) {
    (void)kernels;
    const struct fused_tensor *q = &call->in[0];
    if (call->options.kind == FUSED_EMBEDDING_BACKWARD)
        return call->out[0].rows * (int64_t)sizeof(struct use_span);
    if (call->options.kind != FUSED_ATTENTION_BACKWARD) return 0;
    return q->batch * q->heads * q->rows * ATTENTION_NOTES * real_bytes(call);
}

mten_status cuda_fused(struct kernels *kernels, const struct fused_call *call, void *workspace,
                       struct error *error) {
    struct layer_launch layer = {cuda_kernels_of(kernels), *call, workspace, error};
    switch (call->options.kind) {
    case FUSED_NORM: return start_rows(&layer, LAYER_NORM);
    case FUSED_NORM_BACKWARD: return start_rows(&layer, LAYER_NORM_BACKWARD);
    case FUSED_LOGIT_SUMS: return start_rows(&layer, LAYER_LOGIT_SUMS);
    case FUSED_EMBEDDING: return start_threads(&layer, LAYER_EMBEDDING, call->out[0].rows * WARP_THREADS);
    case FUSED_EMBEDDING_BACKWARD: return embedding_backward(&layer);
    case FUSED_ATTENTION: return start_tiles(&layer, LAYER_ATTENTION, &call->in[0], call->out[0].width);
    default: return attention_backward(&layer);
    }
}
