/* The wrappers of the allocator. */
#include "robust/heap.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_BLOCKS = 1 << 14 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t countdown;

/* The library also frees what libc has allocated, so a count alone would not do. The addresses are inverted,
 * or LeakSanitizer would take them for references. */
static uintptr_t blocks[MOST_BLOCKS];
static int64_t block_count;

int64_t heap_fail_at(int64_t count) {
    pthread_mutex_lock(&lock);
    int64_t left = countdown;
    countdown = count;
    pthread_mutex_unlock(&lock);
    return left;
}

int64_t heap_live_blocks(void) {
    return block_count;
}

static bool fails(void) {
    pthread_mutex_lock(&lock);
    bool now = countdown > 0 && --countdown == 0;
    pthread_mutex_unlock(&lock);
    if (now) errno = ENOMEM;
    return now;
}

static void *note(void *block) {
    pthread_mutex_lock(&lock);
    if (block_count == MOST_BLOCKS) abort();
    if (block) blocks[block_count++] = ~(uintptr_t)block;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(const void *block) {
    pthread_mutex_lock(&lock);
    int64_t place = block ? block_count - 1 : -1;
    while (place >= 0 && blocks[place] != ~(uintptr_t)block)
        place--;
    if (place >= 0) blocks[place] = blocks[--block_count];
    pthread_mutex_unlock(&lock);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names. */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *block, size_t bytes);
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void *__real_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset);
void __real_free(void *block);

void *__wrap_malloc(size_t bytes) {
    return fails() ? NULL : note(__real_malloc(bytes));
}

void *__wrap_calloc(size_t count, size_t bytes) {
    return fails() ? NULL : note(__real_calloc(count, bytes));
}

void *__wrap_realloc(void *block, size_t bytes) {
    if (fails()) return NULL;
    forget(block);
    return note(__real_realloc(block, bytes));
}

void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
    return fails() ? NULL : note(__real_aligned_alloc(alignment, bytes));
}

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    return fails() ? MAP_FAILED : __real_mmap(address, bytes, protection, flags, file, offset);
}

void __wrap_free(void *block) {
    forget(block);
    __real_free(block);
}

void heap_serve_jansson(void) {
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
}
/* NOLINTEND(bugprone-reserved-identifier) */
