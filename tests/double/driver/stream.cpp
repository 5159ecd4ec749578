// Driver entry points for streams, events and host functions.
#include "driver/entry.h"

#include <algorithm>
#include <ctime>

using namespace sim;

namespace {

struct Event {
    static constexpr const char *kind = "event";
    Owner owner;
    unsigned flags = 0;
    Clock clock; // of its latest record
    uint32_t idle_polls = 0;
    std::shared_ptr<double> time_ms; // when that record ran; null if there was none
};

double now_ms() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) * 1e3 + static_cast<double>(time.tv_nsec) / 1e6;
}

CUresult find_event(CUevent handle, std::shared_ptr<Event> *event) {
    REQUIRE(handle, CUDA_ERROR_INVALID_HANDLE);
    *event = owned<Event>(handle);
    return CUDA_SUCCESS;
}

#define FIND_EVENT(name, handle)                                                                             \
    std::shared_ptr<Event> name;                                                                             \
    TRY(find_event(handle, &(name)))

// A host function has a thread of its own, as in the real driver, so one that blocks holds up only its
// stream.
struct HostCall {
    CUhostFn function;
    void *data;
    bool started = false, ended = false;
};

bool step_host_call(const std::shared_ptr<HostCall> &call, const Op &op) {
    if (call->started) return call->ended;
    call->started = true;
    drop_watches();
    start_thread([call, before = op.clock] {
        mark_host_function_thread();
        {
            const Lock lock;
            observe(before); // the function may pass on what it knows to any thread
        }
        call->function(call->data);
        const Lock lock;
        drop_watches();
        call->ended = true;
        unfinished_host_functions--;
        wake_all();
    });
    return false;
}

} // namespace

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority) {
    ENTER_CONTEXT();
    REQUIRE(phStream && flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    Handles<Stream>::add(
        phStream, make_stream(context, flags, std::clamp(priority, greatest_priority, least_priority)));
    count(CUDA_DOUBLE_LIVE_STREAMS);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    return cuStreamCreateWithPriority(phStream, Flags, 0);
}

// Its work stays queued, and runs if something else waits for it.
CUresult cuStreamDestroy(CUstream hStream) {
    ENTER_STREAM(hStream);
    REQUIRE(address_of(hStream) > 2, CUDA_ERROR_INVALID_HANDLE);
    stream->destroyed = true;
    Handles<Stream>::remove(hStream);
    count(CUDA_DOUBLE_LIVE_STREAMS, -1);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream hStream, unsigned *flags) {
    ENTER_STREAM(hStream);
    return give(flags, stream->flags);
}

CUresult cuStreamGetPriority(CUstream hStream, int *priority) {
    ENTER_STREAM(hStream);
    return give(priority, stream->priority);
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId) {
    ENTER_STREAM(hStream);
    return give(streamId, stream->id);
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
    ENTER_STREAM(hStream);
    return give(pctx, handle_of(stream->owner.context));
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
    ENTER_STREAM(hStream);
    return give(captureStatus, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamQuery(CUstream hStream) {
    ENTER_STREAM(hStream);
    return poll(stream->legacy ? frontier(*stream) : stream->clock, stream->idle_polls);
}

CUresult cuStreamSynchronize(CUstream hStream) {
    ENTER_STREAM(hStream);
    synchronize(stream->legacy ? frontier(*stream) : stream->clock, "cuStreamSynchronize");
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    ENTER_STREAM(hStream);
    FIND_EVENT(event, hEvent);
    REQUIRE(Flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_INVALID_VALUE);
    merge(stream->clock, event->clock);
    return CUDA_SUCCESS;
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData) {
    ENTER_STREAM(hStream);
    REQUIRE(fn, CUDA_ERROR_INVALID_VALUE);
    unfinished_host_functions++;
    enqueue(*stream, "a host function", [call = std::make_shared<HostCall>(HostCall{fn, userData})](Op &op) {
        return step_host_call(call, op);
    });
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    ENTER_CONTEXT();
    REQUIRE(phEvent && Flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE);
    auto event = std::make_shared<Event>();
    event->owner = Owner(context);
    event->flags = Flags;
    Handles<Event>::add(phEvent, event);
    count(CUDA_DOUBLE_LIVE_EVENTS);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    ENTER();
    FIND_EVENT(event, hEvent);
    Handles<Event>::remove(hEvent);
    count(CUDA_DOUBLE_LIVE_EVENTS, -1);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    ENTER_STREAM(hStream);
    FIND_EVENT(event, hEvent);
    REQUIRE(event->owner.context == stream->owner.context, CUDA_ERROR_INVALID_HANDLE);
    event->time_ms = std::make_shared<double>();
    enqueue(*stream, "cuEventRecord", [time_ms = event->time_ms](Op &) {
        *time_ms = now_ms();
        return true;
    });
    event->clock = stream->clock;
    event->idle_polls = chance().below(3);
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned flags) {
    REQUIRE(flags == CU_EVENT_RECORD_DEFAULT, CUDA_ERROR_INVALID_VALUE);
    return cuEventRecord(hEvent, hStream);
}

CUresult cuEventQuery(CUevent hEvent) {
    ENTER();
    FIND_EVENT(event, hEvent);
    return poll(event->clock, event->idle_polls);
}

CUresult cuEventSynchronize(CUevent hEvent) {
    ENTER();
    FIND_EVENT(event, hEvent);
    synchronize(event->clock, "cuEventSynchronize");
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    ENTER();
    FIND_EVENT(start, hStart);
    FIND_EVENT(end, hEnd);
    REQUIRE(start->time_ms && end->time_ms && !((start->flags | end->flags) & CU_EVENT_DISABLE_TIMING),
            CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(ended(start->clock) && ended(end->clock), CUDA_ERROR_NOT_READY);
    return give(pMilliseconds, *end->time_ms - *start->time_ms);
}
