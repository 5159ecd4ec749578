/* Compiled kernels on disk, shared by one user's processes. Nothing here fails: a cache that cannot be used
 * finds nothing and keeps nothing. */
#ifndef KERNELS_CUDA_DISK_CACHE_H
#define KERNELS_CUDA_DISK_CACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct disk_cache {
    int folder; /* a descriptor, or -1 */
    int limit;  /* entries; past it the oldest go */
};

struct disk_key {
    uint64_t low, high;
};

/* A cubin, or PTX with its final zero. `data` is from malloc. */
struct image {
    char *data;
    size_t bytes;
};

/* `setting` is settings->kernel_cache. What is found here gets run, so a folder that another user owns or can
 * write to is refused. */
void disk_cache_open(struct disk_cache *cache, const char *setting);
void disk_cache_close(struct disk_cache *cache);

struct disk_key disk_key_of(const void *data, size_t bytes);

/* False if the entry is missing or damaged. */
bool disk_cache_read(const struct disk_cache *cache, struct disk_key key, struct image *image);

/* Readers see the whole entry or none, however many write it at once. */
void disk_cache_write(const struct disk_cache *cache, struct disk_key key, const struct image *image);

/* Waits, for a bounded time, until no other process has claimed the key, so that of the ranks which need a
 * kernel one compiles it. This only saves work: nothing depends on it. */
int disk_cache_claim(const struct disk_cache *cache, struct disk_key key);
void disk_cache_release(int claim);

#endif
