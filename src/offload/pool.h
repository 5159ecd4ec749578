/* The caching allocator of one space. A block that is given back keeps the fence of its last work, and
 * whoever takes it next orders itself behind that fence, so reuse never waits for the device. */
#ifndef OFFLOAD_POOL_H
#define OFFLOAD_POOL_H

#include "base/counters.h"
#include "device/device.h"
#include "offload/list.h"

enum { POOL_ALIGNMENT_BYTES = 256, POOL_BINS = 448 };

/* No block is larger, so rounding a size up, or adding a few, cannot overflow. */
#define POOL_MAX_BYTES (INT64_C(1) << 60)

struct block {
    char *address;
    int64_t bytes;
    struct fence fence; /* of the work that touched it before it was taken */
    int bin;
    struct link in_bin, in_age; /* while it is cached */
};

struct pool {
    struct device *device;
    enum space space;
    struct counters *counters; /* NULL unless this is the space of the context's device */
    int64_t held_bytes;        /* from the system */
    int64_t cached_bytes;      /* those of them that are not in use */
    int64_t used_peak_bytes;
    struct link by_age;          /* the cached blocks, oldest first */
    struct link bins[POOL_BINS]; /* the same, by size class */
};

void pool_init(struct pool *pool, struct device *device, enum space space, struct counters *counters);

/* Every block must have been given back. With `abandon`, what unfinished work could touch is left alone. */
void pool_destroy(struct pool *pool, bool abandon);

/* Prefers a block that `stream` can use at once. */
mten_status pool_take(struct pool *pool, int64_t bytes, enum stream stream, struct block **block,
                      struct error *error);

/* The caller has set the block's fence. Calls no device function. */
void pool_give(struct pool *pool, struct block *block);

/* Frees cached blocks, oldest first, until at most `keep_bytes` are cached. */
mten_status pool_trim(struct pool *pool, int64_t keep_bytes, struct error *error);

#endif
