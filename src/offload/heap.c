/* A binary heap of entries that know their place. */
#include "offload/heap.h"

#include <stdlib.h>

bool heap_reserve(struct heap *heap, int64_t count) {
    if (count <= heap->capacity) return true;
    struct heap_entry **entries = realloc(heap->entries, (size_t)(2 * count + 1) * sizeof *entries);
    if (!entries) return false;
    heap->entries = entries;
    heap->capacity = 2 * count;
    return true;
}

void heap_free(struct heap *heap) {
    free(heap->entries);
    *heap = (struct heap){0};
}

static int64_t move_to(struct heap *heap, struct heap_entry *entry, int64_t place) {
    int64_t was = entry->place;
    heap->entries[place] = entry;
    entry->place = place;
    return was;
}

/* Fills the gap at `place`, or one that it can be swapped up or down to, with the entry. */
static void settle(struct heap *heap, struct heap_entry *entry, int64_t place) {
    struct heap_entry **entries = heap->entries;
    while (place > 1 && entries[place / 2]->key < entry->key)
        place = move_to(heap, entries[place / 2], place);
    for (int64_t child = 2 * place; child <= heap->count; child = 2 * place) {
        child += child < heap->count && entries[child + 1]->key > entries[child]->key;
        if (entries[child]->key <= entry->key) break;
        place = move_to(heap, entries[child], place);
    }
    move_to(heap, entry, place);
}

void heap_put(struct heap *heap, struct heap_entry *entry, int64_t key) {
    entry->key = key;
    settle(heap, entry, entry->place ? entry->place : ++heap->count);
}

void heap_remove(struct heap *heap, struct heap_entry *entry) {
    if (!entry->place) return;
    struct heap_entry *last = heap->entries[heap->count--];
    if (last != entry) settle(heap, last, entry->place);
    entry->place = 0;
}

struct heap_entry *heap_next_above(const struct heap *heap, const struct heap_entry *entry, int64_t floor) {
    int64_t place = entry ? 2 * entry->place : 1;
    while (place > heap->count || heap->entries[place]->key <= floor) {
        while (place % 2 == 1)
            place /= 2;
        if (place == 0) return NULL;
        place++;
    }
    return heap->entries[place];
}
