/* One rank's share of the work: a few whole rows. The kernels know nothing of meshes or of other ranks. */
#ifndef LOCAL_H
#define LOCAL_H

#include <meshten/custom.h>

/* The op's arguments, in order. */
enum { ARGUMENT_X, ARGUMENT_WEIGHT, ARGUMENT_EPSILON, ARGUMENT_COUNT };

struct local {
    float *y;              /* [rows,columns] */
    const float *x;        /* [rows,columns] */
    const float *weight;   /* [columns] */
    int64_t rows, columns; /* either may be 0 */
    float epsilon;
};

/* The tensors are dense, since the op does not ask for strided inputs. */
static inline struct local local_of(const mten_kernel_call *call) {
    const mten_view *x = &call->inputs[ARGUMENT_X];
    struct local local;
    local.y = (float *)call->outputs[0].data;
    local.x = (const float *)x->data;
    local.weight = (const float *)call->inputs[ARGUMENT_WEIGHT].data;
    local.rows = x->shape.length[0];
    local.columns = x->shape.length[1];
    local.epsilon = *(const float *)call->plain[ARGUMENT_EPSILON];
    return local;
}

/* A block takes a few rows at a time, a warp to each, and goes round while rows are left. */
enum { WARP_THREADS = 32, BLOCK_ROWS = 8, MOST_BLOCKS = 1 << 16 };

static inline unsigned blocks_for(int64_t rows) {
    int64_t blocks = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS;
    return blocks < MOST_BLOCKS ? (unsigned)blocks : (unsigned)MOST_BLOCKS;
}

#ifdef __cplusplus
extern "C" {
#endif

/* Launches kernel.cu. A program links one of launch_nvcc.cu and launch_nvrtc.c. */
int rms_norm_cuda(const mten_kernel_call *call);

#ifdef __cplusplus
}
#endif

#endif
