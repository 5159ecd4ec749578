/* Loads and saves tensors as .npy files. */
#include "io/npy_header.h"
#include "io/shared_file.h"
#include "tensor/entry.h"
#include "tensor/handle.h"

#include <stdlib.h>
#include <string.h>

static mten_status read_box(void *array, const mten_box *box, void *to, struct error *error) {
    return file_array_read(array, box, to, error);
}

/* Close the file whatever the status. */
static mten_status open_alike(mten_context *context, const char *path, struct file *file,
                              struct file_array *array) {
    struct error *error = &context->error;
    int64_t file_bytes = 0;
    if (!path) return FAIL_ARGUMENT(error, "the path is NULL");
    mten_status status = file_open(path, file, &file_bytes, error);
    if (status == MTEN_OK) status = npy_header_read(file, file_bytes, array, error);
    int64_t facts[2 + MTEN_MAX_DIMS] = {array->dtype, array->shape.ndim};
    memcpy(facts + 2, array->shape.length, sizeof array->shape.length);
    return shared_file_agree(context->comm, path, status, facts, sizeof facts, error);
}

static mten_status load(mten_mesh *mesh, const mten_placements *placements, const char *path,
                        mten_tensor **tensor) {
    struct file file = {-1, path};
    struct file_array array = {0};
    struct spec *spec = NULL;
    mten_status status = open_alike(mesh->context, path, &file, &array);
    if (status == MTEN_OK) {
        status = spec_from_user(mesh, array.dtype, &array.shape, placements, &spec);
        if (status != MTEN_OK) error_prefix(&mesh->context->error, "%s", path);
    }
    const struct box_source source = {read_box, &array, false};
    if (status == MTEN_OK) status = tensor_from_source(mesh->context, spec, &source, MTEN_OK, tensor);
    spec_release(spec);
    file_close(&file);
    return status;
}

mten_tensor *mten_npy_load(mten_mesh *mesh, mten_placements placements, const char *path) {
    mten_tensor *tensor = NULL;
    if (!mesh) return NULL;
    struct attributes attributes = {.mesh = mesh->mesh, .placements = placements};
    struct entry entry = {ENTRY_NPY_LOAD, .attributes = &attributes, .name = path};
    if (context_enter_as(mesh->context, &entry) != MTEN_OK) return NULL;
    context_leave(mesh->context, "npy_load", load(mesh, &placements, path, &tensor));
    return tensor;
}

/* A layout in which no element is held twice or as terms, and each rank's even share is a few long stretches
 * of the file: every axis cuts the outermost dim that has enough to go round, or else the longest. */
static mten_placements writing_placements(const struct layout *layout) {
    const int64_t *length = layout->shape.length;
    int cut = 0;
    for (int dim = 1; dim < layout->shape.ndim && length[cut] < layout->mesh->size; dim++)
        if (length[dim] > length[cut]) cut = dim;
    mten_placements placements = {.count = layout->mesh->axes.count};
    for (int axis = 0; axis < placements.count; axis++)
        placements.axis[axis] = layout->shape.ndim > 0 ? mten_shard(cut) : mten_replicate();
    return placements;
}

static bool writes_elements(const struct spec *spec, int rank) {
    if (spec->layout.shape.ndim == 0) return rank == spec->layout.mesh->ranks[0];
    return spec->member && shape_elements(&spec->box.shape) > 0;
}

/* `elements` is this rank's box, or NULL if it writes none. */
static mten_status write_file(mten_context *context, const struct spec *spec, const void *elements,
                              const char *path) {
    struct error *error = &context->error;
    if (!path) return FAIL_ARGUMENT(error, "the path is NULL");
    char header[NPY_WRITTEN_HEADER_BYTES];
    struct shared_file shared;
    const struct file_array array = {.file = &shared.file,
                                     .offset = npy_header_make(spec->dtype, &spec->layout.shape, header),
                                     .dtype = spec->dtype,
                                     .shape = spec->layout.shape};
    mten_status status = shared_file_begin(context->comm, path, elements != NULL, &shared, error);
    if (status == MTEN_OK && context->rank == 0)
        status = file_write(array.file, 0, header, array.offset, error);
    if (status == MTEN_OK && elements) status = file_array_write(&array, &spec->box, elements, error);
    return shared_file_finish(&shared, status, error);
}

static mten_status save_shares(mten_tensor *shares, const char *path) {
    mten_context *context = shares->context;
    const struct spec *spec = tensor_spec(shares);
    void *elements = NULL;
    mten_status status = mten_evaluate(1, &shares);
    if (status == MTEN_OK && writes_elements(spec, context->rank)) {
        int64_t bytes = shape_elements(&spec->box.shape) * mten_dtype_bytes(spec->dtype);
        elements = malloc((size_t)bytes);
        if (!elements) return context_report(context, "npy_save", FAIL_MEMORY(&context->error));
        status = mten_tensor_read_local(shares, elements, bytes);
    }
    if (status == MTEN_OK) status = context_enter(context);
    if (status == MTEN_OK)
        status = context_leave(context, "npy_save", write_file(context, spec, elements, path));
    free(elements);
    return status;
}

mten_status mten_npy_save(mten_tensor *tensor, const char *path) {
    if (!tensor) return context_pass_failure(NULL, "npy_save");
    mten_context *context = tensor->context;
    TRY(entry_begin(context,
                    &(struct entry){ENTRY_NPY_SAVE, .name = path, .tensor_count = 1, .tensors = &tensor}));
    mten_scope scope = mten_scope_begin(context);
    mten_tensor *shares =
        mten_redistribute(tensor, mten_tensor_mesh(tensor), writing_placements(&tensor_spec(tensor)->layout));
    if (mten_tensor_dtype(shares) == MTEN_BF16) shares = mten_cast(shares, MTEN_F32);
    mten_status status = shares ? save_shares(shares, path) : mten_last_status(context);
    mten_scope_end(scope);
    return entry_end(context, status);
}
