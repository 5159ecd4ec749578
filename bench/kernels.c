/* Times the CUDA kernels, through the public calls, beside a device copy, bare cuBLASLt and PyTorch.
 *
 *     bench_kernels [--side N] [--torch FILE] [--rehearse]
 *
 * Operands are N x N. FILE is the output of kernels.py. The double is refused without --rehearse. */
#include "base/util.h"
#include "cuda/bare_cuda.h"

#include <meshten/cuda.h>
#include <meshten/meshten.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

struct bench {
    int64_t side;
    const char *torch_file;
    bool rehearsal;
    mten_context *context;
    mten_mesh *mesh;
    struct bare bare;
    const struct workload *workload;
    mten_tensor *a, *b, *c;
    mten_view views[3]; /* of those, for the bare calls */
    struct error error; /* of a bare call */
};

/* kernels.py has the same rows. */
struct workload {
    const char *name;
    mten_tensor *(*run)(const struct bench *bench);
    mten_dtype dtype;
    double traffic; /* the least that must be read and written, in operands; 0 for a product */
    bool lazy;
};

static mten_tensor *add(const struct bench *bench) {
    return mten_add(bench->a, bench->b);
}

static mten_tensor *gelu(const struct bench *bench) {
    return mten_gelu(bench->a);
}

static mten_tensor *chain(const struct bench *bench) {
    mten_scope scope = mten_scope_begin(bench->context);
    mten_tensor *gate = mten_relu(mten_add(mten_mul(bench->a, bench->b), bench->c));
    mten_tensor *result = mten_tensor_keep(mten_add(mten_mul_scalar(gate, mten_float(0.5)), bench->a));
    mten_scope_end(scope);
    return mten_evaluate(1, &result) == MTEN_OK ? result : NULL;
}

static mten_tensor *sum_all(const struct bench *bench) {
    return mten_sum(bench->a, MTEN_ALL_DIMS, false);
}

static mten_tensor *sum_rows(const struct bench *bench) {
    return mten_sum(bench->a, MTEN_DIMS(1), false);
}

static mten_tensor *sum_columns(const struct bench *bench) {
    return mten_sum(bench->a, MTEN_DIMS(0), false);
}

/* A reshape that cannot share storage runs the kernel that packs boxes. */
static mten_tensor *pack_half(const struct bench *bench) {
    return mten_reshape(mten_slice(bench->a, 1, 0, bench->side / 2, 1), MTEN_SHAPE(-1));
}

static mten_tensor *pack_transposed(const struct bench *bench) {
    return mten_reshape(mten_transpose(bench->a, 0, 1), MTEN_SHAPE(-1));
}

static mten_tensor *matmul(const struct bench *bench) {
    return mten_matmul(bench->a, bench->b);
}

static const struct workload workloads[] = {
    {"add_f32", add, MTEN_F32, 3, false},
    {"add_bf16", add, MTEN_BF16, 3, false},
    {"gelu_f32", gelu, MTEN_F32, 2, false},
    {"fused_chain_f32", chain, MTEN_F32, 4, true},
    {"sum_all_f32", sum_all, MTEN_F32, 1, false},
    {"sum_rows_f32", sum_rows, MTEN_F32, 1, false},
    {"sum_columns_f32", sum_columns, MTEN_F32, 1, false},
    {"pack_half_f32", pack_half, MTEN_F32, 1, false},
    {"pack_transposed_f32", pack_transposed, MTEN_F32, 2, false},
    {"matmul_f32", matmul, MTEN_F32, 0, false},
    {"matmul_bf16", matmul, MTEN_BF16, 0, false},
};

/* ---- Timing ---- */

static bool submit_ours(struct bench *bench) {
    mten_scope scope = mten_scope_begin(bench->context);
    bool ok = bench->workload->run(bench) != NULL;
    mten_scope_end(scope);
    return ok;
}

static int64_t operand_bytes(const struct bench *bench) {
    return bench->side * bench->side * mten_dtype_bytes(bench->workload->dtype);
}

static bool submit_bare(struct bench *bench) {
    void *a = bench->views[0].data, *b = bench->views[1].data, *c = bench->views[2].data;
    if (bench->workload->traffic == 0) return bare_multiply(&bench->bare, a, b, c, &bench->error) == MTEN_OK;
    return bare_copy(&bench->bare, c, a, operand_bytes(bench), &bench->error) == MTEN_OK;
}

/* Seconds a call, in the best round. The first round only warms up. */
static bool measure(struct bench *bench, bool (*submit)(struct bench *), double *best) {
    int rounds = bench->rehearsal ? 1 : 5, calls = bench->rehearsal ? 1 : 20;
    *best = INFINITY;
    for (int round = 0; round <= rounds; round++) {
        double start = seconds_now();
        for (int call = 0; call < calls; call++)
            if (!submit(bench)) return false;
        if (bare_wait(&bench->bare, &bench->error) != MTEN_OK) return false;
        if (round > 0) *best = fmin(*best, (seconds_now() - start) / calls);
    }
    return true;
}

/* A ratio means something only if both sides compute the same. The bare product is in c. */
static bool products_agree(struct bench *bench) {
    mten_tensor *error = mten_sub(mten_cast(matmul(bench), MTEN_F32), mten_cast(bench->c, MTEN_F32));
    mten_scalar largest;
    if (mten_tensor_item(mten_amax(mten_abs(error), MTEN_ALL_DIMS, false), &largest) != MTEN_OK) return false;
    /* Elements have a deviation of sqrt(side), and the largest ones a bf16 spacing of 1/32 of that. */
    if (largest.f <= sqrt((double)bench->side) / 8) return true;
    error_set(&bench->error, MTEN_ERROR_DEVICE, "the two products differ by %g", largest.f);
    return false;
}

static bool measure_bare(struct bench *bench, double *seconds) {
    mten_tensor *operands[] = {bench->a, bench->b, bench->c};
    bool is_product = bench->workload->traffic == 0;
    if (is_product && bare_plan(&bench->bare, bench->workload->dtype, bench->side, &bench->error) != MTEN_OK)
        return false;
    for (int i = 0; i < 3; i++)
        if (mten_view_acquire(operands[i], i == 2 ? MTEN_WRITE : MTEN_READ, &bench->views[i]) != MTEN_OK)
            return false;
    bool ok = measure(bench, submit_bare, seconds);
    for (int i = 0; i < 3; i++)
        ok &= mten_view_release(operands[i]) == MTEN_OK;
    return ok && (!is_product || products_agree(bench));
}

/* ---- The table ---- */

/* 0 if the file has no such row. */
static double torch_seconds(const struct bench *bench) {
    FILE *file = bench->torch_file ? fopen(bench->torch_file, "r") : NULL;
    const char *name = bench->workload->name;
    size_t length = strlen(name);
    double seconds = 0;
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (strncmp(line, name, length) == 0 && line[length] == ' ') seconds = strtod(line + length, NULL);
    if (file) fclose(file);
    return seconds;
}

static bool print_row(struct bench *bench, double ours, double bare) {
    double traffic = bench->workload->traffic, side = (double)bench->side, torch = torch_seconds(bench);
    if (bench->torch_file && !(torch > 0)) {
        error_set(&bench->error, MTEN_ERROR_ARGUMENT, "cannot read its time from %s", bench->torch_file);
        return false;
    }
    printf("%-20s %9.3f", bench->workload->name, ours * 1e3);
    if (traffic > 0) /* a copy reads one operand and writes one */
        printf(" %8.0f GB/s    %8.2f %11s", traffic * (double)operand_bytes(bench) / ours * 1e-9,
               bare / 2 * traffic / ours, "-");
    else
        printf(" %8.1f TFLOP/s %8s %11.2f", 2 * side * side * side / ours * 1e-12, "-", bare / ours);
    if (torch > 0)
        printf(" %10.2f", torch / ours);
    else
        printf(" %10s", "-");
    puts(bench->rehearsal ? "  (rehearsal, not a GPU's)" : "");
    return fflush(stdout) == 0;
}

static bool report(struct bench *bench) {
    mten_scope scope = mten_scope_begin(bench->context);
    mten_tensor **operands[] = {&bench->a, &bench->b, &bench->c};
    for (int i = 0; i < 3; i++)
        *operands[i] = mten_randn(bench->mesh, bench->workload->dtype, MTEN_SHAPE(bench->side, bench->side),
                                  MTEN_PLACE(mten_replicate()), (uint64_t)i + 1);
    double ours, bare;
    bool ok = mten_context_set_lazy(bench->context, bench->workload->lazy) == MTEN_OK &&
              measure(bench, submit_ours, &ours) && mten_context_set_lazy(bench->context, false) == MTEN_OK &&
              measure_bare(bench, &bare) && print_row(bench, ours, bare);
    mten_scope_end(scope);
    return ok;
}

static bool report_all(struct bench *bench) {
    const char *card = bench->bare.gpu.name;
    if (strstr(card, "test double") && !bench->rehearsal) {
        error_set(&bench->error, MTEN_ERROR_UNAVAILABLE,
                  "this is the %s, whose timings say nothing of a GPU; --rehearse runs it anyway", card);
        return false;
    }
    printf("%s, %lld x %lld. Ratios are of speeds: above 1, meshten is faster.\n", card,
           (long long)bench->side, (long long)bench->side);
    printf("%-20s %9s %8s %16s %11s %10s\n", "", "ms", "speed", "/ copy", "/ cuBLASLt", "/ PyTorch");
    for (int i = 0; i < COUNT_OF(workloads); i++) {
        bench->workload = &workloads[i];
        if (!report(bench)) return false;
    }
    return true;
}

static bool parse(struct bench *bench, int count, char **arguments) {
    for (int i = 1; i < count; i++) {
        char *end = "";
        if (strcmp(arguments[i], "--rehearse") == 0)
            bench->rehearsal = true;
        else if (strcmp(arguments[i], "--torch") == 0 && i + 1 < count)
            bench->torch_file = arguments[++i];
        else if (strcmp(arguments[i], "--side") == 0 && i + 1 < count)
            bench->side = strtoll(arguments[++i], &end, 10);
        else
            return false;
        if (*end) return false;
    }
    return bench->side >= 4 && bench->side <= 65536 && bench->side % 2 == 0;
}

int main(int count, char **arguments) {
    struct bench bench = {.side = 8192};
    if (!parse(&bench, count, arguments)) {
        fputs("usage: bench_kernels [--side N] [--torch FILE] [--rehearse]; N is even, 4 to 65536\n", stderr);
        return 2;
    }
    bench.context = mten_context_create(
        &(mten_context_options){.size = sizeof(mten_context_options), .device = MTEN_DEVICE_CUDA});
    bench.mesh = mten_mesh_parse(bench.context, "-1");
    bool ok = bench.mesh &&
              bare_open(&bench.bare, mten_context_gpu(bench.context), mten_context_cuda_stream(bench.context),
                        &bench.error) == MTEN_OK &&
              report_all(&bench);
    if (!ok)
        fprintf(stderr, "%s: %s\n", bench.workload ? bench.workload->name : "bench_kernels",
                bench.error.status != MTEN_OK ? bench.error.message : mten_last_error(bench.context));
    bare_close(&bench.bare);
    mten_context_destroy(bench.context);
    return ok ? 0 : 1;
}
