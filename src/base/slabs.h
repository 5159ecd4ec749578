/* Cuts a box into slabs: boxes of bounded size that follow each other in its row-major order.
 *
 *     for (struct slabs slabs = slabs_of(&box, dtype, bytes); slabs_next(&slabs);)
 *         use(&slabs.slab);
 */
#ifndef BASE_SLABS_H
#define BASE_SLABS_H

#include "base/shape.h"
#include "base/util.h"

#include <meshten/dtype.h>

enum { SLAB_BYTES = 4 << 20 }; /* what a rank stages at once */

struct slabs {
    mten_box box, slab;
    mten_shape full; /* of a slab that the box does not cut short */
    int64_t element_bytes;
    int64_t offset, bytes; /* of the slab, in a dense copy of the box */
};

/* A slab has at most `most_bytes`, or one element. An empty box has none. */
static inline struct slabs slabs_of(const mten_box *box, mten_dtype dtype, int64_t most_bytes) {
    struct slabs slabs = {.box = *box, .slab = *box, .full = box->shape};
    slabs.element_bytes = mten_dtype_bytes(dtype);
    int64_t room = most_bytes / slabs.element_bytes;
    for (int dim = box->shape.ndim - 1; dim >= 0; dim--) {
        int64_t length = max_i64(box->shape.length[dim], 1);
        slabs.full.length[dim] = clamp_i64(room, 1, length);
        room /= length;
    }
    return slabs;
}

static inline bool slabs_next(struct slabs *slabs) {
    const mten_box *box = &slabs->box;
    mten_box *slab = &slabs->slab;
    slabs->offset += slabs->bytes;
    if (slabs->offset == shape_elements(&box->shape) * slabs->element_bytes) return false;
    bool carry = slabs->offset > 0;
    for (int dim = box->shape.ndim - 1; dim >= 0; dim--) {
        int64_t stop = box->start[dim] + box->shape.length[dim];
        if (carry) slab->start[dim] += slab->shape.length[dim];
        carry = slab->start[dim] == stop;
        if (carry) slab->start[dim] = box->start[dim];
        slab->shape.length[dim] = min_i64(slabs->full.length[dim], stop - slab->start[dim]);
    }
    slabs->bytes = shape_elements(&slab->shape) * slabs->element_bytes;
    return true;
}

#endif
