/* How cost grows: each workload at one size and at ten times that. A cost in proportion to the size makes the
 * ratio 10, and one that does not depend on it makes it 1. */
#include "clock.h"

#include <meshten/meshten.h>

#include <math.h>

enum { REPEATS = 5, MOST_PENDING = 8000, FIXED_OPS = 2000 };

struct stage {
    mten_context *context;
    mten_mesh *mesh;
    int size;
    double start;
};

/* What came before is not timed. */
static void start(struct stage *stage, bool lazy) {
    mten_sync(stage->context);
    mten_context_set_lazy(stage->context, lazy);
    stage->start = seconds_now();
}

static mten_tensor *vector(const struct stage *stage, int64_t length) {
    return mten_full(stage->mesh, MTEN_F32, MTEN_SHAPE(length), MTEN_PLACE(mten_shard(0)), mten_float(0.5));
}

static void elements(struct stage *stage) {
    mten_tensor *x = vector(stage, stage->size);
    start(stage, false);
    mten_redistribute(mten_tanh(x), stage->mesh, MTEN_PLACE(mten_replicate()));
    mten_sum(x, MTEN_ALL_DIMS, false);
}

/* One op in four is a collective. */
static mten_tensor *chain(const struct stage *stage, mten_tensor *x) {
    mten_scope scope = mten_scope_begin(stage->context);
    for (int op = 0; op < stage->size; op += 4)
        x = mten_tanh(mten_mul(mten_neg(x), mten_sum(x, MTEN_ALL_DIMS, true)));
    mten_tensor_keep(x);
    mten_scope_end(scope);
    return x;
}

static void known_graph(struct stage *stage) {
    mten_tensor *x = vector(stage, 16);
    start(stage, true);
    chain(stage, x);
}

static void new_graph(struct stage *stage) {
    static int64_t length = 16;
    mten_tensor *x = vector(stage, ++length);
    start(stage, true);
    chain(stage, x);
}

static void backward(struct stage *stage) {
    mten_tensor *x = vector(stage, 16);
    mten_require_grad(x);
    start(stage, false);
    mten_backward(mten_sum(chain(stage, x), MTEN_ALL_DIMS, false));
}

static void one_at_a_time(struct stage *stage) {
    mten_tensor *x = vector(stage, 16), *pending[MOST_PENDING];
    start(stage, true);
    for (int i = 0; i < stage->size; i++)
        pending[i] = mten_add_scalar(x, mten_int(i));
    for (int i = 0; i < stage->size; i++)
        mten_evaluate(1, &pending[i]);
}

static void make_tensors(const struct stage *stage) {
    for (int i = 0; i < stage->size; i++)
        vector(stage, 16);
}

static void live_tensors(struct stage *stage) {
    start(stage, false);
    mten_scope scope = mten_scope_begin(stage->context);
    make_tensors(stage);
    mten_scope_end(scope);
}

static void fixed_work(const struct stage *stage, mten_tensor *x) {
    for (int op = 0; op < FIXED_OPS; op++) {
        mten_scope scope = mten_scope_begin(stage->context);
        mten_add_scalar(x, mten_int(op));
        mten_scope_end(scope);
    }
}

static void beside_live_tensors(struct stage *stage) {
    mten_tensor *x = vector(stage, 16);
    make_tensors(stage);
    start(stage, false);
    fixed_work(stage, x);
}

static void parameters(struct stage *stage) {
    start(stage, false);
    mten_optimizer *optimizer = mten_adamw_create(stage->context, NULL);
    mten_tensor *total = vector(stage, 16);
    for (int i = 0; i < stage->size; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer.%d", i);
        mten_tensor *weight = vector(stage, 16);
        mten_optimizer_add(optimizer, name, weight, NULL);
        total = mten_add(total, weight);
    }
    mten_backward(mten_sum(total, MTEN_ALL_DIMS, false));
    mten_optimizer_step(optimizer, 0.1);
    mten_optimizer_destroy(optimizer);
}

struct workload {
    const char *name;
    void (*run)(struct stage *stage);
    int size;
};

static double measure(mten_context *context, const struct workload *workload, int size) {
    mten_scope scope = mten_scope_begin(context);
    struct stage stage = {context, mten_mesh_parse(context, "-1"), size, 0};
    workload->run(&stage);
    mten_sync(context);
    double seconds = seconds_now() - stage.start;
    mten_context_set_lazy(context, false);
    mten_scope_end(scope);
    return seconds;
}

int main(void) {
    static const struct workload workloads[] = {
        {"elements", elements, 1 << 22},
        {"ops in a new graph", new_graph, MOST_PENDING / 10},
        {"ops in a known graph", known_graph, MOST_PENDING / 10},
        {"ops on the tape", backward, MOST_PENDING / 10},
        {"pending ops, run one at a time", one_at_a_time, MOST_PENDING / 10},
        {"tensors made and freed", live_tensors, 10000},
        {"live tensors beside 2,000 ops", beside_live_tensors, 10000},
        {"parameters of an optimizer", parameters, 1000}};
    mten_context *context = mten_context_create(NULL);
    bool prints = mten_context_rank(context) == 0, ok = context != NULL;
    if (prints) printf("%-32s %8s %9s %14s %6s\n", "best of 5", "size", "ms", "ten times, ms", "ratio");
    for (size_t i = 0; ok && i < sizeof workloads / sizeof *workloads; i++) {
        double few = INFINITY, many = INFINITY;
        for (int repeat = 0; repeat < REPEATS; repeat++) {
            few = fmin(few, measure(context, &workloads[i], workloads[i].size));
            many = fmin(many, measure(context, &workloads[i], 10 * workloads[i].size));
        }
        ok = mten_last_status(context) == MTEN_OK;
        if (ok && prints)
            printf("%-32s %8d %9.2f %14.2f %6.1f\n", workloads[i].name, workloads[i].size, few * 1e3,
                   many * 1e3, many / few);
    }
    if (!ok) fprintf(stderr, "%s\n", mten_last_error(context));
    mten_context_destroy(context);
    return ok ? 0 : 1;
}
