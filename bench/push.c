/* Times 10,000 and 100,000 pushes of one row to a growable tensor. Amortised growth makes the ratio 10. */
#include "clock.h"

#include <meshten/meshten.h>

#include <math.h>

enum { WIDTH = 64, FEW = 10000, MANY = 100000, REPEATS = 5 };

struct workload {
    const char *name;
    int sharded_dim; /* rows are added along dim 0 */
    bool with_view;  /* a view of the earlier rows is alive at each push */
};

/* Gives NaN on failure. */
static double time_pushes(mten_context *context, const struct workload *workload, int count) {
    mten_scope scope = mten_scope_begin(context);
    mten_mesh *mesh = mten_mesh_parse(context, "-1");
    mten_tensor *row = mten_rand(mesh, MTEN_F32, MTEN_SHAPE(1, WIDTH), MTEN_PLACE(mten_replicate()), 1);
    mten_tensor *log = mten_growable_empty(mesh, MTEN_F32, MTEN_SHAPE(0, WIDTH),
                                           MTEN_PLACE(mten_shard(workload->sharded_dim)), 0, NULL);
    mten_status status = mten_sync(context);
    double start = seconds_now();
    for (int i = 0; i < count && status == MTEN_OK; i++) {
        mten_tensor *view = workload->with_view ? mten_slice(log, 0, 0, INT64_MAX, 1) : NULL;
        status = mten_push(log, row);
        mten_tensor_release(view);
    }
    if (status == MTEN_OK) status = mten_sync(context);
    double seconds = seconds_now() - start;
    mten_scope_end(scope);
    return status == MTEN_OK ? seconds : NAN;
}

static bool report(mten_context *context, const struct workload *workload) {
    double few = INFINITY, many = INFINITY;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        few = fmin(few, time_pushes(context, workload, FEW));
        many = fmin(many, time_pushes(context, workload, MANY));
        if (mten_last_status(context) != MTEN_OK) return false;
    }
    if (mten_context_rank(context) == 0)
        printf("%-26s %10.1f %11.1f %6.1f %10.2f\n", workload->name, few * 1e3, many * 1e3, many / few,
               many / MANY * 1e6);
    return true;
}

int main(void) {
    static const struct workload workloads[] = {{"columns sharded", 1, false},
                                                {"growing dim sharded", 0, false},
                                                {"columns sharded, live view", 1, true}};
    mten_context *context = mten_context_create(NULL);
    bool ok = context != NULL;
    if (mten_context_rank(context) == 0)
        printf("%-26s %10s %11s %6s %10s\n", "best of 5", "10,000, ms", "100,000, ms", "ratio", "us a push");
    for (size_t i = 0; ok && i < sizeof workloads / sizeof *workloads; i++)
        ok = report(context, &workloads[i]);
    if (!ok) fprintf(stderr, "%s\n", mten_last_error(context));
    mten_context_destroy(context);
    return ok ? 0 : 1;
}
