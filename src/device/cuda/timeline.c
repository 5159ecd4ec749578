/* Tickets for the work of one CUDA stream, backed by a fixed ring of events. */
#include "device/cuda/timeline.h"

mten_status timeline_open(struct timeline *timeline, const struct driver *driver, CUstream stream,
                          struct error *error) {
    timeline->driver = driver;
    timeline->stream = stream;
    for (int i = 0; i < TIMELINE_EVENTS; i++)
        TRY(DRIVER_CALL(driver, error, cuEventCreate, &timeline->ring[i].event, CU_EVENT_DISABLE_TIMING));
    return MTEN_OK;
}

void timeline_close(struct timeline *timeline) {
    for (int i = 0; i < TIMELINE_EVENTS && timeline->ring[i].event; i++)
        timeline->driver->cuEventDestroy(timeline->ring[i].event);
}

CUresult timeline_record(struct timeline *timeline) {
    if (timeline->recorded == timeline->issued) return CUDA_SUCCESS;
    /* A stream that waits for an event keeps the record that it saw, so a pending event can be used again. */
    if (timeline->next - timeline->oldest == TIMELINE_EVENTS) timeline->oldest++;
    struct milestone *milestone = &timeline->ring[timeline->next % TIMELINE_EVENTS];
    CUresult result = timeline->driver->cuEventRecord(milestone->event, timeline->stream);
    if (result != CUDA_SUCCESS) return result;
    milestone->ticket = timeline->recorded = timeline->issued;
    timeline->next++;
    return CUDA_SUCCESS;
}

CUresult timeline_find(struct timeline *timeline, uint64_t ticket, const struct milestone **milestone) {
    if (ticket > timeline->issued) return CUDA_ERROR_INVALID_VALUE;
    CUresult result = ticket > timeline->recorded ? timeline_record(timeline) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) return result;
    uint64_t at = timeline->next - 1;
    while (at > timeline->oldest && timeline->ring[(at - 1) % TIMELINE_EVENTS].ticket >= ticket)
        at--;
    *milestone = &timeline->ring[at % TIMELINE_EVENTS];
    return CUDA_SUCCESS;
}

CUresult timeline_query(struct timeline *timeline, uint64_t ticket) {
    if (ticket <= timeline->passed) return CUDA_SUCCESS;
    const struct milestone *milestone;
    CUresult result = timeline_find(timeline, ticket, &milestone);
    if (result == CUDA_SUCCESS) result = timeline->driver->cuEventQuery(milestone->event);
    if (result == CUDA_SUCCESS) timeline->passed = milestone->ticket;
    return result;
}
