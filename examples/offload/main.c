/* A stack of layers whose weights are four times the device budget. The budget is the only line that knows.
 *
 * Usage: offload [STEPS]. Try it with MTEN_LAZY=1, under mpirun, or with MTEN_HOST_BYTES and MTEN_SPILL_DIR.
 */
#include <meshten/meshten.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { LAYERS = 32, WIDTH = 128, BATCH = 8, DEFAULT_STEPS = 4 };
enum { WEIGHT_BYTES = sizeof(float) * LAYERS * WIDTH * WIDTH, BUDGET_BYTES = WEIGHT_BYTES / 4 };

/* Every rank has all the weights, and a part of the batch. */
static void make_weights(mten_mesh *mesh, mten_tensor **weights) {
    for (int layer = 0; layer < LAYERS; layer++) {
        weights[layer] = mten_randn(mesh, MTEN_F32, MTEN_SHAPE(WIDTH, WIDTH), MTEN_PLACE(mten_replicate()),
                                    (uint64_t)layer);
        mten_mul_scalar_(weights[layer], mten_float(1 / sqrt(WIDTH)));
    }
}

/* Gives the norm of the output. Each activation is released as soon as it is used, so none is ever evicted.
 */
static mten_tensor *forward(mten_mesh *mesh, mten_tensor *const *weights, uint64_t seed) {
    mten_tensor *x = mten_randn(mesh, MTEN_F32, MTEN_SHAPE(BATCH, WIDTH), MTEN_PLACE(mten_shard(0)), seed);
    for (int layer = 0; layer < LAYERS; layer++) {
        mten_tensor *product = mten_matmul(x, weights[layer]); /* [BATCH, WIDTH] */
        mten_tensor_release(x);
        x = mten_tanh(product);
        mten_tensor_release(product);
    }
    mten_tensor *norm = mten_norm(x, MTEN_ALL_DIMS, false);
    mten_tensor_release(x);
    return norm;
}

static const char *const counters[] = {"device_bytes_peak", "evictions",  "offloaded_bytes",
                                       "reloaded_bytes",    "prefetches", "demand_stalls"};
enum { COUNTERS = sizeof counters / sizeof *counters };

static void print_heading(void) {
    printf("%d bytes of weights under a budget of %d\nstep        norm", WEIGHT_BYTES, BUDGET_BYTES);
    for (int i = 0; i < COUNTERS; i++)
        printf(" %17s", counters[i]);
    printf("\n");
}

static void print_step(mten_context *context, long step, double norm) {
    printf("%4ld %11.8f", step, norm);
    for (int i = 0; i < COUNTERS; i++)
        printf(" %17" PRId64, mten_counter(context, counters[i]));
    printf("\n");
}

static mten_status run(mten_context *context, long steps) {
    mten_mesh *mesh = mten_mesh_parse(context, "dp=-1");
    mten_tensor *weights[LAYERS];
    make_weights(mesh, weights);
    if (mten_sync(context) != MTEN_OK || mten_last_status(context) != MTEN_OK)
        return mten_last_status(context);
    bool prints = mten_context_rank(context) == 0;
    if (prints) print_heading();
    for (long step = 1; step <= steps; step++) {
        mten_counters_reset(context);
        mten_tensor *norm = forward(mesh, weights, (uint64_t)(LAYERS + step));
        mten_scalar value;
        if (mten_tensor_item(norm, &value) != MTEN_OK) return mten_last_status(context);
        mten_tensor_release(norm);
        if (prints) print_step(context, step, value.f);
    }
    return MTEN_OK;
}

int main(int argc, char **argv) {
    char *rest = "";
    long steps = argc > 1 ? strtol(argv[1], &rest, 10) : DEFAULT_STEPS;
    if (argc > 2 || *rest || steps < 1) {
        fprintf(stderr, "usage: offload [STEPS]\n");
        return 2;
    }
    mten_context_options options = {.size = sizeof options, .budget_bytes = BUDGET_BYTES};
    mten_context *context = mten_context_create(&options);
    bool ok = context && run(context, steps) == MTEN_OK;
    if (!ok) fprintf(stderr, "%s\n", mten_last_error(context));
    mten_context_destroy(context);
    return ok ? 0 : 1;
}
