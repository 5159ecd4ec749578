/* Scenarios for the stand-in driver: deferred work, ordering, memory, contexts and controls. */
#include "rig.h"

#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

enum { BYTES = 64 };

static int *pinned(void) {
    void *block;
    OK(cuMemHostAlloc(&block, BYTES, 0));
    memset(block, 0, BYTES);
    return block;
}

static void fill(CUdeviceptr block, CUstream stream) {
    OK(cuMemsetD32Async(block, 7, BYTES / 4, stream));
}
static void use(CUdeviceptr block, CUstream stream) {
    OK(cuMemcpyDtoDAsync(device_alloc(BYTES), block, BYTES, stream));
}

static void read_after_write(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    fill(block, first);
    if (!planted) order(first, second);
    use(block, second);
}

/* What a caching allocator does when it hands a block to another stream too early. */
static void reuse_before_last_use(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    use(block, first);
    if (!planted) order(first, second);
    fill(block, second);
}

static void ranges_are_exact(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    OK(cuMemsetD8Async(block, 1, planted ? 14 : 13, first));
    OK(cuMemsetD8Async(block + 13, 2, 20, second));
}

static void wait_takes_the_record_of_its_time(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    CUevent event = record(first);
    fill(block, first);
    if (!planted) OK(cuEventRecord(event, first));
    OK(cuStreamWaitEvent(second, event, 0));
    OK(cuEventRecord(event, first));
    use(block, second);
}

/* The write has run before the read does, but only the host's wait makes that certain. */
static void host_orders_only_later_work(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    fill(block, first);
    if (planted) use(block, second);
    OK(poll_event(record(first), 10));
    use(block, second);
}

static void legacy_stream_orders_blocking_streams(bool planted) {
    CUstream blocking;
    OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
    CUdeviceptr block = device_alloc(BYTES);
    fill(block, NULL);
    use(block, planted ? first : blocking);
    fill(block, NULL);
}

static void pageable_upload_may_be_unfinished(bool planted) {
    int data[BYTES / 4] = {5}, seen = 0;
    CUdeviceptr block = device_alloc(BYTES);
    OK(cuMemcpyHtoD(block, data, BYTES));
    memset(data, 0, BYTES);
    if (!planted) OK(cuStreamSynchronize(NULL));
    download(&seen, block, sizeof seen);
    OK(cuCtxSynchronize());
    CHECK(seen == 5);
}

static void work_runs_only_when_forced(bool planted) {
    (void)planted;
    fill(device_alloc(BYTES), first);
    fill(device_alloc(BYTES), second);
    CUevent start = record(first), end = record(first);
    fill(device_alloc(BYTES), first);
    float ms = -1;
    GIVES(cuEventElapsedTime(&ms, start, end), CUDA_ERROR_NOT_READY);
    CHECK(cuda_double_count(CUDA_DOUBLE_PENDING_WORK) == 5);
    OK(poll_event(end, 2));
    CHECK(cuda_double_count(CUDA_DOUBLE_PENDING_WORK) == 2);
    OK(cuEventElapsedTime(&ms, start, end));
    CHECK(ms >= 0);
    int not_ready = 0;
    for (int i = 0; i < 20; i++)
        not_ready += cuEventQuery(record(second)) == CUDA_ERROR_NOT_READY;
    CHECK(not_ready > 0 && not_ready < 20);
}

static void host_overwrites_pinned_source(bool planted) {
    int *source = pinned();
    OK(cuMemcpyHtoDAsync(device_alloc(BYTES), source, BYTES, first));
    if (!planted) OK(cuStreamSynchronize(first));
    source[3] = 1;
}

static void host_reads_pinned_target_early(bool planted) {
    int *target = pinned();
    target[0] = 7; /* the right answer, left from an earlier copy */
    CUdeviceptr block = device_alloc(BYTES);
    fill(block, first);
    OK(cuMemcpyDtoHAsync(target, block, BYTES, first));
    if (!planted) OK(cuStreamSynchronize(first));
    CHECK(target[0] == 7);
}

static void staging_through_registered_memory(bool planted) {
    static int staging[BYTES / 4];
    OK(cuMemHostRegister(staging, BYTES, 0));
    GIVES(cuMemHostRegister(staging + 1, 4, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    CUdeviceptr from = device_alloc(BYTES), to = device_alloc(BYTES);
    fill(from, first);
    OK(cuMemcpyDtoHAsync(staging, from, BYTES, first));
    if (!planted) order(first, second);
    OK(cuMemcpyHtoDAsync(to, staging, BYTES, second));
    OK(cuMemHostUnregister(staging));
    int seen;
    download(&seen, to, sizeof seen);
    CHECK(seen == 7);
}

static void host_reads_device_memory(bool planted) {
    int value = 3;
    CUdeviceptr block = upload(&value, sizeof value);
    download(&value, block, sizeof value);
    if (planted) value = *(volatile int *)as_pointer(block);
    CHECK(value == 3);
}

static void fresh_memory_is_poison(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    if (!planted) fill(block, first);
    double value;
    download(&value, block, sizeof value);
    CHECK(!isnan(value));
}

static void use_after_free(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    if (planted) OK(cuMemFree(block));
    use(block, first);
    if (!planted) OK(cuMemFree(block));
}

static void double_free(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    OK(cuMemFree(block));
    OK(cuMemFree(planted ? block : device_alloc(BYTES)));
}

static void copy_past_the_end(bool planted) {
    use(device_alloc(BYTES) + planted, first);
}

static void copy_onto_itself(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    OK(cuMemcpyDtoDAsync(block, block + 8, 8U + planted, first));
}

static void destroyed_stream(bool planted) {
    CUdeviceptr block = device_alloc(BYTES);
    fill(block, second);
    order(second, first);
    OK(cuStreamDestroy(second));
    int seen;
    OK(cuMemcpyDtoHAsync(&seen, block, sizeof seen, planted ? second : first));
    CHECK(seen == 7);
}

static void last_release_destroys_the_context(bool planted) {
    enter_device(1);
    if (!planted) enter_device(1);
    CUevent event = record(NULL);
    OK(cuDevicePrimaryCtxRelease(1));
    OK(cuEventDestroy(event));
}

static void event_of_another_context(bool planted) {
    enter_device(planted);
    record(first);
}

static void *allocate_on_thread(void *context) {
    if (context) OK(cuCtxSetCurrent(context));
    for (int i = 0; i < 50; i++) {
        int seen = -1;
        download(&seen, upload(&i, sizeof i), sizeof seen);
        CHECK(seen == i);
    }
    return NULL;
}

static void each_thread_needs_a_context(bool planted) {
    CUcontext context = enter_device(0);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++)
        OK(pthread_create(&threads[i], NULL, allocate_on_thread, planted && i == 2 ? NULL : context));
    for (int i = 0; i < 3; i++)
        OK(pthread_join(threads[i], NULL));
}

static void block_on(void *gate) {
    GIVES(cuCtxSynchronize(), CUDA_ERROR_NOT_PERMITTED);
    sem_wait(gate);
}

static void host_function_holds_its_stream(bool planted) {
    static sem_t gate;
    sem_init(&gate, 0, 0);
    OK(cuLaunchHostFunc(first, block_on, &gate));
    GIVES(poll_event(record(first), 10), CUDA_ERROR_NOT_READY);
    if (planted)
        cuda_double_set(CUDA_DOUBLE_TIMEOUT_MS, 20);
    else
        sem_post(&gate);
    OK(cuStreamSynchronize(first));
}

static void allocations_fail_on_request(bool planted) {
    (void)planted;
    CUdeviceptr block;
    void *host;
    size_t left, total;
    cuda_double_set(CUDA_DOUBLE_CAPACITY, 1000);
    cuda_double_set(CUDA_DOUBLE_FAIL_ALLOC, 2);
    CUdeviceptr kept = device_alloc(600);
    GIVES(cuMemAlloc(&block, 1), CUDA_ERROR_OUT_OF_MEMORY);
    GIVES(cuMemAlloc(&block, 401), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemGetInfo(&left, &total));
    CHECK(left == 400 && total == 1000);
    OK(cuMemFree(kept));
    device_alloc(1000);
    cuda_double_set(CUDA_DOUBLE_FAIL_HOST_ALLOC, 1);
    GIVES(cuMemHostAlloc(&host, 8, 0), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemHostAlloc(&host, 8, 0));
}

static void start_up_fails_on_request(bool planted) {
    (void)planted;
    const char *text;
    cuda_double_set(CUDA_DOUBLE_DEVICES, 0);
    GIVES(cuInit(0), CUDA_ERROR_NO_DEVICE);
    cuda_double_set(CUDA_DOUBLE_INIT_ERROR, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
    GIVES(cuInit(0), CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
    OK(cuGetErrorName(CUDA_ERROR_NO_DEVICE, &text));
    CHECK(strcmp(text, "CUDA_ERROR_NO_DEVICE") == 0);
    OK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
    CHECK(strcmp(text, "out of memory") == 0);
}

static void pointers_and_counters(bool planted) {
    (void)planted;
    int64_t live = cuda_double_live_objects();
    int *host = pinned(), device = -1;
    upload(&device, sizeof device);
    OK(cuMemcpyHtoDAsync(device_alloc(4), host, 4, second));
    enter_device(2);
    CUdeviceptr block = device_alloc(BYTES);
    OK(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block + 5));
    CHECK(device == 2);
    GIVES(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (CUdeviceptr)&live),
          CUDA_ERROR_INVALID_VALUE);
    CHECK(cuda_double_live_objects() == live + 5);
    CHECK(cuda_double_count(CUDA_DOUBLE_COPY_STREAMS) == 2 &&
          cuda_double_count(CUDA_DOUBLE_PAGEABLE_COPIES) == 1);
    cuda_double_reset_counters();
    OK(cuMemFree(block));
    CHECK(cuda_double_count(CUDA_DOUBLE_DEVICE_SYNCS) == 1 &&
          cuda_double_count(CUDA_DOUBLE_DEVICE_ALLOCS) == 0);
    CHECK(cuda_double_count(CUDA_DOUBLE_LIVE_DEVICE_BYTES) == 8);
    OK(cuCtxPopCurrent(NULL));
}

#define SET_AND_COPY "race on .*the write by cuMemsetD32Async.*the read by cuMemcpyDtoDAsync"
const struct scenario driver_scenarios[] = {
    SCENARIO(read_after_write, SET_AND_COPY),
    SCENARIO(reuse_before_last_use, SET_AND_COPY),
    SCENARIO(ranges_are_exact, "race on bytes \\[13, 14\\) of device block"),
    SCENARIO(wait_takes_the_record_of_its_time, SET_AND_COPY),
    SCENARIO(host_orders_only_later_work, SET_AND_COPY),
    SCENARIO(legacy_stream_orders_blocking_streams, SET_AND_COPY),
    SCENARIO(pageable_upload_may_be_unfinished, "the write by cuMemcpyHtoD .*the read by cuMemcpyDtoHAsync"),
    SCENARIO(work_runs_only_when_forced, NULL),
    SCENARIO(host_overwrites_pinned_source, "race on .*a write by the host.*cuMemcpyHtoDAsync"),
    SCENARIO(host_reads_pinned_target_early, "wrong: target"),
    SCENARIO(staging_through_registered_memory, "race on .*pinned block.*DtoHAsync.*HtoDAsync"),
    SCENARIO(host_reads_device_memory, "host code touched .*device block"),
    SCENARIO(fresh_memory_is_poison, "wrong: !isnan"),
    SCENARIO(use_after_free, "use after free: cuMemcpyDtoDAsync.*freed by cuMemFree"),
    SCENARIO(double_free, "double free"),
    SCENARIO(copy_past_the_end, "cuMemcpyDtoDAsync.* gave 1\n"),
    SCENARIO(copy_onto_itself, "overlap"),
    SCENARIO(destroyed_stream, "stale handle: stream"),
    SCENARIO(last_release_destroys_the_context, "stale handle: event .* died"),
    SCENARIO(event_of_another_context, "cuEventRecord.* gave 400"),
    SCENARIO(each_thread_needs_a_context, "cuMemAlloc.* gave 201"),
    SCENARIO(host_function_holds_its_stream, "deadlock: cuStreamSynchronize.*a host function"),
    SCENARIO(allocations_fail_on_request, NULL),
    SCENARIO(start_up_fails_on_request, NULL),
    SCENARIO(pointers_and_counters, NULL),
    {0},
};
