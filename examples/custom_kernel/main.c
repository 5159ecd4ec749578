/* A kernel of your own as a sharded op: RMS normalisation, on the GPU if there is one and otherwise on the
 * CPU.
 *
 *     mpirun -np 4 custom_kernel
 *
 * Read rms_norm.c for the op, kernel.cu for its CUDA kernel, and launch_nvcc.cu for the launch. This file
 * calls the op on several layouts, and compares it with the same formula made of the library's own ops. */
#include "rms_norm.h"

#include <stdlib.h>

/* Large enough here that an op which ignored it would fail the comparison. */
static const float epsilon = 0.01F;

/* The two results differ by a few roundings of f32, on values below 20. */
static const double tolerance = 2e-5;

static const struct example {
    int rows, columns;
    const char *placements, *remark;
} examples[] = {
    {101, 384, "S(0)", "as the op declares, so nothing moves"},
    {101, 384, "S(1)", "cut by columns, so the library moves it first"},
    {1, 384, "S(0)", "one row, so every rank but the first has an empty shard"},
};

/* Makes several passes over memory, where the custom kernel makes one. */
static mten_tensor *rms_norm_by_parts(mten_tensor *x, mten_tensor *weight) {
    mten_tensor *mean_square = mten_mean(mten_mul(x, x), MTEN_DIMS(1), true); /* [rows,1] */
    mten_tensor *scale = mten_rsqrt(mten_add_scalar(mean_square, mten_float(epsilon)));
    return mten_mul(mten_mul(x, scale), weight);
}

static bool fail(const mten_context *context) {
    fprintf(stderr, "custom_kernel: %s\n", mten_last_error(context));
    return false;
}

static bool run_example(mten_context *context, mten_mesh *mesh, mten_custom *op,
                        const struct example *example) {
    mten_placements placements;
    if (mten_placements_parse(context, example->placements, &placements) != MTEN_OK) return fail(context);
    mten_tensor *x = mten_randn(mesh, MTEN_F32, MTEN_SHAPE(example->rows, example->columns), placements, 1);
    mten_tensor *weight =
        mten_randn(mesh, MTEN_F32, MTEN_SHAPE(example->columns), MTEN_PLACE(mten_replicate()), 2);

    mten_counters_reset(context);
    mten_tensor *y = rms_norm(op, x, weight, epsilon); /* an ordinary tensor */
    mten_traffic traffic = mten_traffic_of(context, "my_rms_norm", NULL);

    /* A NULL passes through every call, so this one check does for all of the above. */
    mten_tensor *errors = mten_abs(mten_sub(y, rms_norm_by_parts(x, weight)));
    mten_scalar worst;
    if (mten_tensor_item(mten_amax(errors, MTEN_ALL_DIMS, false), &worst) != MTEN_OK) return fail(context);

    bool right = worst.f <= tolerance;
    if (mten_context_rank(context) == 0)
        printf("x is f32[%d,%d] %s: %s\n  rank 0 received %lld bytes; the largest difference is %.1e: %s\n",
               example->rows, example->columns, example->placements, example->remark,
               (long long)traffic.received_bytes, worst.f, right ? "right" : "WRONG");
    return right;
}

static bool run_examples(mten_context *context) {
    mten_mesh *mesh = mten_mesh_parse(context, "-1"); /* all ranks along one axis */
    mten_custom *op = rms_norm_declare(mesh);
    if (!op) return fail(context);
    if (mten_context_rank(context) == 0)
        printf("rms_norm, device %s, ranks: %d\n",
               mten_mesh_device(mesh) == MTEN_DEVICE_CUDA ? "cuda" : "cpu", mten_context_size(context));

    bool right = true;
    for (size_t i = 0; right && i < sizeof examples / sizeof *examples; i++) {
        mten_scope scope = mten_scope_begin(context); /* owns every tensor that is made inside it */
        right = run_example(context, mesh, op, &examples[i]);
        mten_scope_end(scope);
    }
    return right;
}

int main(void) {
    mten_context *context = mten_context_create(NULL);
    bool right = context ? run_examples(context) : fail(NULL);
    mten_context_destroy(context);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
