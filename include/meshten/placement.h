/* Placements: what each axis of a mesh does with a tensor. */
#ifndef MESHTEN_PLACEMENT_H
#define MESHTEN_PLACEMENT_H

#include <meshten/shape.h>

#include <stddef.h>

#define MTEN_MAX_AXES 8

typedef enum mten_placement_kind {
    MTEN_REPLICATE = 0, /* every rank along the axis holds the same elements */
    MTEN_SHARD = 1,     /* the axis cuts one dim of the tensor */
    MTEN_PARTIAL = 2    /* each rank holds a term; the value is their reduction */
} mten_placement_kind;

typedef enum mten_reduce {
    MTEN_SUM = 0,
    MTEN_AVG = 1,
    MTEN_MAX = 2,
    MTEN_MIN = 3,
    MTEN_PROD = 4
} mten_reduce;

typedef struct mten_placement {
    mten_placement_kind kind;
    mten_reduce reduce; /* Partial only */
    /* The rest is for Shard only. */
    int dim;   /* negative counts from the end */
    int order; /* of the axes that cut one dim, the lowest order cuts first; ties go left to right */
    /* Optional: the length of every piece of the dim, in order. There are as many pieces as the product of
     * the sizes of the axes that cut the dim, and one of those axes gives the list. Without it each axis cuts
     * chunks of ceil(length / size). A call copies the list. */
    int length_count;
    const int64_t *lengths;
} mten_placement;

/* One placement for each axis of a mesh. */
typedef struct mten_placements {
    int count;
    mten_placement axis[MTEN_MAX_AXES];
} mten_placements;

/* MTEN_PLACE(mten_shard(0), mten_replicate()) */
#define MTEN_PLACE(...) MTEN_LITERAL_(mten_placements, MTEN_COUNT_(__VA_ARGS__), {__VA_ARGS__})

static inline mten_placement mten_replicate(void) {
    mten_placement placement = {MTEN_REPLICATE, MTEN_SUM, 0, 0, 0, NULL};
    return placement;
}

static inline mten_placement mten_partial(mten_reduce reduce) {
    mten_placement placement = {MTEN_PARTIAL, reduce, 0, 0, 0, NULL};
    return placement;
}

static inline mten_placement mten_shard(int dim) {
    mten_placement placement = {MTEN_SHARD, MTEN_SUM, dim, 0, 0, NULL};
    return placement;
}

static inline mten_placement mten_shard_ordered(int dim, int order) {
    mten_placement placement = {MTEN_SHARD, MTEN_SUM, dim, order, 0, NULL};
    return placement;
}

static inline mten_placement mten_shard_lengths(int dim, int length_count, const int64_t *lengths) {
    mten_placement placement = {MTEN_SHARD, MTEN_SUM, dim, 0, length_count, lengths};
    return placement;
}

#endif
