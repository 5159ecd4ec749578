/* The life of a context's memory. */
#include "offload/memory.h"

#include <stdlib.h>

mten_status memory_create(struct device *cpu, struct device *cuda, const struct settings *settings,
                          struct counters *counters, struct memory **memory, struct error *error) {
    struct memory *made = calloc(1, sizeof *made);
    if (!made) return FAIL_MEMORY(error);
    made->cuda = cuda;
    made->settings = settings;
    made->counters = counters;
    pool_init(&made->pools[SPACE_HOST], cpu, SPACE_HOST, cuda ? NULL : counters);
    pool_init(&made->pools[SPACE_PINNED], cuda, SPACE_PINNED, NULL);
    pool_init(&made->pools[SPACE_DEVICE], cuda, SPACE_DEVICE, counters);
    *memory = made;
    return MTEN_OK;
}

void memory_destroy(struct memory *memory, bool abandon) {
    if (!memory) return;
    struct error ignored;
    bool entered =
        !abandon && memory_sync(memory, &ignored) == MTEN_OK && memory_enter(memory, &ignored) == MTEN_OK;
    for (int space = 0; space < SPACE_COUNT; space++)
        pool_destroy(&memory->pools[space], !entered);
    if (entered) memory_leave(memory, MTEN_OK);
    free(memory);
}

mten_status memory_sync(struct memory *memory, struct error *error) {
    if (!memory->cuda) return MTEN_OK;
    TRY(memory_late_status(memory, error));
    TRY(memory_enter(memory, error));
    struct fence all;
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        all.ticket[stream] = memory->cuda->ops->mark(memory->cuda, (enum stream)stream);
    return memory_leave(memory, memory_follow(memory, STREAM_HOST, &all, error));
}

mten_status memory_trim(struct memory *memory, struct error *error) {
    TRY(memory_enter(memory, error));
    mten_status status = MTEN_OK;
    for (int space = 0; space < SPACE_COUNT && status == MTEN_OK; space++)
        status = pool_trim(&memory->pools[space], 0, error);
    return memory_leave(memory, status);
}
