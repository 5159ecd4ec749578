/* What a workload of `meshten bench` is. Workloads use the public API alone. */
#ifndef TOOLS_BENCH_H
#define TOOLS_BENCH_H

#include <meshten/meshten.h>

/* One run of a workload. Its set-up, and so the tensors that it makes, lie in a scope that ends with the run.
 */
struct trial {
    mten_context *context;
    mten_mesh *mesh; /* all ranks, on one axis */
    bool small;      /* sizes that test the workload, and time nothing of interest */
    const void *detail;
    mten_tensor *inputs[3];
    mten_tensor *result; /* of the last call */
    void *state;
};

/* A function that fails gives false. If the library did not, memory ran out. */
struct workload {
    const char *name;
    int calls, samples; /* a sample is that many calls */
    bool (*prepare)(struct trial *trial);
    bool (*call)(struct trial *trial);
    /* Gives the largest error that this rank finds, in units of the tolerance. */
    bool (*check)(struct trial *trial, double *error);
    void (*finish)(struct trial *trial); /* optional; also after a failure */
    const void *detail;
};

extern const struct workload bench_dispatch, bench_reduce_small, bench_gather, bench_reshard,
    bench_reshard_uneven, bench_reduce, bench_reduce_scatter, bench_matmul_gather, bench_matmul_reduce,
    bench_chain, bench_mlp_step, bench_gpt2_step;

/* The larger of two errors, where NaN is the largest. */
static inline double bench_worse(double a, double b) {
    return a > b || a != a ? a : b;
}

#endif
