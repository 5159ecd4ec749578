/* A chained hash table whose entries are also listed by last use. */
#include "base/cache.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

struct cache_entry {
    struct cache_entry *next_in_bucket, *newer, *older;
    void *value;
    uint64_t hash;
    size_t key_bytes;
    unsigned char key[];
};

static struct cache_entry **bucket_of(const struct cache *cache, uint64_t hash) {
    return &cache->buckets[hash & (cache->bucket_count - 1)];
}

static struct cache_entry *find(const struct cache *cache, const void *key, size_t key_bytes) {
    if (cache->count == 0) return NULL;
    uint64_t hash = XXH3_64bits(key, key_bytes);
    struct cache_entry *entry = *bucket_of(cache, hash);
    while (entry &&
           (entry->hash != hash || entry->key_bytes != key_bytes || memcmp(entry->key, key, key_bytes) != 0))
        entry = entry->next_in_bucket;
    return entry;
}

static void unlist(struct cache *cache, struct cache_entry *entry) {
    *(entry == cache->newest ? &cache->newest : &entry->newer->older) = entry->older;
    *(entry == cache->oldest ? &cache->oldest : &entry->older->newer) = entry->newer;
}

static void list_as_newest(struct cache *cache, struct cache_entry *entry) {
    entry->newer = NULL;
    entry->older = cache->newest;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = entry;
    cache->newest = entry;
}

static void put_in_bucket(struct cache *cache, struct cache_entry *entry) {
    struct cache_entry **bucket = bucket_of(cache, entry->hash);
    entry->next_in_bucket = *bucket;
    *bucket = entry;
}

static void forget(struct cache *cache, struct cache_entry *entry) {
    struct cache_entry **link = bucket_of(cache, entry->hash);
    while (*link != entry)
        link = &(*link)->next_in_bucket;
    *link = entry->next_in_bucket;
    unlist(cache, entry);
    cache->count--;
    if (cache->drop) cache->drop(entry->value);
    free(entry);
}

static bool grow(struct cache *cache) {
    size_t bucket_count = cache->bucket_count ? 2 * cache->bucket_count : 64;
    struct cache_entry **buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets) return false;
    free(cache->buckets);
    cache->buckets = buckets;
    cache->bucket_count = bucket_count;
    for (struct cache_entry *entry = cache->newest; entry; entry = entry->older)
        put_in_bucket(cache, entry);
    return true;
}

void *cache_find(struct cache *cache, const void *key, size_t key_bytes) {
    struct cache_entry *entry = find(cache, key, key_bytes);
    if (!entry) return NULL;
    if (entry != cache->newest) {
        unlist(cache, entry);
        list_as_newest(cache, entry);
    }
    return entry->value;
}

bool cache_add(struct cache *cache, const void *key, size_t key_bytes, void *value) {
    if (cache->count == cache->bucket_count && !grow(cache)) return false;
    struct cache_entry *entry = malloc(sizeof *entry + key_bytes);
    if (!entry) return false;
    entry->value = value;
    entry->hash = XXH3_64bits(key, key_bytes);
    entry->key_bytes = key_bytes;
    memcpy(entry->key, key, key_bytes);
    put_in_bucket(cache, entry);
    list_as_newest(cache, entry);
    if (++cache->count > cache->limit && cache->limit) forget(cache, cache->oldest);
    return true;
}

void cache_remove(struct cache *cache, const void *key, size_t key_bytes) {
    struct cache_entry *entry = find(cache, key, key_bytes);
    if (entry) forget(cache, entry);
}

void cache_clear(struct cache *cache) {
    while (cache->count > 0)
        forget(cache, cache->oldest);
    free(cache->buckets);
    cache->buckets = NULL;
    cache->bucket_count = 0;
}
