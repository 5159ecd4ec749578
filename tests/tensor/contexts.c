/* Contexts: their options and settings, adopted communicators, and how they end. */
#include "tensor/suites.h"

#include <meshten/cuda.h>
#include <meshten/mpi.h>

#include <math.h>

static mten_tensor *integers_below(mten_context *in, int64_t count) {
    return mten_arange(mten_mesh_parse(in, "-1"), MTEN_I64, MTEN_PLACE(mten_shard(0)), mten_int(0),
                       mten_int(count), mten_int(1));
}

/* Runs something that needs every rank of the context. */
static void expect_working(mten_context *in) {
    if (!in) fail_msg("%s", mten_last_error(NULL));
    mten_scalar sum = {0};
    if (mten_tensor_item(mten_sum(integers_below(in, 101), MTEN_ALL_DIMS, false), &sum) != MTEN_OK)
        fail_msg("%s", mten_last_error(in));
    assert_int_equal(sum.i, 5050);
}

static void a_context_tells_its_ranks_and_device(void **state) {
    (void)state;
    int world_rank, world_size;
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    assert_int_equal(mten_context_rank(context), world_rank);
    assert_int_equal(mten_context_size(context), world_size);
    assert_int_equal(mten_context_gpu(context) >= 0, on_cuda);
    assert_int_equal(mten_context_cuda_stream(context) != NULL, on_cuda);
    assert_string_equal(mten_version(), MESHTEN_VERSION);
    assert_string_equal(mten_status_name(MTEN_ERROR_TIMEOUT), "timeout");
}

static void contexts_work_side_by_side_and_in_sequence(void **state) {
    (void)state;
    for (int round = 0; round < 2; round++) {
        mten_context *other = mten_context_create(NULL);
        expect_working(other);
        assert_int_equal(mten_last_status(other), MTEN_OK);
        assert_string_equal(mten_last_error(other), "");
        mten_tensor *ours = integers_below(context, 5), *theirs = integers_below(other, 5);
        expect_refusal(!mten_add(ours, theirs), "input 1 belongs to another context");
        expect_refusal(!mten_redistribute(ours, mten_tensor_mesh(theirs), placed("R")), "another context");
        assert_int_equal(mten_last_status(other), MTEN_OK);
        mten_context_destroy(other); /* with its tensors still held */
        EXPECT_ELEMENTS(ours, 0, 1, 2, 3, 4);
    }
}

static void an_adopted_communicator_gives_the_ranks(void **state) {
    (void)state;
    MPI_Comm half;
    int half_rank, half_size;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &half_rank);
    MPI_Comm_size(half, &half_size);
    mten_context *adopted = mten_context_create_mpi(half, CONTEXT_OPTIONS(.device = MTEN_DEVICE_CPU));
    MPI_Comm_free(&half);
    assert_int_equal(mten_context_rank(adopted), half_rank);
    assert_int_equal(mten_context_size(adopted), half_size);
    for (int i = 0; i <= rank % 2; i++) /* the halves need not keep step */
        expect_working(adopted);
    mten_context_destroy(adopted);
    expect_no_context(mten_context_create_mpi(MPI_COMM_NULL, NULL), MTEN_ERROR_ARGUMENT, "MPI_COMM_NULL");
}

static void bad_options_name_their_cause(void **state) {
    (void)state;
    const struct {
        const mten_context_options *options;
        const char *cause;
    } cases[] = {
        {&(mten_context_options){0}, "the options' size is 0"},
        {CONTEXT_OPTIONS(.device = (mten_device)7), "7 is not a device"},
        {CONTEXT_OPTIONS(.timeout_seconds = -1), "time-out"},
        {CONTEXT_OPTIONS(.timeout_seconds = NAN), "time-out"},
        {CONTEXT_OPTIONS(.gpu = 3), "has_gpu is not set"},
        {CONTEXT_OPTIONS(.has_gpu = true, .gpu = -2), "-2 is not a GPU's number"},
        {CONTEXT_OPTIONS(.device = MTEN_DEVICE_CPU, .adopt_stream = true), "a CPU context takes no GPU"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_no_context(mten_context_create(cases[i].options), MTEN_ERROR_ARGUMENT, cases[i].cause);
}

static void options_of_other_versions_are_understood(void **state) {
    (void)state;
    mten_context_options older = {.size = offsetof(mten_context_options, timeout_seconds),
                                  .device = MTEN_DEVICE_CPU,
                                  .timeout_seconds = -1};
    struct {
        mten_context_options known;
        int64_t unknown;
    } newer = {{.size = sizeof newer, .device = MTEN_DEVICE_CPU}, 0};
    const mten_context_options *accepted[] = {&older, &newer.known};
    for (int i = 0; i < COUNT_OF(accepted); i++) {
        mten_context *made = mten_context_create(accepted[i]);
        assert_int_equal(mten_context_device(made), MTEN_DEVICE_CPU);
        mten_context_destroy(made);
    }
    newer.unknown = 1;
    expect_no_context(mten_context_create(&newer.known), MTEN_ERROR_ARGUMENT,
                      "an option is set that version");
}

static void a_bad_setting_on_one_rank_fails_all(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"MTEN_DEVICE", "tpu", "MTEN_DEVICE is \"tpu\"; expected auto|cpu|cuda"},
        {"MTEN_STAGING_BYTES", "lots", "MTEN_STAGING_BYTES is \"lots\""},
        {"MTEN_DEVISE", "cpu", "MTEN_DEVISE, which is not a meshten setting"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_no_context(create_with_setting(cases[i][0], rank == ranks - 1 ? cases[i][1] : NULL, NULL),
                          MTEN_ERROR_ARGUMENT, cases[i][2]);
}

static void shared_settings_must_match(void **state) {
    (void)state;
    if (ranks == 1) skip();
    static const char *const cases[][3] = {
        {"MTEN_DEVICE", "cpu", "the device must be set alike"},
        {"MTEN_TRANSPORT", "mpi", "MTEN_TRANSPORT must be set alike"},
        {"MTEN_MESSAGE_BYTES", "3", "MTEN_MESSAGE_BYTES must be set alike"},
        {"MTEN_STAGING_BYTES", "1K", "MTEN_STAGING_BYTES must be set alike"},
        {"MTEN_LAZY", "1", "MTEN_LAZY must be set alike"},
        {"MTEN_GRAPH_NODES", "5", "MTEN_GRAPH_NODES must be set alike"},
        {"MTEN_TF32", "1", "MTEN_TF32 must be set alike"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_no_context(create_with_setting(cases[i][0], rank == 1 ? cases[i][1] : NULL, NULL),
                          MTEN_ERROR_ARGUMENT, cases[i][2]);
}

static void an_option_beats_its_setting(void **state) {
    (void)state;
    mten_context *made =
        create_with_setting("MTEN_DEVICE", "cuda", CONTEXT_OPTIONS(.device = MTEN_DEVICE_CPU));
    assert_int_equal(mten_context_device(made), MTEN_DEVICE_CPU);
    assert_null(mten_mesh_create(made, MTEN_SHAPE(1), MESH_OPTIONS(.device = MTEN_DEVICE_CUDA)));
    assert_int_equal(mten_last_status(made), MTEN_ERROR_UNAVAILABLE);
    assert_contains(mten_last_error(made), "a CUDA mesh needs a CUDA context");
    expect_working(made);
    mten_context_destroy(made);
}

/* What is missing depends on the machine: the back end, the driver, or that GPU. */
static void a_missing_gpu_is_no_reason_to_use_the_cpu(void **state) {
    (void)state;
    expect_no_context(mten_context_create(CONTEXT_OPTIONS(.has_gpu = true, .gpu = 9999)),
                      MTEN_ERROR_UNAVAILABLE, on_cuda ? "there is no GPU 9999" : "cannot create a context");
}

int test_contexts(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_context_tells_its_ranks_and_device),
        SCOPED_TEST(contexts_work_side_by_side_and_in_sequence),
        SCOPED_TEST(an_adopted_communicator_gives_the_ranks),
        SCOPED_TEST(bad_options_name_their_cause),
        SCOPED_TEST(options_of_other_versions_are_understood),
        SCOPED_TEST(a_bad_setting_on_one_rank_fails_all),
        SCOPED_TEST(shared_settings_must_match),
        SCOPED_TEST(an_option_beats_its_setting),
        SCOPED_TEST(a_missing_gpu_is_no_reason_to_use_the_cpu),
    };
    return RUN_SUITE(tests);
}
