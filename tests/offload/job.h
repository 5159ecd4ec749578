/* A context under a budget, for the tests of offload through the public API. On the double, the device's
 * capacity is the budget. */
#ifndef OFFLOAD_JOB_H
#define OFFLOAD_JOB_H

#include "support/test.h"

#include <meshten/meshten.h>

/* A square f32 matrix of this side is the tests' unit of memory; three ranks cut it unevenly. */
enum { SIDE = 32, UNIT_BYTES = sizeof(float) * SIDE * SIDE };

struct job_terms {
    int64_t budget_bytes, host_bytes;
    bool spills, lazy;
};

struct job {
    struct job_terms terms;
    mten_context *context;
    mten_mesh *mesh; /* one axis over all ranks */
    uint64_t digest; /* of the bits that job_read has seen */
};

/* What the jobs of this process will have. */
int job_rank(void);
int job_ranks(void);
bool job_on_cuda(void);

struct job job_open(struct job_terms terms);
/* Checks the peaks against the limits. */
void job_close(struct job *job);

/* These fail the test, with the context's message. */
void job_ok(const struct job *job, mten_status status);
mten_tensor *job_made(const struct job *job, mten_tensor *tensor);

mten_placements job_placed(const struct job *job, const char *text);
mten_tensor *job_randn(const struct job *job, mten_shape shape, const char *placements, uint64_t seed);
/* One unit on each rank, with every element `value`. */
mten_tensor *job_unit(const struct job *job, int value);
/* That this rank's part, an f32 one, has no other value. */
void job_expect_all(const struct job *job, mten_tensor *tensor, float value);

/* Adds an f32 tensor's whole value to the digest. */
void job_read(struct job *job, mten_tensor *tensor);
int64_t job_count(const struct job *job, const char *counter);

/* Runs the scenario with no budget and then on these terms, and wants the same digest. Gives the evictions.
 */
int64_t job_compare(void (*scenario)(struct job *, uint64_t seed), uint64_t seed, struct job_terms terms);

#endif
