/* A context under a budget, and comparisons with one that has none. */
#include "offload/job.h"

#include <inttypes.h>
#include <xxhash.h>

#ifdef HAS_DOUBLE
#include "cuda_double.h"
#endif

static void set_capacity(int64_t bytes) {
#ifdef HAS_DOUBLE
    /* A poisoned context frees nothing on the device, since that could block. */
    int64_t left_bytes = cuda_double_count(CUDA_DOUBLE_LIVE_DEVICE_BYTES);
    cuda_double_set(CUDA_DOUBLE_CAPACITY, bytes > 0 ? left_bytes + bytes : INT64_C(1) << 32);
#else
    (void)bytes;
#endif
}

static const struct world { int rank, ranks; } * world(void) {
    static struct world known;
    if (known.ranks > 0) return &known;
    mten_context_options options = {.size = sizeof options, .device = MTEN_DEVICE_CPU};
    mten_context *context = mten_context_create(&options);
    require(context);
    known = (struct world){mten_context_rank(context), mten_context_size(context)};
    mten_context_destroy(context);
    return &known;
}

int job_rank(void) {
    return world()->rank;
}

int job_ranks(void) {
    return world()->ranks;
}

bool job_on_cuda(void) {
    const char *device = getenv("MTEN_DEVICE");
    return device && strcmp(device, "cuda") == 0;
}

struct job job_open(struct job_terms terms) {
    set_capacity(terms.budget_bytes);
    mten_context_options options = {.size = sizeof options,
                                    .device = job_on_cuda() ? MTEN_DEVICE_CUDA : MTEN_DEVICE_CPU,
                                    .budget_bytes = terms.budget_bytes,
                                    .host_bytes = terms.host_bytes,
                                    .spill_dir = terms.spills ? "." : NULL};
    struct job job = {.terms = terms, .context = mten_context_create(&options)};
    if (!job.context) fail_msg("%s", mten_last_error(NULL));
    job.mesh = mten_mesh_parse(job.context, "-1");
    job_ok(&job, mten_context_set_lazy(job.context, terms.lazy));
    return job;
}

void job_close(struct job *job) {
    if (job->terms.budget_bytes > 0)
        assert_in_range(job_count(job, "device_bytes_peak"), 0, job->terms.budget_bytes);
    if (job->terms.host_bytes > 0)
        assert_in_range(job_count(job, "host_bytes_peak"), 0, job->terms.host_bytes);
    mten_context_destroy(job->context);
}

void job_ok(const struct job *job, mten_status status) {
    if (status == MTEN_OK) return;
    print_error("%s\n", mten_last_error(job->context)); /* before a job of several ranks aborts */
    fail();
}

mten_tensor *job_made(const struct job *job, mten_tensor *tensor) {
    job_ok(job, tensor ? MTEN_OK : MTEN_ERROR_ARGUMENT);
    return tensor;
}

mten_placements job_placed(const struct job *job, const char *text) {
    mten_placements placements;
    job_ok(job, mten_placements_parse(job->context, text, &placements));
    return placements;
}

mten_tensor *job_randn(const struct job *job, mten_shape shape, const char *placements, uint64_t seed) {
    return job_made(job, mten_randn(job->mesh, MTEN_F32, shape, job_placed(job, placements), seed));
}

mten_tensor *job_unit(const struct job *job, int value) {
    return job_made(
        job, mten_full(job->mesh, MTEN_F32, MTEN_SHAPE(SIDE, SIDE), job_placed(job, "R"), mten_int(value)));
}

static float *room_for(mten_shape shape, int64_t *elements) {
    *elements = 1;
    for (int dim = 0; dim < shape.ndim; dim++)
        *elements *= shape.length[dim];
    float *data = calloc((size_t)*elements + 1, sizeof *data);
    require(data);
    return data;
}

void job_expect_all(const struct job *job, mten_tensor *tensor, float value) {
    mten_box box;
    job_ok(job, mten_tensor_box(tensor, job_rank(), &box));
    int64_t elements;
    float *data = room_for(box.shape, &elements);
    job_ok(job, mten_tensor_read_local(tensor, data, elements * (int64_t)sizeof *data));
    for (int64_t i = 0; i < elements; i++)
        if (data[i] != value) fail_msg("element %" PRId64 " is %g, not %g", i, data[i], value);
    free(data);
}

void job_read(struct job *job, mten_tensor *tensor) {
    int64_t elements;
    float *data = room_for(mten_tensor_shape(job_made(job, tensor)), &elements);
    job_ok(job, mten_tensor_read(tensor, data, elements * (int64_t)sizeof *data));
    for (int64_t i = 0; i < elements; i++)
        assert_true(data[i] - data[i] == 0); /* NaN would hide a difference */
    job->digest = XXH64(data, (size_t)elements * sizeof *data, job->digest);
    free(data);
}

int64_t job_count(const struct job *job, const char *counter) {
    int64_t count = mten_counter(job->context, counter);
    require(count >= 0);
    return count;
}

int64_t job_compare(void (*scenario)(struct job *, uint64_t seed), uint64_t seed, struct job_terms terms) {
    struct job roomy = job_open((struct job_terms){.lazy = terms.lazy});
    scenario(&roomy, seed);
    job_close(&roomy);
    struct job tight = job_open(terms);
    scenario(&tight, seed);
    int64_t evictions = job_count(&tight, "evictions");
    job_close(&tight);
    if (roomy.digest != tight.digest)
        print_error("seed %" PRIu64 ", budget %" PRId64 ", lazy %d: the bits differ\n", seed,
                    terms.budget_bytes, terms.lazy);
    assert_int_equal(roomy.digest, tight.digest);
    return evictions;
}
