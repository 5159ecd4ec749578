/* Growable tensors, such as a key-value cache or a log. To every op, one is a tensor of just its filled part.
 * All calls are collective. */
#ifndef MESHTEN_GROWABLE_H
#define MESHTEN_GROWABLE_H

#include <meshten/tensor.h>

typedef struct mten_growable_options {
    size_t size;      /* sizeof(mten_growable_options) */
    int64_t reserve;  /* the length along the dim to make room for at once */
    mten_scalar fill; /* what mten_grow appends; 0 by default */
} mten_growable_options;

/* A tensor that can grow along `dim`, with the layout of `first` and a copy of its contents. `options` may be
 * NULL. */
MTEN_API mten_tensor *mten_growable(mten_tensor *first, int dim, const mten_growable_options *options);

/* The same with no contents yet: the length that `shape` gives for `dim` is taken as 0. */
MTEN_API mten_tensor *mten_growable_empty(mten_mesh *mesh, mten_dtype dtype, mten_shape shape,
                                          mten_placements placements, int dim,
                                          const mten_growable_options *options);

/* Appends `x`, whose other lengths match; it is cast as by an in-place op. Capacity doubles, so the cost is
 * amortised to the bytes of `x`, also while views of the earlier contents are alive. A sharded dim grows on
 * its last shard. */
MTEN_API mten_status mten_push(mten_tensor *growable, mten_tensor *x);

/* Makes the dim longer by `length`, with the fill value. */
MTEN_API mten_status mten_grow(mten_tensor *growable, int64_t length);

/* Cuts the growing dim into the default chunks again. */
MTEN_API mten_status mten_rebalance(mten_tensor *growable);

#endif
