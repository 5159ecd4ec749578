/* Reads each rank's box of a stored tensor into a value.
 *
 * Files are read by pages and verified by blocks, so a rank that wants a few columns of every row would read
 * nearly the whole tensor. The ranks then relay it instead: slab by slab, each reads one long stretch, and
 * they pass the elements on to those who want them. */
#include "base/slabs.h"
#include "io/load.h"
#include "io/shared_file.h"

#include <stdlib.h>

enum {
    BUDGET_SHARES = 8,           /* a relay has two buffers and their staging, beside the result */
    RELAY_MAX_BYTES = 256 << 20, /* of one slab, over all ranks */
    TOLERATED_BYTES = 64 << 10,  /* beyond a quarter of its share, that a rank may read in vain */
};

int64_t io_budgeted_bytes(const mten_context *context, int64_t bytes) {
    int64_t budget = context->settings.budget_bytes;
    return budget > 0 ? min_i64(bytes, budget / BUDGET_SHARES) : bytes;
}

mten_placements io_stretch_placements(const struct mesh *mesh, const mten_shape *shape) {
    int cut = 0;
    for (int dim = 1; dim < shape->ndim && shape->length[cut] < mesh->size; dim++)
        if (shape->length[dim] > shape->length[cut]) cut = dim;
    mten_placements placements = {.count = mesh->axes.count};
    for (int axis = 0; axis < placements.count; axis++)
        placements.axis[axis] = shape->ndim > 0 ? mten_shard(cut) : mten_replicate();
    return placements;
}

/* Element 0 of what is being loaded is the stored tensor's element `origin`. */
struct stored {
    struct catalog *catalog;
    const struct catalog_tensor *tensor;
    int64_t origin[MTEN_MAX_DIMS];
};

static mten_box stored_box(const struct stored *stored, const mten_box *box) {
    mten_box moved = *box;
    for (int dim = 0; dim < box->shape.ndim; dim++)
        moved.start[dim] += stored->origin[dim];
    return moved;
}

static mten_status read_stored(void *state, const mten_box *box, void *to, struct error *error) {
    const struct stored *stored = state;
    const mten_box moved = stored_box(stored, box);
    return catalog_read(stored->catalog, stored->tensor, &moved, to, error);
}

struct arrived {
    const struct backend *backend;
    const struct value *value;
};

static mten_status read_arrived(void *state, const mten_box *box, void *to, struct error *error) {
    const struct arrived *arrived = state;
    const struct shadow window = shadow_window(&arrived->value->shadow, &arrived->value->spec->box, box);
    return shadow_read(arrived->backend, &window, to, error);
}

/* A dense shadow, and how much of it has been filled. */
struct sink {
    struct shadow shadow;
    int64_t filled_bytes;
};

/* Appends a box to the sink. Host memory is filled where it is, which saves a copy. */
static mten_status fill(mten_context *context, struct sink *sink, const mten_box *box,
                        const struct box_source *source) {
    struct error *error = &context->error;
    struct access access = {sink->shadow.buffer, ACCESS_UPDATE, NULL};
    int64_t bytes = shape_bytes(&box->shape, sink->shadow.dtype);
    if (bytes == 0) return MTEN_OK;
    bool in_place = buffer_space(access.buffer) == SPACE_HOST;
    if (in_place) TRY(buffers_resolve(context->memory, STREAM_HOST, &access, 1, error));
    char *staging = in_place ? NULL : malloc((size_t)min_i64(bytes, SLAB_BYTES));
    mten_status status = in_place || staging ? MTEN_OK : FAIL_MEMORY(error);
    for (struct slabs slabs = slabs_of(box, sink->shadow.dtype, SLAB_BYTES);
         status == MTEN_OK && slabs_next(&slabs); sink->filled_bytes += slabs.bytes) {
        status = source->read(source->state, &slabs.slab,
                              in_place ? (char *)access.address + sink->filled_bytes : staging, error);
        if (status == MTEN_OK && !in_place)
            status = buffer_write(access.buffer, sink->filled_bytes, staging, slabs.bytes, error);
    }
    if (in_place) buffers_finish(context->memory, STREAM_HOST, &access, 1);
    free(staging);
    return status;
}

static mten_status sink_open(mten_context *context, const struct spec *spec, struct sink *sink) {
    *sink = (struct sink){0};
    if (!spec->member) return MTEN_OK;
    return shadow_create(engine_backend(&context->engine, spec), spec->dtype, &spec->box.shape, &sink->shadow,
                         &context->error);
}

/* Collective. */
static mten_status sink_close(mten_context *context, struct spec *spec, struct sink *sink, mten_status status,
                              struct value **value) {
    status = shared_agree(context->comm, status, &context->error);
    if (status != MTEN_OK) shadow_release(&sink->shadow);
    return status == MTEN_OK ? value_create(spec, &sink->shadow, value, &context->error) : status;
}

static mten_status read_directly(mten_context *context, struct stored *stored, struct spec *spec,
                                 struct value **value) {
    struct sink sink;
    mten_status status = sink_open(context, spec, &sink);
    if (status == MTEN_OK && spec->member)
        status = fill(context, &sink, &spec->box, &(struct box_source){read_stored, stored, false});
    return sink_close(context, spec, &sink, status, value);
}

/* How the slab is read, and where its elements lie in the result. */
static mten_status lay_out_slab(mten_context *context, const struct spec *spec, const mten_box *slab,
                                struct arena *scratch, struct spec **stretches, mten_placements *wanted) {
    struct error *error = &context->error;
    struct layout layout = spec->layout, sliced;
    for (int dim = 0; dim < slab->shape.ndim; dim++) {
        TRY(layout_slice(&layout, dim, slab->start[dim], slab->start[dim] + slab->shape.length[dim], 1,
                         scratch, &sliced, error));
        layout = sliced;
    }
    TRY(layout_placements(&layout, scratch, wanted, error));
    const mten_placements placements = io_stretch_placements(layout.mesh, &slab->shape);
    return spec_from_user(context_mesh_handle(context, layout.mesh), spec->dtype, &slab->shape, &placements,
                          stretches);
}

/* What a rank has of a slab is the next stretch of its own box, since both are in row-major order. */
static mten_status relay_slab(mten_context *context, const struct stored *whole, const struct spec *spec,
                              const mten_box *slab, struct sink *sink) {
    struct stored stored = *whole;
    for (int dim = 0; dim < slab->shape.ndim; dim++)
        stored.origin[dim] += slab->start[dim];
    struct arena scratch = {0};
    struct spec *stretches = NULL;
    struct value *read = NULL, *moved = NULL;
    mten_placements wanted;
    mten_status status = lay_out_slab(context, spec, slab, &scratch, &stretches, &wanted);
    if (status == MTEN_OK) status = read_directly(context, &stored, stretches, &read);
    if (status == MTEN_OK)
        status = value_redistribute(context, "load", read, spec->layout.mesh, &wanted, &moved);
    value_release(read);
    struct arrived arrived = {engine_backend(&context->engine, spec), moved};
    if (status == MTEN_OK && spec->member)
        status = fill(context, sink, &moved->spec->box, &(struct box_source){read_arrived, &arrived, false});
    value_release(moved);
    spec_release(stretches);
    arena_free(&scratch);
    return status;
}

static mten_status relay(mten_context *context, const struct stored *stored, struct spec *spec,
                         int64_t slab_bytes, struct value **value) {
    struct sink sink;
    mten_status status = shared_agree(context->comm, sink_open(context, spec, &sink), &context->error);
    const mten_box whole = {.shape = spec->layout.shape};
    for (struct slabs slabs = slabs_of(&whole, spec->dtype, slab_bytes);
         status == MTEN_OK && slabs_next(&slabs);)
        status = shared_agree(context->comm, relay_slab(context, stored, spec, &slabs.slab, &sink),
                              &context->error);
    return sink_close(context, spec, &sink, status, value);
}

/* Collective. Gives the size of a relay's slabs that suits every rank's budget, or 0 if no rank needs one. */
static mten_status choose_relay(mten_context *context, const struct stored *stored, const struct spec *spec,
                                int64_t *slab_bytes) {
    *slab_bytes = 0;
    if (spec->layout.mesh->size == 1) return MTEN_OK;
    const mten_box box = stored_box(stored, &spec->box);
    int64_t share = spec->member ? shape_bytes(&box.shape, spec->dtype) : 0;
    int64_t cost = share > 0 ? catalog_read_cost(stored->catalog, stored->tensor, &box) : 0;
    int64_t most = min_i64((int64_t)SLAB_BYTES * spec->layout.mesh->size, RELAY_MAX_BYTES);
    const struct vote {
        int64_t needed, bytes;
    } mine = {cost > share + share / 4 + TOLERATED_BYTES, max_i64(io_budgeted_bytes(context, most), 1)};
    int ranks = mten_context_size(context);
    struct vote *votes = calloc((size_t)ranks, sizeof *votes);
    if (!votes) return FAIL_MEMORY(&context->error);
    mten_status status = comm_all_gather(context->comm, &mine, votes, sizeof mine, &context->error);
    bool needed = false;
    for (int rank = 0; rank < ranks; rank++) {
        needed |= votes[rank].needed != 0;
        most = min_i64(most, votes[rank].bytes);
    }
    free(votes);
    *slab_bytes = needed ? most : 0;
    return status;
}

mten_status io_load_value(mten_context *context, struct catalog *catalog, const struct catalog_tensor *tensor,
                          const int64_t *origin, struct spec *spec, struct value **value) {
    struct stored stored = {.catalog = catalog, .tensor = tensor};
    for (int dim = 0; dim < tensor->shape.ndim; dim++)
        stored.origin[dim] = origin[dim];
    int64_t slab_bytes;
    TRY(choose_relay(context, &stored, spec, &slab_bytes));
    return slab_bytes > 0 ? relay(context, &stored, spec, slab_bytes, value)
                          : read_directly(context, &stored, spec, value);
}
