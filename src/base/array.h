/* Arrays that grow one item at a time. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include <stdlib.h>

/* The array with room for one more item, or NULL with `items` left as it was. */
static inline void *array_with_room(void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity) return items;
    void *grown = realloc(items, (size_t)(2 * count + 4) * item_bytes);
    if (grown) *capacity = 2 * count + 4;
    return grown;
}

#endif
