/* The description of a grid: checking it, and reading it from text. */
#include "mesh/mesh.h"
#include "mesh/scan.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

static mten_status set_name(struct mesh_axes *axes, int axis, const char *name, size_t length,
                            struct error *error) {
    if (length >= MESH_NAME_BYTES)
        return FAIL_ARGUMENT(error, "the name of axis %d has %zu bytes, over the limit of %d", axis, length,
                             MESH_NAME_BYTES - 1);
    memcpy(axes->name[axis], name, length);
    return MTEN_OK;
}

static mten_status check_count(int count, struct error *error) {
    if (count >= 1 && count <= MTEN_MAX_AXES) return MTEN_OK;
    return FAIL_ARGUMENT(error, "a mesh has 1 to %d axes, not %d", MTEN_MAX_AXES, count);
}

static mten_status check_sizes(const struct mesh_axes *axes, struct error *error) {
    int64_t product = 1;
    int open_sizes = 0;
    for (int axis = 0; axis < axes->count; axis++) {
        int64_t size = axes->size[axis];
        if (size == -1) {
            if (++open_sizes > 1) return FAIL_ARGUMENT(error, "only one axis may have size -1");
            continue;
        }
        if (size < 1)
            return FAIL_ARGUMENT(error, "axis %d has size %" PRId64 ", but a size is positive or -1", axis,
                                 size);
        if (size > INT_MAX / product)
            return FAIL_ARGUMENT(error, "the sizes of the axes overflow: their product is over %d", INT_MAX);
        product *= size;
    }
    return MTEN_OK;
}

static mten_status check_names(const struct mesh_axes *axes, struct error *error) {
    for (int axis = 0; axis < axes->count; axis++) {
        const char *name = axes->name[axis], *cursor = name;
        if (!*name) continue;
        if (scan_name(&cursor) != strlen(name))
            return FAIL_ARGUMENT(error,
                                 "\"%s\" cannot name an axis: a name starts with a letter or _, and goes on "
                                 "with those, digits, - and .",
                                 name);
        for (int earlier = 0; earlier < axis; earlier++)
            if (strcmp(axes->name[earlier], name) == 0)
                return FAIL_ARGUMENT(error, "duplicate name: axes %d and %d are both \"%s\"", earlier, axis,
                                     name);
    }
    return MTEN_OK;
}

mten_status mesh_axes_check(const struct mesh_axes *axes, struct error *error) {
    TRY(check_count(axes->count, error));
    TRY(check_sizes(axes, error));
    return check_names(axes, error);
}

mten_status mesh_axes_init(struct mesh_axes *axes, int count, const int64_t *sizes, const char *const *names,
                           struct error *error) {
    TRY(check_count(count, error));
    if (!sizes) return FAIL_ARGUMENT(error, "the sizes of the axes are NULL");
    memset(axes, 0, sizeof *axes);
    axes->count = count;
    for (int axis = 0; axis < count; axis++) {
        axes->size[axis] = sizes[axis];
        if (names && names[axis]) TRY(set_name(axes, axis, names[axis], strlen(names[axis]), error));
    }
    return mesh_axes_check(axes, error);
}

static mten_status parse_axis(const char **cursor, struct mesh_axes *axes, struct error *error) {
    if (axes->count == MTEN_MAX_AXES)
        return FAIL_ARGUMENT(error, "a mesh has at most %d axes", MTEN_MAX_AXES);
    int axis = axes->count++;
    size_t length = scan_name(cursor);
    if (length > 0) {
        TRY(set_name(axes, axis, *cursor - length, length, error));
        if (!scan_char(cursor, '=')) return scan_expected(*cursor, "\"=\" and a size", error);
    }
    return scan_integer(cursor, "the size of an axis", INT64_MIN, INT64_MAX, &axes->size[axis], error);
}

static mten_status parse_axes(const char *cursor, struct mesh_axes *axes, struct error *error) {
    memset(axes, 0, sizeof *axes);
    do
        TRY(parse_axis(&cursor, axes, error));
    while (scan_char(&cursor, ',') || scan_char(&cursor, 'x'));
    if (!scan_at_end(&cursor)) return scan_expected(cursor, "\",\" or \"x\"", error);
    return mesh_axes_check(axes, error);
}

mten_status mesh_axes_parse(const char *text, struct mesh_axes *axes, struct error *error) {
    if (!text) return FAIL_ARGUMENT(error, "the text of the mesh is NULL");
    mten_status status = parse_axes(text, axes, error);
    if (status != MTEN_OK) error_prefix(error, "mesh \"%.100s\"", text);
    return status;
}
