/* The insides of a context's memory and of its buffers. Private to this folder. */
#ifndef OFFLOAD_MEMORY_H
#define OFFLOAD_MEMORY_H

#include "offload/buffer.h"
#include "offload/pool.h"

struct buffer {
    struct memory *memory;
    int64_t references;
    int64_t bytes;
    enum space space;
    int fixes;           /* a wrapped buffer starts with one */
    char *address;       /* NULL until it has storage */
    struct block *block; /* NULL if it is wrapped */
    bool wrapped;
    struct fence written; /* the last write */
    struct fence used;    /* that, and every read since */
};

struct memory {
    struct device *cuda; /* or NULL */
    const struct settings *settings;
    struct counters *counters;
    struct pool pools[SPACE_COUNT];
    struct error late_error; /* met by a call that cannot fail, and given by the next resolve or sync */
};

/* The CUDA device, if there is one, is current between these. */
static inline mten_status memory_enter(struct memory *memory, struct error *error) {
    return memory->cuda ? memory->cuda->ops->enter(memory->cuda, error) : MTEN_OK;
}

static inline mten_status memory_leave(struct memory *memory, mten_status status) {
    if (memory->cuda) memory->cuda->ops->leave(memory->cuda);
    return status;
}

static inline mten_status memory_late_status(const struct memory *memory, struct error *error) {
    if (memory->late_error.status == MTEN_OK) return MTEN_OK;
    *error = memory->late_error;
    return memory->late_error.status;
}

/* Orders a CUDA stream after the fence, or with STREAM_HOST waits for it. */
static inline mten_status memory_follow(struct memory *memory, enum stream stream, const struct fence *fence,
                                        struct error *error) {
    struct device *cuda = memory->cuda;
    return stream == STREAM_HOST ? cuda->ops->wait(cuda, fence, error)
                                 : cuda->ops->order(cuda, stream, fence, error);
}

/* All that a CUDA stream has been given so far. What the host did is over. */
static inline struct fence memory_mark(struct memory *memory, enum stream stream) {
    struct fence fence = {{0}};
    if (stream != STREAM_HOST) fence.ticket[stream] = memory->cuda->ops->mark(memory->cuda, stream);
    return fence;
}

#endif
