/* The public calls of offload, and what is left after memory or the disk has run out. */
#include "offload/job.h"

#include <mpi.h>
#include <sys/resource.h>

static struct job open_with_units(int64_t units, bool lazy) {
    return job_open((struct job_terms){.budget_bytes = units * UNIT_BYTES, .lazy = lazy});
}

static void bad_options_are_refused(void **state) {
    (void)state;
    static char long_name[2000];
    memset(long_name, 'x', sizeof long_name - 1);
    const struct {
        mten_context_options options;
        const char *cause;
    } cases[] = {{{.budget_bytes = -1}, "must not be negative"},
                 {{.host_bytes = -1}, "must not be negative"},
                 {{.spill_dir = long_name}, "shorter than 1024"},
                 {{.spill_dir = "no/such/folder"}, "No such file"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        mten_context_options options = job_rank() == 0 ? cases[i].options : (mten_context_options){0};
        options.size = sizeof options;
        assert_null(mten_context_create(&options));
        assert_contains(mten_last_error(NULL), cases[i].cause);
    }
    assert_int_equal(mten_tensor_offload(NULL), MTEN_ERROR_ARGUMENT);
    assert_int_equal(mten_tensor_pin(NULL), MTEN_ERROR_ARGUMENT);
    assert_int_equal(mten_tensor_unpin(NULL), MTEN_ERROR_ARGUMENT);
    assert_int_equal(mten_context_trim(NULL), MTEN_ERROR_ARGUMENT);
    assert_false(mten_tensor_is_resident(NULL));
}

static void offload_prefetch_and_trim_need_no_budget(void **state) {
    (void)state;
    struct job job = open_with_units(0, false);
    mten_tensor *x = job_unit(&job, 1), *view = mten_transpose(x, 0, 1);
    job_ok(&job, mten_tensor_offload(x));
    job_ok(&job, mten_context_trim(job.context));
    job_expect_all(&job, view, 1);
    assert_false(mten_tensor_is_resident(view));
    assert_int_equal(job_count(&job, "device_bytes"), 0);
    assert_int_equal(job_count(&job, "offloaded_bytes"), UNIT_BYTES);
    mten_tensor_release(view);

    int64_t host_bytes = job_count(&job, "host_bytes");
    mten_counters_reset(job.context);
    assert_true(host_bytes >= UNIT_BYTES);
    assert_int_equal(job_count(&job, "host_bytes"), host_bytes);
    assert_int_equal(job_count(&job, "host_bytes_peak"), host_bytes);
    assert_int_equal(job_count(&job, "evictions"), 0);

    job_ok(&job, mten_tensor_prefetch(x));
    assert_true(mten_tensor_is_resident(x));
    job_ok(&job, mten_add_scalar_(x, mten_int(1)));
    job_ok(&job, mten_tensor_offload(x));
    job_ok(&job, mten_add_scalar_(x, mten_int(1)));
    job_expect_all(&job, x, 3);
    assert_int_equal(job_count(&job, "prefetches"), 1);
    assert_int_equal(job_count(&job, "demand_stalls"), 1);
    assert_int_equal(job_count(&job, "reloaded_bytes"), 2 * UNIT_BYTES);

    mten_tensor_release(x);
    job_ok(&job, mten_context_trim(job.context));
    assert_int_equal(job_count(&job, "device_bytes") + job_count(&job, "host_bytes"), 0);
    job_close(&job);
}

static void press(const struct job *job) {
    for (int i = 0; i < 4; i++)
        job_unit(job, i);
    job_ok(job, mten_sync(job->context));
}

static void a_pin_follows_its_handle(void **state) {
    (void)state;
    for (int lazy = 0; lazy < 2; lazy++) {
        struct job job = open_with_units(2, lazy);
        mten_tensor *x = job_unit(&job, 7);
        job_ok(&job, mten_tensor_pin(x));
        job_ok(&job, mten_tensor_pin(x));
        job_ok(&job, mten_tensor_unpin(x));
        job_ok(&job, mten_evaluate(1, &x));
        /* The old value lives on, so the result has new storage. */
        mten_tensor *old = mten_detach(x);
        job_ok(&job, mten_add_scalar_(x, mten_int(1)));
        job_ok(&job, mten_sync(job.context));
        press(&job);
        job_ok(&job, mten_tensor_offload(x));
        assert_true(mten_tensor_is_resident(x));
        assert_false(mten_tensor_is_resident(old));
        job_expect_all(&job, x, 8);

        job_ok(&job, mten_tensor_unpin(x));
        assert_int_equal(mten_tensor_unpin(x), MTEN_ERROR_ARGUMENT);
        job_ok(&job, mten_tensor_offload(x));
        assert_false(mten_tensor_is_resident(x));
        job_close(&job);
    }
}

static void a_pin_with_no_room_fails_on_its_rank_alone(void **state) {
    (void)state;
    struct job job = open_with_units(1, false);
    mten_tensor *a = job_unit(&job, 1), *b = job_unit(&job, 2);
    job_ok(&job, mten_tensor_pin(a));
    job_ok(&job, mten_add_scalar_(a, mten_int(1))); /* a pin is not a sharer, so this needs no copy */
    if (job_rank() == 0) {
        assert_int_equal(mten_tensor_pin(b), MTEN_ERROR_MEMORY);
        assert_contains(mten_last_error(job.context), "4096 of them are pinned");
    }
    mten_tensor_release(a);
    job_ok(&job, mten_tensor_pin(b));
    job_ok(&job, mten_sync(job.context));
    job_close(&job);
}

/* Round a call with no traffic: rank 0 makes it last, so that its failure cannot cut a peer's call short. */
static void await_turn(void) {
    if (job_rank() == 0) MPI_Barrier(MPI_COMM_WORLD);
}

static void end_turn(void) {
    if (job_rank() != 0) MPI_Barrier(MPI_COMM_WORLD);
}

/* After a failure on rank 0. Gives whether the tensors can still be read. */
static bool check_aftermath(const struct job *job, mten_tensor *tensor) {
    bool goes_on = job_ranks() == 1 && !job->terms.lazy;
    assert_int_equal(mten_sync(job->context), goes_on           ? MTEN_OK
                                              : job_rank() == 0 ? MTEN_ERROR_POISONED
                                                                : MTEN_ERROR_COMM);
    const char *transport = getenv("MTEN_TRANSPORT");
    if (!job_on_cuda() || job_ranks() == 1 || (transport && strcmp(transport, "mpi") == 0)) return true;
    static float data[SIDE * SIDE];
    assert_int_equal(mten_tensor_read_local(tensor, data, sizeof data), MTEN_ERROR_POISONED);
    return false;
}

static void an_op_that_cannot_fit_says_what_it_needs(void **state) {
    (void)state;
    struct job job = open_with_units(job_rank() == 0 ? 2 : 3, false);
    mten_tensor *a = job_unit(&job, 1), *b = job_unit(&job, 2);
    await_turn();
    mten_tensor *sum = mten_add(a, b);
    end_turn();
    if (job_rank() == 0) {
        assert_null(sum);
        assert_int_equal(mten_last_status(job.context), MTEN_ERROR_MEMORY);
        assert_contains(mten_last_error(job.context),
                        "12288 bytes are needed on the device at once, and the budget (MTEN_BUDGET) is 8192");
    }
    bool readable = check_aftermath(&job, a);
    if (job_ranks() == 1) job_ok(&job, mten_add_(a, b));
    if (readable) job_expect_all(&job, a, job_ranks() == 1 ? 3 : 1);
    job_close(&job);
}

static void a_failed_graph_keeps_what_it_finished(void **state) {
    (void)state;
    if (job_ranks() > 1) skip();
    struct job job = open_with_units(2, true);
    mten_tensor *a = job_unit(&job, 1), *b = job_unit(&job, 2), *product = mten_matmul(a, b);
    job_ok(&job, mten_add_(b, product));
    assert_int_equal(mten_sync(job.context), MTEN_ERROR_MEMORY);
    assert_contains(mten_last_error(job.context), "running the pending matmul: 12288 bytes");
    assert_true(check_aftermath(&job, a));
    job_expect_all(&job, a, 1);
    static float data[SIDE * SIDE];
    assert_int_equal(mten_tensor_read_local(b, data, sizeof data), MTEN_ERROR_DATA);
    assert_true(data[0] == 2 && data[SIDE * SIDE - 1] == 2);
    assert_int_equal(mten_tensor_read_local(product, data, sizeof data), MTEN_ERROR_POISONED);
    assert_contains(mten_last_error(job.context), "left the tensor with no value");
    job_close(&job);
}

/* The disk of rank 0 is full from this call until the one with false. */
static void set_disk_full(bool full) {
    struct rlimit limit;
    require(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = full && job_rank() == 0 ? 0 : limit.rlim_max;
    require(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

static void a_full_disk_loses_no_tensor(void **state) {
    (void)state;
    enum { COUNT = 6 };
    struct job job = job_open(
        (struct job_terms){.budget_bytes = INT64_C(2) * UNIT_BYTES, .host_bytes = 2048, .spills = true});
    mten_tensor *tensors[COUNT];
    for (int i = 0; i < COUNT; i++)
        tensors[i] = job_unit(&job, i);
    job_ok(&job, mten_add_(tensors[COUNT - 1], tensors[COUNT - 2]));
    job_ok(&job, mten_sync(job.context));
    mten_tensor *turned = mten_transpose(tensors[0], 0, 1);
    await_turn();
    set_disk_full(true);
    mten_status status = mten_add_(tensors[1], tensors[2]);
    static float data[SIDE * SIDE];
    mten_status read = mten_tensor_read_local(turned, data, sizeof data);
    set_disk_full(false);
    end_turn();
    assert_int_equal(status, job_rank() == 0 ? MTEN_ERROR_IO : MTEN_OK);
    if (job_rank() == 0) assert_contains(mten_last_error(job.context), "File too large");
    bool readable = check_aftermath(&job, tensors[0]);
    if (readable) job_ok(&job, read);
    if (job_ranks() == 1) job_ok(&job, status = mten_add_(tensors[1], tensors[2]));
    const float values[COUNT] = {0, status == MTEN_OK ? 3 : 1, 2, 3, 4, 9};
    for (int i = 0; readable && i < COUNT; i++)
        job_expect_all(&job, tensors[i], values[i]);
    assert_true(job_count(&job, "spill_written_bytes") > 0);
    assert_true(!readable || job_count(&job, "spill_read_bytes") > 0);
    job_close(&job);
}

/* The step is a lazy graph even in eager mode, and the disk fills in the middle of it. */
static void a_full_disk_in_an_optimizer_step_loses_no_parameter(void **state) {
    (void)state;
    if (job_on_cuda() || job_ranks() > 1) skip();
    enum { COUNT = 6 };
    struct job job = job_open(
        (struct job_terms){.budget_bytes = INT64_C(5) * UNIT_BYTES, .host_bytes = 256, .spills = true});
    mten_optimizer *optimizer = mten_sgd_create(job.context, NULL);
    mten_tensor *weights[COUNT];
    for (int i = 0; i < COUNT; i++) {
        weights[i] = job_unit(&job, i);
        job_ok(&job, mten_require_grad(weights[i]));
        job_ok(&job, mten_optimizer_add(optimizer, (char[]){(char)('a' + i), 0}, weights[i], NULL));
        job_ok(&job, mten_backward(mten_sum(weights[i], MTEN_ALL_DIMS, false)));
    }
    for (int i = 0; i < COUNT; i++)
        job_ok(&job, mten_tensor_offload(weights[i]));
    set_disk_full(true);
    mten_status status = mten_optimizer_step(optimizer, 1);
    set_disk_full(false);
    assert_int_equal(status, MTEN_ERROR_IO);
    int updated = 0;
    for (int i = 0; i < COUNT; i++) {
        static float data[SIDE * SIDE];
        status = mten_tensor_read_local(weights[i], data, sizeof data);
        if (status != MTEN_ERROR_DATA) job_ok(&job, status);
        updated += status == MTEN_OK;
        assert_true(data[SIDE] == (float)(status == MTEN_OK ? i - 1 : i));
    }
    assert_in_range(updated, 1, COUNT - 1);
    mten_optimizer_destroy(optimizer);
    job_close(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_refused),
        cmocka_unit_test(offload_prefetch_and_trim_need_no_budget),
        cmocka_unit_test(a_pin_follows_its_handle),
        cmocka_unit_test(a_pin_with_no_room_fails_on_its_rank_alone),
        cmocka_unit_test(an_op_that_cannot_fit_says_what_it_needs),
        cmocka_unit_test(a_failed_graph_keeps_what_it_finished),
        cmocka_unit_test(a_full_disk_loses_no_tensor),
        cmocka_unit_test(a_full_disk_in_an_optimizer_step_loses_no_parameter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
