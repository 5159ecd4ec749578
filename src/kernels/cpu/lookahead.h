/* Prefetches a map's next tile while this one is computed. Only a few instructions of a map touch memory,
 * which would stand idle during the others. A burst of prefetches stalls the core just as loads do, so the
 * loops issue them a few at a time, at the pace of their work. */
#ifndef KERNELS_CPU_LOOKAHEAD_H
#define KERNELS_CPU_LOOKAHEAD_H

#include <stdint.h>

enum {
    /* A loop calls lookahead_advance once for this many elements, and a fetch covers as many of one stream.
     */
    LOOKAHEAD_CHUNK = 64,
    LOOKAHEAD_PRICE = 1 << 12,
    LOOKAHEAD_STREAMS = 8
};

struct lookahead {
    int credit;
    int income; /* for each chunk; a fetch costs LOOKAHEAD_PRICE */
    int stream_count, turn;
    struct {
        const char *next;      /* may be past the end of the tensor: it is never read */
        int64_t quarter_bytes; /* of a chunk */
    } streams[LOOKAHEAD_STREAMS];
};

static inline __attribute__((always_inline)) void lookahead_advance(struct lookahead *ahead) {
    for (ahead->credit += ahead->income; ahead->credit >= LOOKAHEAD_PRICE; ahead->credit -= LOOKAHEAD_PRICE) {
        const char *next = ahead->streams[ahead->turn].next;
        int64_t quarter_bytes = ahead->streams[ahead->turn].quarter_bytes;
        for (int quarter = 0; quarter < 4; quarter++)
            __builtin_prefetch(next + quarter * quarter_bytes);
        ahead->streams[ahead->turn].next = next + 4 * quarter_bytes;
        ahead->turn = ahead->turn + 1 == ahead->stream_count ? 0 : ahead->turn + 1;
    }
}

#endif
