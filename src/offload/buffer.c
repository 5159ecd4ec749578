/* The life of a buffer, and resolving it for a call. */
#include "offload/memory.h"

#include <inttypes.h>
#include <stdlib.h>

mten_status buffer_create(struct memory *memory, enum space space, int64_t bytes, struct buffer **buffer,
                          struct error *error) {
    if (bytes < 0 || bytes > POOL_MAX_BYTES)
        return FAIL_ARGUMENT(error, "a buffer cannot have %" PRId64 " bytes", bytes);
    if (space != SPACE_HOST && !memory->cuda)
        return FAIL(error, MTEN_ERROR_UNAVAILABLE, "the context has no CUDA device");
    *buffer = malloc(sizeof **buffer);
    if (!*buffer) return FAIL_MEMORY(error);
    **buffer = (struct buffer){.memory = memory, .references = 1, .bytes = bytes, .space = space};
    return MTEN_OK;
}

mten_status buffer_wrap(struct memory *memory, enum space space, void *address, int64_t bytes,
                        struct buffer **buffer, struct error *error) {
    TRY(buffer_create(memory, space, bytes, buffer, error));
    (*buffer)->address = address;
    (*buffer)->wrapped = true;
    (*buffer)->fixes = 1;
    return MTEN_OK;
}

struct buffer *buffer_retain(struct buffer *buffer) {
    if (buffer) buffer->references++;
    return buffer;
}

void buffer_release(struct buffer *buffer) {
    if (!buffer || --buffer->references > 0) return;
    while (buffer->block && buffer->fixes > 0)
        buffer_unfix(buffer);
    if (buffer->block) {
        buffer->block->fence = buffer->used;
        pool_give(&buffer->memory->pools[buffer->space], buffer->block);
    }
    free(buffer);
}

bool buffer_is_shared(const struct buffer *buffer) {
    return buffer->references > 1;
}

int64_t buffer_bytes(const struct buffer *buffer) {
    return buffer->bytes;
}

enum space buffer_space(const struct buffer *buffer) {
    return buffer->space;
}

bool buffer_is_fixed(const struct buffer *buffer) {
    return buffer->fixes > 0;
}

mten_status buffer_fix(struct buffer *buffer, void **address, struct error *error) {
    struct access access = {buffer, ACCESS_UPDATE, NULL};
    TRY(buffers_resolve(buffer->memory, STREAM_COMPUTE, &access, 1, error));
    buffer->fixes++;
    *address = access.address;
    return MTEN_OK;
}

void buffer_unfix(struct buffer *buffer) {
    buffer->fixes--;
    buffers_finish(buffer->memory, STREAM_COMPUTE, &(struct access){buffer, ACCESS_UPDATE, NULL}, 1);
}

static bool any_has_fences(const struct memory *memory, const struct access *accesses, int count) {
    if (!memory->cuda) return false;
    for (int i = 0; i < count; i++)
        if (accesses[i].buffer && accesses[i].buffer->space != SPACE_HOST) return true;
    return false;
}

static mten_status give_addresses(struct memory *memory, enum stream stream, struct access *accesses,
                                  int count, struct error *error) {
    for (int i = 0; i < count; i++) {
        struct buffer *buffer = accesses[i].buffer;
        if (buffer && !buffer->block && !buffer->wrapped) {
            TRY(pool_take(&memory->pools[buffer->space], buffer->bytes, stream, &buffer->block, error));
            buffer->address = buffer->block->address;
            buffer->written = buffer->used = buffer->block->fence;
        }
        accesses[i].address = buffer ? buffer->address : NULL;
    }
    return MTEN_OK;
}

static mten_status follow_conflicts(struct memory *memory, enum stream stream, const struct access *accesses,
                                    int count, struct error *error) {
    struct fence conflicts = {{0}};
    for (int i = 0; i < count; i++) {
        const struct buffer *buffer = accesses[i].buffer;
        if (!buffer || buffer->space == SPACE_HOST) continue;
        fence_join(&conflicts, accesses[i].mode == ACCESS_READ ? &buffer->written : &buffer->used);
        if (buffer->fixes == 0 || stream == STREAM_COMPUTE) continue;
        struct fence user = memory_mark(memory, STREAM_COMPUTE);
        fence_join(&conflicts, &user);
    }
    return memory_follow(memory, stream, &conflicts, error);
}

mten_status buffers_resolve(struct memory *memory, enum stream stream, struct access *accesses, int count,
                            struct error *error) {
    if (!any_has_fences(memory, accesses, count))
        return give_addresses(memory, stream, accesses, count, error);
    TRY(memory_late_status(memory, error));
    TRY(memory_enter(memory, error));
    mten_status status = give_addresses(memory, stream, accesses, count, error);
    if (status == MTEN_OK) status = follow_conflicts(memory, stream, accesses, count, error);
    return memory_leave(memory, status);
}

void buffers_finish(struct memory *memory, enum stream stream, const struct access *accesses, int count) {
    if (stream == STREAM_HOST || !any_has_fences(memory, accesses, count)) return;
    if (memory_enter(memory, &memory->late_error) != MTEN_OK) return;
    struct fence done = memory_mark(memory, stream);
    bool any_fixed = false;
    for (int i = 0; i < count; i++) {
        struct buffer *buffer = accesses[i].buffer;
        if (!buffer || buffer->space == SPACE_HOST) continue;
        fence_join(&buffer->used, &done);
        if (accesses[i].mode != ACCESS_READ) fence_join(&buffer->written, &done);
        any_fixed |= buffer->fixes > 0;
    }
    if (any_fixed && stream != STREAM_COMPUTE)
        memory_follow(memory, STREAM_COMPUTE, &done, &memory->late_error);
    memory_leave(memory, MTEN_OK);
}
