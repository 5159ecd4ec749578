/* A hash table from byte strings to pointers that can be bounded, forgetting the least recently used. */
#ifndef BASE_CACHE_H
#define BASE_CACHE_H

#include <stdbool.h>
#include <stddef.h>

/* Set the first two fields and leave the rest zero. */
struct cache {
    size_t limit;               /* entries; 0 for no bound */
    void (*drop)(void *value);  /* called for a value that leaves the cache; may be NULL */
    size_t count, bucket_count; /* the buckets are a power of two */
    struct cache_entry **buckets;
    struct cache_entry *newest, *oldest;
};

/* The value, or NULL. Keys are compared as bytes, so zero any padding. */
void *cache_find(struct cache *cache, const void *key, size_t key_bytes);

/* Adds a key that is not there yet. Returns false, and does not take the value, if memory runs out. */
bool cache_add(struct cache *cache, const void *key, size_t key_bytes, void *value);

void cache_remove(struct cache *cache, const void *key, size_t key_bytes);

/* Drops every value and frees the table, which can be used again. */
void cache_clear(struct cache *cache);

#endif
