/* Column-major products on cuBLASLt, with their descriptors and algorithms cached. */
#ifndef KERNELS_CUDA_CUBLAS_H
#define KERNELS_CUDA_CUBLAS_H

#include "base/dtype.h"
#include "base/text.h"

enum { CUBLAS_ALIGNMENT = 256 }; /* more makes no difference to the choice of algorithm */

/* A matrix as it lies in memory. */
struct cublas_matrix {
    int64_t dtype, rows, columns, leading, batch_stride;
    int64_t transposed; /* the product takes its transpose */
    int64_t alignment;  /* bytes, of every matrix of the batch */
};

/* c = op(a) op(b) + bias, or + c if it accumulates. With no padding, it is its own cache key. */
struct cublas_product {
    struct cublas_matrix a, b, c;
    int64_t batch, workspace_bytes, tf32, accumulates;
    int64_t bias_alignment; /* bytes; 0 for no bias, which is a dense column of c's dtype */
};

struct cublas_addresses {
    const void *a, *b, *bias;
    void *c, *workspace;
};

struct cublas;

/* The device must be current for these three. `cublas` may be NULL for cublas_destroy. A product that has no
 * algorithm with its bias gives MTEN_ERROR_UNAVAILABLE, and does nothing. */
mten_status cublas_create(struct cublas **created, struct error *error);
void cublas_destroy(struct cublas *cublas, bool abandon);
mten_status cublas_multiply(struct cublas *cublas, const struct cublas_product *product,
                            const struct cublas_addresses *addresses, void *stream, struct error *error);

void cublas_report(struct text *text);

#endif
