/* A mesh is a grid of ranks with named axes, on one kind of device. It belongs to its context and lasts as
 * long; making the same mesh again gives the same handle. No call here causes traffic. A NULL mesh, like a
 * NULL tensor, stands for an earlier failure and passes through. */
#ifndef MESHTEN_MESH_H
#define MESHTEN_MESH_H

#include <meshten/context.h>
#include <meshten/placement.h>

typedef struct mten_mesh mten_mesh;

typedef struct mten_mesh_options {
    size_t size;              /* sizeof(mten_mesh_options) */
    const char *const *names; /* one for each axis, shorter than 64 bytes */
    int rank_count;
    const int *ranks;   /* the rank at each position, row-major; by default position i is rank i */
    mten_device device; /* a CUDA context can also have meshes on the CPU */
} mten_mesh_options;

/* Collective. `sizes` has a length for each axis; one may be -1, for all the ranks that the others leave. A
 * mesh may use only some ranks. `options` may be NULL. */
MTEN_API mten_mesh *mten_mesh_create(mten_context *context, mten_shape sizes,
                                     const mten_mesh_options *options);

/* Collective. The same from text: "4", "2x2", "dp=2,tp=2" or "dp=-1,tp=2". */
MTEN_API mten_mesh *mten_mesh_parse(mten_context *context, const char *text);

/* Collective. The mesh of the listed axes, in that order, that passes through `rank`. All ranks name the same
 * rank, and so get the same mesh. */
MTEN_API mten_mesh *mten_mesh_sub(mten_mesh *mesh, mten_dims axes, int rank);

/* Local. Asked about what the mesh does not have, these give -1, an empty shape or NULL. */
MTEN_API mten_context *mten_mesh_context(const mten_mesh *mesh);
MTEN_API mten_shape mten_mesh_shape(const mten_mesh *mesh);
MTEN_API mten_device mten_mesh_device(const mten_mesh *mesh);
MTEN_API int mten_mesh_axis(const mten_mesh *mesh, const char *name);
MTEN_API const char *mten_mesh_axis_name(const mten_mesh *mesh, int axis);
/* Positions count row-major. */
MTEN_API int mten_mesh_rank_at(const mten_mesh *mesh, int position);
MTEN_API int mten_mesh_coordinate(const mten_mesh *mesh, int rank, int axis);
/* A number that is equal for the ranks that share a machine. */
MTEN_API int mten_mesh_machine(const mten_mesh *mesh, int rank);

/* Local. The box that a rank would hold of such a tensor; its lengths are 0 for a rank outside the mesh. */
MTEN_API mten_status mten_mesh_box(const mten_mesh *mesh, mten_shape shape, mten_placements placements,
                                   int rank, mten_box *box);

/* Local. Reads "S(0),R,P(sum)", in full "S(0,order=1,lengths=3+0+2)". Lists of lengths belong to the context.
 */
MTEN_API mten_status mten_placements_parse(mten_context *context, const char *text,
                                           mten_placements *placements);

/* Local. Writes that form as snprintf would, and returns the length of the whole text. */
MTEN_API int64_t mten_placements_format(mten_placements placements, char *text, int64_t bytes);

#endif
