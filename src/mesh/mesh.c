/* Meshes: putting ranks on a grid, and finding them there. */
#include "mesh/mesh.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Works out a size of -1, and the number of positions. */
static mten_status resolve_sizes(struct mesh_axes *axes, int available, int *size, struct error *error) {
    int64_t product = 1, *open_size = NULL;
    for (int axis = 0; axis < axes->count; axis++) {
        if (axes->size[axis] == -1)
            open_size = &axes->size[axis];
        else
            product *= axes->size[axis];
    }
    *size = open_size ? available : (int)product;
    if (!open_size) return MTEN_OK;
    if (available % product != 0)
        return FAIL_ARGUMENT(
            error, "no size fits for -1: the other axes take %" PRId64 " ranks, which does not divide %d",
            product, available);
    *open_size = available / product;
    return MTEN_OK;
}

static mten_status place_ranks(struct mesh *mesh, const int *ranks, struct error *error) {
    for (int rank = 0; rank < mesh->world->size; rank++)
        mesh->positions[rank] = -1;
    for (int position = 0; position < mesh->size; position++) {
        int rank = ranks ? ranks[position] : position;
        if (rank < 0 || rank >= mesh->world->size)
            return FAIL_ARGUMENT(error, "rank %d is out of range: the job has ranks 0 to %d", rank,
                                 mesh->world->size - 1);
        if (mesh->positions[rank] >= 0)
            return FAIL_ARGUMENT(error, "duplicate rank: %d is at both positions %d and %d", rank,
                                 mesh->positions[rank], position);
        mesh->ranks[position] = rank;
        mesh->positions[rank] = position;
    }
    return MTEN_OK;
}

mten_status mesh_create(const struct world *world, const struct mesh_axes *axes, const int *ranks,
                        int rank_count, mten_device device, struct mesh **mesh, struct error *error) {
    *mesh = NULL;
    TRY(mesh_axes_check(axes, error));
    if (device != MTEN_DEVICE_CPU && device != MTEN_DEVICE_CUDA)
        return FAIL_ARGUMENT(error, "%d is not a device", (int)device);
    if (ranks && rank_count < 1) return FAIL_ARGUMENT(error, "the list of ranks has %d entries", rank_count);
    struct mesh head = {.world = world, .device = device, .axes = *axes};
    TRY(resolve_sizes(&head.axes, ranks ? rank_count : world->size, &head.size, error));
    if (head.size > world->size)
        return FAIL_ARGUMENT(error, "the mesh needs %d ranks, but the job has %d", head.size, world->size);
    if (ranks && rank_count != head.size)
        return FAIL_ARGUMENT(error, "the mesh needs %d ranks, but the list has %d", head.size, rank_count);

    struct mesh *made = malloc(sizeof *made + ((size_t)head.size + (size_t)world->size) * sizeof(int));
    if (!made) return FAIL_MEMORY(error);
    *made = head;
    made->ranks = (int *)(made + 1);
    made->positions = made->ranks + made->size;
    mten_status status = place_ranks(made, ranks, error);
    if (status == MTEN_OK)
        *mesh = made;
    else
        free(made);
    return status;
}

static mten_status select_axes(const struct mesh *mesh, int count, const int *axes, const int *coordinates,
                               struct mesh_axes *selected, struct error *error) {
    if (count < 1 || count > mesh->axes.count)
        return FAIL_ARGUMENT(error, "a sub-mesh keeps 1 to %d axes, not %d", mesh->axes.count, count);
    if (!axes) return FAIL_ARGUMENT(error, "the list of axes is NULL");
    *selected = (struct mesh_axes){.count = count};
    unsigned kept = 0;
    for (int i = 0; i < count; i++) {
        int axis = axes[i];
        if (axis < 0 || axis >= mesh->axes.count)
            return FAIL_ARGUMENT(error, "axis %d is out of range: the mesh has %d", axis, mesh->axes.count);
        if (has_bit(kept, axis)) return FAIL_ARGUMENT(error, "axis %d is listed twice", axis);
        kept |= 1U << axis;
        selected->size[i] = mesh->axes.size[axis];
        memcpy(selected->name[i], mesh->axes.name[axis], MESH_NAME_BYTES);
    }
    for (int axis = 0; axis < mesh->axes.count; axis++)
        if (!has_bit(kept, axis) && (coordinates[axis] < 0 || coordinates[axis] >= mesh->axes.size[axis]))
            return FAIL_ARGUMENT(error, "coordinate %d is out of range: axis %d has size %" PRId64,
                                 coordinates[axis], axis, mesh->axes.size[axis]);
    return MTEN_OK;
}

mten_status mesh_create_sub(const struct mesh *mesh, int axis_count, const int *axes, const int *coordinates,
                            struct mesh **sub, struct error *error) {
    *sub = NULL;
    struct mesh_axes selected;
    TRY(select_axes(mesh, axis_count, axes, coordinates, &selected, error));
    int size = 1;
    for (int i = 0; i < axis_count; i++)
        size *= (int)selected.size[i];
    int *ranks = malloc((size_t)size * sizeof *ranks);
    if (!ranks) return FAIL_MEMORY(error);

    int at[MTEN_MAX_AXES] = {0};
    memcpy(at, coordinates, (size_t)mesh->axes.count * sizeof *at);
    for (int position = 0; position < size; position++) {
        for (int i = axis_count - 1, rest = position; i >= 0; i--) {
            at[axes[i]] = rest % (int)selected.size[i];
            rest /= (int)selected.size[i];
        }
        ranks[position] = mesh->ranks[mesh_position(mesh, at)];
    }
    mten_status status = mesh_create(mesh->world, &selected, ranks, size, mesh->device, sub, error);
    free(ranks);
    return status;
}

void mesh_destroy(struct mesh *mesh) {
    free(mesh);
}

bool mesh_same_grid(const struct mesh *a, const struct mesh *b) {
    return a == b ||
           (a->axes.count == b->axes.count && memcmp(a->axes.size, b->axes.size, sizeof a->axes.size) == 0 &&
            memcmp(a->ranks, b->ranks, (size_t)a->size * sizeof *a->ranks) == 0);
}

int mesh_find_axis(const struct mesh *mesh, const char *name) {
    if (!name || !*name) return -1;
    for (int axis = 0; axis < mesh->axes.count; axis++)
        if (strcmp(mesh->axes.name[axis], name) == 0) return axis;
    return -1;
}

void mesh_coordinates(const struct mesh *mesh, int position, int *coordinates) {
    for (int axis = mesh->axes.count - 1; axis >= 0; axis--) {
        coordinates[axis] = position % (int)mesh->axes.size[axis];
        position /= (int)mesh->axes.size[axis];
    }
}

int mesh_position(const struct mesh *mesh, const int *coordinates) {
    int position = 0;
    for (int axis = 0; axis < mesh->axes.count; axis++)
        position = position * (int)mesh->axes.size[axis] + coordinates[axis];
    return position;
}

int mesh_group_size(const struct mesh *mesh, unsigned axes) {
    int size = 1;
    for (int axis = 0; axis < mesh->axes.count; axis++)
        if (has_bit(axes, axis)) size *= (int)mesh->axes.size[axis];
    return size;
}

int mesh_group_index(const struct mesh *mesh, unsigned axes, const int *coordinates) {
    int index = 0;
    for (int axis = 0; axis < mesh->axes.count; axis++)
        if (has_bit(axes, axis)) index = index * (int)mesh->axes.size[axis] + coordinates[axis];
    return index;
}

void mesh_group_move(const struct mesh *mesh, unsigned axes, int index, int *coordinates) {
    for (int axis = mesh->axes.count - 1; axis >= 0; axis--) {
        if (!has_bit(axes, axis)) continue;
        coordinates[axis] = index % (int)mesh->axes.size[axis];
        index /= (int)mesh->axes.size[axis];
    }
}

int mesh_group_member(const struct mesh *mesh, unsigned axes, int position, int index) {
    for (int axis = mesh->axes.count - 1, stride = 1; axes && axis >= 0; axis--) {
        int size = (int)mesh->axes.size[axis];
        if (has_bit(axes, axis)) {
            position += (index % size - position / stride % size) * stride;
            index /= size;
        }
        stride *= size;
    }
    return position;
}

void mesh_write(const struct mesh *mesh, struct text *text) {
    bool named = false, counts_from_0 = true;
    for (int axis = 0; axis < mesh->axes.count; axis++)
        named |= mesh->axes.name[axis][0] != '\0';
    const char *separator = named ? "," : "x";
    for (int axis = 0; axis < mesh->axes.count; axis++) {
        const char *name = mesh->axes.name[axis];
        text_add(text, "%s%s%s%" PRId64, axis ? separator : "", name, *name ? "=" : "",
                 mesh->axes.size[axis]);
    }
    for (int position = 0; position < mesh->size; position++)
        counts_from_0 &= mesh->ranks[position] == position;
    if (counts_from_0) return;
    for (int position = 0; position < mesh->size; position++)
        text_add(text, "%s%d", position ? "," : " of ranks ", mesh->ranks[position]);
}

void mesh_write_axes(const struct mesh *mesh, unsigned axes, struct text *text) {
    for (int axis = 0; axis < mesh->axes.count; axis++) {
        if (!has_bit(axes, axis)) continue;
        if (mesh->axes.name[axis][0])
            text_add(text, "%s", mesh->axes.name[axis]);
        else
            text_add(text, "axis %d", axis);
        int left = __builtin_popcount(axes >> (axis + 1));
        if (left > 0) text_add(text, "%s", left == 1 ? " and " : ", ");
    }
}
