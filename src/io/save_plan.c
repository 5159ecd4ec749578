/* Turns a layout into a grid of pieces, and picks one writer for each. */
#include "io/save_plan.h"

static mten_status cut_dim(const struct layout *layout, int dim, struct arena *arena,
                           struct manifest_tensor *tensor, struct error *error) {
    int pieces = shape_elements(&layout->shape) > 0 ? layout_pieces(layout, dim) : 1;
    int64_t *cuts = tensor->cuts[dim] = arena_take(arena, (size_t)pieces, sizeof *cuts), count = 0;
    if (!cuts) return FAIL_MEMORY(error);
    for (int piece = 1; piece < pieces; piece++) {
        int64_t cut = layout_cut(layout, dim, piece);
        if (cut > (count ? cuts[count - 1] : 0) && cut < layout->shape.length[dim]) cuts[count++] = cut;
    }
    tensor->grid.length[dim] = count + 1;
    return MTEN_OK;
}

static int pick_writer(const struct layout *layout, const mten_box *box, const int64_t *loads) {
    const struct mesh *mesh = layout->mesh;
    int coordinates[MTEN_MAX_AXES] = {0};
    for (int dim = 0; dim < box->shape.ndim && shape_elements(&box->shape) > 0; dim++)
        layout_move_to_piece(layout, dim, layout_piece_holding(layout, dim, box->start[dim]), coordinates);
    unsigned replicas = layout_axes(layout, MTEN_REPLICATE);
    int position = mesh_position(mesh, coordinates), best = mesh->ranks[position];
    for (int i = 1; i < mesh_group_size(mesh, replicas); i++) {
        int rank = mesh->ranks[mesh_group_member(mesh, replicas, position, i)];
        if (loads[rank] < loads[best]) best = rank;
    }
    return best;
}

mten_status save_plan_tensor(const struct layout *layout, int64_t *loads, struct arena *arena,
                             struct manifest_tensor *tensor, struct error *error) {
    tensor->shape = layout->shape;
    tensor->grid.ndim = layout->shape.ndim;
    for (int dim = 0; dim < layout->shape.ndim; dim++)
        TRY(cut_dim(layout, dim, arena, tensor, error));
    int64_t pieces = shape_elements(&tensor->grid);
    tensor->shards = arena_take(arena, (size_t)pieces, sizeof *tensor->shards);
    if (!tensor->shards) return FAIL_MEMORY(error);
    for (int64_t piece = 0; piece < pieces; piece++) {
        mten_box box = manifest_piece_box(tensor, piece);
        int rank = pick_writer(layout, &box, loads);
        tensor->shards[piece] = rank;
        if (__builtin_add_overflow(loads[rank], shape_bytes(&box.shape, tensor->dtype), &loads[rank]))
            return FAIL_ARGUMENT(error, "the tensors' bytes overflow 64 bits");
    }
    return MTEN_OK;
}
