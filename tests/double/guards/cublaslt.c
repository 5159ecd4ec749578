/* Scenarios for the stand-in cuBLASLt. */
#include "rig.h"

#include <cublasLt.h>
#include <string.h>

enum { M = 4, N = 3, K = 8, LEADING = 8, ELEMENTS = 64, BATCHES = 2, WORKSPACE_BYTES = 1024 };
enum { A, B, D };

/* A product whose parts a scenario can bend. B has stride 0, and C is D. */
struct product {
    cudaDataType type, scale;
    cublasComputeType_t compute;
    int32_t transpose_a, transpose_b, order;
    int64_t leading_a;
    uint32_t alignment_a, reductions;
    uint64_t allowed_bytes;
    size_t workspace_bytes;
    CUdeviceptr data[3], workspace;
    CUdeviceptr planned_bias, bias; /* as the heuristic and the product see it; 0 for no epilogue */
    CUstream stream;
    double values[3][BATCHES * ELEMENTS];
};

static size_t type_bytes(cudaDataType type) {
    return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

/* Exact for zero and the small whole numbers used here. */
static void encode(cudaDataType type, double value, char *out) {
    float single = (float)value;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    uint16_t narrow = (uint16_t)(bits >> 16);
    if (type == CUDA_R_16F && value != 0)
        narrow = (uint16_t)((narrow & 0x8000U) | (((bits << 1 >> 14) - (112 << 10))));
    memcpy(out,
           type == CUDA_R_64F   ? (void *)&value
           : type == CUDA_R_32F ? (void *)&single
                                : &narrow,
           type_bytes(type));
}

static void upload_values(struct product *p) {
    char bytes[BATCHES * ELEMENTS * 8];
    for (int i = A; i <= D; i++) {
        for (size_t j = 0; j < (size_t)BATCHES * ELEMENTS; j++)
            encode(p->type, p->values[i][j], bytes + j * type_bytes(p->type));
        p->data[i] = upload(bytes, type_bytes(p->type) * BATCHES * ELEMENTS);
    }
}

static struct product *make_product(cudaDataType type) {
    static struct product p;
    bool wide = type == CUDA_R_64F;
    p = (struct product){.type = type,
                         .scale = wide ? CUDA_R_64F : CUDA_R_32F,
                         .compute = wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                         .leading_a = LEADING,
                         .alignment_a = 256,
                         .reductions = CUBLASLT_REDUCTION_SCHEME_MASK,
                         .allowed_bytes = WORKSPACE_BYTES,
                         .workspace_bytes = WORKSPACE_BYTES,
                         .workspace = device_alloc(2 * (size_t)WORKSPACE_BYTES),
                         .stream = first};
    for (int i = A; i <= D; i++)
        for (int j = 0; j < BATCHES * ELEMENTS; j++)
            p.values[i][j] = (j * j + j / 3 + i) % 7 - 3;
    upload_values(&p);
    return &p;
}

static cublasLtMatrixLayout_t layout(const struct product *p, uint64_t rows, uint64_t columns,
                                     bool transposed, int64_t leading, int64_t stride) {
    cublasLtMatrixLayout_t made;
    int32_t batches = BATCHES;
    OK(cublasLtMatrixLayoutCreate(&made, p->type, transposed ? columns : rows, transposed ? rows : columns,
                                  leading));
    OK(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_ORDER, &p->order, sizeof p->order));
    OK(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batches, sizeof batches));
    OK(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride,
                                        sizeof stride));
    return made;
}

static void set_bias(cublasLtMatmulDesc_t desc, CUdeviceptr bias) {
    uint32_t epilogue = bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
    OK(cublasLtMatmulDescSetAttribute(desc, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
    OK(cublasLtMatmulDescSetAttribute(desc, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias, sizeof bias));
}

/* D = 2 A B - D + bias. */
static void multiply(const struct product *p) {
    cublasLtHandle_t handle;
    cublasLtMatmulDescOpaque_t desc;
    cublasLtMatmulPreference_t wish;
    cublasLtMatmulHeuristicResult_t best;
    int found;
    OK(cublasLtCreate(&handle));
    OK(cublasLtMatmulDescInit(&desc, p->compute, p->scale));
    OK(cublasLtMatmulDescSetAttribute(&desc, CUBLASLT_MATMUL_DESC_TRANSA, &p->transpose_a, 4));
    OK(cublasLtMatmulDescSetAttribute(&desc, CUBLASLT_MATMUL_DESC_TRANSB, &p->transpose_b, 4));
    cublasLtMatrixLayout_t a = layout(p, M, K, p->transpose_a, p->leading_a, ELEMENTS);
    cublasLtMatrixLayout_t b = layout(p, K, N, p->transpose_b, LEADING, 0),
                           d = layout(p, M, N, false, LEADING, ELEMENTS);
    OK(cublasLtMatmulPreferenceCreate(&wish));
    OK(cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &p->allowed_bytes,
                                            8));
    OK(cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &p->alignment_a,
                                            4));
    OK(cublasLtMatmulPreferenceSetAttribute(wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &p->reductions,
                                            4));
    set_bias(&desc, p->planned_bias);
    OK(cublasLtMatmulAlgoGetHeuristic(handle, &desc, a, b, d, d, wish, 1, &best, &found));
    set_bias(&desc, p->bias);
    char alpha[8], beta[8];
    encode(p->scale, 2, alpha);
    encode(p->scale, -1, beta);
    void *out = as_pointer(p->data[D]);
    OK(cublasLtMatmul(handle, &desc, alpha, as_pointer(p->data[A]), a, as_pointer(p->data[B]), b, beta, out,
                      d, out, d, &best.algo, as_pointer(p->workspace), p->workspace_bytes, p->stream));
    OK(cublasLtMatrixLayoutDestroy(a) || cublasLtMatrixLayoutDestroy(b) || cublasLtMatrixLayoutDestroy(d));
    OK(cublasLtMatmulPreferenceDestroy(wish) || cublasLtDestroy(handle));
    CHECK(cuda_double_count(CUDA_DOUBLE_LIVE_CUBLAS_OBJECTS) == 0);
}

static int place(const struct product *p, int row, int column, bool transposed) {
    return transposed != (p->order == CUBLASLT_ORDER_ROW) ? row * LEADING + column : column * LEADING + row;
}

/* The gaps between the lines of D must be as they were. */
static bool is_exact(struct product *p) {
    for (int i = 0; i < BATCHES * M * N; i++) {
        int batch = i / (M * N) * ELEMENTS, row = i % M, column = i / M % N;
        double *out = &p->values[D][batch + place(p, row, column, false)];
        *out = 0 - *out;
        for (int k = 0; k < K; k++)
            *out += 2 * p->values[A][batch + place(p, row, k, p->transpose_a)] *
                    p->values[B][place(p, k, column, p->transpose_b)];
    }
    char seen[BATCHES * ELEMENTS * 8], expected[8];
    size_t bytes = type_bytes(p->type);
    download(seen, p->data[D], bytes * BATCHES * ELEMENTS);
    for (size_t i = 0; i < (size_t)BATCHES * ELEMENTS; i++) {
        encode(p->type, p->values[D][i], expected);
        if (memcmp(seen + i * bytes, expected, bytes) != 0) return false;
    }
    return true;
}

static void products_are_exact(bool planted) {
    (void)planted;
    const cudaDataType types[] = {CUDA_R_64F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
    for (int i = 0; i < 4 * 16; i++) {
        struct product *p = make_product(types[i / 16]);
        p->transpose_a = i & 1;
        p->transpose_b = i >> 1 & 1;
        p->order = i >> 2 & 1;
        if (i & 8) p->allowed_bytes = 0;
        multiply(p);
        CHECK(is_exact(p));
    }
}

/* One dot product with large terms that cancel: 2 (big + 1) - 2 big. */
static void cancel(struct product *p, double big) {
    memset(p->values, 0, sizeof p->values);
    p->values[A][place(p, 0, 0, false)] = big;
    p->values[A][place(p, 0, 1, false)] = 1;
    p->values[A][place(p, 0, K - 1, false)] = -big;
    p->values[B][0] = p->values[B][1] = p->values[B][K - 1] = 1;
    upload_values(p);
}

static void split_k_rounds_to_the_output_type(bool planted) {
    struct product *p = make_product(CUDA_R_16BF);
    cancel(p, 1024);
    if (!planted) p->reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    multiply(p);
    CHECK(is_exact(p));
}

static void tf32_drops_bits(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->values[A][0] = 4097;
    upload_values(p);
    if (planted) p->compute = CUBLAS_COMPUTE_32F_FAST_TF32;
    multiply(p);
    CHECK(is_exact(p));
}

static void scales_are_float_for_bf16(bool planted) {
    struct product *p = make_product(CUDA_R_16BF);
    if (planted) p->scale = CUDA_R_16BF;
    multiply(p);
}

static void leading_dimension_too_small(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->leading_a = M - planted;
    multiply(p);
}

static void alignment_must_be_declared(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->data[A] += 4;
    if (!planted) p->alignment_a = 4;
    multiply(p);
}

static void bias_is_aligned_as_planned(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->bias = p->data[B] + 4;
    p->planned_bias = planted ? p->data[B] : p->bias + 16;
    multiply(p);
}

static void bias_out_of_bounds(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->bias = p->planned_bias = device_alloc(sizeof(float) * M - planted);
    multiply(p);
}

static void workspace_too_small(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->workspace_bytes -= planted;
    multiply(p);
}

static void workspace_misaligned(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->workspace += planted ? 128 : 256;
    multiply(p);
}

static void workspace_shared_by_streams(bool planted) {
    struct product one = *make_product(CUDA_R_32F), *other = make_product(CUDA_R_32F);
    order(first, second);
    other->stream = second;
    if (planted) other->workspace = one.workspace;
    multiply(&one);
    multiply(other);
}

static void output_overlaps_input(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->data[A] = p->data[D] + (planted ? 0 : M * sizeof(float)); /* in the gaps between the lines of D */
    multiply(p);
}

static void matrix_out_of_bounds(bool planted) {
    struct product *p = make_product(CUDA_R_32F);
    p->data[B] = device_alloc(sizeof(float) * K * N - planted);
    multiply(p);
}

static void descriptor_destroyed_twice(bool planted) {
    cublasLtMatmulPreference_t wish;
    OK(cublasLtMatmulPreferenceCreate(&wish));
    for (int i = 0; i <= planted; i++)
        OK(cublasLtMatmulPreferenceDestroy(wish));
}

const struct scenario cublaslt_scenarios[] = {
    SCENARIO(products_are_exact, NULL),
    SCENARIO(split_k_rounds_to_the_output_type, "wrong: is_exact"),
    SCENARIO(tf32_drops_bits, "wrong: is_exact"),
    SCENARIO(scales_are_float_for_bf16, "GetHeuristic.* gave 15"),
    SCENARIO(leading_dimension_too_small, "GetHeuristic.* gave 7"),
    SCENARIO(alignment_must_be_declared, "cublasLtMatmul\\(.* gave 15"),
    SCENARIO(bias_is_aligned_as_planned, "cublasLtMatmul\\(.* gave 15"),
    SCENARIO(bias_out_of_bounds, "out of bounds: the bias"),
    SCENARIO(workspace_too_small, "cublasLtMatmul\\(.* gave 7"),
    SCENARIO(workspace_misaligned, "cublasLtMatmul\\(.* gave 7"),
    SCENARIO(workspace_shared_by_streams, "race on bytes \\[0, 1024\\).*cublasLtMatmul.*cublasLtMatmul"),
    SCENARIO(output_overlaps_input, "overlap: matrices A and D"),
    SCENARIO(matrix_out_of_bounds, "out of bounds: matrix B"),
    SCENARIO(descriptor_destroyed_twice, "stale handle: cuBLASLt descriptor"),
    {0},
};
