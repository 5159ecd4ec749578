/* The layers' kernels, which fused.c puts in one table. kernels/fused.h says what each means. */
#ifndef KERNELS_CPU_FUSED_H
#define KERNELS_CPU_FUSED_H

#include "kernels/cpu/vectors.h"

struct cpu_fused_kernel {
    int64_t (*workspace_bytes)(const struct vectors *vectors, const struct fused_call *call);
    void (*run)(const struct vectors *vectors, const struct fused_call *call, char *workspace);
};

extern const struct cpu_fused_kernel cpu_norm, cpu_norm_backward, cpu_embedding, cpu_embedding_backward,
    cpu_logit_sums, cpu_attention;

/* A row of a tensor that has no batch or heads. */
static inline char *stored_row(const struct vectors *vectors, const struct fused_tensor *tensor,
                               int64_t row) {
    return (char *)tensor->data + row * tensor->row_stride * vectors->stored_bytes;
}

#endif
