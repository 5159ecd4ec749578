/* The geometry of layouts: their canonical form, pieces and boxes. */
#include "placement/layout.h"

#include "base/util.h"

#include <string.h>

/* The axes that cut one dim, outermost first. A piece's number has their coordinates as its digits. */
struct cutters {
    int count, pieces;
    int axis[MTEN_MAX_AXES], size[MTEN_MAX_AXES];
};

static bool cuts_dim(const struct placement *placement, int dim) {
    return placement->kind == MTEN_SHARD && placement->dim == dim;
}

static struct cutters cutters_of(const struct layout *layout, int dim) {
    struct cutters cutters = {.pieces = 1};
    for (int axis = 0; axis < layout->mesh->axes.count; axis++) {
        if (!cuts_dim(&layout->axis[axis], dim)) continue;
        int order = layout->axis[axis].order;
        cutters.axis[order] = axis;
        cutters.size[order] = (int)layout->mesh->axes.size[axis];
        cutters.pieces *= cutters.size[order];
        cutters.count++;
    }
    return cutters;
}

/* Narrows a span to chunk `index` of the `size` that an axis cuts it into by default. */
static void take_chunk(int64_t *start, int64_t *length, int size, int index) {
    int64_t chunk = ceil_div(*length, size);
    int64_t offset = min_i64(index * chunk, *length);
    *start += offset;
    *length = min_i64(chunk, *length - offset);
}

static int64_t default_cut(const struct cutters *cutters, int64_t length, int piece) {
    if (piece == cutters->pieces) return length;
    int64_t start = 0;
    for (int i = 0, inner = cutters->pieces; i < cutters->count; i++) {
        inner /= cutters->size[i];
        take_chunk(&start, &length, cutters->size[i], piece / inner);
        piece %= inner;
    }
    return start;
}

static bool cuts_are_default(const struct layout *layout, int dim) {
    struct cutters cutters = cutters_of(layout, dim);
    for (int piece = 1; piece < cutters.pieces; piece++)
        if (layout->cuts[dim][piece] != default_cut(&cutters, layout->shape.length[dim], piece)) return false;
    return true;
}

struct layout layout_replicated(const struct mesh *mesh, const mten_shape *shape) {
    struct layout layout = {.mesh = mesh, .shape.ndim = shape->ndim};
    memcpy(layout.shape.length, shape->length, (size_t)shape->ndim * sizeof *shape->length);
    return layout;
}

struct layout layout_reduced(const struct layout *layout) {
    struct layout reduced = *layout;
    for (int axis = 0; axis < MTEN_MAX_AXES; axis++)
        if (reduced.axis[axis].kind == MTEN_PARTIAL) reduced.axis[axis] = (struct placement){0};
    return reduced;
}

static struct placement canonical_placement(const struct layout *layout, int axis) {
    const struct placement *given = &layout->axis[axis];
    struct placement placement = {.kind = given->kind};
    if (given->kind == MTEN_PARTIAL) placement.reduce = given->reduce;
    if (given->kind != MTEN_SHARD) return placement;
    placement.dim = given->dim;
    for (int other = 0; other < layout->mesh->axes.count; other++) {
        int order = layout->axis[other].order;
        placement.order += cuts_dim(&layout->axis[other], given->dim) &&
                           (order < given->order || (order == given->order && other < axis));
    }
    return placement;
}

void layout_canonicalize(struct layout *layout) {
    struct placement placements[MTEN_MAX_AXES] = {0};
    for (int axis = 0; axis < layout->mesh->axes.count; axis++)
        placements[axis] = canonical_placement(layout, axis);
    memcpy(layout->axis, placements, sizeof placements);
    for (int dim = 0; dim < MTEN_MAX_DIMS; dim++) {
        if (dim >= layout->shape.ndim) layout->shape.length[dim] = 0;
        if (layout->cuts[dim] && cuts_are_default(layout, dim)) layout->cuts[dim] = NULL;
    }
}

bool layout_equal(const struct layout *a, const struct layout *b) {
    if (a->mesh != b->mesh || !shape_equal(&a->shape, &b->shape)) return false;
    if (memcmp(a->axis, b->axis, (size_t)a->mesh->axes.count * sizeof *a->axis) != 0) return false;
    for (int dim = 0; dim < a->shape.ndim; dim++) {
        if (a->cuts[dim] == b->cuts[dim]) continue;
        if (!a->cuts[dim] || !b->cuts[dim]) return false;
        if (memcmp(a->cuts[dim], b->cuts[dim], (size_t)layout_pieces(a, dim) * sizeof(int64_t)) != 0)
            return false;
    }
    return true;
}

unsigned layout_axes(const struct layout *layout, mten_placement_kind kind) {
    unsigned axes = 0;
    for (int axis = 0; axis < layout->mesh->axes.count; axis++)
        if (layout->axis[axis].kind == kind) axes |= 1U << axis;
    return axes;
}

unsigned layout_axes_cutting(const struct layout *layout, int dim) {
    unsigned axes = 0;
    for (int axis = 0; axis < layout->mesh->axes.count; axis++)
        if (cuts_dim(&layout->axis[axis], dim)) axes |= 1U << axis;
    return axes;
}

int layout_pieces(const struct layout *layout, int dim) {
    return mesh_group_size(layout->mesh, layout_axes_cutting(layout, dim));
}

int layout_piece_at(const struct layout *layout, int dim, const int *coordinates) {
    struct cutters cutters = cutters_of(layout, dim);
    int piece = 0;
    for (int i = 0; i < cutters.count; i++)
        piece = piece * cutters.size[i] + coordinates[cutters.axis[i]];
    return piece;
}

void layout_move_to_piece(const struct layout *layout, int dim, int piece, int *coordinates) {
    struct cutters cutters = cutters_of(layout, dim);
    for (int i = cutters.count - 1; i >= 0; i--) {
        coordinates[cutters.axis[i]] = piece % cutters.size[i];
        piece /= cutters.size[i];
    }
}

int64_t layout_cut(const struct layout *layout, int dim, int piece) {
    if (layout->cuts[dim]) return layout->cuts[dim][piece];
    struct cutters cutters = cutters_of(layout, dim);
    return default_cut(&cutters, layout->shape.length[dim], piece);
}

int layout_piece_holding(const struct layout *layout, int dim, int64_t index) {
    /* The last piece that starts at or before the index; those before it with the same start are empty. */
    int low = 0, high = layout_pieces(layout, dim);
    while (high - low > 1) {
        int middle = low + (high - low) / 2;
        if (layout_cut(layout, dim, middle) <= index)
            low = middle;
        else
            high = middle;
    }
    return low;
}

void layout_box_at(const struct layout *layout, const int *coordinates, mten_box *box) {
    *box = (mten_box){.shape = layout->shape};
    const struct mesh_axes *axes = &layout->mesh->axes;
    /* One pass for each order, so that the outer axes of every dim cut first. */
    for (int order = 0, deepest = 0; order <= deepest; order++) {
        for (int axis = 0; axis < axes->count; axis++) {
            const struct placement *placement = &layout->axis[axis];
            if (placement->order > deepest) deepest = placement->order;
            if (placement->kind == MTEN_SHARD && placement->order == order)
                take_chunk(&box->start[placement->dim], &box->shape.length[placement->dim],
                           (int)axes->size[axis], coordinates[axis]);
        }
    }
    for (int dim = 0; dim < layout->shape.ndim; dim++) {
        if (!layout->cuts[dim]) continue;
        const int64_t *cut = &layout->cuts[dim][layout_piece_at(layout, dim, coordinates)];
        box->start[dim] = cut[0];
        box->shape.length[dim] = cut[1] - cut[0];
    }
}

mten_shape layout_longest_pieces(const struct layout *layout) {
    const int origin[MTEN_MAX_AXES] = {0};
    mten_box first; /* of the default chunks, the first is a longest */
    layout_box_at(layout, origin, &first);
    for (int dim = 0; dim < layout->shape.ndim; dim++) {
        const int64_t *cuts = layout->cuts[dim];
        for (int piece = cuts ? layout_pieces(layout, dim) - 1 : 0; piece > 0; piece--)
            first.shape.length[dim] = max_i64(first.shape.length[dim], cuts[piece + 1] - cuts[piece]);
    }
    return first.shape;
}

bool layout_box(const struct layout *layout, int rank, mten_box *box) {
    const struct mesh *mesh = layout->mesh;
    if (rank < 0 || rank >= mesh->world->size || mesh->positions[rank] < 0) {
        *box = (mten_box){.shape.ndim = layout->shape.ndim};
        return false;
    }
    int coordinates[MTEN_MAX_AXES];
    mesh_coordinates(mesh, mesh->positions[rank], coordinates);
    layout_box_at(layout, coordinates, box);
    return true;
}

mten_status layout_slice(const struct layout *layout, int dim, int64_t start, int64_t stop, int64_t step,
                         struct arena *arena, struct layout *slice, struct error *error) {
    int pieces = layout_pieces(layout, dim);
    int64_t *cuts = NULL;
    if (pieces > 1) {
        cuts = arena_take(arena, (size_t)pieces + 1, sizeof *cuts);
        if (!cuts) return FAIL_MEMORY(error);
        for (int piece = 0; piece <= pieces; piece++)
            cuts[piece] = ceil_div(clamp_i64(layout_cut(layout, dim, piece), start, stop) - start, step);
    }
    *slice = *layout;
    slice->shape.length[dim] = ceil_div(stop - start, step);
    slice->cuts[dim] = cuts;
    layout_canonicalize(slice);
    return MTEN_OK;
}
