/* A mesh: a grid of ranks with named axes, on one kind of device. Pure and immutable. */
#ifndef MESH_MESH_H
#define MESH_MESH_H

#include "base/error.h"
#include "base/text.h"

#include <meshten/dtype.h>
#include <meshten/placement.h>

enum { MESH_NAME_BYTES = 64 };

/* The ranks of a job. It outlives its meshes. */
struct world {
    int size;
    const int *machine; /* [size] equal for ranks that share a machine; NULL puts them all on one */
};

/* A grid with no ranks yet. Unused entries are zero. */
struct mesh_axes {
    int count;
    int64_t size[MTEN_MAX_AXES];
    char name[MTEN_MAX_AXES][MESH_NAME_BYTES]; /* "" for an axis with no name */
};

struct mesh {
    const struct world *world;
    mten_device device; /* CPU or CUDA */
    struct mesh_axes axes;
    int size;       /* positions, counted row-major */
    int *ranks;     /* [size] the rank at each position */
    int *positions; /* [world->size] the position of each rank, or -1 */
};

/* Reads "4", "2x2" or "dp=2,tp=2". One size may be -1, for mesh_create to work out. */
mten_status mesh_axes_parse(const char *text, struct mesh_axes *axes, struct error *error);

/* Checks and copies a description. `names` and any of its entries may be NULL. */
mten_status mesh_axes_init(struct mesh_axes *axes, int count, const int64_t *sizes, const char *const *names,
                           struct error *error);

/* Refuses a bad count, size or name, names that repeat, and more positions than an int holds. */
mten_status mesh_axes_check(const struct mesh_axes *axes, struct error *error);

/* With `ranks` NULL, position i is rank i. A size of -1 takes what the other axes leave of the ranks. */
mten_status mesh_create(const struct world *world, const struct mesh_axes *axes, const int *ranks,
                        int rank_count, mten_device device, struct mesh **mesh, struct error *error);

/* The mesh of the given axes, in that order, through `coordinates` (one for each axis of `mesh`; those of the
 * kept axes are ignored). */
mten_status mesh_create_sub(const struct mesh *mesh, int axis_count, const int *axes, const int *coordinates,
                            struct mesh **sub, struct error *error);

void mesh_destroy(struct mesh *mesh);

/* Whether the sizes and ranks are the same; names and devices may differ. */
bool mesh_same_grid(const struct mesh *a, const struct mesh *b);

/* The axis of that name, or -1. */
int mesh_find_axis(const struct mesh *mesh, const char *name);

void mesh_coordinates(const struct mesh *mesh, int position, int *coordinates);
int mesh_position(const struct mesh *mesh, const int *coordinates);

/* A group is the positions that differ only in the axes of a mask; its members are counted row-major.
 * mesh_group_move changes `coordinates` to those of member `index` of their group. */
int mesh_group_size(const struct mesh *mesh, unsigned axes);
int mesh_group_index(const struct mesh *mesh, unsigned axes, const int *coordinates);
void mesh_group_move(const struct mesh *mesh, unsigned axes, int index, int *coordinates);
/* The position of member `index` of the group of `position`. */
int mesh_group_member(const struct mesh *mesh, unsigned axes, int position, int index);

/* Writes what mesh_axes_parse reads, then the ranks unless they count from 0: "dp=2,tp=1 of ranks 3,1". */
void mesh_write(const struct mesh *mesh, struct text *text);

/* Writes the axes of a mask, by name where they have one: "dp and axis 1". */
void mesh_write_axes(const struct mesh *mesh, unsigned axes, struct text *text);

#endif
