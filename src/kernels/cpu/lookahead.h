/* Prefetches a map's next tile while this one is computed. Only a few instructions of a map touch memory,
 * which would stand idle during the others. A burst of prefetches stalls the core just as loads do, so the
 * loops issue them a few at a time, at the pace of their work. */
#ifndef KERNELS_CPU_LOOKAHEAD_H
#define KERNELS_CPU_LOOKAHEAD_H

#include <stdint.h>

enum {
    LOOKAHEAD_CHUNK = 64, /* a loop calls lookahead_advance once for this many elements */
    LOOKAHEAD_FETCH = 16, /* the elements of each stream that one fetch covers */
    LOOKAHEAD_PRICE = 1 << 12,
    LOOKAHEAD_STREAMS = 8
};

struct lookahead {
    int credit;
    int income; /* for each chunk; a fetch costs LOOKAHEAD_PRICE */
    int stream_count;
    struct {
        const char *next; /* may be past the end of the tensor: it is never read */
        int64_t element_bytes;
    } streams[LOOKAHEAD_STREAMS];
};

static inline __attribute__((always_inline)) void lookahead_advance(struct lookahead *ahead) {
    for (ahead->credit += ahead->income; ahead->credit >= LOOKAHEAD_PRICE; ahead->credit -= LOOKAHEAD_PRICE)
        for (int stream = 0; stream < ahead->stream_count; stream++) {
            __builtin_prefetch(ahead->streams[stream].next);
            if (ahead->streams[stream].element_bytes == 8)
                __builtin_prefetch(ahead->streams[stream].next + 64);
            ahead->streams[stream].next += LOOKAHEAD_FETCH * ahead->streams[stream].element_bytes;
        }
}

#endif
