/* A CPU job with 2 GiB of tensors under a 256 MiB budget and a 32 MiB host cap, which should stay under 400
 * MiB resident. Usage: bench_offload FOLDER, on a disk with 2 GiB free. */
#include "clock.h"

#include <meshten/meshten.h>

#include <inttypes.h>
#include <sys/resource.h>

enum { MIB = 1 << 20, TENSORS = 128, ELEMENTS = 4 * MIB, STEPS = 3 };
enum { BUDGET_BYTES = 256 * MIB, HOST_BYTES = 32 * MIB, MOST_RESIDENT_MIB = 400 };

/* Tensor i is i + step afterwards, which its least and largest elements confirm. */
static bool run_step(mten_context *context, mten_tensor *const *tensors, int step) {
    bool right = true;
    for (int i = 0; i < TENSORS && right; i++) {
        mten_scope scope = mten_scope_begin(context);
        mten_scalar least, largest;
        right = mten_add_scalar_(tensors[i], mten_int(1)) == MTEN_OK &&
                mten_tensor_item(mten_amin(tensors[i], MTEN_ALL_DIMS, false), &least) == MTEN_OK &&
                mten_tensor_item(mten_amax(tensors[i], MTEN_ALL_DIMS, false), &largest) == MTEN_OK &&
                least.f == i + step && largest.f == i + step;
        mten_scope_end(scope);
    }
    return right;
}

static bool run(mten_context *context) {
    mten_mesh *mesh = mten_mesh_parse(context, "-1");
    mten_tensor *tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        tensors[i] =
            mten_full(mesh, MTEN_F32, MTEN_SHAPE(ELEMENTS), MTEN_PLACE(mten_replicate()), mten_int(i));
    printf("step  seconds  MiB written  MiB read  prefetches  demand stalls\n");
    for (int step = 1; step <= STEPS; step++) {
        mten_counters_reset(context);
        double start = seconds_now();
        if (!run_step(context, tensors, step)) return false;
        printf("%4d %8.2f %12" PRId64 " %9" PRId64 " %11" PRId64 " %14" PRId64 "\n", step,
               seconds_now() - start, mten_counter(context, "spill_written_bytes") / MIB,
               mten_counter(context, "spill_read_bytes") / MIB, mten_counter(context, "prefetches"),
               mten_counter(context, "demand_stalls"));
    }
    return true;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: bench_offload FOLDER\n");
        return 2;
    }
    mten_context_options options = {.size = sizeof options,
                                    .device = MTEN_DEVICE_CPU,
                                    .budget_bytes = BUDGET_BYTES,
                                    .host_bytes = HOST_BYTES,
                                    .spill_dir = argv[1]};
    mten_context *context = mten_context_create(&options);
    bool ok = context && run(context);
    if (!ok)
        fprintf(stderr, "%s\n", mten_last_status(context) ? mten_last_error(context) : "a value is wrong");
    mten_context_destroy(context);
    struct rusage usage;
    if (!ok || getrusage(RUSAGE_SELF, &usage) != 0) return 1;
    long resident_mib = usage.ru_maxrss / 1024;
    printf("peak resident set: %ld MiB, of at most %d\n", resident_mib, MOST_RESIDENT_MIB);
    return resident_mib < MOST_RESIDENT_MIB ? 0 : 1;
}
