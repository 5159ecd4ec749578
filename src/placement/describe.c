/* Between a layout and the user's description of it, a list of placements. */
#include "placement/layout.h"

#include "base/dtype.h"
#include "base/util.h"
#include "placement/notation.h"

#include <inttypes.h>

static mten_status read_placement(const mten_placement *given, mten_dtype dtype, const mten_shape *shape,
                                  struct placement *placement, struct error *error) {
    placement->kind = given->kind;
    switch (given->kind) {
    case MTEN_REPLICATE: return MTEN_OK;
    case MTEN_SHARD:
        if (given->dim < -shape->ndim || given->dim >= shape->ndim)
            return FAIL_ARGUMENT(error, "dim %d is out of range for a %d-d tensor of shape %s", given->dim,
                                 shape->ndim, shape_text(shape).text);
        placement->dim = given->dim < 0 ? given->dim + shape->ndim : given->dim;
        placement->order = given->order;
        return MTEN_OK;
    case MTEN_PARTIAL:
        if ((unsigned)given->reduce > MTEN_PROD)
            return FAIL_ARGUMENT(error, "%d is not a reduction", (int)given->reduce);
        if (given->reduce == MTEN_AVG && !dtype_is_float(dtype))
            return FAIL_ARGUMENT(error, "P(avg) needs a float dtype, not %s", mten_dtype_name(dtype));
        placement->reduce = given->reduce;
        return MTEN_OK;
    }
    return FAIL_ARGUMENT(error, "%d is not a kind of placement", (int)given->kind);
}

static mten_status check_one_partial(const struct layout *layout, struct error *error) {
    const struct placement *first = NULL;
    for (int axis = 0; axis < layout->mesh->axes.count; axis++) {
        const struct placement *placement = &layout->axis[axis];
        if (placement->kind != MTEN_PARTIAL) continue;
        if (!first) first = placement;
        if (placement_combiner(first->reduce) != placement_combiner(placement->reduce))
            return FAIL_ARGUMENT(error, "P(%s) and P(%s) cannot mix: a tensor has one kind of Partial",
                                 placement_reduce_name(first->reduce),
                                 placement_reduce_name(placement->reduce));
    }
    return MTEN_OK;
}

static mten_status read_lengths(struct layout *layout, int dim, const mten_placement *given,
                                struct arena *arena, struct error *error) {
    int pieces = layout_pieces(layout, dim);
    int64_t length = layout->shape.length[dim];
    if (layout->cuts[dim]) return FAIL_ARGUMENT(error, "another axis already gives lengths for dim %d", dim);
    if (given->length_count != pieces)
        return FAIL_ARGUMENT(error, "dim %d falls into %d pieces, but the list of lengths has %d", dim,
                             pieces, given->length_count);
    if (!given->lengths) return FAIL_ARGUMENT(error, "the lengths for dim %d are NULL", dim);
    int64_t *cuts = arena_take(arena, (size_t)pieces + 1, sizeof *cuts);
    if (!cuts) return FAIL_MEMORY(error);
    for (int piece = 0; piece < pieces; piece++) {
        if (given->lengths[piece] < 0)
            return FAIL_ARGUMENT(error, "piece %d of dim %d has the negative length %" PRId64, piece, dim,
                                 given->lengths[piece]);
        if (__builtin_add_overflow(cuts[piece], given->lengths[piece], &cuts[piece + 1]))
            return FAIL_ARGUMENT(error, "the sum of the lengths overflows, but dim %d has length %" PRId64,
                                 dim, length);
    }
    if (cuts[pieces] != length)
        return FAIL_ARGUMENT(error, "the lengths sum to %" PRId64 ", but dim %d has length %" PRId64,
                             cuts[pieces], dim, length);
    layout->cuts[dim] = cuts;
    return MTEN_OK;
}

static mten_status blame_axis(mten_status status, int axis, struct error *error) {
    if (status != MTEN_OK) error_prefix(error, "the placement of axis %d", axis);
    return status;
}

mten_status layout_init(struct layout *layout, const struct mesh *mesh, mten_dtype dtype,
                        const mten_shape *shape, const mten_placements *placements, struct arena *arena,
                        struct error *error) {
    TRY(dtype_check(dtype, error));
    TRY(shape_check(shape, error));
    int count = mesh->axes.count;
    if (placements->count != count)
        return FAIL_ARGUMENT(error, "a mesh with %d %s takes %d placement%s, not %d", count,
                             count == 1 ? "axis" : "axes", count, count == 1 ? "" : "s", placements->count);
    struct layout made = layout_replicated(mesh, shape);
    for (int axis = 0; axis < count; axis++)
        TRY(blame_axis(read_placement(&placements->axis[axis], dtype, shape, &made.axis[axis], error), axis,
                       error));
    TRY(check_one_partial(&made, error));
    for (int axis = 0; axis < count; axis++) {
        const mten_placement *given = &placements->axis[axis];
        if (given->kind == MTEN_SHARD && (given->length_count != 0 || given->lengths))
            TRY(blame_axis(read_lengths(&made, made.axis[axis].dim, given, arena, error), axis, error));
    }
    layout_canonicalize(&made);
    *layout = made;
    return MTEN_OK;
}

/* Fills in the orders and lengths of the axes that cut `dim`; the leftmost gives the lengths. */
static mten_status describe_dim(const struct layout *layout, int dim, struct arena *arena,
                                mten_placements *placements, struct error *error) {
    unsigned axes = layout_axes_cutting(layout, dim);
    bool left_to_right = true;
    for (int axis = 0, seen = 0; axis < placements->count; axis++)
        if (has_bit(axes, axis)) left_to_right &= layout->axis[axis].order == seen++;
    for (int axis = 0; axis < placements->count && !left_to_right; axis++)
        if (has_bit(axes, axis)) placements->axis[axis].order = layout->axis[axis].order;
    if (!layout->cuts[dim]) return MTEN_OK;

    int pieces = layout_pieces(layout, dim);
    int64_t *lengths = arena_take(arena, (size_t)pieces, sizeof *lengths);
    if (!lengths) return FAIL_MEMORY(error);
    for (int piece = 0; piece < pieces; piece++)
        lengths[piece] = layout->cuts[dim][piece + 1] - layout->cuts[dim][piece];
    mten_placement *leftmost = &placements->axis[__builtin_ctz(axes)];
    leftmost->length_count = pieces;
    leftmost->lengths = lengths;
    return MTEN_OK;
}

mten_status layout_placements(const struct layout *layout, struct arena *arena, mten_placements *placements,
                              struct error *error) {
    *placements = (mten_placements){.count = layout->mesh->axes.count};
    for (int axis = 0; axis < placements->count; axis++) {
        const struct placement *placement = &layout->axis[axis];
        placements->axis[axis] =
            (mten_placement){.kind = placement->kind, .reduce = placement->reduce, .dim = placement->dim};
    }
    for (int dim = 0; dim < layout->shape.ndim; dim++)
        TRY(describe_dim(layout, dim, arena, placements, error));
    return MTEN_OK;
}
