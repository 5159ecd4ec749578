/* A copy and a product straight on NVIDIA's libraries, as baselines. Of meshten only the loader is used. */
#ifndef BENCH_BARE_CUDA_H
#define BENCH_BARE_CUDA_H

#include "device/cuda/driver.h"

#include <cublasLt.h>
#include <meshten/dtype.h>

/* clang-format off */
#define BARE_BLAS_FUNCTIONS(X, table)                                                                        \
    X(table, cublasLtCreate) X(table, cublasLtMatmulDescCreate) X(table, cublasLtMatrixLayoutCreate)         \
    X(table, cublasLtDestroy) X(table, cublasLtMatmulDescDestroy) X(table, cublasLtMatrixLayoutDestroy)      \
    X(table, cublasLtMatmulPreferenceCreate) X(table, cublasLtMatmulPreferenceSetAttribute)                  \
    X(table, cublasLtMatmulPreferenceDestroy) X(table, cublasLtMatmulAlgoGetHeuristic)                       \
    X(table, cublasLtMatmul)
/* clang-format on */

/* Start from zeros. */
struct bare {
    BARE_BLAS_FUNCTIONS(LIBRARY_FIELD, struct bare)
    LIBRARY_FIELD(struct bare, cuStreamSynchronize)
    struct driver driver;
    struct gpu gpu;
    CUcontext context;
    CUstream stream;
    CUdeviceptr workspace;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulPreference_t preference;
    cublasLtMatrixLayout_t square;
    cublasLtMatmulHeuristicResult_t best;
};

/* Makes the GPU current until bare_close, which is due after a failure too. */
mten_status bare_open(struct bare *bare, int gpu, CUstream stream, struct error *error);
void bare_close(struct bare *bare);

/* Chooses the algorithm for square f32 or bf16 matrices, with all the freedom that cuBLASLt has by default.
 */
mten_status bare_plan(struct bare *bare, mten_dtype dtype, int64_t side, struct error *error);

/* These submit work. The product is the row-major c = a b. */
mten_status bare_multiply(struct bare *bare, const void *a, const void *b, void *c, struct error *error);
mten_status bare_copy(struct bare *bare, void *to, const void *from, int64_t bytes, struct error *error);

mten_status bare_wait(struct bare *bare, struct error *error);

#endif
