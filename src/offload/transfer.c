/* Copies between a buffer and ordinary host memory. */
#include "offload/memory.h"

#include "base/util.h"

#include <inttypes.h>
#include <string.h>

enum { CHUNK_BYTES = 4 << 20, LANES = 2 };

/* A copy between the device and ordinary memory. While the stream works on one lane's pinned block, the host
 * works on the other's. */
struct pipeline {
    struct memory *memory;
    char *device, *host;
    int64_t bytes, chunk_bytes;
    struct block *lanes[LANES];
};

static struct block *lane_of(const struct pipeline *pipeline, int64_t at) {
    return pipeline->lanes[at / pipeline->chunk_bytes % LANES];
}

static int64_t bytes_at(const struct pipeline *pipeline, int64_t at) {
    return min_i64(pipeline->chunk_bytes, pipeline->bytes - at);
}

static mten_status upload(struct pipeline *pipeline, struct error *error) {
    struct device *cuda = pipeline->memory->cuda;
    for (int64_t at = 0; at < pipeline->bytes; at += pipeline->chunk_bytes) {
        struct block *lane = lane_of(pipeline, at);
        TRY(cuda->ops->wait(cuda, &lane->fence, error));
        memcpy(lane->address, pipeline->host + at, (size_t)bytes_at(pipeline, at));
        TRY(cuda->ops->copy(cuda, STREAM_COPY, pipeline->device + at, SPACE_DEVICE, lane->address,
                            SPACE_PINNED, bytes_at(pipeline, at), error));
        lane->fence = memory_mark(pipeline->memory, STREAM_COPY);
    }
    return MTEN_OK;
}

static mten_status request_chunk(struct pipeline *pipeline, int64_t at, struct error *error) {
    if (at >= pipeline->bytes) return MTEN_OK;
    struct device *cuda = pipeline->memory->cuda;
    struct block *lane = lane_of(pipeline, at);
    TRY(cuda->ops->order(cuda, STREAM_COPY, &lane->fence, error));
    TRY(cuda->ops->copy(cuda, STREAM_COPY, lane->address, SPACE_PINNED, pipeline->device + at, SPACE_DEVICE,
                        bytes_at(pipeline, at), error));
    lane->fence = memory_mark(pipeline->memory, STREAM_COPY);
    return MTEN_OK;
}

static mten_status download(struct pipeline *pipeline, struct error *error) {
    TRY(request_chunk(pipeline, 0, error));
    for (int64_t at = 0; at < pipeline->bytes; at += pipeline->chunk_bytes) {
        struct block *lane = lane_of(pipeline, at);
        TRY(request_chunk(pipeline, at + pipeline->chunk_bytes, error));
        TRY(memory_follow(pipeline->memory, STREAM_HOST, &lane->fence, error));
        memcpy(pipeline->host + at, lane->address, (size_t)bytes_at(pipeline, at));
    }
    return MTEN_OK;
}

static mten_status run_pipeline(struct pipeline *pipeline, bool up, struct error *error) {
    struct memory *memory = pipeline->memory;
    struct pool *pool = &memory->pools[SPACE_PINNED];
    pipeline->chunk_bytes = min_i64(min_i64(CHUNK_BYTES, memory->settings->staging_bytes), pipeline->bytes);
    TRY(memory_enter(memory, error));
    mten_status status = MTEN_OK;
    for (int lane = 0; lane < LANES && lane * pipeline->chunk_bytes < pipeline->bytes && status == MTEN_OK;
         lane++)
        status = pool_take(pool, pipeline->chunk_bytes, STREAM_HOST, &pipeline->lanes[lane], error);
    if (status == MTEN_OK) status = up ? upload(pipeline, error) : download(pipeline, error);
    for (int lane = 0; lane < LANES; lane++)
        if (pipeline->lanes[lane]) pool_give(pool, pipeline->lanes[lane]);
    return memory_leave(memory, status);
}

static mten_status transfer(struct buffer *buffer, enum access_mode mode, int64_t offset_bytes, char *host,
                            int64_t bytes, struct error *error) {
    if (offset_bytes < 0 || bytes < 0 || bytes > buffer->bytes - offset_bytes)
        return FAIL_ARGUMENT(error, "%" PRId64 " bytes at %" PRId64 " lie outside a buffer of %" PRId64,
                             bytes, offset_bytes, buffer->bytes);
    if (bytes == 0) return MTEN_OK;
    enum stream stream = buffer->space == SPACE_DEVICE ? STREAM_COPY : STREAM_HOST;
    struct access access = {buffer, mode, NULL};
    TRY(buffers_resolve(buffer->memory, stream, &access, 1, error));
    char *address = (char *)access.address + offset_bytes;
    mten_status status = MTEN_OK;
    if (stream == STREAM_COPY) {
        struct pipeline pipeline = {
            .memory = buffer->memory, .device = address, .host = host, .bytes = bytes};
        status = run_pipeline(&pipeline, mode != ACCESS_READ, error);
    } else {
        memmove(mode == ACCESS_READ ? host : address, mode == ACCESS_READ ? address : host, (size_t)bytes);
    }
    buffers_finish(buffer->memory, stream, &access, 1);
    return status;
}

mten_status buffer_write(struct buffer *buffer, int64_t offset_bytes, const void *from, int64_t bytes,
                         struct error *error) {
    enum access_mode mode = bytes == buffer->bytes ? ACCESS_OVERWRITE : ACCESS_UPDATE;
    return transfer(buffer, mode, offset_bytes, (char *)from, bytes, error);
}

mten_status buffer_read(struct buffer *buffer, int64_t offset_bytes, void *to, int64_t bytes,
                        struct error *error) {
    return transfer(buffer, ACCESS_READ, offset_bytes, to, bytes, error);
}
