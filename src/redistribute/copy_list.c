/* Strided copies that are collected, to be done in one launch. */
#include "redistribute/copy_list.h"

#include "base/util.h"

#include <stdlib.h>

void copy_list_add(struct copy_list *list, const struct box_copy *box) {
    if (list->count == list->capacity) {
        int capacity = list->capacity ? 2 * list->capacity : 4;
        struct box_copy *boxes = realloc(list->boxes, (size_t)capacity * sizeof *boxes);
        list->failed |= !boxes;
        if (!boxes) return;
        list->boxes = boxes;
        list->capacity = capacity;
    }
    list->boxes[list->count++] = *box;
}

/* The largest box that starts the range: some whole slabs along the outermost dim that allows it. `slabs` are
 * the dense strides. Returns its offset from the corner. */
static int64_t leading_box(const struct flat_range *range, const int64_t *slabs, mten_shape *shape) {
    *shape = *range->shape;
    int64_t offset = 0;
    for (int dim = 0; dim < shape->ndim; dim++) {
        int64_t index = range->first / slabs[dim] % shape->length[dim];
        offset += index * range->corner.strides[dim];
        if (range->first % slabs[dim] == 0 && range->count >= slabs[dim]) {
            shape->length[dim] = min_i64(range->count / slabs[dim], shape->length[dim] - index);
            break;
        }
        shape->length[dim] = 1;
    }
    return offset;
}

void copy_list_add_range(struct copy_list *list, const struct flat_range *range,
                         enum copy_direction direction, void *dense) {
    struct flat_range rest = *range;
    struct view packed = {.data = dense}, strided = range->corner;
    strides_dense(range->shape, packed.strides);
    while (rest.count > 0) {
        struct box_copy box;
        int64_t offset = leading_box(&rest, packed.strides, &box.shape);
        strided.data = (char *)range->corner.data + offset * range->element_bytes;
        box.to = direction == COPY_PACK ? packed : strided;
        box.from = direction == COPY_PACK ? strided : packed;
        copy_list_add(list, &box);
        int64_t elements = shape_elements(&box.shape);
        packed.data = (char *)packed.data + elements * range->element_bytes;
        rest.first += elements;
        rest.count -= elements;
    }
}

void copy_list_free(struct copy_list *list) {
    free(list->boxes);
    *list = (struct copy_list){0};
}
