/* Comparing boxes. */
#ifndef SUPPORT_BOX_H
#define SUPPORT_BOX_H

#include "base/shape.h"

static inline bool box_equal(const mten_box *a, const mten_box *b) {
    if (!shape_equal(&a->shape, &b->shape)) return false;
    for (int dim = 0; dim < a->shape.ndim; dim++)
        if (a->start[dim] != b->start[dim]) return false;
    return true;
}

#endif
