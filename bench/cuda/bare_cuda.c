/* A copy and a product straight on NVIDIA's libraries, as baselines. */
#include "bare_cuda.h"

#include "base/util.h"

static const uint64_t workspace_bytes = 32 << 20;

static mten_status check_blas(cublasStatus_t result, const char *call, struct error *error) {
    if (result == CUBLAS_STATUS_SUCCESS) return MTEN_OK;
    return FAIL(error, MTEN_ERROR_DEVICE, "%s gave status %d", call, (int)result);
}

#define BLAS(function, ...) check_blas(bare->function(__VA_ARGS__), #function, error)

static mten_status load(struct bare *bare, struct error *error) {
    static const struct library_symbol blas[] = {BARE_BLAS_FUNCTIONS(LIBRARY_SYMBOL, struct bare)};
    static const struct library_symbol cuda[] = {LIBRARY_SYMBOL(struct bare, cuStreamSynchronize)};
    const char *soname = "libcublasLt.so." LIBRARY_TEXT(CUBLAS_VER_MAJOR);
    TRY(driver_open(&bare->driver, error));
    TRY(library_open(&(struct library){"libcuda.so.1", "a driver", cuda, COUNT_OF(cuda)}, bare, error));
    return library_open(&(struct library){soname, "cuBLAS", blas, COUNT_OF(blas)}, bare, error);
}

mten_status bare_open(struct bare *bare, int gpu, CUstream stream, struct error *error) {
    const struct driver *driver = &bare->driver;
    bare->stream = stream;
    TRY(load(bare, error));
    TRY(driver_describe(driver, gpu, &bare->gpu, error));
    TRY(DRIVER_CALL(driver, error, cuDevicePrimaryCtxRetain, &bare->context, bare->gpu.handle));
    TRY(DRIVER_CALL(driver, error, cuCtxPushCurrent, bare->context));
    TRY(DRIVER_CALL(driver, error, cuMemAlloc, &bare->workspace, workspace_bytes));
    TRY(BLAS(cublasLtCreate, &bare->handle));
    TRY(BLAS(cublasLtMatmulDescCreate, &bare->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    TRY(BLAS(cublasLtMatmulPreferenceCreate, &bare->preference));
    return BLAS(cublasLtMatmulPreferenceSetAttribute, bare->preference,
                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes);
}

void bare_close(struct bare *bare) {
    if (!bare->context) return;
    if (bare->square) bare->cublasLtMatrixLayoutDestroy(bare->square);
    if (bare->preference) bare->cublasLtMatmulPreferenceDestroy(bare->preference);
    if (bare->operation) bare->cublasLtMatmulDescDestroy(bare->operation);
    if (bare->handle) bare->cublasLtDestroy(bare->handle);
    if (bare->workspace) bare->driver.cuMemFree(bare->workspace);
    bare->driver.cuCtxPopCurrent(&bare->context);
    bare->driver.cuDevicePrimaryCtxRelease(bare->gpu.handle);
}

mten_status bare_plan(struct bare *bare, mten_dtype dtype, int64_t side, struct error *error) {
    if (bare->square) bare->cublasLtMatrixLayoutDestroy(bare->square);
    bare->square = NULL;
    TRY(BLAS(cublasLtMatrixLayoutCreate, &bare->square, dtype == MTEN_BF16 ? CUDA_R_16BF : CUDA_R_32F,
             (uint64_t)side, (uint64_t)side, side));
    int found = 0;
    TRY(BLAS(cublasLtMatmulAlgoGetHeuristic, bare->handle, bare->operation, bare->square, bare->square,
             bare->square, bare->square, bare->preference, 1, &bare->best, &found));
    return found ? MTEN_OK : FAIL(error, MTEN_ERROR_DEVICE, "cuBLASLt's heuristic found nothing");
}

mten_status bare_multiply(struct bare *bare, const void *a, const void *b, void *c, struct error *error) {
    static const float one = 1, zero = 0;
    void *workspace = (void *)bare->workspace; /* NOLINT(performance-no-int-to-ptr) */
    return BLAS(cublasLtMatmul, bare->handle, bare->operation, &one, b, bare->square, a, bare->square, &zero,
                c, bare->square, c, bare->square, &bare->best.algo, workspace, workspace_bytes, bare->stream);
}

mten_status bare_copy(struct bare *bare, void *to, const void *from, int64_t bytes, struct error *error) {
    return DRIVER_CALL(&bare->driver, error, cuMemcpyAsync, (CUdeviceptr)to, (CUdeviceptr)from, (size_t)bytes,
                       bare->stream);
}

mten_status bare_wait(struct bare *bare, struct error *error) {
    return driver_check(&bare->driver, bare->cuStreamSynchronize(bare->stream), "cuStreamSynchronize", error);
}
