/* Meshes, tensors and expectations that several suites use. */
#include "tensor/suites.h"

#include "base/shape.h"

#include <mpi.h>

mten_mesh *host_line(void) {
    return mten_mesh_create(context, MTEN_SHAPE(-1), MESH_OPTIONS(.device = MTEN_DEVICE_CPU));
}

mten_mesh *grid(void) {
    return mten_mesh_parse(context, ranks == 4 ? "2x2" : "1x-1");
}

mten_mesh *mesh_of_ranks(mten_shape sizes, int count, const int *members) {
    return mten_mesh_create(context, sizes, MESH_OPTIONS(.ranks = members, .rank_count = count));
}

mten_tensor *counting(mten_mesh *mesh, mten_shape shape, const char *placements, double first) {
    struct array array = array_counting(shape, first);
    return tensor_of(mesh, MTEN_F32, placed(placements), &array);
}

void expect_counting(mten_tensor *tensor, double first, double step) {
    struct array want = array_counting(mten_tensor_shape(tensor), 0);
    for (int64_t i = 0; i < elements_of(want.shape); i++)
        want.at[i] = first + step * want.at[i];
    expect_array(tensor, MTEN_F32, &want);
}

mten_box own_box(mten_mesh *mesh, mten_shape shape, const char *placements) {
    mten_box box;
    expect_ok(mten_mesh_box(mesh, shape, placed(placements), rank, &box));
    return box;
}

void expect_shape(mten_shape got, mten_shape want) {
    assert_string_equal(shape_text(&got).text, shape_text(&want).text);
}

int64_t take_received_by_all(void) {
    expect_ok(mten_sync(context));
    int64_t bytes = take_received();
    MPI_Allreduce(MPI_IN_PLACE, &bytes, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    return bytes;
}

void expect_no_context(mten_context *made, mten_status status, const char *cause) {
    if (made) fail_msg("no refusal with \"%s\"", cause);
    assert_contains(mten_last_error(NULL), cause);
    assert_int_equal(mten_last_status(NULL), status);
}

mten_context *create_with_setting(const char *name, const char *value, const mten_context_options *options) {
    const char *found = getenv(name);
    char *before = found ? strdup(found) : NULL;
    assert_int_equal(value ? setenv(name, value, 1) : unsetenv(name), 0);
    mten_context *made = mten_context_create(options);
    assert_int_equal(before ? setenv(name, before, 1) : unsetenv(name), 0);
    free(before);
    return made;
}
