/* The caching allocator of one space. */
#include "offload/pool.h"

#include "base/util.h"

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#endif

enum {
    CLASS_BITS = 3,          /* eight size classes for each doubling, so rounding wastes under an eighth */
    LOOKS = 8,               /* cached blocks that are tried for one that is ready */
    SPARE_BYTES = 256 << 20, /* the cache may pass the peak in use by this much */
};

/* The class of a size, and the largest size of that class. */
static int size_class(int64_t bytes, int64_t *class_bytes) {
    uint64_t last_unit = (uint64_t)(max_i64(bytes, 1) - 1) / POOL_ALIGNMENT_BYTES;
    int shift = 63 - CLASS_BITS - __builtin_clzll(last_unit | 1U << CLASS_BITS);
    uint64_t steps = last_unit >> shift;
    *class_bytes = (int64_t)((steps + 1) << shift) * POOL_ALIGNMENT_BYTES;
    return (shift << CLASS_BITS) + (int)steps;
}

/* Under AddressSanitizer, lets host code touch just the first `bytes` of the block. */
static void expose(const struct pool *pool, const struct block *block, int64_t bytes) {
    if (pool->space == SPACE_DEVICE) return;
    ASAN_UNPOISON_MEMORY_REGION(block->address, (size_t)bytes);
    ASAN_POISON_MEMORY_REGION(block->address + bytes, (size_t)(block->bytes - bytes));
}

static void add_held(struct pool *pool, int64_t bytes) {
    pool->held_bytes += bytes;
    if (!pool->counters) return;
    pool->counters->device_bytes = pool->held_bytes;
    pool->counters->device_bytes_peak = max_i64(pool->counters->device_bytes_peak, pool->held_bytes);
}

void pool_init(struct pool *pool, struct device *device, enum space space, struct counters *counters) {
    *pool = (struct pool){.device = device, .space = space, .counters = counters};
    list_init(&pool->by_age);
    for (int bin = 0; bin < POOL_BINS; bin++)
        list_init(&pool->bins[bin]);
}

static void uncache(struct pool *pool, struct block *block) {
    list_remove(&block->in_bin);
    list_remove(&block->in_age);
    pool->cached_bytes -= block->bytes;
}

static void discard(struct pool *pool, struct block *block, bool to_system) {
    uncache(pool, block);
    expose(pool, block, block->bytes);
    if (to_system) pool->device->ops->free(pool->device, pool->space, block->address, block->bytes);
    add_held(pool, -block->bytes);
    free(block);
}

void pool_destroy(struct pool *pool, bool abandon) {
    for (struct link *link = pool->by_age.next, *next; link != &pool->by_age; link = next) {
        next = link->next;
        /* The CUDA driver's free waits for the whole device. */
        discard(pool, LIST_ITEM(link, struct block, in_age), !abandon || pool->space == SPACE_HOST);
    }
}

mten_status pool_trim(struct pool *pool, int64_t keep_bytes, struct error *error) {
    for (struct link *link = pool->by_age.next, *next; pool->cached_bytes > keep_bytes; link = next) {
        next = link->next;
        struct block *block = LIST_ITEM(link, struct block, in_age);
        TRY(pool->device->ops->wait(pool->device, &block->fence, error));
        discard(pool, block, true);
    }
    return MTEN_OK;
}

static bool is_ready(const struct pool *pool, const struct block *block, enum stream stream) {
    if (pool->space == SPACE_HOST) return true;
    struct fence fence = block->fence;
    if (stream != STREAM_HOST) fence.ticket[stream] = 0;
    return pool->device->ops->passed(pool->device, &fence);
}

/* The newest block that is ready, since the processor's caches may still hold it; else the oldest. */
static struct block *choose(const struct pool *pool, const struct link *bin, enum stream stream) {
    struct link *link = bin->previous;
    for (int look = 0; look < LOOKS && link != bin->next; look++, link = link->previous)
        if (is_ready(pool, LIST_ITEM(link, struct block, in_bin), stream))
            return LIST_ITEM(link, struct block, in_bin);
    return LIST_ITEM(bin->next, struct block, in_bin);
}

static mten_status allocate(struct pool *pool, int64_t bytes, int bin, struct block **block,
                            struct error *error) {
    TRY(pool_trim(pool, pool->used_peak_bytes + SPARE_BYTES, error));
    struct device *device = pool->device;
    void *address = NULL;
    mten_status status = device->ops->allocate(device, pool->space, bytes, &address, error);
    if (status == MTEN_ERROR_MEMORY && pool->cached_bytes > 0) {
        TRY(pool_trim(pool, 0, error));
        status = device->ops->allocate(device, pool->space, bytes, &address, error);
    }
    TRY(status);
    *block = malloc(sizeof **block);
    if (!*block) {
        device->ops->free(device, pool->space, address, bytes);
        return FAIL_MEMORY(error);
    }
    **block = (struct block){.address = address, .bytes = bytes, .bin = bin};
    add_held(pool, bytes);
    pool->used_peak_bytes = max_i64(pool->used_peak_bytes, pool->held_bytes - pool->cached_bytes);
    return MTEN_OK;
}

mten_status pool_take(struct pool *pool, int64_t bytes, enum stream stream, struct block **block,
                      struct error *error) {
    int64_t class_bytes;
    int bin = size_class(bytes, &class_bytes);
    if (list_is_empty(&pool->bins[bin])) {
        TRY(allocate(pool, class_bytes, bin, block, error));
    } else {
        *block = choose(pool, &pool->bins[bin], stream);
        uncache(pool, *block);
    }
    expose(pool, *block, bytes);
    return MTEN_OK;
}

void pool_give(struct pool *pool, struct block *block) {
    expose(pool, block, 0);
    list_append(&pool->bins[block->bin], &block->in_bin);
    list_append(&pool->by_age, &block->in_age);
    pool->cached_bytes += block->bytes;
}
