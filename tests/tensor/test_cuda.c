/* A program that makes CUDA and NCCL calls of its own beside the library's. It runs on the double, which
 * refuses any access that is not ordered after its writer, and counts what the library asks of the driver. */
#include "tensor/suites.h"

#include "cuda_double.h"

#include <meshten/cuda.h>

#include <cuda.h>
#include <mpi.h>
#include <nccl.h>

#define CU(call) assert_int_equal(call, CUDA_SUCCESS)

/* Makes the primary context of a GPU current, as the CUDA runtime would. */
static CUcontext enter_gpu(int gpu) {
    CUcontext primary;
    CU(cuDevicePrimaryCtxRetain(&primary, gpu));
    CU(cuCtxPushCurrent(primary));
    return primary;
}

static void leave_gpu(int gpu) {
    CUcontext popped;
    CU(cuCtxPopCurrent(&popped));
    CU(cuDevicePrimaryCtxRelease(gpu));
}

static CUcontext current(void) {
    CUcontext found;
    CU(cuCtxGetCurrent(&found));
    return found;
}

/* Moves data between the ranks' GPUs, and to the host. */
static void exercise(mten_context *in) {
    if (!in) fail_msg("%s", mten_last_error(NULL));
    mten_mesh *mesh = mten_mesh_parse(in, "-1");
    expect_counting(mten_redistribute(counting(mesh, MTEN_SHAPE(6), "S(0)", 0), mesh, placed("R")), 0, 1);
}

static void ranks_take_the_gpus_in_turn(void **state) {
    (void)state;
    assert_int_equal(mten_context_gpu(context), rank);
    mten_context *chosen = mten_context_create(CONTEXT_OPTIONS(.has_gpu = true, .gpu = 7 - rank));
    assert_int_equal(mten_context_gpu(chosen), 7 - rank);
    exercise(chosen);
    mten_context_destroy(chosen);

    int64_t gpus = cuda_double_get(CUDA_DOUBLE_DEVICES);
    cuda_double_set(CUDA_DOUBLE_DEVICES, 2);
    cuda_double_reset_counters();
    mten_context *crowded = mten_context_create(NULL);
    assert_int_equal(mten_context_gpu(crowded), rank % 2);
    exercise(crowded);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_NCCL_STREAMS), 0);
    mten_context_destroy(crowded);
    expect_no_context(create_with_setting("MTEN_TRANSPORT", "nccl", NULL), MTEN_ERROR_UNAVAILABLE,
                      "share a GPU");
    cuda_double_set(CUDA_DOUBLE_DEVICES, gpus);
}

static void one_rank_without_a_gpu_decides_for_all(void **state) {
    (void)state;
    int64_t gpus = cuda_double_get(CUDA_DOUBLE_DEVICES), objects = cuda_double_live_objects();
    if (rank == 1) cuda_double_set(CUDA_DOUBLE_DEVICES, 0);
    expect_no_context(mten_context_create(NULL), MTEN_ERROR_UNAVAILABLE, "CUDA_ERROR_NO_DEVICE");
    mten_context *fallen_back = create_with_setting("MTEN_DEVICE", NULL, NULL);
    cuda_double_set(CUDA_DOUBLE_DEVICES, gpus);
    assert_int_equal(mten_context_device(fallen_back), MTEN_DEVICE_CPU);
    assert_int_equal(cuda_double_live_objects(), objects);
    exercise(fallen_back);
    mten_context_destroy(fallen_back);
}

static void the_callers_current_context_stays_and_nothing_leaks(void **state) {
    (void)state;
    assert_null(current());
    CUcontext mine = enter_gpu(5);
    int64_t objects = cuda_double_live_objects();
    mten_context *other = mten_context_create(NULL);
    assert_ptr_equal(current(), mine);
    mten_scope scope = mten_scope_begin(other);
    exercise(other);
    mten_tensor *x = counting(mten_mesh_parse(other, "-1"), MTEN_SHAPE(2, 2), "R", 0);
    EXPECT_ELEMENTS(mten_matmul(x, x), 2, 3, 6, 11);
    assert_null(mten_not(x));
    mten_scope_end(scope);
    assert_ptr_equal(current(), mine);
    mten_context_destroy(other);
    assert_ptr_equal(current(), mine);
    assert_int_equal(cuda_double_live_objects(), objects);
    leave_gpu(5);
}

enum { ONE_AS_BITS = 0x3f800000, TWO_AS_BITS = 0x40000000 };

static void *pointer_to(CUdeviceptr address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The caller writes, the library reads and writes, the caller reads: with no sync in between. */
static void share_memory_on(CUstream stream, int gpu) {
    mten_context *adopter =
        mten_context_create(CONTEXT_OPTIONS(.cuda_stream = stream, .adopt_stream = !stream));
    assert_int_equal(mten_context_gpu(adopter), gpu);
    assert_ptr_equal(mten_context_cuda_stream(adopter), stream);
    mten_mesh *mesh = mten_mesh_parse(adopter, "-1");
    CUdeviceptr memory;
    float read[4];
    CU(cuMemAlloc(&memory, sizeof read));
    mten_tensor *x = mten_wrap(mesh, MTEN_F32, MTEN_SHAPE(4L * ranks), placed("S(0)"), pointer_to(memory),
                               MTEN_SHAPE(4), NULL);
    CU(cuMemsetD32Async(memory, ONE_AS_BITS, 4, stream));
    mten_tensor *ones = mten_redistribute(x, mesh, placed("R"));
    CU(cuMemsetD32Async(memory, TWO_AS_BITS, 4, stream));
    assert_int_equal(mten_add_(x, ones), MTEN_OK);
    CU(cuMemcpyDtoHAsync(read, memory, sizeof read, stream));
    CU(cuStreamSynchronize(stream));
    assert_memory_equal(read, ((float[]){3, 3, 3, 3}), sizeof read);
    expect_counting(x, 3, 0);
    mten_context_destroy(adopter);
    CU(cuMemFree(memory));
}

/* Only rank 1 gives `suspect`, and all ranks must fail. */
static void expect_unreachable(void *good, void *suspect, int64_t stride, const char *cause) {
    expect_refusal(!mten_wrap(line, MTEN_F32, MTEN_SHAPE(2), placed("R"), rank == 1 ? suspect : good,
                              MTEN_SHAPE(2), (int64_t[]){rank == 1 ? stride : 1}),
                   cause);
}

static void wrap_refuses_memory_that_the_gpu_cannot_address(void **state) {
    (void)state;
    CUdeviceptr own, foreign;
    float pageable[2], *pinned;
    enter_gpu(7);
    CU(cuMemAlloc(&foreign, sizeof pageable));
    enter_gpu(rank);
    CU(cuMemAlloc(&own, sizeof pageable));
    CU(cuMemHostAlloc((void **)&pinned, sizeof pageable, 0));
    expect_unreachable(pointer_to(own), pageable, 1, "GPU 1 cannot address the first byte");
    expect_unreachable(pointer_to(own), pointer_to(foreign), 1, "GPU 1 cannot address the first byte");
    expect_unreachable(pointer_to(own), pointer_to(own), INT64_C(1) << 36, "cannot address the last byte");
    assert_non_null(mten_wrap(line, MTEN_F32, MTEN_SHAPE(0), placed("R"), pageable, MTEN_SHAPE(0), NULL));
    pinned[0] = 1, pinned[1] = 2;
    mten_tensor *x = mten_wrap(line, MTEN_F32, MTEN_SHAPE(2), placed("R"), pinned, MTEN_SHAPE(2), NULL);
    EXPECT_ELEMENTS(mten_add(x, x), 2, 4);
    mten_tensor_release(x);
    expect_ok(mten_sync(context));
    CU(cuMemFreeHost(pinned));
    CU(cuMemFree(own));
    leave_gpu(rank);
    CU(cuMemFree(foreign));
    leave_gpu(7);
}

static void an_adopted_stream_orders_both_sides_work(void **state) {
    (void)state;
    int gpu = rank + 2;
    enter_gpu(gpu);
    CUstream stream;
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    share_memory_on(stream, gpu);
    share_memory_on(NULL, gpu);
    expect_no_context(mten_context_create(CONTEXT_OPTIONS(.has_gpu = true, .gpu = 7, .cuda_stream = stream)),
                      MTEN_ERROR_ARGUMENT, "the stream does not belong");
    CU(cuStreamDestroy(stream));
    leave_gpu(gpu);
}

static void a_view_is_used_in_the_order_of_the_contexts_stream(void **state) {
    (void)state;
    mten_tensor *x = mten_redistribute(counting(line, MTEN_SHAPE(6), "S(0)", 0), line, placed("R"));
    mten_view view;
    expect_ok(mten_view_acquire(x, MTEN_WRITE, &view));
    enter_gpu(rank);
    CU(cuMemsetD32Async((CUdeviceptr)view.data, TWO_AS_BITS, 2, mten_context_cuda_stream(context)));
    leave_gpu(rank);
    expect_ok(mten_view_release(x));
    EXPECT_ELEMENTS(x, 2, 2, 2, 3, 4, 5);
}

static void an_adopted_nccl_communicator_stays_the_callers(void **state) {
    (void)state;
    ncclUniqueId id;
    ncclComm_t comm;
    if (rank == 0) assert_int_equal(ncclGetUniqueId(&id), ncclSuccess);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    enter_gpu(rank);
    assert_int_equal(ncclCommInitRank(&comm, ranks, id, rank), ncclSuccess);
    int64_t comms = cuda_double_count(CUDA_DOUBLE_LIVE_COMMS);
    expect_no_context(mten_context_create(CONTEXT_OPTIONS(.nccl_comm = rank == 0 ? comm : NULL)),
                      MTEN_ERROR_ARGUMENT, "rank 0 gave an NCCL communicator and rank 1 did not");
    mten_context *adopter = mten_context_create(CONTEXT_OPTIONS(.nccl_comm = comm));
    cuda_double_reset_counters();
    exercise(adopter);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_NCCL_ALL_GATHERS), 1);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_LIVE_COMMS), comms);
    mten_context_destroy(adopter);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_LIVE_COMMS), comms);
    assert_int_equal(ncclCommDestroy(comm), ncclSuccess);
    leave_gpu(rank);
}

static int copy_on_stream(const mten_kernel_call *call) {
    const mten_view *x = &call->inputs[0];
    size_t bytes = (size_t)elements_of(x->shape) * sizeof(float);
    if (call->stream != mten_context_cuda_stream(context) || !current() || x->device != MTEN_DEVICE_CUDA)
        return -1;
    if (bytes == 0) return 0;
    return (int)cuMemcpyDtoDAsync((CUdeviceptr)call->outputs[0].data, (CUdeviceptr)x->data, bytes,
                                  call->stream);
}

static void a_custom_kernel_is_ordered_between_transfers(void **state) {
    (void)state;
    mten_custom_parameter rows = MTEN_TENSOR(mten_shard(0));
    mten_custom *op =
        mten_custom_shard(&(mten_custom_options){sizeof(mten_custom_options), "copy", line, 1, &rows, 1,
                                                 &rows, .cuda_kernel = copy_on_stream, .redistribute = true});
    mten_argument columns = mten_tensor_argument(counting(line, MTEN_SHAPE(2, 6), "S(1)", 0));
    mten_tensor *y;
    expect_ok(mten_custom_call(op, 1, &columns, 1, &y));
    expect_counting(mten_redistribute(y, line, placed("R")), 0, 1);
}

/* Uploads, multiplies, reduces, updates and downloads, as a step of training does. */
static void train_step(mten_tensor *weights) {
    mten_scope scope = mten_scope_begin(context);
    mten_tensor *x = counting(line, MTEN_SHAPE(6, 6), "S(1)", 0);
    mten_tensor *y = mten_redistribute(mten_matmul(x, weights), line, placed("S(0)"));
    expect_ok(mten_add_(weights, y));
    float part[36];
    expect_ok(mten_tensor_read_local(y, part, sizeof part));
    mten_scope_end(scope);
}

static void a_steady_loop_never_allocates_or_stops_the_device(void **state) {
    (void)state;
    enum { WARM_UP = 3, STEPS = 10 };
    mten_tensor *weights = counting(line, MTEN_SHAPE(6, 6), "S(0)", 0);
    for (int step = 0; step < WARM_UP + STEPS; step++) {
        if (step == WARM_UP) cuda_double_reset_counters();
        train_step(weights);
    }
    static const enum cuda_double_counter idle[] = {
        CUDA_DOUBLE_DEVICE_ALLOCS, CUDA_DOUBLE_DEVICE_FREES, CUDA_DOUBLE_HOST_ALLOCS,
        CUDA_DOUBLE_HOST_FREES,    CUDA_DOUBLE_DEVICE_SYNCS, CUDA_DOUBLE_PAGEABLE_COPIES,
        CUDA_DOUBLE_COMPILES,      CUDA_DOUBLE_MODULE_LOADS, CUDA_DOUBLE_HEURISTICS};
    for (int i = 0; i < COUNT_OF(idle); i++)
        if (cuda_double_count(idle[i]) != 0) fail_msg("counter %d of the double is not 0", (int)idle[i]);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_MATMULS), STEPS);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_NCCL_STREAMS), 1);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_COPY_STREAMS), 1);
    assert_int_equal(cuda_double_count(CUDA_DOUBLE_USED_STREAMS), 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(ranks_take_the_gpus_in_turn),
        SCOPED_TEST(one_rank_without_a_gpu_decides_for_all),
        SCOPED_TEST(the_callers_current_context_stays_and_nothing_leaks),
        SCOPED_TEST(wrap_refuses_memory_that_the_gpu_cannot_address),
        SCOPED_TEST(an_adopted_stream_orders_both_sides_work),
        SCOPED_TEST(a_view_is_used_in_the_order_of_the_contexts_stream),
        SCOPED_TEST(an_adopted_nccl_communicator_stays_the_callers),
        SCOPED_TEST(a_custom_kernel_is_ordered_between_transfers),
        SCOPED_TEST(a_steady_loop_never_allocates_or_stops_the_device),
    };
    return cmocka_run_group_tests(tests, harness_start, harness_stop);
}
