/* Reads and writes boxes of a dense array inside a file. */
#include "io/file_array.h"

#include <stdlib.h>
#include <string.h>

/* Runs that are less than a page apart are read together: the system reads whole pages anyway, and a call for
 * each row of a narrow box would cost far more than the copy. */
enum { GAP_BYTES = 4096, WINDOW_BYTES = 256 * 1024 };

/* A box of a row-major array, as `count` stretches of the file of `bytes` each, in rising order. */
struct runs {
    int64_t count, bytes;
    int64_t first;                  /* the file offset of run 0 */
    mten_shape grid;                /* the box's dims that lie outside a run */
    int64_t strides[MTEN_MAX_DIMS]; /* in bytes */
};

static struct runs runs_of(const struct file_array *array, const mten_box *box) {
    int64_t element_bytes = mten_dtype_bytes(array->dtype);
    struct runs runs = {.bytes = element_bytes, .first = array->offset, .grid = box->shape};
    strides_dense(&array->shape, runs.strides);
    for (int dim = 0; dim < array->shape.ndim; dim++) {
        runs.strides[dim] *= element_bytes;
        runs.first += box->start[dim] * runs.strides[dim];
    }
    while (runs.grid.ndim > 0 && runs.bytes == runs.strides[runs.grid.ndim - 1])
        runs.bytes *= runs.grid.length[--runs.grid.ndim];
    runs.count = runs.bytes > 0 ? shape_elements(&runs.grid) : 0;
    return runs;
}

static int64_t run_offset(const struct runs *runs, int64_t run) {
    return runs->first + strides_offset(&runs->grid, runs->strides, run);
}

/* The first run after `first` that cannot be read with it. */
static int64_t window_end(const struct runs *runs, int64_t first) {
    int64_t start = run_offset(runs, first), stop = start + runs->bytes, end = first + 1;
    for (; end < runs->count; end++) {
        int64_t next = run_offset(runs, end);
        if (next - stop >= GAP_BYTES || next + runs->bytes - start > WINDOW_BYTES) break;
        stop = next + runs->bytes;
    }
    return end;
}

static mten_status read_runs(const struct file_array *array, const struct runs *runs, char *window, char *to,
                             struct error *error) {
    for (int64_t first = 0, end; first < runs->count; first = end) {
        end = window_end(runs, first);
        int64_t start = run_offset(runs, first), bytes = run_offset(runs, end - 1) + runs->bytes - start;
        bool alone = end == first + 1;
        char *place = alone ? to + first * runs->bytes : window;
        TRY(array->checksums ? checksum_read(array->checksums, array->file, start, place, bytes, error)
                             : file_read(array->file, start, place, bytes, error));
        for (int64_t run = first; run < end && !alone; run++)
            memcpy(to + run * runs->bytes, window + (run_offset(runs, run) - start), (size_t)runs->bytes);
    }
    return MTEN_OK;
}

static mten_status read_row_major(const struct file_array *array, const mten_box *box, void *to,
                                  struct error *error) {
    struct runs runs = runs_of(array, box);
    char *window = runs.count > 1 ? malloc(WINDOW_BYTES) : NULL;
    if (runs.count > 1 && !window) return FAIL_MEMORY(error);
    mten_status status = read_runs(array, &runs, window, to, error);
    free(window);
    return status;
}

static void reverse(int64_t *values, int count) {
    for (int low = 0, high = count - 1; low < high; low++, high--) {
        int64_t kept = values[low];
        values[low] = values[high];
        values[high] = kept;
    }
}

mten_box file_array_mirror(const mten_box *box) {
    mten_box mirror = *box;
    reverse(mirror.shape.length, box->shape.ndim);
    reverse(mirror.start, box->shape.ndim);
    return mirror;
}

static mten_status read_column_major(const struct file_array *array, const mten_box *box, char *to,
                                     struct error *error) {
    int ndim = array->shape.ndim;
    struct file_array mirror = *array;
    mten_box mirror_box = file_array_mirror(box);
    reverse(mirror.shape.length, ndim);
    int64_t strides[MTEN_MAX_DIMS];
    strides_dense(&mirror_box.shape, strides);
    reverse(strides, ndim);

    int64_t count = shape_elements(&box->shape), element_bytes = mten_dtype_bytes(array->dtype);
    char *mirrored = malloc((size_t)(count * element_bytes));
    if (!mirrored) return FAIL_MEMORY(error);
    mten_status status = read_row_major(&mirror, &mirror_box, mirrored, error);
    for (int64_t i = 0; i < count && status == MTEN_OK; i++)
        memcpy(to + i * element_bytes, mirrored + strides_offset(&box->shape, strides, i) * element_bytes,
               (size_t)element_bytes);
    free(mirrored);
    return status;
}

static void swap_bytes(unsigned char *element, int64_t bytes) {
    for (int64_t low = 0, high = bytes - 1; low < high; low++, high--) {
        unsigned char kept = element[low];
        element[low] = element[high];
        element[high] = kept;
    }
}

mten_status file_array_read(const struct file_array *array, const mten_box *box, void *to,
                            struct error *error) {
    int64_t count = shape_elements(&box->shape), element_bytes = mten_dtype_bytes(array->dtype);
    if (count == 0) return MTEN_OK;
    TRY(array->column_major ? read_column_major(array, box, to, error)
                            : read_row_major(array, box, to, error));
    unsigned char *bytes = to;
    if (array->swapped)
        for (int64_t i = 0; i < count; i++)
            swap_bytes(bytes + i * element_bytes, element_bytes);
    if (array->dtype == MTEN_BOOL)
        for (int64_t i = 0; i < count; i++)
            bytes[i] = bytes[i] != 0;
    return MTEN_OK;
}

mten_status file_array_write(const struct file_array *array, const mten_box *box, const void *from,
                             struct error *error) {
    struct runs runs = runs_of(array, box);
    for (int64_t run = 0; run < runs.count; run++)
        TRY(file_write(array->file, run_offset(&runs, run), (const char *)from + run * runs.bytes, runs.bytes,
                       error));
    return MTEN_OK;
}

int64_t file_array_cost(const struct file_array *array, const mten_box *box) {
    struct runs runs = runs_of(array, box);
    if (runs.count == 0) return 0;
    int64_t span = run_offset(&runs, runs.count - 1) + runs.bytes - runs.first;
    int64_t each = runs.bytes + (array->checksums ? CHECKSUM_BLOCK_BYTES : GAP_BYTES);
    return runs.count > span / each ? span : runs.count * each;
}

void file_array_place(mten_dtype dtype, const mten_shape *shape, const mten_box *box, const void *from,
                      void *to) {
    struct runs runs = runs_of(&(struct file_array){.dtype = dtype, .shape = *shape}, box);
    for (int64_t run = 0; run < runs.count; run++)
        memcpy((char *)to + run_offset(&runs, run), (const char *)from + run * runs.bytes,
               (size_t)runs.bytes);
}
